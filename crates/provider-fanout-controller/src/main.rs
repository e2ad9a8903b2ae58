//! Places one provider in every namespace that needs it.

use flotilla_controller_kit::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    provider_fanout_controller::run()
}
