//! Registers Cluster API clusters with Rancher.

use flotilla_controller_kit::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    rancher_registrar::run()
}
