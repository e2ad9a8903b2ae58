//! `cargo xtask dist`: the archives of a release, and their checksums.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use flotilla_test_kit::workspace;
use ring::digest;

use crate::product::{self, CONTROLLERS, PLUGIN, VERSION};

/// Builds archives of the binaries, the manifests and the chart, with checksums.
#[derive(clap::Args)]
pub struct Args {
    /// Where to put them [default: target/dist].
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Runs the task.
pub fn run(args: Args) -> Result<()> {
    let root = workspace::root();
    let out = std::path::absolute(args.out.unwrap_or_else(|| root.join("target/dist")))?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    let license = root.join("LICENSE");

    let mut sums = String::new();
    for name in CONTROLLERS.iter().map(|controller| controller.name).chain([PLUGIN]) {
        let top = format!("{name}-{VERSION}-{platform}");
        let contents = [product::build(name)?, license.clone()];
        sums += &archive(&out.join(format!("{top}.tar.gz")), &top, &contents)?;
    }

    let top = format!("flotilla-manifests-{VERSION}");
    let contents = ["deploy", "docs", "README.md", "LICENSE"].map(|path| root.join(path));
    sums += &archive(&out.join(format!("{top}.tar.gz")), &top, &contents)?;

    // A packaged chart is an archive of its folder under the chart's name.
    let chart = fs::read_dir(root.join("deploy/chart"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    sums += &archive(&out.join(format!("flotilla-{VERSION}.tgz")), "flotilla", &chart)?;

    fs::write(out.join("SHA256SUMS"), &sums)?;
    println!("{sums}in {}", out.display());
    Ok(())
}

/// Packs files and folders under one top folder, and returns the archive's line for `sha256sum --check`.
fn archive(file: &Path, top: &str, contents: &[PathBuf]) -> Result<String> {
    let stage = tempfile::tempdir()?;
    let folder = stage.path().join(top);
    fs::create_dir(&folder)?;
    product::output(Command::new("cp").arg("-R").args(contents).arg(&folder))?;

    let mut tar = Command::new("tar");
    if cfg!(target_os = "linux") {
        // The same files give the same archive, whoever packs them and whenever.
        tar.args([
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mode=u=rwX,go=rX",
            "--mtime=2000-01-01Z",
        ]);
    }
    product::output(
        tar.env("COPYFILE_DISABLE", "1").arg("-czf").arg(file).arg("-C").arg(stage.path()).arg(top),
    )?;

    let sum = digest::digest(&digest::SHA256, &fs::read(file)?);
    let hex: String = sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("{hex}  {}\n", file.file_name().unwrap_or_default().display()))
}
