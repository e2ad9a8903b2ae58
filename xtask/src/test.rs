//! `cargo xtask test`.

use anyhow::{Result, ensure};
use flotilla_test_kit::{Tool, workspace};

use crate::product;

/// Installs what the tests need, and runs them all.
#[derive(clap::Args)]
pub struct Args {
    /// Passed on to `cargo test`, such as part of a test's name.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

/// Runs the task.
pub fn run(args: Args) -> Result<()> {
    for tool in Tool::FOR_TESTS {
        tool.locate()?;
    }
    let binaries =
        product::folder_of(&workspace::build(&["--workspace", "--bins", "--examples"])?)?;
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(args.rest);
    ensure!(
        cargo.env(workspace::BINARIES_VARIABLE, binaries).status()?.success(),
        "some tests failed"
    );
    Ok(())
}
