//! Project tasks. Run `cargo xtask --help`.

mod codegen;
mod dist;
mod image;
mod product;

use std::process::ExitCode;

use clap::Parser;

/// Flotilla's project tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write deploy/ and the reference pages from the code
    Codegen(codegen::Args),
    /// Build container images
    Image(image::Args),
    /// Build the files of a release
    Dist(dist::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Codegen(args) => codegen::run(args),
        Task::Image(args) => image::run(args),
        Task::Dist(args) => dist::run(args),
    };
    flotilla_test_kit::clean_up();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
