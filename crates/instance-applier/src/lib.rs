//! Turns a template and variables into applied objects, keeps them as rendered, and prunes what leaves the template.
//!
//! `build` makes the objects and does no I/O; `render` prints them and `sync` applies them.

mod build;
mod children;
mod controller;
mod desired;
mod fields;
mod health;
mod install;
mod inventory;
mod live;
mod model;
mod object;
mod order;
mod ownership;
mod pace;
mod refusal;
mod render;
mod shadow;
mod sync;
mod templates;

use std::process::ExitCode;

use flotilla_api_types::cosmo;
use flotilla_controller_kit::Program;

/// The value of `{{DOMAIN}}` unless a flag sets it.
const DEFAULT_DOMAIN: &str = "example.com";

/// The controller's own flags.
#[derive(clap::Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[command(
    after_help = "To print an instance's objects without a cluster: instance-applier render -f FILE..."
)]
struct Args {
    /// The value of the built-in variable DOMAIN
    #[arg(long, value_name = "DOMAIN", default_value = DEFAULT_DOMAIN)]
    workspace_urlbase_domain: String,
    /// The ServiceAccount to act as, in an Instance's namespace, if the Instance names none
    #[arg(long, value_name = "NAME", value_parser = account)]
    default_service_account: Option<String>,
}

fn account(name: &str) -> Result<String, &'static str> {
    let is_usable = name.is_empty() || children::is_account_name(name);
    is_usable.then(|| name.to_owned()).ok_or("expected the name of a ServiceAccount")
}

/// Runs the controller, or `render`, as the command line says.
pub fn run() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    if arguments.peek().is_some_and(|first| first == "render") {
        return render::run(arguments);
    }
    let program = Program::new(install::install)
        .crds(cosmo::crds)
        .manager(cosmo::FIELD_MANAGER)
        .ignore_flags("--zap-");
    program.parse::<Args>().run(controller::start)
}
