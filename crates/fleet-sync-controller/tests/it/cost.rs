//! How many requests things take.

use flotilla_test_kit::id_of;

use crate::support::*;

const CLUSTERS: usize = 60;

#[test]
fn requests_follow_change() {
    let plane = plane();
    plane.apply(class("classes/k", json!({"cni": "calico"})));
    let clusters: Vec<Value> =
        (0..CLUSTERS).map(|n| cluster(&format!("team-{}/c{n}", n / 10), "", json!({}))).collect();
    for n in 0..CLUSTERS / 10 {
        plane.namespace(&format!("team-{n}"));
    }
    plane.each(&clusters, &|cluster| drop(add_whole_cluster(&plane, &id_of(cluster), "classes/k")));
    let mut controller = launch(&plane).start();
    plane.wait_count(FLEET_CLUSTER, CLUSTERS);
    controller.settle();
    let all = controller.requests();
    assert!(all.len() <= 6 * CLUSTERS, "{:?}", all.by_resource());
    assert_eq!(all.count("patch", "clusters.fleet.cattle.io"), CLUSTERS);

    let status_only = controller.requests_during(|| {
        plane.each(&clusters[..20], &|cluster| {
            let id = id_of(cluster);
            plane.patch_status(CLUSTER, &id, json!({"phase": "Provisioned"}));
            plane.patch_status("KubeadmControlPlane", &id, json!({"replicas": 1}));
            plane.patch_status(FLEET_CLUSTER, &id, json!({"namespace": "any"}));
        });
    });
    assert!(status_only.is_empty(), "{status_only}");

    let passes = |controller: &Controller| {
        controller.metrics().sum("controller_runtime_reconcile_total", &[])
    };
    let before = passes(&controller);
    let relabel = controller.requests_during(|| {
        label(&plane, CLUSTER, "team-0/c5", json!({"env": "prod"}));
        wait_for(&plane, FLEET_CLUSTER, "team-0/c5", "/metadata/labels/env", json!("prod"));
    });
    assert!(relabel.len() <= 2, "{relabel}");
    assert!(passes(&controller) - before <= 2.0, "its siblings were woken");

    let restart = controller.requests_of_restart();
    assert!(restart.writes().is_empty() && restart.len() <= 40, "{restart}");
    let fetched = restart.only(|request| request.verb == "get" && !request.resource.is_empty());
    assert!(fetched.is_empty(), "{fetched}");
    controller.terminate();

    // On a busy machine it never has an idle moment, so its passes are counted.
    let resyncing = launch(&plane).arg("--resync=300ms").start();
    let [early, late] = [2, 4].map(|rounds| {
        flotilla_test_kit::until("it to resync", || {
            let of_clusters = [("controller", "cluster")];
            resyncing.metrics().sum("controller_runtime_reconcile_total", &of_clusters)
                >= (rounds * CLUSTERS) as f64
        });
        resyncing.requests().work()
    });
    assert!(late.writes().is_empty() && late.len() == early.len(), "{late}");
}
