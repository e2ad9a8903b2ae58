//! Selection, and the way to exactly one entry.

use std::time::Duration;

use flotilla_api_types::capi;
use flotilla_api_types::rancher::{FINALIZER, MARK_LABEL, NAME_ANNOTATION, SERVER_ANNOTATION};
use flotilla_test_kit::stand_ins::rancher::{Fault, Rule, give_kubeconfig};
use flotilla_test_kit::{ControlPlane, upstream};

use super::*;

#[test]
fn a_cluster_is_registered_connected_left_in_peace_and_unregistered() {
    let workload = ControlPlane::start();
    let world = World::new(json!({"copyLabels": ["env", "tier"], "fleet": "External"}));
    let (plane, rancher, id) = (&world.plane, &world.rancher, "default/eu.west");
    rancher.tune(|habits| habits.page_size = 2);
    let strangers = ["a", "b", "c"].map(|name| rancher.entry(&rancher.add(name)));
    let mut controller = world.launch().start();
    let uid =
        add_cluster(plane, id, json!({"labels": {"env": "dev", "tier": "1", "private": "x"}}));
    world.reason(id, "WaitingForControlPlane");
    plane.patch_status(CLUSTER, id, json!({"initialization": {"controlPlaneInitialized": true}}));
    world.reason(id, "WaitingForKubeconfig");
    give_kubeconfig(plane, id, &workload.kubeconfig_with_certificate("registrar"));

    let entry = world.registered(id);
    world.reason(id, "WaitingForAgent");
    assert_eq!(entry.name, "eu-west");
    assert_eq!(
        json!(entry.labels),
        json!({MARK_LABEL: uid, "env": "dev", "tier": "1", "cattle.io/creator": "norman"})
    );
    let annotations = json!({"rancher.io/imported-cluster-version-management": "false", "provisioning.cattle.io/externally-managed": "true"});
    assert_eq!(json!(entry.annotations), annotations);
    assert_eq!(
        workload.object("Namespace", "cattle-system")["metadata"]["labels"]["verrazzano.io/namespace"],
        "cattle-system"
    );
    assert_eq!(
        workload.object("Deployment", AGENT)["metadata"]["managedFields"][0]["manager"],
        "rancher-registrar"
    );
    assert_eq!(rancher.run_agent(&workload), Some(entry.id.clone()));
    let registration = plane.wait_ready(REGISTRATION, id);
    let status = &registration["status"];
    assert_eq!(
        [&status["serverName"], &status["rancherName"], &status["origin"]],
        ["main", "eu-west", "Created"]
    );
    assert_eq!(
        status["createAttemptedAt"].as_str().map(str::len),
        Some("2026-01-01T00:00:00.000000Z".len())
    );
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "eu.west", "uid": uid, "controller": true});
    assert_eq!(registration["metadata"]["ownerReferences"], json!([owner]));
    let metadata = &plane.object(CLUSTER, id)["metadata"];
    assert_eq!(
        (&metadata["finalizers"], &metadata["annotations"]),
        (&json!([FINALIZER]), &json!({SERVER_ANNOTATION: "main"}))
    );

    world.edit_cluster(id, json!({"labels": {"env": "prod", "tier": null}}));
    until("the labels to follow", || {
        rancher
            .entry(&entry.id)
            .is_some_and(|now| now.labels["env"] == "prod" && !now.labels.contains_key("tier"))
    });
    controller.settle();
    let (calls, visits) = (rancher.calls().len(), workload.requests_by("registrar").len());
    assert!(controller.requests_during(|| world.await_calls(Call::List, 2)).work().is_empty());
    assert!(controller.requests_of_restart().writes().is_empty());
    assert!(
        rancher.calls()[calls..]
            .iter()
            .all(|call| matches!(call, Call::List | Call::NextPage | Call::Login))
    );
    assert_eq!(workload.requests_by("registrar").len(), visits);
    assert_eq!(
        [Call::Create, Call::CreateToken, Call::Manifest, Call::Login]
            .map(|call| rancher.count(call)),
        [1, 0, 1, 2]
    );

    drop(workload);
    world.delete(id);
    plane.wait_event(id, "Unregistered");
    assert!(plane.get(REGISTRATION, id).is_none() && rancher.entry(&entry.id).is_none());
    assert!(
        strangers.iter().flatten().all(|before| rancher.entry(&before.id).as_ref() == Some(before))
    );
    assert_eq!(world.event_reasons(id), ["Registered", "AgentApplied", "Unregistered"]);
    world.assert_no_secret_shows(&controller, &[]);
}

#[test]
fn a_cluster_goes_to_its_only_server_and_stays_with_it() {
    let selector = |key: &str| json!({"matchLabels": {key: "yes"}});
    let world = World::new(
        json!({"allowReimport": true, "clusterSelector": selector("main"), "namespaceSelector": selector("open")}),
    );
    let (plane, other) = (&world.plane, Rancher::start());
    plane.apply(other.objects("other", json!({"clusterSelector": selector("other")})).to_vec());
    let controller = world.launch().start();
    let id = "default/both";
    world.cluster(
        "default/provisioned",
        json!({"labels": {"main": "yes", "cluster.verrazzano.io/provisioner": ""}}),
    );
    world.cluster(id, json!({"labels": {"main": "yes"}}));
    world.cluster("default/self-appointed", json!({"annotations": {SERVER_ANNOTATION: "main"}}));
    world.stalled("default/self-appointed", "NotSelected");
    controller.settle();
    assert_eq!(plane.list(REGISTRATION).len(), 1);

    world.edit_cluster(
        id,
        json!({"annotations": {capi::PAUSED_ANNOTATION: ""}, "labels": {"other": "yes"}}),
    );
    controller.settle();
    plane.patch("Namespace", "default", json!({"metadata": {"labels": {"open": "yes"}}}));
    controller.settle();
    world.edit_cluster(id, json!({"annotations": null}));
    assert!(world.stalled(id, "AmbiguousServer").contains("main, other"));
    assert!(plane.list(CLUSTER).iter().all(|cluster| cluster["metadata"]["finalizers"].is_null()));
    world.edit_cluster(id, json!({"labels": {"other": null}}));
    let entry = world.registered(id);

    world.edit_cluster(id, json!({"labels": {"main": null, "other": "yes"}}));
    world.stalled(id, "NotSelected");
    plane.delete(SERVER, "main");
    world.stalled(id, "ServerNotFound");
    assert_eq!(plane.object(REGISTRATION, id)["status"]["clusterID"], entry.id);
    assert_eq!((world.rancher.entries().len(), other.entries().len()), (1, 0));
    assert!(plane.get(REGISTRATION, "default/provisioned").is_none());
}

#[test]
fn an_entry_of_the_same_name_is_never_taken_or_removed() {
    let world = World::shared();
    let theirs = world.rancher.entry(&world.rancher.add("Prod")).expect("an entry");
    let _controller = world.launch().start();
    for namespace in ["a", "b", "c"] {
        world.plane.namespace(namespace);
        world.cluster(&format!("{namespace}/prod"), json!({}));
        assert!(
            world.stalled(&format!("{namespace}/prod"), "NameConflict").contains(NAME_ANNOTATION)
        );
    }
    // What a tenant writes proves nothing.
    world.plane.patch_status(REGISTRATION, "c/prod", json!({"clusterID": theirs.id}));
    world.stalled("c/prod", "RemovedInRancher");
    world.delete("c/prod");

    // Rancher cannot tell that two new entries have one name.
    world.rancher.tune(|habits| habits.hidden_for = Duration::from_millis(400));
    for id in ["a/prod", "b/prod"] {
        world.edit_cluster(id, json!({"annotations": {NAME_ANNOTATION: "shared"}}));
    }
    until("one to win", || world.rancher.entries().len() == 2);
    world.await_calls(Call::List, 2);
    assert_eq!(world.rancher.count(Call::Create), 1);
    assert_eq!(world.rancher.entry(&theirs.id), Some(theirs));
    assert_eq!(
        world.event_reasons("c/prod").iter().filter(|reason| **reason == "NameConflict").count(),
        1
    );
}

#[test]
fn a_refusal_is_quoted_and_an_unknown_outcome_is_awaited() {
    let world = World::new(json!({"allowReimport": true, "syncPeriodSeconds": 600}));
    let _controller = world.launch().start();
    let id = "default/one";
    let uid = world.cluster(id, json!({"annotations": {NAME_ANNOTATION: "Not A Label"}}));
    assert!(world.stalled(id, "Rejected").contains("InvalidFormat"));
    world
        .plane
        .wait(REGISTRATION, id, "no time", |found| found["status"]["createAttemptedAt"].is_null());

    // The holder of the name is an entry that the user cannot see.
    world
        .rancher
        .inject(Rule::on(Call::Create, Fault::Answer(422, r#"{"code":"NotUnique"}"#.into())));
    world.edit_cluster(id, json!({"annotations": {NAME_ANNOTATION: "one"}}));
    world.stalled(id, "NameConflict");

    world.plane.patch(CLUSTER, id, json!({"spec": {"paused": true}}));
    world.reason(id, "Paused");
    world.rancher.only(Rule::on(Call::Create, Fault::proxy_page(504)));
    let posts = world.rancher.count(Call::Create);
    world.plane.patch(CLUSTER, id, json!({"spec": {"paused": false}}));
    world.reason(id, "CreatePending");
    world.plane.delete(REGISTRATION, id);
    world.reason(id, "CreatePending");
    world
        .rancher
        .edit(&world.rancher.add("one"), |entry| drop(entry.labels.insert(MARK_LABEL.into(), uid)));
    world.registered(id);

    world.rancher.only(Rule::on(Call::Create, Fault::Late(Duration::from_millis(300))));
    world.cluster("default/two", json!({}));
    world.registered("default/two");
    assert_eq!((world.rancher.count(Call::Create) - posts, world.rancher.entries().len()), (2, 2));
}

#[test]
fn a_removal_in_rancher_stands_until_the_registration_is_deleted() {
    let world = World::shared();
    let (_controller, id) = (world.launch().start(), "default/one");
    world.cluster(id, json!({}));
    let first = world.registered(id);
    world.rancher.edit(&first.id, Entry::connect);
    world.plane.wait_ready(REGISTRATION, id);
    world.plane.delete(REGISTRATION, id);
    assert_eq!(world.registered(id).id, first.id);
    assert_eq!(world.rancher.count(Call::Manifest), 1);

    world.rancher.remove(&first.id);
    world.stalled(id, "RemovedInRancher");
    world.await_calls(Call::List, 2);
    assert!(world.rancher.entries().is_empty());
    world.edit_server(json!({"allowReimport": false}));
    world.plane.wait_ready(SERVER, "main");
    world.plane.delete(REGISTRATION, id);
    assert!(world.stalled(id, "AgentConflict").contains("allowReimport"));
    world.edit_server(json!({"allowReimport": true}));
    assert_ne!(world.registered(id).id, first.id);
}

#[test]
fn an_entry_is_handed_over_by_its_mark_and_a_leftover_registration_is_replaced() {
    let world = World::new(json!({"deletionPolicy": "Orphan"}));
    let (_controller, id) = (world.launch().start(), "default/moved");
    let old_uid = world.cluster(id, json!({}));
    let entry = world.registered(id);
    let mut leftover = world.plane.object(REGISTRATION, id);
    world.delete(id);
    leftover["metadata"] = json!({"namespace": "default", "name": "moved", "ownerReferences": leftover["metadata"]["ownerReferences"]});
    world.plane.create(leftover);

    let uid = world.cluster(id, json!({}));
    world.stalled(id, "NameConflict");
    assert_eq!(world.plane.object(REGISTRATION, id)["metadata"]["ownerReferences"][0]["uid"], uid);
    assert_eq!(world.rancher.entries()[0].mark(), Some(old_uid.as_str()));
    world.rancher.edit(&entry.id, |entry| drop(entry.labels.insert(MARK_LABEL.into(), uid)));
    assert_eq!(world.registered(id).id, entry.id);
    until("the Event", || {
        world.plane.events(id).iter().any(|event| {
            event["reason"] == "Registered"
                && event["regarding"]["uid"] == world.plane.object(CLUSTER, id)["metadata"]["uid"]
        })
    });
}

#[test]
fn cluster_api_may_arrive_late_and_at_v1beta1() {
    let world = World::shared();
    let plane = &world.plane;
    plane.delete("CustomResourceDefinition", "clusters.cluster.x-k8s.io");
    plane.wait_gone("CustomResourceDefinition", "clusters.cluster.x-k8s.io");
    let _controller = world.launch().start();
    plane.wait_ready(SERVER, "main");
    match upstream::path("capi-v1beta1/cluster.x-k8s.io_clusters.yaml") {
        Some(real) => plane.install_crd_files(&[real]),
        None => drop(plane.apply(json!(capi::cluster_crd(&["v1beta1"])))),
    }
    plane.create(json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster", "metadata": {"name": "old"}, "spec": {}}));
    give_kubeconfig(plane, "default/old", &world.kubeconfig);
    world.reason("default/old", "WaitingForControlPlane");
    plane.patch_status(
        "clusters.v1beta1.cluster.x-k8s.io",
        "default/old",
        json!({"controlPlaneReady": true}),
    );
    world.registered("default/old");
}

#[test]
fn shadow_mode_changes_nothing_anywhere() {
    let world = World::shared();
    world.cluster("default/new", json!({}));
    let uid = world.cluster("default/marked", json!({}));
    world.rancher.edit(&world.rancher.add("marked"), |entry| {
        drop(entry.labels.insert(MARK_LABEL.into(), uid))
    });
    let controller = world.launch().arg("--dry-run").start();
    for kind in ["RancherCluster", "Deployment", "Cluster", REGISTRATION] {
        until(kind, || {
            controller.metrics().sum("flotilla_planned_writes", &[("kind", kind)]) >= 1.0
        });
    }
    assert!(
        controller.requests().writes().is_empty()
            && world.plane.requests_by("workload").writes().is_empty()
    );
    assert!(!world.rancher.calls().into_iter().any(Call::is_write));
    world.assert_no_secret_shows(&controller, &[]);
}
