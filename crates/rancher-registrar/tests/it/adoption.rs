//! Taking over from Verrazzano.

use flotilla_api_types::rancher::{FINALIZER, MARK_LABEL};
use flotilla_test_kit::ControlPlane;
use flotilla_test_kit::stand_ins::rancher::{Fault, Rule};

use super::*;

const THEIR_FINALIZER: &str = "verrazzano.io/capi-cluster";

/// Leaves an entry, its agent and its record as Verrazzano would, and returns the entry.
fn registered_by_verrazzano(world: &World, name: &str) -> Entry {
    let id = world.rancher.add(name);
    world.plane.namespace("verrazzano-capi");
    world.plane.apply(secret(
        "verrazzano-capi",
        &format!("{name}-cluster-status"),
        json!({"clusterId": id}),
    ));
    world.plane.apply(world.rancher.manifest(&id));
    world.rancher.run_agent(&world.plane);
    world.rancher.entry(&id).expect("the entry")
}

#[test]
fn of_two_namesakes_only_the_one_that_proves_it_adopts() {
    let bare = ControlPlane::start();
    let world = World::new(json!({}));
    let mut entry = registered_by_verrazzano(&world, "prod");
    let agent = world.plane.object("Deployment", AGENT);
    for (namespace, kubeconfig) in
        [("a", bare.kubeconfig_with_certificate("other")), ("b", world.kubeconfig.clone())]
    {
        world.plane.namespace(namespace);
        add_cluster(
            &world.plane,
            &format!("{namespace}/prod"),
            json!({"finalizers": ["example.com/theirs", THEIR_FINALIZER]}),
        );
        provision(&world.plane, &format!("{namespace}/prod"), &kubeconfig);
    }
    world.rancher.inject(Rule::on(Call::ListTokens, Fault::proxy_page(503)));
    let controller = world.launch().start();
    world.says(REGISTRATION, "b/prod", "ServerNotReady", "prove");
    world.rancher.heal();

    assert_eq!(world.plane.wait_ready(REGISTRATION, "b/prod")["status"]["origin"], "Adopted");
    world.plane.wait_event("b/prod", "Adopted");
    world.stalled("a/prod", "NameConflict");
    let metadata = &world.plane.object(CLUSTER, "b/prod")["metadata"];
    assert_eq!(metadata["finalizers"], json!(["example.com/theirs", FINALIZER]));
    entry.labels.insert(MARK_LABEL.into(), metadata["uid"].as_str().expect("a UID").into());
    assert_eq!(world.plane.object("Deployment", AGENT), agent);
    assert_eq!(
        world.plane.object("Namespace", "cattle-system")["metadata"]["labels"]["verrazzano.io/namespace"],
        "cattle-system"
    );

    world.plane.delete(REGISTRATION, "b/prod");
    assert_eq!(world.plane.wait_ready(REGISTRATION, "b/prod")["status"]["origin"], "Adopted");

    world.plane.delete(CLUSTER, "a/prod");
    world.plane.wait(CLUSTER, "a/prod", "to be released", |found| {
        found["metadata"]["finalizers"] == json!(["example.com/theirs"])
    });
    assert_eq!(world.rancher.entries(), [entry]);
    assert_eq!(world.event_reasons("b/prod"), ["Adopted"]);
    assert!(controller.requests().writes().iter().all(|write| write.resource != "secrets"));
}

#[test]
fn a_cluster_that_is_already_being_deleted_gets_one_try() {
    let world = World::new(json!({}));
    let [proven, unproven] =
        ["proven", "unproven"].map(|name| registered_by_verrazzano(&world, name));
    let held = json!({"finalizers": [THEIR_FINALIZER]});
    world.cluster("default/proven", held.clone());
    add_cluster(&world.plane, "default/unproven", held.clone());
    add_cluster(&world.plane, "default/unknown", held);
    for id in ["default/proven", "default/unproven", "default/unknown"] {
        world.plane.delete(CLUSTER, id);
    }
    // A record that cannot be read is not an absent one.
    let proxy = flotilla_test_kit::Proxy::start(&world.plane);
    proxy.rule(|call| {
        call.path().ends_with("-cluster-status").then_some(flotilla_test_kit::Fault::Refuse(500))
    });
    let mut controller = world.launch().through(&proxy).start();
    until("several tries", || proxy.struck() >= 4);
    assert!(world.plane.get(CLUSTER, "default/proven").is_some());
    proxy.heal();

    world.plane.wait_count(CLUSTER, 0);
    world.plane.wait_event("default/proven", "Unregistered");
    world.plane.wait_event("default/unproven", "Orphaned");
    assert_eq!((world.rancher.entry(&proven.id), world.rancher.entries()), (None, vec![unproven]));

    controller.kill();
    world.edit_server(json!({"deletionPolicy": "Orphan"}));
    let kept = registered_by_verrazzano(&world, "kept");
    let uid = world.cluster("default/kept", json!({"finalizers": [THEIR_FINALIZER]}));
    world.plane.delete(CLUSTER, "default/kept");
    controller.restart();
    world.plane.wait_event("default/kept", "Orphaned");
    assert_eq!(world.rancher.entry(&kept.id).expect("the entry").mark(), Some(uid.as_str()));
}
