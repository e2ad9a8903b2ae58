//! Cluster API's objects as its controllers would leave them, and the names of the Fleet kinds made from them.
//! Cluster API and Fleet do not run here.

use serde_json::{Value, json};

use crate::{Client, id_of};

/// Cluster API's Cluster, for [`Client`].
pub const CLUSTER: &str = "Cluster.cluster.x-k8s.io";
/// Fleet's Cluster, for [`Client`].
pub const FLEET_CLUSTER: &str = "Cluster.fleet.cattle.io";

const CONTROL_PLANES: &str = "controlplane.cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

fn object(group: &str, kind: &str, id: &str, spec: Value) -> Value {
    let (namespace, name) = id.split_once('/').expect("an id with a namespace");
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec})
}

/// A ClusterClass.
pub fn class(id: &str, labels: Value) -> Value {
    let template = |group: &str, kind: &str| json!({"templateRef": {"apiVersion": format!("{group}/v1beta2"), "kind": kind, "name": "any"}});
    let spec = json!({
        "controlPlane": template(CONTROL_PLANES, "KubeadmControlPlaneTemplate"),
        "infrastructure": template(INFRASTRUCTURE, "DockerClusterTemplate"),
    });
    let mut class = object("cluster.x-k8s.io", "ClusterClass", id, spec);
    class["metadata"]["labels"] = labels;
    class
}

/// A Cluster without references. Its class is `namespace/name`, a bare name, or empty for none.
pub fn cluster(id: &str, class: &str, labels: Value) -> Value {
    let mut cluster = object("cluster.x-k8s.io", "Cluster", id, json!({"paused": false}));
    cluster["metadata"]["labels"] = labels;
    let class_ref = match class.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None if class.is_empty() => return cluster,
        None => json!({"name": class}),
    };
    cluster["spec"]["topology"] = json!({"classRef": class_ref, "version": "v1.34.3"});
    cluster
}

/// A KubeadmControlPlane and a DockerCluster with the Cluster's name, then the Cluster with references to them.
pub fn with_references(mut cluster: Value) -> [Value; 3] {
    let (id, name) = (id_of(&cluster), cluster["metadata"]["name"].clone());
    let reference =
        |group: &str, kind: &str| json!({"apiGroup": group, "kind": kind, "name": name});
    cluster["spec"]["controlPlaneRef"] = reference(CONTROL_PLANES, "KubeadmControlPlane");
    cluster["spec"]["infrastructureRef"] = reference(INFRASTRUCTURE, "DockerCluster");
    let machines =
        json!({"spec": {"infrastructureRef": reference(INFRASTRUCTURE, "DockerMachineTemplate")}});
    let api_server = json!({"certSANs": ["localhost", "127.0.0.1"]});
    let control_plane = json!({
        "replicas": 1,
        "version": "v1.34.3",
        "machineTemplate": machines,
        "kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": api_server}},
    });
    let infrastructure =
        json!({"controlPlaneEndpoint": {"host": "cluster.example.com", "port": 6443}});
    [
        object(CONTROL_PLANES, "KubeadmControlPlane", &id, control_plane),
        object(INFRASTRUCTURE, "DockerCluster", &id, infrastructure),
        cluster,
    ]
}

/// Says that a Cluster's control plane has come up, and returns the Cluster.
#[track_caller]
pub fn initialize(client: &Client, id: &str) -> Value {
    client.patch_status(CLUSTER, id, json!({"initialization": {"controlPlaneInitialized": true}}))
}

/// Applies a Cluster and [initializes](initialize) it.
#[track_caller]
pub fn apply_ready(client: &Client, cluster: &Value) -> Value {
    client.apply(cluster);
    initialize(client, &id_of(cluster))
}
