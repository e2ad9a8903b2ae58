//! Registers Cluster API clusters with Rancher.

fn main() -> std::process::ExitCode {
    rancher_registrar::run()
}
