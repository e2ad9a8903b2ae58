//! What it asks of the API server.

use flotilla_test_kit::stand_ins::kubelet::mark_ready;

use crate::*;

const NAMESPACES: usize = 40;

#[test]
fn requests_follow_change() {
    let plane = PLANES.lease();
    let of_each = |make: &dyn Fn(String) -> Value| {
        (0..NAMESPACES).map(|i| make(format!("n{i}"))).collect::<Vec<_>>()
    };
    plane.apply_many(&of_each(&|name| object("v1", "Namespace", &name, json!({}))));
    plane.apply_many(&of_each(&|name| instance(&format!("{name}/dns"), "dns", json!({}))));
    plane.apply(bindy(PROVIDER, "dns", json!({})));
    let mut controller = launch(&plane).start();
    wait_at(&plane, PROVIDER, "dns", "/status/instanceCount", NAMESPACES);
    plane.wait_count("Deployment", NAMESPACES);
    controller.assert_quiet();
    let requests = controller.requests();
    assert!(requests.len() <= 16 * NAMESPACES, "{:?}", requests.by_resource());
    assert!(
        requests.count("patch", "clusterbind9providers/status") < NAMESPACES / 2,
        "{:?}",
        requests.by_resource()
    );

    let restart = controller.requests_of_restart();
    assert!(restart.writes().is_empty() && restart.len() <= NAMESPACES, "{restart}");

    mark_ready(&plane, "n0/dns", 1);
    plane.wait_reason(PROVIDER, "dns", "Ready", "PartiallyReady");
    let scaling = controller.requests_during(|| {
        plane.patch(INSTANCE, "n0/dns", json!({"spec": {"replicas": 2}}));
        plane.wait_reason(PROVIDER, "dns", "Ready", "NotReady");
    });
    assert!(scaling.len() <= 6, "{scaling}");

    let strangers = controller.requests_during(|| {
        for kind in ["ConfigMap", "Secret"] {
            plane.apply(object("v1", kind, "n0/other", json!({"data": {"a": "YQ=="}})));
            plane.delete(kind, "n0/other");
        }
    });
    assert!(strangers.is_empty(), "{strangers}");
}
