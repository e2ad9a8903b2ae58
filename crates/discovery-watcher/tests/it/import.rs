//! Import and detach.

use flotilla_api_types::discovery::{CLUSTER_ID_ANNOTATION, PREVIOUSLY_IMPORTED_ANNOTATION};
use flotilla_api_types::hub;
use k8s_openapi::ByteString;

use super::*;

const CREATED_VIA: &str = "open-cluster-management/created-via";

/// Waits for a reason of `Imported`, and returns its message.
#[track_caller]
fn imported(world: &World, id: &str, reason: &str) -> String {
    condition(&world.plane.wait_reason(FOUND, id, "Imported", reason), "Imported")["message"]
        .to_string()
}

fn created(controller: &Controller) -> Vec<String> {
    let creates =
        controller.requests().only(|request| request.verb == "create" && request.code == Some(201));
    creates
        .iter()
        .map(|request| request.resource.clone())
        .filter(|resource| !["events", "discoveredclusters"].contains(&resource.as_str()))
        .collect()
}

#[test]
fn a_rosa_cluster_is_imported_detached_and_imported_again() {
    let world = World::new(&[("prod", "MOA")]);
    let (plane, id) = (&world.plane, "default/id-prod");
    let mut controller = world.synced();
    plane.patch(FOUND, id, json!({"metadata": {"annotations": {"theirs": "kept"}}}));
    world.ask_for_import(id);
    imported(&world, id, "Created");
    plane.wait_event(id, "Imported");
    assert_eq!(
        created(&controller),
        ["namespaces", "managedclusters", "klusterletaddonconfigs", "secrets"]
    );
    let (managed, labels) = (
        plane.object(MANAGED, "prod"),
        json!({"name": "prod", "cloud": "auto-detect", "vendor": "auto-detect"}),
    );
    assert_eq!(managed["metadata"]["labels"], labels);
    assert_eq!(
        managed["metadata"]["annotations"],
        json!({CLUSTER_ID_ANNOTATION: "id-prod", CREATED_VIA: "discovery"})
    );
    assert_eq!(managed["spec"], json!({"hubAcceptsClient": true, "leaseDurationSeconds": 60}));
    assert_eq!(plane.object("KlusterletAddonConfig", "prod/prod")["spec"]["clusterLabels"], labels);
    assert_eq!(
        plane.object("Namespace", "prod")["metadata"]["labels"]["openshift.io/cluster-monitoring"],
        "true"
    );
    let stored = plane.object("Secret", "prod/auto-import-secret");
    let keys = [
        ("auth_method", "offline-token"),
        ("api_token", ocm::OFFLINE_TOKEN),
        ("cluster_id", "ocm-prod"),
    ];
    let data: Value =
        keys.into_iter().map(|(key, value)| (key, json!(ByteString(value.into())))).collect();
    assert_eq!((&stored["type"], &stored["data"]), (&json!("auto-import/rosa"), &data));
    assert!(controller.requests_of_restart().writes().is_empty());

    // The deletion is not seen in progress.
    controller.kill();
    plane.delete(MANAGED, "prod");
    controller.restart();
    plane.wait_event(id, "Detached");
    let detached =
        plane.wait(FOUND, id, "no Imported", |found| condition(found, "Imported").is_null());
    assert_eq!(detached["spec"]["importAsManagedCluster"], false);
    assert_eq!(
        detached["metadata"]["annotations"],
        json!({"theirs": "kept", PREVIOUSLY_IMPORTED_ANNOTATION: "true"})
    );
    world.ask_for_import(id);
    imported(&world, id, "PreviouslyImported");
    assert!(plane.get(MANAGED, "prod").is_none());

    plane.patch(
        FOUND,
        id,
        json!({"metadata": {"annotations": {PREVIOUSLY_IMPORTED_ANNOTATION: null}}}),
    );
    imported(&world, id, "Created");
    plane.patch(MANAGED, "prod", json!({"metadata": {"labels": {"clusterID": "id-prod"}, "finalizers": ["example.com/hub"]}}));
    plane.wait_reason(FOUND, id, "Managed", "ImportedAsManagedCluster");
    assert!(
        controller
            .requests_during(|| plane.delete("Secret", "prod/auto-import-secret"))
            .writes()
            .is_empty()
    );
    plane.delete(MANAGED, "prod");
    plane.wait(FOUND, id, "a detach", |found| found["spec"]["importAsManagedCluster"] == false);
    world.assert_no_secret_shows(&controller);
}

#[test]
fn an_import_takes_neither_anothers_name_nor_anothers_credential() {
    let world = World::new(&[]);
    let plane = &world.plane;
    plane.namespace("tenant");
    plane.apply(managed_cluster(json!({"name": "taken", "labels": {"clusterID": "another"}})));
    let rosa = |id, name: &str, secret: &str| {
        let credential = json!({"namespace": "default", "name": secret});
        hand_written(
            id,
            "ROSA",
            json!({"displayName": name, "importAsManagedCluster": true, "credential": credential}),
        )
    };
    let controller = world.synced();
    for (id, name, secret, reason, text) in [
        ("tenant/borrower", "mine", "ocm", "ImportFailed", "own namespace"),
        ("default/early", "early", "late", "ImportFailed", "does not exist"),
        ("default/one", "taken", "ocm", "NameConflict", "another cluster"),
        ("default/two", "kube-system", "ocm", "NameConflict", "reserved"),
        ("default/three", HOME, "ocm", "NameConflict", "reserved"),
    ] {
        plane.apply(rosa(id, name, secret));
        assert!(imported(&world, id, reason).contains(text), "{id}");
        assert_eq!(plane.wait_event(id, reason)["type"], "Warning");
    }
    assert!(created(&controller).is_empty());
    plane.apply(secret("late", json!({"client_id": "i", "client_secret": "s"})));
    imported(&world, "default/early", "Created");

    let twins = ["default/twin-a", "default/twin-b"];
    plane.apply_many(&twins.map(|id| rosa(id, "twin", "ocm")));
    let winner = plane.wait_exists(MANAGED, "twin")["metadata"]["annotations"]
        [CLUSTER_ID_ANNOTATION]
        .clone();
    for id in twins {
        imported(
            &world,
            id,
            if id.ends_with(winner.as_str().expect("an ID")) { "Created" } else { "NameConflict" },
        );
    }
    assert_eq!(plane.events("default/one").len(), 1);
}

#[test]
fn a_hosted_cluster_gets_its_placement_and_waits_for_the_hub() {
    let world = World::new(&[]);
    let (plane, id, add_on) = (
        &world.plane,
        "default/hosted",
        "clustermanagementaddons.v1alpha1.addon.open-cluster-management.io",
    );
    let strategy =
        json!({"type": "Manual", "placements": [{"name": "global", "namespace": "theirs"}]});
    let api_version = hub::MANAGEMENT_ADD_ON.api_version();
    plane.apply(json!({"apiVersion": api_version, "kind": hub::MANAGEMENT_ADD_ON.kind, "metadata": {"name": "work-manager"}, "spec": {"installStrategy": strategy}}));
    let mut controller = world.synced();
    plane.apply(hand_written(id, "MultiClusterEngineHCP", json!({"importAsManagedCluster": true})));
    assert!(imported(&world, id, "ImportFailed").contains("Namespace hosted"));
    plane.namespace("hosted");
    imported(&world, id, "Created");

    let order = [
        "managedclustersetbindings",
        "placements",
        "addondeploymentconfigs",
        "managedclusters",
        "klusterletaddonconfigs",
    ];
    assert_eq!(created(&controller), order);
    let annotations = json!({
        CLUSTER_ID_ANNOTATION: "hosted",
        CREATED_VIA: "hypershift",
        "import.open-cluster-management.io/klusterlet-deploy-mode": "Hosted",
        "import.open-cluster-management.io/hosting-cluster-name": "default",
    });
    assert_eq!(plane.object(MANAGED, "hosted")["metadata"]["annotations"], annotations);
    let strategy = &plane.object(add_on, "work-manager")["spec"]["installStrategy"];
    let [theirs, ours] = [0, 1].map(|place| &strategy["placements"][place]);
    assert_eq!(
        [&strategy["type"], &theirs["name"], &ours["namespace"], &ours["configs"][0]["name"]],
        ["Placements", "global", HOME, "addon-ns-config"]
    );
    assert!(controller.requests_of_restart().writes().is_empty());
}

#[test]
fn the_hubs_kinds_may_arrive_late() {
    let world = World::new(&[("prod", "MOA")]);
    let (plane, id) = (&world.plane, "default/id-prod");
    let kinds = [hub::MANAGED_CLUSTER, hub::KLUSTERLET_CONFIG];
    for name in kinds.map(|api| format!("{}.{}", api.plural, api.group)) {
        plane.delete("CustomResourceDefinition", &name);
        plane.wait_gone("CustomResourceDefinition", &name);
    }
    let _controller = world.synced();
    world.ask_for_import(id);
    assert!(imported(&world, id, "ImportFailed").contains("install its CRD"));
    plane.install_real_or(&json!(kinds[0].stand_in_crd()));
    imported(&world, id, "Created");
    plane.install_real_or(&json!(kinds[1].stand_in_crd()));
    plane.wait_exists("KlusterletAddonConfig", "prod/prod");
}

#[test]
fn roles_serve_for_watched_namespaces_and_shadow_mode_only_plans_an_import() {
    let world = World::new(&[("prod", "MOA")]);
    let (plane, id, rbac) = (&world.plane, "default/id-prod", "rbac.authorization.k8s.io");
    let shipped = "flotilla-discovery-watcher";
    let (binding, mut role) =
        (plane.object("ClusterRoleBinding", shipped), plane.object("ClusterRole", shipped));
    let object = |kind: &str, namespace: &str, mut rest: Value| {
        let head = json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"namespace": namespace, "name": "narrow"}});
        json_patch::merge(&mut rest, &head);
        rest
    };
    let role_ref = json!({"apiGroup": rbac, "kind": "Role", "name": "narrow"});
    plane.namespace("prod");
    for namespace in ["default", "prod"] {
        plane.apply(json!([
            object("Role", namespace, json!({"rules": role["rules"]})),
            object(
                "RoleBinding",
                namespace,
                json!({"roleRef": role_ref, "subjects": binding["subjects"]})
            ),
        ]));
    }
    role["rules"].as_array_mut().expect("rules").retain_mut(|rule| {
        let resources = rule["resources"].as_array_mut().expect("resources");
        resources.retain(|name| {
            let name = name.as_str().expect("a name");
            ["managedcluster", "namespaces", "customresource"]
                .iter()
                .any(|kept| name.starts_with(kept))
        });
        !resources.is_empty()
    });
    plane.patch("ClusterRole", shipped, json!({"rules": role["rules"]}));

    let launch =
        || world.launch().args(["--watch-namespace=default", "--publish-cluster-profiles"]);
    let mut controller = launch().start();
    plane.wait_ready(CONFIG, MAIN);
    plane.wait_exists("ClusterProfile", id);
    controller.kill();
    world.ask_for_import(id);
    let shadow = launch().arg("--dry-run").start();
    until("a plan", || {
        shadow.metrics().sum("flotilla_planned_writes", &[("kind", "Secret")]) > 0.0
    });
    shadow.settle();
    assert!(shadow.requests().writes().is_empty());
    world.assert_no_secret_shows(&shadow);
    controller.restart();
    imported(&world, id, "Created");
    plane.wait_exists("KlusterletAddonConfig", "prod/prod");
}
