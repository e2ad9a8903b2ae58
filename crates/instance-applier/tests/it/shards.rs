//! What a shard leaves out of its caches.

use serde_json::json;

use crate::support::*;

#[test]
fn a_shard_fetches_the_objects_of_an_instance_that_moves_to_it_and_then_keeps_them() {
    let plane = TestPlane::new();
    let labelled = |shard: &str| json!({"metadata": {"labels": {"shard": shard}}});
    let start = |shard| plane.launch().arg(format!("--watch-label-selector=shard={shard}")).start();
    plane.template(&[map("a", "1")]);
    for name in ["x", "y"] {
        plane.apply(with(instance(name, json!({"template": {"name": "t"}})), labelled(name)));
    }
    let first = start("x");
    plane.wait_ready("Instance", "ns/x");
    first.settle();
    first.terminate();

    let second = start("y");
    plane.wait_ready("Instance", "ns/y");
    second.settle();
    plane.patch("Instance", "ns/x", labelled("y"));
    flotilla_test_kit::until("the object to be fetched", || {
        second.requests().only(|request| request.name == "x-a").count("list", "configmaps") == 1
    });
    plane.patch("ConfigMap", "ns/x-a", json!({"data": {"key": "edited"}}));
    plane.wait("ConfigMap", "ns/x-a", "a repair", |map| map["data"]["key"] == "1");
}

#[test]
fn a_shard_fetches_another_shards_instance_only_as_a_rival() {
    let plane = TestPlane::new();
    let start = |shard| plane.launch().arg(format!("--watch-label-selector=shard={shard}")).start();
    let claim = |name: &str, shard: &str| {
        let labels = json!({"metadata": {"labels": {"shard": shard}}});
        plane.apply(with(instance(name, json!({"template": {"name": "t"}})), labels));
    };
    // The instances `a` and `a-b` both come to the name `a-b-c`.
    plane.template(&[map("b-c", "1"), map("c", "1")]);
    let first = start("x");
    for name in ["a", "bystander"] {
        claim(name, "x");
        plane.wait_ready("Instance", &format!("ns/{name}"));
    }
    first.settle();

    let second = start("y");
    claim("a-b", "y");
    plane.wait_reason("Instance", "ns/a-b", "Ready", "OwnershipConflict");
    second.settle();
    let fetches = |name: &str| {
        second.requests().only(|request| request.name == name).count("list", "instances")
    };
    assert_eq!([fetches("a"), fetches("bystander")], [1, 0]);

    plane.delete("Instance", "ns/a");
    plane.wait_gone("Instance", "ns/a");
    for name in ["ns/a-c", "ns/a-b-c"] {
        plane.delete("ConfigMap", name);
    }
    plane.wait_ready("Instance", "ns/a-b");
}
