//! Starting from what CAAPF leaves behind.

use crate::support::*;

const SHARED: &str = "team/k.classes";

/// Writes what CAAPF writes for two Clusters of one class, in its order and under its field managers.
fn leave_as_upstream(plane: &ControlPlane) {
    configure(plane, spec_with(json!({"hostNetwork": true})));
    let finalizer = json!({"metadata": {"finalizers": [FINALIZER]}});
    let (labels, own) = (class_labels("classes", "k"), json!({"cni": "calico"}));
    let group = |id: &str, labels: &Value, owners: Value| {
        let selector = json!({"spec": {"selector": {"matchLabels": class_labels("classes", "k")}}});
        fleet_object(GROUP, id, json!({"labels": labels, "ownerReferences": owners}), selector)
    };
    plane.apply(class("classes/k", own.clone()));
    let class = plane.patch_as("unknown", "ClusterClass", "classes/k", finalizer.clone());
    plane.apply_as(
        MANAGER,
        group("classes/k", &merged(labels.clone(), own.clone()), json!([owner(&class)])),
    );

    let mut owners = Vec::new();
    for name in ["a", "b"] {
        let (id, manager) =
            (format!("team/{name}"), format!("cluster-{name}-addon-provider-fleet"));
        add_whole_cluster(plane, &id, "classes/k");
        let cluster = plane.patch_as("unknown", CLUSTER, &id, finalizer.clone());
        let selectors = json!({"bundleSelector": {}, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team"}}});
        plane.apply_as(&manager, fleet_object(MAPPING, "classes/team", json!({}), selectors));
        // An owner reference from before Cluster API was upgraded.
        let by_uid = merged(owner(&cluster), json!({"apiVersion": "cluster.x-k8s.io/v1beta1"}));
        let metadata = json!({"labels": merged(labels.clone(), json!({"env": "dev"})), "annotations": {}, "ownerReferences": [by_uid]});
        let spec = json!({
            "kubeConfigSecret": format!("{name}-kubeconfig"),
            "agentNamespace": "fleet-addon-agent",
            "agentTolerations": default_tolerations(),
            "hostNetwork": true,
            "templateValues": template_values(plane, &id),
        });
        plane.apply_as(MANAGER, fleet_object("Cluster", &id, metadata, json!({"spec": spec})));
        let fleets = json!({"metadata": {"labels": {"by": "fleet"}, "annotations": {"by": "fleet"}}, "spec": {"clientID": name}});
        plane.patch_as("fleetcontroller", FLEET_CLUSTER, &id, fleets);
        plane.apply_as(&manager, group(SHARED, &labels, json!([by_uid])));
        owners.push(by_uid);
    }
    plane.apply_as(MANAGER, group(SHARED, &merged(labels, own), json!(owners)));
    let metadata = json!({"name": "team", "annotations": {WORKSPACE: "true"}});
    plane.apply_as(
        "namespace-addon-provider-fleet",
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
    );
    let ready = json!({
        "type": "Ready",
        "status": "True",
        "reason": "Ready",
        "message": "in other words",
        "observedGeneration": 1,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    plane.patch_status(CONFIG, CONFIG_NAME, json!({"conditions": [ready]}));
}

#[test]
fn nothing_that_is_right_is_written() {
    let plane = plane();
    leave_as_upstream(&plane);
    let controller = launch(&plane).start();
    controller.settle();
    assert!(controller.requests().writes().is_empty(), "{}", controller.requests().writes());
    let group = plane.object(GROUP, SHARED);

    label(&plane, "ClusterClass", "classes/k", json!({"cni": null}));
    wait_for(&plane, GROUP, SHARED, "/metadata/labels", class_labels("classes", "k"));
    plane.delete(CLUSTER, "team/a");
    plane.wait_gone(CLUSTER, "team/a");
    assert_eq!(uid(&wait_owners(&plane, SHARED, &["b"])), uid(&group));

    for group in [SHARED, "classes/k"] {
        plane.patch(
            GROUP,
            group,
            json!({"metadata": {"finalizers": ["example.com/theirs", FINALIZER]}}),
        );
        wait_for(&plane, GROUP, group, "/metadata/finalizers", json!(["example.com/theirs"]));
    }
    controller.settle();
    assert_eq!(
        plane.object("ClusterClass", "classes/k")["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    plane.delete("ClusterClass", "classes/k");
    plane.wait_gone("ClusterClass", "classes/k");
    plane.wait_event("classes/k", "DeleteRequested");

    // A group that somebody else's finalizer keeps does not keep the Cluster.
    plane.delete(CLUSTER, "team/b");
    plane.wait_gone(CLUSTER, "team/b");
    assert!(ids(&plane, MAPPING).is_empty() && !is_workspace(&plane.object("Namespace", "team")));
    controller.assert_quiet();
}

#[test]
fn shadow_mode_shows_just_what_a_switch_would_write() {
    let plane = plane();
    leave_as_upstream(&plane);
    let controller = launch(&plane).arg("--dry-run").start();
    controller.settle();
    assert_eq!(controller.metrics().sum("flotilla_planned_writes", &[]), 0.0);

    add_whole_cluster(&plane, "other/new", "classes/k");
    for planned in [
        "patch Cluster other/new",
        "apply Cluster other/new",
        "apply ClusterGroup other/k.classes",
        "apply BundleNamespaceMapping classes/other",
        "apply Namespace other",
    ] {
        controller.wait_log(&format!("would {planned}"));
    }
    controller.assert_quiet();
    assert!(controller.requests().writes().is_empty(), "{}", controller.requests().writes());
}

#[test]
fn the_crd_accepts_all_that_upstreams_does() {
    flotilla_test_kit::assert_superset(NAME);
}
