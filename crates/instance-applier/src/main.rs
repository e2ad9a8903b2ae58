//! The `instance-applier` binary.

fn main() -> std::process::ExitCode {
    instance_applier::run()
}
