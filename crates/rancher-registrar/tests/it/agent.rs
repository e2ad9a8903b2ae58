//! The workload cluster: its kubeconfig, and the agent's manifest.

use std::net::TcpListener;

use flotilla_test_kit::stand_ins::rancher::{Fault, Flavour, PUBLIC_URL, Rule, give_kubeconfig};

use super::*;

#[test]
fn a_bad_kubeconfig_or_a_cluster_that_hangs_holds_up_no_other() {
    let world = World::shared();
    let plane = &world.plane;
    let controller = world.launch().arg("--concurrency=1").start();
    let silent = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = format!("https://{}", silent.local_addr().expect("an address"));
    add_cluster(plane, "default/hangs", json!({}));
    provision(plane, "default/hangs", &world.kubeconfig.replace(plane.url(), &address));
    let _held = silent.accept().expect("a connection");

    let (id, trace) = ("default/tenant", plane.dir().join("exec-has-run"));
    add_cluster(plane, id, json!({}));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    for (user, reason, text) in [
        (json!({"exec": exec}), "KubeconfigRejected", "exec"),
        (
            json!({"tokenFile": plane.dir().join("no-such-token")}),
            "KubeconfigRejected",
            "tokenFile",
        ),
        (
            json!({"token": "a-tenants-token", "client-key": "key.pem"}),
            "KubeconfigRejected",
            "client-key",
        ),
        (json!({}), "KubeconfigRejected", "no credential"),
        (json!({"token": "a-tenants-token"}), "WorkloadUnreachable", "401"),
    ] {
        provision(plane, id, &plane.kubeconfig_for(&user));
        world.says(REGISTRATION, id, reason, text);
    }
    assert!(!trace.exists() && world.rancher.entries().is_empty());
    give_kubeconfig(plane, id, &world.kubeconfig);
    world.registered(id);
    world.says(REGISTRATION, "default/hangs", "WorkloadUnreachable", "cannot be read");
    assert_eq!(world.rancher.entries().len(), 1);
    world.assert_no_secret_shows(&controller, &["a-tenants-token"]);
}

#[test]
fn nothing_is_applied_without_a_whole_manifest_and_tokens_are_not_piled_up() {
    let world = World::shared();
    let (rancher, id) = (&world.rancher, "default/one");
    let whole = rancher.manifest("local");
    rancher.tune(|habits| (habits.token_listed_after, habits.flavour) = (None, Flavour::Oldest));
    rancher.inject(Rule::on(Call::ListTokens, Fault::proxy_page(500)));
    let controller = world.launch().start();
    world.cluster(id, json!({}));
    world.says(REGISTRATION, id, "ManifestUnavailable", "cannot be listed");
    world.await_calls(Call::ListTokens, 2);
    assert_eq!(rancher.count(Call::CreateToken), 0);

    rancher.tune(|habits| habits.token_filled_after = std::time::Duration::from_millis(1500));
    for (fault, text) in [
        (Fault::proxy_page(200), "no manifest"),
        (
            Fault::Answer(200, whole[..whole.find("volumes:").expect("volumes")].to_owned()),
            "cut short",
        ),
        (Fault::Answer(200, "#".repeat(3 << 20)), "larger than 2 MiB"),
        (Fault::proxy_page(404), "404"),
    ] {
        rancher.only(Rule::on(Call::Manifest, fault));
        world.says(REGISTRATION, id, "ManifestUnavailable", text);
    }
    assert!(world.plane.requests_by("workload").writes().is_empty());
    rancher.heal();
    assert_eq!(world.registered(id).token_count(), 1);
    world.assert_no_secret_shows(&controller, &[]);
}

#[test]
fn an_agent_is_restored_but_never_overwritten_or_taken_from_another_rancher() {
    let world = World::shared();
    let (plane, rancher, id) = (&world.plane, &world.rancher, "default/one");
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "cleanup", "image": "cleanup"}]});
    plane.apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "default", "name": "cattle-cleanup-x"}, "spec": {"template": {"spec": pod}}}));
    let _controller = world.launch().start();
    world.cluster(id, json!({}));
    assert!(world.reason(id, "WaitingForCleanup").contains("cattle-cleanup-x"));
    plane.apply(rancher.manifest("local").replace(PUBLIC_URL, "https://127.0.0.1:2"));
    plane
        .request(
            "DELETE",
            "/apis/batch/v1/namespaces/default/jobs/cattle-cleanup-x?propagationPolicy=Background",
            None,
        )
        .expect("a deletion");
    assert!(world.stalled(id, "AgentConflict").contains("https://127.0.0.1:2"));
    assert!(plane.requests_by("workload").writes().is_empty());

    plane.delete("Deployment", AGENT);
    let entry = world.registered(id);
    let downloads = rancher.count(Call::Manifest);
    plane.delete("Deployment", AGENT);
    plane.wait_exists("Deployment", AGENT);
    world.registered(id);
    world.await_calls(Call::List, 2);
    assert_eq!(rancher.count(Call::Manifest), downloads + 1);

    // Rancher upgrades its agent, and the Registration is lost before any listing shows it connected.
    world.edit_server(json!({"syncPeriodSeconds": 600}));
    plane.wait_ready(SERVER, "main");
    let upgraded = plane.json_patch("Deployment", AGENT, json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "newer"}]));
    rancher.edit(&entry.id, Entry::connect);
    plane.delete(REGISTRATION, id);
    plane.wait_ready(REGISTRATION, id);
    assert_eq!(plane.object("Deployment", AGENT), upgraded);
}

#[test]
fn an_agent_that_connects_before_any_listing_shows_its_entry_is_not_overwritten() {
    let world = World::new(json!({"syncPeriodSeconds": 600}));
    let (plane, rancher, id) = (&world.plane, &world.rancher, "default/one");
    let _controller = world.launch().start();
    world.cluster(id, json!({}));
    world.registered(id);
    rancher.run_agent(plane);
    plane.delete(REGISTRATION, id);
    world.registered(id);
    assert_eq!(rancher.count(Call::Manifest), 1);
}
