//! From subscriptions to DiscoveredClusters.

use flotilla_test_kit::{assert_superset, upstream};

use super::*;

#[test]
fn an_account_is_mirrored_and_then_left_in_peace() {
    let fixture = Fixture::new(&[("a", "OCP"), ("b", "MOA"), ("c", "ARO")]);
    let (plane, ocm) = (&fixture.plane, &fixture.ocm);
    ocm.limit_pages_to(2);
    plane.apply(managed_cluster(json!({"name": "a", "labels": {"clusterID": "id-a"}})));
    let mut controller =
        fixture.launch().args(["--resync=300ms", "--zap-devel", "--zap-log-level", "2"]).start();
    let config = plane.wait_ready(CONFIG, MAIN);
    assert_eq!(config["status"]["discoveredClusters"], 3);
    let rosa = plane.wait_reason(FOUND, "default/id-b", "Available", "RecentTelemetry");
    let uid = &plane.object("Secret", "default/ocm")["metadata"]["uid"];
    let expected = json!({
        "name": "id-b", "ocpClusterId": "id-b", "rhocmClusterId": "ocm-b", "displayName": "b", "type": "ROSA",
        "apiUrl": "https://api.ocm-b.example.com:443", "console": "https://console-openshift-console.apps.b.example.com",
        "openshiftVersion": "4.16.3", "activityTimestamp": "2025-06-07T08:09:10Z", "creationTimestamp": "2025-01-02T03:04:05Z",
        "cloudProvider": "aws", "region": "us-east-1", "status": "Active", "provenance": "Provisioning",
        "supportLevel": "Premium", "usage": "Production", "isManagedCluster": false, "importAsManagedCluster": false,
        "credential": {"apiVersion": "v1", "kind": "Secret", "namespace": "default", "name": "ocm", "uid": uid},
    });
    assert_eq!(rosa["spec"], expected);
    let owner = json!({
        "apiVersion": API_VERSION, "kind": CONFIG, "name": "discovery", "uid": config["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    assert_eq!(rosa["metadata"]["ownerReferences"], json!([owner]));
    let old = plane
        .object("discoveredclusters.v1alpha1.discovery.open-cluster-management.io", "default/id-a");
    assert_eq!(old["spec"]["apiUrl"], "https://api.a.example.com:6443");
    assert_eq!(
        (&old["spec"]["isManagedCluster"], &old["metadata"]["labels"]),
        (&json!(true), &json!({"isManagedCluster": "true"}))
    );

    controller.assert_quiet();
    let calls: Vec<Call> = ocm.received().into_iter().map(|received| received.call).collect();
    assert_eq!(calls, [Call::Token, Call::Page(1), Call::Page(2), Call::LookUp("ocm-b".into())]);
    let search = "status NOT IN ('Deprovisioned', 'Archived', 'Reserved')";
    let query = json!({"page": "1", "size": "1000", "search": search, "orderBy": "created_at asc", "order": "created_at asc"});
    assert_eq!(json!(ocm.received()[1].parameters), query);
    assert_eq!(controller.metrics().sum("discovery_config_total", &[]), 1.0);

    // Neither a touched Secret nor a failed look-up is a change.
    ocm.rule(|call, _| matches!(call, Call::LookUp(_)).then_some(Fault::Status(500)));
    let touched = controller.requests_during(|| {
        plane.patch("Secret", "default/ocm", json!({"metadata": {"labels": {"touched": "yes"}}}));
        until("a second look-up", || ocm.count(&Call::LookUp("ocm-b".into())) == 2);
    });
    assert!(touched.writes().is_empty(), "{touched}");
    assert!(controller.requests_of_restart().writes().is_empty());
    assert_eq!(plane.events(MAIN).len(), 1);
    fixture.assert_no_secret_shows(&controller);
}

#[test]
fn filters_and_changes_are_followed_and_drift_is_repaired() {
    let fixture = Fixture::new(&[("a", "OCP"), ("b", "MOA"), ("c", "OCP"), ("gone", "OCP")]);
    let (plane, ocm) = (&fixture.plane, &fixture.ocm);
    ocm.edit(|account| {
        account[0]["metrics"][0]["openshift_version"] = "4.1.9".into();
        account[2]["last_telemetry_date"] = jiff::Timestamp::now().to_string().into();
        account[2]["cloud_provider_id"] = "gcp".into();
        account[3]["status"] = "Archived".into();
    });
    let _controller = fixture.synced();
    for (filters, names) in [
        (json!({"openShiftVersions": ["4.1"]}), &["a"][..]),
        (json!({"clusterTypes": ["ROSA"]}), &["b"]),
        (json!({"lastActive": 1}), &["c"]),
        (json!({"infrastructureProviders": ["AWS"]}), &["a", "b"]),
        (json!({"lastActive": 0}), &["a", "b", "c"]),
    ] {
        plane.apply(Ocm::objects("default", filters).to_vec());
        fixture.await_names(names);
    }

    let id = "default/id-b";
    plane.patch(FOUND, id, json!({"metadata": {"labels": {"team": "x"}}, "spec": {"importAsManagedCluster": true, "region": "wrong"}}));
    plane.wait(FOUND, id, "its region", |found| found["spec"]["region"] == "us-east-1");
    plane.delete(FOUND, "default/id-a");
    plane.wait_exists(FOUND, "default/id-a");
    ocm.edit(|account| {
        json_patch::merge(&mut account[1], &json!({"region_id": null, "status": "Stale"}));
        account[0]["metrics"] = Value::Null;
        account[3] = json!({"id": "odd", "external_cluster_id": "Not A Name", "metrics": [{}]});
    });
    fixture.poke();
    let changed = plane.wait_reason(FOUND, id, "Available", "StaleTelemetry");
    assert!(changed["spec"].get("region").is_none());
    assert_eq!(
        (&changed["spec"]["importAsManagedCluster"], &changed["metadata"]["labels"]["team"]),
        (&json!(true), &json!("x"))
    );
    assert_eq!(fixture.names(), ["a", "b", "c"]);
    plane.wait_ready(CONFIG, MAIN);
}

#[test]
fn only_its_own_are_deleted_and_what_upstream_left_is_not_rewritten() {
    let fixture = Fixture::new(&[("a", "OCP"), ("orphan", "OCP"), ("hosted", "OCP")]);
    let (plane, ocm) = (&fixture.plane, &fixture.ocm);
    plane.apply(json!([
        hand_written("default/id-orphan", "OCP", json!({})),
        hand_written("default/id-hosted", "MultiClusterEngineHCP", json!({})),
        hand_written("default/manual", "OCP", json!({})),
    ]));
    let mut controller = fixture.synced();
    assert_eq!(fixture.names(), ["a", "id-hosted", "orphan", "manual"]);
    fixture.says(MAIN, "Synced", "1 left alone, starting with id-hosted");
    controller.settle();
    controller.kill();

    let mut conditions = plane.object(FOUND, "default/id-a")["status"]["conditions"].clone();
    let stored = plane.patch(
        FOUND,
        "default/id-a",
        json!({"spec": {"credential": {"resourceVersion": "7"}}}),
    );
    for condition in conditions.as_array_mut().expect("conditions") {
        json_patch::merge(
            condition,
            &json!({"message": "In other words", "observedGeneration": stored["metadata"]["generation"]}),
        );
    }
    let stored = plane.patch_status(FOUND, "default/id-a", json!({"conditions": conditions}));
    ocm.edit(|account| account.truncate(1));
    controller.restart();
    fixture.await_names(&["a", "id-hosted", "manual"]);
    controller.settle();
    assert_eq!(plane.object(FOUND, "default/id-a"), stored);
}

#[test]
fn upstreams_schemas_and_recorded_reply_are_understood() {
    assert_superset("discovery-watcher");
    let Some(recorded) = upstream::read("discovery/replies/1_mock_subscription.json") else {
        return;
    };
    let fixture = Fixture::new(&[]);
    fixture.ocm.edit(|account| *account = serde_json::from_str(&recorded).expect("a list"));
    let _controller = fixture.synced();
    assert!(fixture.names().is_empty(), "the recorded subscription is archived");
    fixture.ocm.edit(|account| account[0]["status"] = "Active".into());
    fixture.poke();
    fixture.await_names(&["spot-dev01-red-chesterfield-com"]);
    let spec = &fixture.plane.object(FOUND, "default/9cf50ab1-1f8a-4205-8a84-6958d49b469b")["spec"];
    assert_eq!([&spec["type"], &spec["activityTimestamp"]], ["OCP", "2021-02-16T14:45:57Z"]);
}

#[test]
fn a_cluster_costs_two_writes_and_a_managed_cluster_touches_only_its_own() {
    const SIZE: usize = 150;
    let fixture = Fixture::new(&[]);
    fixture
        .ocm
        .edit(|account| account.extend((0..SIZE).map(|n| subscription(&format!("c{n}"), "OCP"))));
    let controller = fixture.synced();
    controller.settle();
    // The config's status and its Event come on top.
    assert_eq!(
        controller.requests().writes().len(),
        2 * SIZE + 2,
        "{:?}",
        controller.requests().by_resource()
    );

    let (plane, calls, id) = (&fixture.plane, fixture.ocm.received().len(), "default/id-c7");
    let joined = controller.requests_during(|| {
        plane.apply(managed_cluster(json!({"name": "any", "labels": {"clusterID": "id-c7"}})));
        plane.wait_reason(FOUND, id, "Managed", "ImportedAsManagedCluster");
        plane.delete(MANAGED, "any");
        assert!(
            plane.wait_reason(FOUND, id, "Managed", "NotImported")["metadata"]["labels"].is_null()
        );
        plane.apply(secret("unrelated", json!({"a": "b"})));
    });
    assert!(
        joined.work().len() == 4 && joined.work().iter().all(|request| request.name == "id-c7"),
        "{joined}"
    );
    assert_eq!(fixture.ocm.received().len(), calls);
    assert!(controller.requests_during(|| fixture.refresh()).work().is_empty());
}

#[test]
fn pause_shards_and_shadow_mode_hold_writes_back() {
    let fixture = Fixture::new(&[("a", "MOA")]);
    let plane = &fixture.plane;
    let shadow = fixture.launch().arg("--dry-run").env("ENABLE_WEBHOOKS", "true").start();
    until("a plan", || shadow.metrics().sum("flotilla_planned_writes", &[("kind", FOUND)]) == 1.0);
    shadow.settle();
    assert!(shadow.requests().writes().is_empty());

    let _shard = fixture.launch().arg("--watch-label-selector=shard=one").start();
    let other = fixture.launch().arg("--watch-label-selector=shard=two").start();
    plane.patch(CONFIG, MAIN, json!({"metadata": {"labels": {"shard": "one"}}}));
    plane.wait_reason(FOUND, "default/id-a", "Managed", "NotImported");
    plane.patch(
        CONFIG,
        MAIN,
        json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}),
    );
    fixture.says(MAIN, "Paused", "");
    fixture.ocm.edit(|account| account.push(subscription("b", "OCP")));
    plane.patch(CONFIG, MAIN, json!({"metadata": {"annotations": null}}));
    fixture.await_names(&["a", "b"]);
    assert!(other.requests().writes().is_empty());
}

#[test]
fn a_config_brings_its_clusters_to_another_shard_even_while_ocm_is_down() {
    let fixture = Fixture::new(&[("a", "OCP")]);
    let plane = &fixture.plane;
    let move_to =
        |shard| plane.patch(CONFIG, MAIN, json!({"metadata": {"labels": {"shard": shard}}}));
    let start = |shard| {
        let selector = format!("--watch-label-selector=shard={shard}");
        fixture.launch().args([&selector, "--publish-cluster-profiles"]).start()
    };
    move_to("one");
    let (first, second) = (start("one"), start("two"));
    plane.wait_reason(FOUND, "default/id-a", "Managed", "NotImported");
    plane.wait_exists("ClusterProfile", "default/id-a");
    first.settle();
    first.terminate();
    second.settle();
    let passes = [("controller", "discoveredcluster")];
    assert_eq!(second.metrics().sum("controller_runtime_reconcile_total", &passes), 0.0);

    fixture.ocm.rule(|_, _| Some(Fault::Status(503)));
    plane.delete("ClusterProfile", "default/id-a");
    plane.apply(managed_cluster(json!({"name": "a", "labels": {"clusterID": "id-a"}})));
    move_to("two");
    plane.wait_reason(FOUND, "default/id-a", "Managed", "ImportedAsManagedCluster");
    plane.wait_exists("ClusterProfile", "default/id-a");
}

#[test]
fn cluster_profiles_are_kept_current_and_those_of_others_are_left_alone() {
    let fixture = Fixture::new(&[("a", "OCP"), ("b", "OCP")]);
    let (plane, kind) = (&fixture.plane, "ClusterProfile");
    let metadata = json!({"namespace": "default", "name": "id-b"});
    let theirs = plane.apply(json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": {"clusterManager": {"name": "other"}}}));
    let mut controller = fixture.launch().arg("--publish-cluster-profiles").start();
    let profile = plane.wait_reason(kind, "default/id-a", "ControlPlaneHealthy", "RecentTelemetry");
    assert_eq!(
        profile["spec"],
        json!({"displayName": "a", "clusterManager": {"name": "discovery-watcher"}})
    );
    assert_eq!(
        profile["metadata"]["labels"],
        json!({"x-k8s.io/cluster-manager": "discovery-watcher"})
    );
    assert_eq!(profile["metadata"]["ownerReferences"][0]["kind"], FOUND);
    assert_eq!(
        profile["status"]["properties"][3],
        json!({"name": "discovery.open-cluster-management.io/region", "value": "us-east-1"})
    );

    fixture.ocm.edit(|account| {
        json_patch::merge(
            &mut account[0],
            &json!({"status": "Stale", "display_name": "new", "region_id": null}),
        )
    });
    fixture.poke();
    let profile = plane.wait_reason(kind, "default/id-a", "ControlPlaneHealthy", "StaleTelemetry");
    assert_eq!(
        [&condition(&profile, "ControlPlaneHealthy")["status"], &profile["spec"]["displayName"]],
        ["Unknown", "new"]
    );
    assert_eq!(profile["status"]["properties"].as_array().map(Vec::len), Some(4));
    assert!(controller.requests_of_restart().writes().is_empty());
    assert_eq!(plane.object(kind, "default/id-b"), theirs);
}
