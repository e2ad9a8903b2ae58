//! Plays Cluster API's controllers, as far as a registration depends on them.

use serde_json::{Value, json};

use crate::Client;
use crate::stand_ins::capi;

/// Creates the Cluster `namespace/name` with the other fields of `metadata`, and returns its UID. Its control plane
/// is not up yet.
#[track_caller]
pub fn add_cluster(client: &Client, id: &str, metadata: Value) -> String {
    let mut cluster = capi::cluster(id, "", Value::Null);
    for (field, value) in metadata.as_object().expect("the fields of metadata") {
        cluster["metadata"][field] = value.clone();
    }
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
    capi::initialize(client, id);
}
