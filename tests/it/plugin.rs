//! `kubectl flotilla`, against real controllers.

use std::process::Command;

use flotilla_test_kit::{ControlPlane, Process, binary, eventually, until, workspace};
use serde_json::{Value, json};

use crate::{INSTALLED, instance, run, try_run};

const FLEET_FINALIZER: &str = "fleet.addons.cluster.x-k8s.io";

/// Through kubectl, as users run it.
fn flotilla(plane: &ControlPlane, args: &str) -> Command {
    let mut kubectl = plane.kubectl();
    kubectl
        .env("PATH", binary("kubectl-flotilla").parent().unwrap())
        .arg("flotilla")
        .args(args.split(' '));
    kubectl
}

fn json_of(plane: &ControlPlane, args: &str) -> Value {
    serde_json::from_slice(&flotilla(plane, &format!("{args} -o json")).output().unwrap().stdout)
        .unwrap()
}

fn cluster(plane: &ControlPlane, name: &str, metadata: Value) {
    let mut cluster = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata, "spec": {"paused": false}});
    (cluster["metadata"]["namespace"], cluster["metadata"]["name"]) =
        ("default".into(), name.into());
    plane.apply(cluster);
    let status = json!({"initialization": {"controlPlaneInitialized": true}});
    plane.patch_status("Cluster.cluster.x-k8s.io", &format!("default/{name}"), status);
}

fn import_labelled(plane: &ControlPlane) {
    let selector = json!({"matchLabels": {"import": "yes"}});
    let spec = json!({"cluster": {"selector": selector, "namespaceSelector": selector}});
    plane.apply(json!({"apiVersion": "addons.cluster.x-k8s.io/v1alpha1", "kind": "FleetAddonConfig", "metadata": {"name": "fleet-addon-config"}, "spec": spec}));
}

#[test]
fn status_puts_problems_first_draws_trees_and_follows() {
    let plane = INSTALLED.lease();
    let _applier = plane.controller("instance-applier").start();
    instance(&plane, "fine", "note");
    instance(&plane, "lost", "missing");
    plane.wait_ready("Instance", "default/fine");
    plane.wait_reason("Instance", "default/lost", "Ready", "TemplateNotFound");

    let table = run(&mut flotilla(&plane, "status"));
    let first = table.lines().nth(1).unwrap();
    assert!(
        first.starts_with("Instance/lost")
            && first.contains("TemplateNotFound")
            && !table.contains('\u{1b}'),
        "{table}"
    );
    assert!(run(&mut flotilla(&plane, "status inst -n kube-system")).contains("No objects found"));
    assert!(run(&mut flotilla(&plane, "status inst -A -o yaml")).contains("name: fine"));
    assert!(run(&mut flotilla(&plane, "status inst/fine")).contains("└─ ConfigMap/fine-note"));
    for (args, cause) in [
        ("status inst/none", "not found"),
        ("status pods", "no controller has"),
        ("status --context=none", "none"),
    ] {
        let (succeeded, said) = try_run(&mut flotilla(&plane, args));
        assert!(!succeeded && said.lines().count() == 1 && said.contains(cause), "{args}: {said}");
    }

    let watching = Process::spawn(flotilla(&plane, "status instances --watch"));
    until("the first table", || watching.log().contains("Instance/lost"));
    plane.delete("Instance", "default/lost");
    until("the deletion to show", || watching.log().contains("Deleted"));
}

#[test]
fn a_cluster_shows_its_state_and_release_frees_it_only_after_the_leader_has_gone() {
    let plane = INSTALLED.lease();
    import_labelled(&plane);
    cluster(
        &plane,
        "chosen",
        json!({"labels": {"import": "yes"}, "finalizers": ["example.com/theirs"]}),
    );
    cluster(&plane, "other", json!({}));
    let controller = plane.controller("fleet-sync-controller").arg("--leader-elect").start();
    plane.wait_exists("Cluster.fleet.cattle.io", "default/chosen");
    let rows = json_of(&plane, "status clusters")["items"].take();
    let states: Vec<Value> = rows
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["name"], row["fleet"]["reason"], row["rancher"]["reason"]]))
        .collect();
    assert_eq!(
        states,
        [
            json!(["chosen", "Synced", "NotSelected"]),
            json!(["other", "NotSelected", "NotSelected"])
        ]
    );

    let (succeeded, said) = try_run(&mut flotilla(&plane, "release fleet-sync-controller --yes"));
    assert!(!succeeded && said.contains("has a leader"), "{said}");
    controller.terminate();
    plane.delete("Cluster.cluster.x-k8s.io", "default/chosen");
    let (healthy, said) = try_run(&mut flotilla(&plane, "doctor"));
    assert!(!healthy && said.contains("kubectl flotilla release fleet-sync-controller"), "{said}");

    let finalizers = || {
        plane.object("Cluster.cluster.x-k8s.io", "default/chosen")["metadata"]["finalizers"].take()
    };
    let (succeeded, said) = try_run(&mut flotilla(&plane, "release fleet-sync-controller"));
    assert!(!succeeded && said.contains("Cluster/chosen") && said.contains("[y/N]"), "{said}");
    assert_eq!(finalizers(), json!(["example.com/theirs", FLEET_FINALIZER]));
    run(&mut flotilla(&plane, "release fleet-sync-controller --yes"));
    assert_eq!(finalizers(), json!(["example.com/theirs"]));
    assert!(plane.get("Cluster.fleet.cattle.io", "default/chosen").is_some());
    run(&mut flotilla(&plane, "doctor"));
}

#[test]
fn doctor_passes_a_sound_install_and_gives_each_fault_a_remedy() {
    let plane = INSTALLED.lease();
    let running = workspace::CONTROLLERS.map(|name| {
        plane.apply(workspace::read(format!("deploy/{name}/controller/deployment.yaml")));
        crate::offline(name, plane.controller(name)).arg("--leader-elect").start()
    });
    eventually("a clean bill of health", || {
        let (healthy, said) = try_run(&mut flotilla(&plane, "doctor"));
        if healthy { Ok(()) } else { Err(said) }
    });

    import_labelled(&plane);
    let server = json!({"url": "https://127.0.0.1:1", "credentialsSecretRef": {"namespace": "default", "name": "none"}});
    plane.apply(json!({"apiVersion": "rancher.flotilla.dev/v1alpha1", "kind": "RancherServer", "metadata": {"name": "main"}, "spec": server}));
    cluster(&plane, "twice", json!({"labels": {"import": "yes"}}));
    plane.wait_exists("Cluster.fleet.cattle.io", "default/twice");
    plane.wait_exists("RancherRegistration", "default/twice");
    running[1].terminate();
    plane.delete("Cluster.cluster.x-k8s.io", "default/twice");
    plane.delete("ClusterRoleBinding", "flotilla-discovery-watcher");
    plane.delete("CustomResourceDefinition", "clusterclasses.cluster.x-k8s.io");
    let labels = json!({"app": "bindy"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "example.com/firestoned/bindy:v1"}]}});
    plane.apply(json!([
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": "dns"}, "spec": {"selector": {"matchLabels": labels}, "template": pod}},
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "cosmo-mutating-webhook-configuration"}},
    ]));
    let expected = [
        "fleet-sync-controller APIs",
        "rancher-registrar Leader",
        "rancher-registrar FleetTwice",
        "rancher-registrar Finalizers",
        "provider-fanout-controller Upstream",
        "discovery-watcher Permissions",
        "instance-applier Webhooks",
    ];
    eventually("each finding", || {
        let findings = json_of(&plane, "doctor")["findings"].take();
        let with_remedy =
            findings.as_array().unwrap().iter().filter(|finding| finding["remedy"].is_string());
        let found: Vec<String> = with_remedy
            .map(|it| format!("{} {}", it["controller"], it["check"]).replace('"', ""))
            .collect();
        if expected.iter().all(|wanted| found.iter().any(|it| it == wanted)) {
            Ok(())
        } else {
            Err(findings.to_string())
        }
    });
}

#[test]
fn completion_works_for_a_shell_and_for_kubectl() {
    assert!(
        run(Command::new(binary("kubectl-flotilla")).args(["completion", "bash"]))
            .contains("doctor")
    );
    let dir = flotilla_test_kit::scratch_dir();
    let link = dir.path().join("kubectl_complete-flotilla");
    std::os::unix::fs::symlink(binary("kubectl-flotilla"), &link).unwrap();
    assert_eq!(run(Command::new(link).args(["release", "ran"])), "rancher-registrar\n:4\n");
}
