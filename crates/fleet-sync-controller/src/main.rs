//! Registers Cluster API clusters with Fleet.

fn main() -> std::process::ExitCode {
    fleet_sync_controller::run()
}
