use std::process::Command;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use flotilla_test_kit::tools::fetch_micromamba;
use flotilla_test_kit::{Server, scratch_dir};

const PROGRAM: &str = "#!/bin/sh\necho fetched\n";

/// A release whose checksum files are of `checksummed`.
fn release(checksummed: &str) -> Server {
    let digest = ring::digest::digest(&ring::digest::SHA256, checksummed.as_bytes());
    let sum: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let file = async move |Path(name): Path<String>| {
        if name.ends_with(".sha256") { sum + "\n" } else { PROGRAM.into() }
    };
    Server::http(Router::new().route("/{name}", get(file)))
}

#[test]
fn micromamba_is_fetched_and_can_be_run() {
    let (release, cache) = (release(PROGRAM), scratch_dir());
    let program = fetch_micromamba(&release.url(), cache.path()).unwrap();
    // A child that another test is starting may hold the new file open for a moment.
    let output = flotilla_test_kit::eventually("it to run", || {
        Command::new(&program).output().map_err(|e| e.to_string())
    });
    assert_eq!(output.stdout, b"fetched\n");
}

#[test]
fn a_download_that_fails_its_checksum_is_not_kept() {
    let (release, cache) = (release("something else"), scratch_dir());
    let error = fetch_micromamba(&release.url(), cache.path()).unwrap_err().to_string();
    assert!(error.contains("its checksum file says"), "{error}");
    assert_eq!(std::fs::read_dir(cache.path()).unwrap().count(), 0);
}

#[test]
fn a_missing_release_is_named() {
    let (empty, cache) = (Server::http(Router::new()), scratch_dir());
    let error = fetch_micromamba(&empty.url(), cache.path()).unwrap_err().to_string();
    assert!(error.starts_with(&empty.url()) && error.ends_with("answered 404"), "{error}");
}
