//! Places one provider in every namespace that needs it.

fn main() -> std::process::ExitCode {
    provider_fanout_controller::run()
}
