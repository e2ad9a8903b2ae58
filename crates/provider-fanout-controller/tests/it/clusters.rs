//! Providers, their copies, and the instances that clusters generate.

use flotilla_test_kit::stand_ins::kubelet::mark_ready;

use crate::*;

fn hold(plane: &ControlPlane, kind: &str, id: &str) {
    plane.patch(kind, id, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
}

#[test]
fn copies_follow_consumers_and_leave_a_tenants_cluster_alone() {
    let (plane, controller) = start();
    plane.apply(bindy(CLUSTER, "c/dns", json!({"version": "9.16"})));
    plane.apply(instance("c/own", "dns", json!({})));
    plane.apply(bindy(PROVIDER, "dns", json!({"global": {"recursion": false}})));
    plane.wait_exists(CLUSTER, "bindy-system/dns");
    assert_eq!(
        ready_message(&plane, PROVIDER, "dns", "NoChildren"),
        "No instances found for this cluster"
    );
    controller.settle();
    let tenants = plane.object(CLUSTER, "c/dns");

    plane
        .apply([instance("a/one", "dns", json!({})), instance("b/two", "dns", json!({}))].to_vec());
    plane.wait_gone(CLUSTER, "bindy-system/dns");
    let provider = wait_at(&plane, PROVIDER, "dns", "/status/instances", json!(["a/one", "b/two"]));
    assert_eq!(condition(&provider, "Ready")["message"], "No instances are ready");
    let copy = plane.object(CLUSTER, "a/dns");
    assert_eq!(copy["spec"], provider["spec"]);
    let labels =
        json!({"bindy.firestoned.io/managed-by": PROVIDER, "bindy.firestoned.io/cluster": "dns"});
    assert_eq!(copy["metadata"]["labels"], labels);
    assert_eq!(copy["metadata"]["ownerReferences"][0]["uid"], provider["metadata"]["uid"]);

    // The message moves, and the time does not.
    plane.wait_exists("Deployment", "a/one");
    let conditions =
        json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    plane.patch_status(PROVIDER, "dns", json!({"conditions": conditions}));
    mark_ready(&plane, "a/one", 1);
    let provider = plane.wait_reason(PROVIDER, "dns", "Ready", "PartiallyReady");
    assert_eq!(provider["status"]["conditions"][0]["message"], "1/2 instances are ready");
    assert_eq!(provider["status"]["conditions"][0]["lastTransitionTime"], "2020-01-01T00:00:00Z");

    let edit = json!({"metadata": {"labels": null, "annotations": {"theirs": "x"}}, "spec": {"version": "1", "acls": {"a": []}}});
    plane.patch(CLUSTER, "a/dns", edit);
    let repaired = wait_at(&plane, CLUSTER, "a/dns", "/spec", provider["spec"].clone());
    assert_eq!(repaired["metadata"]["labels"], labels);
    assert_eq!(repaired["metadata"]["annotations"], json!({"theirs": "x"}));
    plane.delete(CLUSTER, "a/dns");
    plane.wait(CLUSTER, "a/dns", "to be made again", |new| {
        new["metadata"]["uid"] != copy["metadata"]["uid"]
    });

    plane.patch(PROVIDER, "dns", json!({"spec": {"version": "9.20", "global": null}}));
    wait_at(&plane, PROVIDER, "dns", "/status/observedGeneration", 2);
    assert_eq!(plane.object(CLUSTER, "b/dns")["spec"], json!({"version": "9.20"}));
    wait_at(
        &plane,
        "Deployment",
        "b/two",
        "/spec/template/spec/containers/0/image",
        "internetsystemsconsortium/bind9:9.20",
    );

    plane.delete(INSTANCE, "b/two");
    plane.wait_gone(CLUSTER, "b/dns");
    plane.delete(PROVIDER, "dns");
    plane.wait_gone(PROVIDER, "dns");
    assert_has(&ready_message(&plane, INSTANCE, "a/one", "ClusterNotFound"), "a/dns");
    assert!(plane.get("Deployment", "a/one").is_some());
    assert_untouched(&plane, &tenants);
}

#[test]
fn generated_instances_scale_and_go_before_their_owners() {
    let (plane, mut controller) = start();
    plane.apply(instance("a/dns-secondary-1", "", json!({})));
    plane.apply(instance("a/mine", "dns", json!({})));
    let primary =
        json!({"replicas": 1, "labels": {"team": "x", "bindy.firestoned.io/role": "theirs"}});
    let spec = json!({"namespace": "a", "primary": primary, "secondary": {"replicas": 2}, "global": {"bindcarConfig": {}}});
    plane.apply(bindy(PROVIDER, "dns", spec));
    assert_has(
        &ready_message(&plane, CLUSTER, "a/dns", "Conflict"),
        "Bind9Instance a/dns-secondary-1",
    );
    let generated = plane.wait_reason(INSTANCE, "a/dns-primary-0", "Ready", "NotReady");
    let labels = json!({
        "bindy.firestoned.io/managed-by": CLUSTER,
        "bindy.firestoned.io/cluster": "dns",
        "bindy.firestoned.io/role": "primary",
        "app.kubernetes.io/part-of": "bindy",
        "team": "x",
    });
    assert_eq!(generated["metadata"]["labels"], labels);
    assert_eq!(
        generated["metadata"]["annotations"],
        json!({"bindy.firestoned.io/instance-index": "0"})
    );
    let spec = json!({"clusterRef": "dns", "role": "primary", "replicas": 1, "version": "9.18", "bindcarConfig": {}});
    assert_eq!(generated["spec"], spec);

    plane.patch(
        INSTANCE,
        "a/dns-primary-0",
        json!({"spec": {"replicas": 3, "config": {"recursion": true}}}),
    );
    let repaired = wait_at(&plane, INSTANCE, "a/dns-primary-0", "/spec/replicas", 1);
    assert_eq!(repaired["spec"]["config"], json!({"recursion": true}));

    // A bad spec changes no child.
    plane.patch(
        PROVIDER,
        "dns",
        json!({"spec": {"secondary": null, "acls": {"x": ["10.9.9.1/8"]}}}),
    );
    assert_has(&ready_message(&plane, PROVIDER, "dns", "ConfigurationInvalid"), "spec.acls.x[0]");
    controller.settle();
    assert!(plane.get(INSTANCE, "a/dns-secondary-0").is_some());

    controller.kill();
    plane.patch(PROVIDER, "dns", json!({"spec": {"acls": null, "primary": {"replicas": 0}}}));
    controller.restart();
    wait_at(&plane, CLUSTER, "a/dns", "/status/instances", json!(["mine"]));
    plane.wait_count("Deployment", 2);

    plane.patch(PROVIDER, "dns", json!({"spec": {"primary": {"replicas": 1}}}));
    plane.wait_exists("Deployment", "a/dns-primary-0");
    hold(&plane, "Deployment", "a/dns-primary-0");
    plane.delete(PROVIDER, "dns");
    assert_has(
        &ready_message(&plane, INSTANCE, "a/dns-primary-0", "Deleting"),
        "Deployment a/dns-primary-0",
    );
    assert_has(&ready_message(&plane, PROVIDER, "dns", "Deleting"), "Bind9Cluster a/dns");
    plane.patch("Deployment", "a/dns-primary-0", json!({"metadata": {"finalizers": null}}));
    plane.wait_gone(PROVIDER, "dns");
    assert_eq!(
        (plane.list(CLUSTER).len(), plane.list(INSTANCE).len(), plane.list("Deployment").len()),
        (0, 2, 2)
    );
    assert!(plane.get("Secret", "a/dns-primary-0-rndc-key").is_none());
}

#[test]
fn a_namespace_that_is_being_deleted_is_skipped_and_uncounted() {
    let plane = PLANES.lease();
    plane
        .apply([instance("a/one", "dns", json!({})), instance("b/two", "dns", json!({}))].to_vec());
    plane.delete("Namespace", "b");
    plane.apply(bindy(PROVIDER, "dns", json!({})));
    let controller = launch(&plane).start();
    wait_at(&plane, PROVIDER, "dns", "/status/instances", json!(["a/one"]));
    plane.wait_reason(PROVIDER, "dns", "Ready", "NotReady");
    controller.assert_quiet();
    let creates = controller
        .requests()
        .only(|request| request.namespace == "b" && request.resource != "bind9instances");
    assert!(creates.is_empty(), "{creates}");
}

#[test]
fn shadow_mode_shards_pause_and_orphaning_hold_writes_back() {
    let plane = PLANES.lease();
    let spec = json!({"namespace": "a", "primary": {"replicas": 1}});
    plane.apply(object(
        BINDY,
        PROVIDER,
        "dns",
        json!({"metadata": {"labels": {"shard": "x"}}, "spec": spec}),
    ));
    plane.apply(instance("b/alone", "", json!({})));
    let shadow = launch(&plane).arg("--dry-run").start();
    for planned in
        ["apply Bind9Cluster a/dns", "apply Secret b/alone-rndc-key", "apply Deployment b/alone"]
    {
        shadow.wait_log(planned);
    }
    shadow.assert_quiet();
    assert!(shadow.requests().writes().is_empty());
    drop(shadow);

    // What is generated follows the provider's shard, though it lacks the label.
    let controller = launch(&plane).arg("--watch-label-selector=shard=x").start();
    plane.wait_exists("Deployment", "a/dns-primary-0");
    plane.patch(
        PROVIDER,
        "dns",
        json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}),
    );
    plane.wait_reason(PROVIDER, "dns", "Ready", "Paused");
    plane.patch(CLUSTER, "a/dns", json!({"spec": {"version": "9.99"}}));
    wait_at(&plane, INSTANCE, "a/dns-primary-0", "/spec/version", "9.99");
    controller.settle();
    assert_eq!(plane.object(CLUSTER, "a/dns")["spec"]["version"], "9.99");
    assert!(plane.get("Deployment", "b/alone").is_none());
    plane.patch(PROVIDER, "dns", json!({"metadata": {"annotations": null}}));
    wait_at(&plane, CLUSTER, "a/dns", "/spec/version", "9.18");

    // No garbage collector runs here, so its finalizer is all that remains.
    let orphan = format!("/apis/{BINDY}/clusterbind9providers/dns?propagationPolicy=Orphan");
    plane.request("DELETE", &orphan, None).unwrap();
    wait_at(&plane, PROVIDER, "dns", "/metadata/finalizers", json!(["orphan"]));
    assert!(plane.object(CLUSTER, "a/dns")["metadata"]["deletionTimestamp"].is_null());
}
