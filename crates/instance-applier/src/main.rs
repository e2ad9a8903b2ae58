//! The `instance-applier` binary.

use flotilla_controller_kit::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    instance_applier::run()
}
