//! Places one provider in every namespace that needs it.
//!
//! There is a loop for each kind: `cluster_provider` places any objects, and `provider`, `cluster` and `instance` run
//! BIND servers from bindy's three kinds. `engine` is how all of them keep their children. `settings` checks a BIND
//! spec, and `bind_config` prints BIND's files.

mod bind_config;
mod bindy;
mod caches;
mod cluster;
mod cluster_provider;
mod deployment;
mod engine;
mod error;
mod install;
mod instance;
mod names;
mod provider;
mod settings;
mod shard;
mod zones;

use std::process::ExitCode;
use std::rc::Rc;

use flotilla_controller_kit::{NoArgs, Program};

use self::caches::BindyCaches;

/// Reads the command line, and runs the controller until it is told to stop.
pub fn run() -> ExitCode {
    Program::new(install::install).crds(install::crds).parse::<NoArgs>().run(|kit, _| {
        let bindy = Rc::new(BindyCaches::start(kit)?);
        let shared = bindy.shared.clone();
        provider::start(kit, bindy.clone());
        cluster::start(kit, bindy.clone());
        instance::start(kit, bindy);
        cluster_provider::start(kit, shared);
        Ok(())
    })
}

/// Property tests run the same `cases` each time. `PROPTEST_CASES` asks for more, and `PROPTEST_RNG_SEED` for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let given = Config::default();
    let is_set = |name| std::env::var_os(name).is_some();
    Config {
        cases: if is_set("PROPTEST_CASES") { given.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { given.rng_seed } else { RngSeed::Fixed(53) },
        failure_persistence: None,
        ..given
    }
}
