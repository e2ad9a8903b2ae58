//! Plays Cluster API's controllers, as far as a registration depends on them.

use serde_json::{Value, json};

use crate::Client;

/// The kind of a Cluster API Cluster, as a [`Client`] takes it.
pub const CLUSTER: &str = "Cluster.cluster.x-k8s.io";

/// Creates the Cluster `namespace/name` with the other fields of `metadata`, and returns its UID. Its control plane
/// is not up yet.
#[track_caller]
pub fn add_cluster(client: &Client, id: &str, mut metadata: Value) -> String {
    let (namespace, name) = id.split_once('/').expect("namespace/name");
    (metadata["namespace"], metadata["name"]) = (namespace.into(), name.into());
    let cluster = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata, "spec": {"paused": false}});
    client.create(cluster)["metadata"]["uid"].as_str().expect("a UID").to_owned()
}

/// Writes the kubeconfig of the Cluster `namespace/name`.
#[track_caller]
pub fn give_kubeconfig(client: &Client, id: &str, kubeconfig: &str) {
    let (namespace, name) = id.split_once('/').expect("namespace/name");
    let metadata = json!({"namespace": namespace, "name": format!("{name}-kubeconfig")});
    client.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": kubeconfig}}));
}

/// Writes a Cluster's kubeconfig, and reports its control plane as initialized.
#[track_caller]
pub fn provision(client: &Client, id: &str, kubeconfig: &str) {
    give_kubeconfig(client, id, kubeconfig);
    client.patch_status(CLUSTER, id, json!({"initialization": {"controlPlaneInitialized": true}}));
}
