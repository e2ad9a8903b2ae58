//! Registers Cluster API clusters with Fleet.

use flotilla_controller_kit::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    fleet_sync_controller::run()
}
