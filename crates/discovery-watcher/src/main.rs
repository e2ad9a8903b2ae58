//! Discovers OpenShift clusters and imports them on request.

use flotilla_controller_kit::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    discovery_watcher::run()
}
