//! The alert rules and the dashboard.

use std::collections::BTreeSet;

use flotilla_test_kit::{Manifest, Tool, workspace};
use serde_json::Value;

use crate::{INSTALLED, instance, run};

fn expressions(value: &Value, found: &mut Vec<String>) {
    found.extend(value["expr"].as_str().map(str::to_owned));
    let inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    inner.for_each(|value| expressions(value, found));
}

#[test]
fn promtool_accepts_the_rules_and_they_fire() {
    let promtool =
        |args: &[&str]| run(Tool::Promtool.command().args(args).current_dir(workspace::root()));
    assert!(promtool(&["check", "rules", "deploy/monitoring/alerts.yaml"]).contains("SUCCESS"));
    assert!(promtool(&["test", "rules", "tests/alerts.yaml"]).contains("SUCCESS"));
}

#[test]
fn every_metric_that_they_name_is_served() {
    let mut found = Vec::new();
    expressions(&workspace::read("deploy/monitoring/alerts.yaml").objects().into(), &mut found);
    expressions(
        &serde_json::from_str(&workspace::read("deploy/monitoring/dashboard.json")).unwrap(),
        &mut found,
    );
    let functions = ["histogram_quantile", "max_over_time", "min_over_time", "__rate_interval"];
    let words =
        found.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let named: BTreeSet<&str> =
        words.filter(|word| word.contains('_') && !functions.contains(word)).collect();
    assert!(named.len() > 10, "{named:?}");

    let plane = INSTALLED.lease();
    plane.delete("CustomResourceDefinition", "clustertemplates.cosmo-workspace.github.io");
    plane.wait_gone("CustomResourceDefinition", "clustertemplates.cosmo-workspace.github.io");
    instance(&plane, "a", "note");
    let served = ["--dry-run", "--leader-elect"].map(|mode| {
        let controller = plane.controller("instance-applier").arg(mode).start();
        controller.settle();
        controller.metrics()
    });
    for name in named {
        assert!(
            served.iter().any(|metrics| !metrics.values(name, &[]).is_empty()),
            "{name} is not in\n{}",
            served[1]
        );
    }
}
