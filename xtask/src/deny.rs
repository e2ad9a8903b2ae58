//! `cargo xtask deny`.

use anyhow::{Result, ensure};
use flotilla_test_kit::{Tool, workspace};

/// Runs cargo-deny, after installing it if need be. Advisories are left out: they change without a commit.
pub fn run() -> Result<()> {
    let mut deny = std::process::Command::new(Tool::CargoDeny.locate()?);
    deny.args(["check", "licenses", "bans", "sources"]).current_dir(workspace::root());
    ensure!(deny.status()?.success(), "cargo-deny refuses a dependency; deny.toml has the rules");
    Ok(())
}
