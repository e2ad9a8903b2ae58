//! What a shard leaves out of its caches.

use crate::*;

#[test]
fn a_shard_fetches_the_children_of_an_instance_that_moves_to_it() {
    let (plane, id) = (PLANES.lease(), "a/ns1");
    let move_to =
        |shard: &str| plane.patch(INSTANCE, id, json!({"metadata": {"labels": {"shard": shard}}}));
    let start = |shard| launch(&plane).arg(format!("--watch-label-selector=shard={shard}")).start();
    plane.apply(instance(id, "", json!({})));
    move_to("x");
    let first = start("x");
    plane.wait_exists("Deployment", id);
    first.settle();
    first.terminate();
    let key = plane.object("Secret", "a/ns1-rndc-key");

    let second = start("y");
    second.settle();
    move_to("y");
    plane.patch(INSTANCE, id, json!({"spec": {"replicas": 2}}));
    wait_at(&plane, "Deployment", id, "/spec/replicas", 2);
    second.settle();
    let fetched = second.requests().only(|request| request.name.starts_with("ns1"));
    // ConfigMaps and Secrets are in two caches each.
    for (resource, caches) in
        [("configmaps", 2), ("deployments", 1), ("secrets", 2), ("services", 1)]
    {
        assert_eq!(fetched.count("list", resource), caches, "{fetched}");
    }
    assert_eq!(plane.object("Secret", "a/ns1-rndc-key")["data"], key["data"]);
}
