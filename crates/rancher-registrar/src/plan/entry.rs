//! What an entry should look like.

use flotilla_api_types::rancher::{
    FleetOwner, GROUP, MARK_LABEL, NAME_ANNOTATION, RancherServerSpec,
};
use flotilla_controller_kit::object::{annotation, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::rancher::{Entry, Labels, NewEntry};

/// Set to `"false"`, Rancher leaves Kubernetes upgrades to Cluster API.
const VERSION_MANAGEMENT: &str = "rancher.io/imported-cluster-version-management";
/// Set to `"true"` at creation, Rancher makes no Fleet Cluster.
const EXTERNALLY_MANAGED: &str = "provisioning.cattle.io/externally-managed";
/// The entry of the cluster that Rancher runs in.
const LOCAL: &str = "local";

/// The request that creates the Cluster's entry.
pub fn new_entry(cluster: &ObjectMeta, server: &RancherServerSpec) -> NewEntry {
    let chosen = annotation(cluster, NAME_ANNOTATION).filter(|name| !name.is_empty());
    let name = chosen.map_or_else(
        || cluster.name.as_deref().unwrap_or_default().replace('.', "-"),
        str::to_owned,
    );
    let mut labels =
        Labels::from([(MARK_LABEL.to_owned(), cluster.uid.clone().unwrap_or_default())]);
    copy(cluster, server, &mut labels);
    let mut annotations = Labels::from([(VERSION_MANAGEMENT.to_owned(), "false".to_owned())]);
    if server.fleet == FleetOwner::External {
        annotations.insert(EXTERNALLY_MANAGED.to_owned(), "true".to_owned());
    }
    NewEntry { name, labels, annotations }
}

/// All the labels that `entry` should have, if the copied ones differ from the Cluster's.
pub fn relabelled(
    entry: &Entry,
    cluster: &ObjectMeta,
    server: &RancherServerSpec,
) -> Option<Labels> {
    let mut labels = entry.labels.clone();
    copy(cluster, server, &mut labels);
    (labels != entry.labels).then_some(labels)
}

/// Whether the entry that Verrazzano's record names may be taken over, given a proof.
pub fn adoptable(entry: &Entry) -> bool {
    entry.mark().is_none() && entry.id != LOCAL && !entry.is_removed()
}

fn copy(cluster: &ObjectMeta, server: &RancherServerSpec, labels: &mut Labels) {
    // The CRD refuses these too, but a tenant must not reach the mark even if the CRD was changed.
    let reserved = |key: &str| {
        key.contains("cattle.io/") || key.split_once('/').is_some_and(|(prefix, _)| prefix == GROUP)
    };
    for key in server.copy_labels.iter().filter(|key| !reserved(key)) {
        match label(cluster, key) {
            Some(value) => labels.insert(key.clone(), value.to_owned()),
            None => labels.remove(key),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{entry, removed};

    fn cluster() -> ObjectMeta {
        let labels = json!({"env": "prod", "private": "x", MARK_LABEL: "forged", "cattle.io/creator": "forged"});
        serde_json::from_value(json!({"name": "eu.west.1", "uid": "me", "labels": labels})).unwrap()
    }

    fn server() -> RancherServerSpec {
        let copy_labels = ["env", "tier", MARK_LABEL, "cattle.io/creator"].map(String::from).into();
        RancherServerSpec { copy_labels, ..RancherServerSpec::default() }
    }

    #[test]
    fn a_new_entry_has_the_mark_and_a_name_without_dots() {
        assert_eq!(
            json!(new_entry(&cluster(), &server())),
            json!({
                "type": "cluster",
                "name": "eu-west-1",
                "labels": {"env": "prod", MARK_LABEL: "me"},
                "annotations": {VERSION_MANAGEMENT: "false"},
            })
        );
        let named = ObjectMeta {
            annotations: Some([(NAME_ANNOTATION.into(), "chosen".into())].into()),
            ..cluster()
        };
        let new = new_entry(&named, &RancherServerSpec { fleet: FleetOwner::External, ..server() });
        assert_eq!(
            (new.name.as_str(), new.annotations[EXTERNALLY_MANAGED].as_str()),
            ("chosen", "true")
        );
    }

    #[test]
    fn copied_labels_follow_the_cluster_and_others_stay() {
        let mut entry = entry("1", "me");
        entry.labels.extend([("tier".into(), "old".into()), ("theirs".into(), "kept".into())]);
        entry.labels = relabelled(&entry, &cluster(), &server()).unwrap();
        assert_eq!(json!(entry.labels), json!({"env": "prod", "theirs": "kept", MARK_LABEL: "me"}));
        assert_eq!(relabelled(&entry, &cluster(), &server()), None);
    }

    #[test]
    fn only_an_unmarked_downstream_entry_is_adoptable() {
        assert!(adoptable(&entry("c-1", "")));
        assert!(
            ![entry("c-1", "other"), entry(LOCAL, ""), removed(entry("c-1", ""))]
                .iter()
                .any(adoptable)
        );
    }
}
