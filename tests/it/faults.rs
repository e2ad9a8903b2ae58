//! A seeded slice of the fault trials, with one from every family for each controller.

use flotilla_test_kit::binary;
use flotilla_test_kit::chaos::Suite;
use flotilla_test_kit::scenarios;

const TRIALS: usize = 10;
const DRAW: u64 = 1;

fn survives(name: &str) {
    let scenario = scenarios::ALL.iter().find(|scenario| scenario.name == name).unwrap();
    let suite = Suite::prepare(scenario, binary(name));
    let failures: Vec<String> =
        suite.slice(TRIALS, DRAW).into_iter().filter_map(|seed| suite.trial(seed).err()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn fleet_sync_controller_survives() {
    survives("fleet-sync-controller");
}

#[test]
fn rancher_registrar_survives() {
    survives("rancher-registrar");
}

#[test]
fn provider_fanout_controller_survives() {
    survives("provider-fanout-controller");
}

#[test]
fn discovery_watcher_survives() {
    survives("discovery-watcher");
}

#[test]
fn instance_applier_survives() {
    survives("instance-applier");
}
