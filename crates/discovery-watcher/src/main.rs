//! Discovers OpenShift clusters and imports them on request.

fn main() -> std::process::ExitCode {
    discovery_watcher::run()
}
