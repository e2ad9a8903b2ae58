//! Agent-initiated registration.

use crate::support::*;

#[test]
fn a_client_id_is_drawn_once_and_a_token_lasts_until_the_agent_is_seen() {
    let plane = plane();
    let mut controller = launch(&plane).start();
    add_cluster(&plane, "team/old", "");
    plane.wait_exists(FLEET_CLUSTER, "team/old");
    plane.patch_as(
        "fleetcontroller",
        FLEET_CLUSTER,
        "team/old",
        json!({"spec": {"clientID": "fleets"}}),
    );
    configure(&plane, spec_with(json!({"agentInitiated": true, "naming": {"suffix": "-x"}})));
    controller.settle();

    let (id, fleet_id) = ("team/new", "team/new-x");
    let cluster = add_cluster(&plane, id, "");
    let token = plane.wait_exists(TOKEN, id);
    assert_eq!(
        (&token["spec"], &token["metadata"]["ownerReferences"]),
        (&json!({"ttl": "1h"}), &json!([owner(&cluster)]))
    );
    let drawn =
        plane.object(FLEET_CLUSTER, fleet_id)["spec"]["clientID"].as_str().unwrap().to_owned();
    assert!(drawn.len() == 64 && drawn.chars().all(|c| c.is_ascii_alphanumeric()), "{drawn}");
    assert_eq!(
        plane.object(FLEET_CLUSTER, "team/old")["spec"]["kubeConfigSecret"],
        "old-kubeconfig"
    );
    assert_eq!(ids(&plane, TOKEN), [id]);

    plane.patch(TOKEN, id, json!({"spec": {"ttl": "2h"}}));
    assert_restart_writes_nothing(&mut controller);
    configure(&plane, spec_with(json!({"agentNamespace": "moved"})));
    let kept = wait_for(&plane, FLEET_CLUSTER, fleet_id, "/spec/agentNamespace", json!("moved"));
    assert_eq!(
        (&kept["spec"]["clientID"], &kept["spec"]["kubeConfigSecret"]),
        (&json!(drawn), &Value::Null)
    );

    plane.delete(TOKEN, id);
    plane.wait_exists(TOKEN, id);
    plane.patch_status(
        FLEET_CLUSTER,
        fleet_id,
        json!({"agent": {"lastSeen": "2026-01-01T00:00:00Z"}}),
    );
    let requests = controller.requests_during(|| plane.delete(TOKEN, id));
    assert!(requests.is_empty(), "{requests}");
}
