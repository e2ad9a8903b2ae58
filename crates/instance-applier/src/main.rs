//! The `instance-applier` binary.
use clap::Parser;
#[derive(Parser)]
enum Cli { Render(instance_applier::render::RenderArgs) }
fn main() -> std::process::ExitCode { let Cli::Render(a) = Cli::parse(); instance_applier::render::run(&a) }
