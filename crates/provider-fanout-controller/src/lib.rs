//! Places one provider in every namespace that needs it.
//!
//! One `engine` carries two fronts: `bindy`, which runs BIND servers from bindy's three kinds, and `generic`, whose
//! ClusterProvider places any objects. `named` writes BIND's configuration and knows nothing of Kubernetes' objects.

mod bindy;
mod engine;
mod generic;
mod named;

use std::process::ExitCode;

use flotilla_api_types::install::{Aggregated, Install, READ, rule};
use flotilla_api_types::{bindy as bindy_api, fanout};
use flotilla_controller_kit::{NoArgs, Program};

const NAME: &str = "provider-fanout-controller";

/// Reads the command line, and runs the controller until it is told to stop.
pub fn run() -> ExitCode {
    Program::new(install)
        .crds(|| bindy_api::crds().into_iter().chain([fanout::crd()]).collect())
        .parse::<NoArgs>()
        .run(|kit, _| {
            let commons = engine::Commons::start(kit);
            bindy::start(kit, commons.clone())?;
            generic::start(kit, commons);
            Ok(())
        })
}

fn install() -> Install {
    let verbs = |more: &[&'static str]| [READ, more].concat();
    let manage = verbs(&["create", "patch", "delete"]);
    let mut cluster_rules = vec![
        rule(bindy_api::GROUP, &["clusterbind9providers"], &verbs(&["patch"])),
        rule(bindy_api::GROUP, &["bind9clusters", "bind9instances"], &manage),
        rule(fanout::GROUP, &["clusterproviders"], &verbs(&["patch"])),
        rule("apps", &["deployments"], &manage),
        rule("", &["configmaps", "secrets", "services"], &manage),
        rule("", &["persistentvolumeclaims", "serviceaccounts"], &verbs(&["create"])),
        rule("", &["namespaces"], READ),
    ];
    for (group, kinds) in [
        (bindy_api::GROUP, &["clusterbind9providers", "bind9clusters", "bind9instances"][..]),
        (fanout::GROUP, &["clusterproviders"]),
    ] {
        for (part, verb) in [("status", "patch"), ("finalizers", "update")] {
            let parts: Vec<String> = kinds.iter().map(|kind| format!("{kind}/{part}")).collect();
            cluster_rules.push(rule(
                group,
                &parts.iter().map(String::as_str).collect::<Vec<_>>(),
                &[verb],
            ));
        }
    }
    Install {
        name: NAME.into(),
        about: "Runs BIND servers from one provider, and places any objects in the namespaces that need them".into(),
        namespace: "bindy-system".into(),
        deployment: NAME.into(),
        lease: NAME.into(),
        cluster_rules,
        aggregated: Some(Aggregated {
            label: format!("{}/aggregate-to-controller", fanout::GROUP),
            default_rules: Vec::new(),
        }),
        ..Install::default()
    }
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
