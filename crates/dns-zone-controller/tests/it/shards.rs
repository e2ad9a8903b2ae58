//! What a shard leaves out of its caches.

use serde_json::json;

use crate::cluster::{Cluster, ZONE, address, answers, merged, zone};

#[test]
fn a_zone_brings_all_records_of_its_namespace_to_its_new_shard() {
    let cluster = Cluster::start_with(&["--watch-label-selector=shard=ours"]);
    let labelled = |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}});
    cluster.instance("a/ns", "primary", json!({}));
    cluster.apply(merged(zone("a/zone", "example.test", json!({})), labelled("shard", "theirs")));
    cluster.controller.settle();
    cluster.apply(address("a/app", "app", "192.0.2.1"));
    cluster.apply(merged(address("a/stray", "stray", "192.0.2.2"), labelled("zone", "other")));
    cluster.controller.settle();
    let passes = [("controller", "arecord")];
    assert_eq!(
        cluster.controller.metrics().sum("controller_runtime_reconcile_total", &passes),
        0.0
    );

    cluster.patch(ZONE, "a/zone", labelled("shard", "ours"));
    let pod = cluster.pod("a/ns", "ns-0");
    answers(&pod, "app.example.test A", &["192.0.2.1"]);
    cluster.wait_ready("ARecord", "a/app");
    cluster.expect("ARecord", "a/stray", "NotSelected", "No DNSZone");
}
