//! The objects that an import makes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flotilla_api_types::discovery::{CLUSTER_ID_ANNOTATION, DiscoveredCluster, TYPE_HOSTED};
use flotilla_api_types::hub::{self, InstallStrategy, PlacementStrategy};
use serde_json::{Value, json};

use super::rules::Flavour;
use crate::ocm::credential::Credential;

/// The Secret from which the hub imports a cluster.
pub const IMPORT_SECRET: &str = "auto-import-secret";
/// The add-ons that hosted clusters get through our Placement.
pub const HOSTED_ADD_ONS: [&str; 3] = ["cluster-proxy", "managed-serviceaccount", "work-manager"];

const DISCOVERY_TYPE_LABEL: &str = "hypershift.open-cluster-management.io/discovery-type";
const PLACEMENT: &str = "default";
const DEPLOYMENT_CONFIG: &str = "addon-ns-config";

fn object(api: hub::Api, metadata: &Value, spec: &Value) -> Value {
    json!({"apiVersion": api.api_version(), "kind": api.kind, "metadata": metadata, "spec": spec})
}

fn cluster_labels(name: &str) -> Value {
    json!({"name": name, "cloud": "auto-detect", "vendor": "auto-detect"})
}

/// The Namespace of a ROSA cluster.
pub fn namespace(name: &str) -> Value {
    let labels = json!({"openshift.io/cluster-monitoring": "true"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// The ManagedCluster for `cluster`.
pub fn managed_cluster(name: &str, cluster: &DiscoveredCluster, flavour: Flavour) -> Value {
    let mut labels = cluster_labels(name);
    let mut annotations = json!({CLUSTER_ID_ANNOTATION: cluster.spec.name, hub::CREATED_VIA_ANNOTATION: flavour.created_via()});
    if flavour == Flavour::Hosted {
        labels[DISCOVERY_TYPE_LABEL] = TYPE_HOSTED.into();
        annotations["import.open-cluster-management.io/klusterlet-deploy-mode"] = "Hosted".into();
        annotations["import.open-cluster-management.io/hosting-cluster-name"] =
            json!(cluster.metadata.namespace);
    }
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    object(
        hub::MANAGED_CLUSTER,
        &metadata,
        &json!({"hubAcceptsClient": true, "leaseDurationSeconds": 60}),
    )
}

/// The add-ons that an imported cluster starts with.
pub fn klusterlet_config(name: &str) -> Value {
    let mut spec = json!({"clusterName": name, "clusterNamespace": name, "clusterLabels": cluster_labels(name)});
    for add_on in
        ["applicationManager", "certPolicyController", "policyController", "searchCollector"]
    {
        spec[add_on] = json!({"enabled": true});
    }
    object(hub::KLUSTERLET_CONFIG, &json!({"name": name, "namespace": name}), &spec)
}

/// The Secret with which the hub reaches a ROSA cluster.
pub fn import_secret(name: &str, cluster_id: &str, credential: &Credential) -> Value {
    let keys = credential.import_keys().into_iter().chain([("cluster_id", cluster_id)]);
    let data: Value = keys.map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();
    let metadata = json!({"name": IMPORT_SECRET, "namespace": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "auto-import/rosa", "data": data})
}

/// What all hosted clusters share, in the order of creation. `home` is the controller's namespace.
pub fn shared_by_hosted(home: &str) -> [(hub::Api, Value); 3] {
    let hosted = json!({"key": DISCOVERY_TYPE_LABEL, "operator": "In", "values": [TYPE_HOSTED]});
    let placement = json!({
        "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchExpressions": [hosted]}}}],
        "decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": "100%"}},
    });
    let agents = json!({"agentInstallNamespace": "open-cluster-management-discovered-hcp"});
    [
        (hub::SET_BINDING, "default", json!({"clusterSet": "default"})),
        (hub::PLACEMENT, PLACEMENT, placement),
        (hub::DEPLOYMENT_CONFIG, DEPLOYMENT_CONFIG, agents),
    ]
    .map(|(api, name, spec)| (api, object(api, &json!({"name": name, "namespace": home}), &spec)))
}

/// The merge patch that has an add-on follow our Placement, unless it does already.
pub fn add_on_patch(stored: &InstallStrategy, home: &str) -> Option<Value> {
    let mut wanted = InstallStrategy { type_: "Placements".into(), ..stored.clone() };
    if !stored
        .placements
        .iter()
        .any(|placement| placement.name == PLACEMENT && placement.namespace == home)
    {
        let hub::Api { group, plural, .. } = hub::DEPLOYMENT_CONFIG;
        let configs = json!([{"group": group, "resource": plural, "name": DEPLOYMENT_CONFIG, "namespace": home}]);
        let rest = [("configs".to_owned(), configs)].into_iter().collect();
        wanted.placements.push(PlacementStrategy {
            name: PLACEMENT.into(),
            namespace: home.into(),
            rest,
        });
    }
    (wanted != *stored).then(|| json!({"spec": {"installStrategy": wanted}}))
}
