//! Routes, metrics and the shared flags.

use flotilla_test_kit::{Http, Port};

use crate::support::*;

#[test]
fn one_port_serves_upstreams_routes_and_the_probes() {
    let (plane, port) = (plane(), Port::reserve());
    let flags = ["--health-probe-bind-address", "--metrics-bind-address"]
        .map(|flag| format!("{flag}={port}"));
    let controller = launch(&plane).args(flags).spawn();
    let get = |path: &str| Http::plain().get(&format!("http://{port}{path}"));
    flotilla_test_kit::until("it to be ready", || {
        get("/readyz").is_ok_and(|reply| reply.status == 200)
    });
    assert_eq!(
        (get("/health").unwrap().json(), get("/healthz").unwrap().status),
        (json!("healthy"), 200)
    );
    assert!(
        get("/metrics")
            .unwrap()
            .text()
            .contains(r#"caapf_controller_reconciliation_errors_total{error="SyncFailed"} 0"#)
    );

    let last_event = || {
        get("/").unwrap().json()["last_event"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let before = last_event();
    add_cluster(&plane, "team/a", "");
    flotilla_test_kit::until("last_event to move", || last_event() > before);
    assert!(controller.terminate().success());
}

#[test]
fn a_shard_syncs_its_own_clusters_and_counts_all() {
    let plane = plane();
    for (id, shard) in [("team/a", "1"), ("team/b", "2"), ("other/unwatched", "1")] {
        apply_ready(&plane, &cluster(id, "classes/k", json!({"shard": shard})));
    }
    // It is for a namespace that is not watched, where a Cluster may need it.
    let mapping = fleet_object(MAPPING, "classes/other", json!({}), json!({"bundleSelector": {}}));
    plane.apply_as("cluster-unwatched-addon-provider-fleet", mapping);
    let controller = launch(&plane)
        .args(["--watch-label-selector=shard=1", "--watch-namespace=team,classes"])
        .start();
    wait_owners(&plane, "team/k.classes", &["a"]);
    controller.settle();
    assert_eq!(ids(&plane, FLEET_CLUSTER), ["team/a"]);

    // Another shard's Cluster is that shard's to clean up after, and holds up nothing here meanwhile.
    apply_ready(&plane, &cluster("team/c", "classes/k", json!({"shard": "1"})));
    wait_owners(&plane, "team/k.classes", &["a", "c"]);
    label(&plane, CLUSTER, "team/c", json!({"shard": "2"}));
    let requests = controller.requests_during(|| plane.delete(CLUSTER, "team/c"));
    assert!(requests.is_empty(), "{requests}");
    apply_ready(&plane, &cluster("team/d", "classes/k", json!({"shard": "1"})));
    wait_owners(&plane, "team/k.classes", &["a", "c", "d"]);

    for id in ["team/a", "team/d"] {
        plane.delete(CLUSTER, id);
        plane.wait_gone(CLUSTER, id);
    }
    wait_owners(&plane, "team/k.classes", &[]);
    assert_eq!(ids(&plane, MAPPING), ["classes/other", "classes/team"]);
    assert!(is_workspace(&plane.object("Namespace", "team")));
}
