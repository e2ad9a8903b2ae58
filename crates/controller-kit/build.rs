//! Finds the commit that `--version` and `flotilla_build_info` report.

use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|o| o.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-env-changed=FLOTILLA_COMMIT");
    // A debug build may name an older commit, which spares it a rebuild of every controller after each one.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release")
        && std::env::var_os("FLOTILLA_COMMIT").is_none()
        && let Some(log) = git(&["rev-parse", "--path-format=absolute", "--git-path", "logs/HEAD"])
        && std::path::Path::new(&log).exists()
    {
        println!("cargo::rerun-if-changed={log}");
    }
    let commit = std::env::var("FLOTILLA_COMMIT")
        .ok()
        .or_else(|| git(&["rev-parse", "--short=12", "HEAD"]))
        .unwrap_or_else(|| "unknown".to_owned());
    println!("cargo::rustc-env=FLOTILLA_COMMIT={commit}");
}
