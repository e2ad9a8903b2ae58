use flotilla_test_kit::{Http, id_of, in_parallel};
use serde_json::{Value, json};

use crate::PLANES;

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

#[test]
fn a_rewind_undoes_everything() {
    let plane = PLANES.lease();
    for _ in 0..2 {
        assert_eq!(plane.resource("Widget").unwrap_err().reason, "NotServed");
        plane.apply(WIDGETS);
        plane.create("{apiVersion: v1, kind: Namespace, metadata: {name: team}}");
        plane.create("{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: team, name: a, finalizers: [a/b]}}");
        assert_eq!(
            plane.patch_status("widgets.v1.example.com", "team/a", json!({"size": 1}))["status"]["size"],
            1
        );
        plane.patch("Namespace", "default", json!({"metadata": {"labels": {"changed": "yes"}}}));
        plane.delete("ClusterRole", "view");

        plane.rewind();
        assert_eq!(plane.get("Namespace", "team"), None);
        assert_eq!(plane.list_labelled("Namespace", "changed"), Vec::<Value>::new());
        assert!(plane.get("ClusterRole", "view").is_some());
    }
}

#[test]
fn a_delete_honours_a_finalizer_that_is_added_at_the_same_time() {
    let plane = PLANES.lease();
    for number in 0..100 {
        let id = id_of(&plane.create(config_map("default", &format!("raced-{number}"))));
        let held = json!({"metadata": {"finalizers": ["example.com/held"]}});
        let add = || plane.try_patch("ConfigMap", &id, held.clone()).is_ok();
        let delete = || {
            plane.delete_honouring_finalizers("ConfigMap", &id);
            true
        };
        let racers: [&(dyn Fn() -> bool + Sync); 2] = [&add, &delete];
        let was_added = in_parallel(&racers, |racer| racer())[0];
        let is_deleting = |object: Value| object["metadata"]["deletionTimestamp"].is_string();
        assert_eq!(plane.get("ConfigMap", &id).map(is_deleting), was_added.then_some(true), "{id}");
    }
}

#[test]
fn garbage_is_collected_after_a_restart_of_the_api_server() {
    let plane = PLANES.lease();
    let owner = plane.create(config_map("default", "owner"));
    let mut child = config_map("default", "child");
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    plane.create(&child);

    plane.stop_api_server();
    assert!(Http::trusting(plane.authority().pem()).get(plane.url()).is_err());
    plane.start_api_server();
    plane.delete("ConfigMap", &id_of(&owner));
    plane.wait_gone("ConfigMap", "default/child");
}

#[test]
fn requests_are_counted_by_user_verb_and_resource() {
    let plane = PLANES.lease();
    let nobody = plane.with_token(&plane.token_for("default/default"));
    plane.resource("ConfigMap").unwrap();
    assert_eq!(nobody.try_create(config_map("default", "a")).unwrap_err().code, 403);
    assert_eq!(nobody.try_patch_status("Namespace", "default", json!({})).unwrap_err().code, 403);
    assert_eq!(nobody.try_list("Secret", None, "").unwrap_err().code, 403);

    let requests = plane.requests_by("system:serviceaccount:default:default");
    let counts =
        [("create", "configmaps"), ("patch", "namespaces/status"), ("list", "*"), ("*", "*")];
    assert_eq!(
        counts.map(|(verb, resource)| requests.count(verb, resource)),
        [1, 1, 1, 3],
        "{requests}"
    );
    assert_eq!(requests.writes().len(), 2);
}

#[test]
fn kubectl_can_use_a_client_certificate() {
    let plane = PLANES.lease();
    let file = plane.dir().join("visitor");
    std::fs::write(&file, plane.kubeconfig_with_certificate("visitor")).unwrap();
    let output = plane
        .kubectl()
        .arg("--kubeconfig")
        .arg(file)
        .args(["get", "namespace/default"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(plane.requests_by("visitor").count("get", "namespaces"), 1);
}
