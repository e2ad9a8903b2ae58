//! What an entry should look like, and whether one may be created.

use flotilla_api_types::rancher::{FleetOwner, GROUP, MARK_LABEL, NAME_ANNOTATION};
use flotilla_api_types::rancher_server::{Adoption, RancherServerSpec};
use flotilla_controller_kit::object::{annotation, label};
use flotilla_controller_kit::{is_bookkeeping, names};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::record::Record;
use crate::error::{Reason, Stop};
use crate::rancher::{Directory, Entry, Labels, NewEntry};
use crate::redact;

/// Set to `"false"`, Rancher leaves Kubernetes upgrades to Cluster API.
const VERSION_MANAGEMENT: &str = "rancher.io/imported-cluster-version-management";
/// Set to `"true"` at creation, Rancher makes no Fleet Cluster.
const EXTERNALLY_MANAGED: &str = "provisioning.cattle.io/externally-managed";

/// The name that a new entry of the Cluster gets. Rancher takes only a DNS label.
pub fn name(cluster: &ObjectMeta) -> String {
    let chosen = annotation(cluster, NAME_ANNOTATION).filter(|name| !name.is_empty());
    let own = cluster.name.as_deref().unwrap_or_default();
    chosen.map_or_else(|| names::bounded(own, names::LABEL).replace('.', "-"), str::to_owned)
}

/// The request that creates the Cluster's entry.
pub fn new_entry(cluster: &ObjectMeta, server: &RancherServerSpec) -> NewEntry {
    let mut labels =
        Labels::from([(MARK_LABEL.to_owned(), cluster.uid.clone().unwrap_or_default())]);
    copy(cluster, server, &mut labels);
    let mut annotations = Labels::from([(VERSION_MANAGEMENT.to_owned(), "false".to_owned())]);
    if server.fleet == FleetOwner::External {
        annotations.insert(EXTERNALLY_MANAGED.to_owned(), "true".to_owned());
    }
    NewEntry { name: name(cluster), labels, annotations }
}

/// What keeps the Cluster from getting a new entry. `runs_agent` is whether its workload cluster has an agent.
pub fn conflict(
    cluster: &ObjectMeta,
    server: &RancherServerSpec,
    directory: &Directory,
    runs_agent: bool,
) -> Option<Stop> {
    let name = name(cluster);
    if directory.named(&name).is_some() {
        return Some(name_conflict(&name));
    }
    // In a drill the agent is the original Cluster's, whatever `allowReimport` says.
    let is_drill = server.adoption == Adoption::Never
        && Record::of(cluster).is_some_and(|record| {
            record.is_restored(cluster.uid.as_deref().unwrap_or_default())
                && directory.get(&record.id).is_some_and(|entry| !entry.is_removed())
        });
    (runs_agent && (is_drill || !server.allow_reimport)).then(|| {
        Reason::AgentConflict.stop(format!(
            "The workload cluster already runs a Rancher agent, so it may be in Rancher under another name. To use \
             that entry, set spec.adoption: Proven on the RancherServer, or give the entry the label {MARK_LABEL} with \
             the Cluster's UID. To get a new one, remove the agent or set spec.allowReimport."
        ))
    })
}

pub fn name_conflict(name: &str) -> Stop {
    Reason::NameConflict.stop(format!(
        "Another entry in Rancher is named \"{}\". Choose a name with the Cluster's annotation {NAME_ANNOTATION}. If that \
         entry is this cluster, set spec.adoption: Proven on the RancherServer, or give the entry the label \
         {MARK_LABEL} with the Cluster's UID.",
        redact::quote(name, &[])
    ))
}

/// A warning if Rancher puts the cluster into Fleet although something else is meant to.
pub fn fleet_warning(entry: &Entry, server: &RancherServerSpec) -> Option<&'static str> {
    (entry.in_fleet && server.fleet == FleetOwner::External).then_some(
        "Rancher puts it into Fleet despite fleet: External, which needs Rancher 2.10.3 or later and changes no \
         existing entry.",
    )
}

/// All the labels that `entry` should have, if it is the Cluster's and the copied ones differ.
pub fn relabelled(
    entry: &Entry,
    cluster: &ObjectMeta,
    server: &RancherServerSpec,
) -> Option<Labels> {
    let before = entry.labels.to_map();
    let mut labels = before.clone();
    copy(cluster, server, &mut labels);
    (labels != before && entry.belongs_to(cluster.uid.as_deref()?)).then_some(labels)
}

/// The first label that differs between the two.
pub fn changed_label<'a>(old: &'a Labels, new: &'a Labels) -> Option<&'a String> {
    old.keys().chain(new.keys()).find(|key| old.get(*key) != new.get(*key))
}

fn copy(cluster: &ObjectMeta, server: &RancherServerSpec, labels: &mut Labels) {
    // The CRD refuses these too, but a tenant must not reach the mark even if the CRD was changed.
    let reserved = |key: &str| {
        key.contains("cattle.io/") || key.split_once('/').is_some_and(|(prefix, _)| prefix == GROUP)
    };
    for key in server.copy_labels.iter().filter(|key| !reserved(key)) {
        match label(cluster, key).filter(|_| !is_bookkeeping(key)) {
            Some(value) => labels.insert(key.clone(), value.to_owned()),
            None => labels.remove(key),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{self, entry, listing, record};

    const APPLY_SET: &str = "applyset.kubernetes.io/part-of";

    fn cluster() -> ObjectMeta {
        let labels = json!({"env": "prod", "private": "x", APPLY_SET: "set", MARK_LABEL: "forged", "cattle.io/creator": "forged"});
        serde_json::from_value(json!({"name": "eu.west.1", "uid": "me", "labels": labels})).unwrap()
    }

    fn server() -> RancherServerSpec {
        let mut server = fixtures::server();
        server.base.copy_labels =
            ["env", "tier", APPLY_SET, MARK_LABEL, "cattle.io/creator"].map(String::from).into();
        server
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
        let mut external = server();
        external.base.fleet = FleetOwner::External;
        let new = new_entry(&named, &external);
        assert_eq!(
            (new.name.as_str(), new.annotations[EXTERNALLY_MANAGED].as_str()),
            ("chosen", "true")
        );
    }

    #[test]
    fn copied_labels_follow_the_cluster_and_others_stay() {
        let mut entry = entry("1", "me");
        let mut labels = entry.labels.to_map();
        labels.extend([
            (APPLY_SET.into(), "set".into()),
            ("tier".into(), "old".into()),
            ("theirs".into(), "kept".into()),
        ]);
        entry.labels = labels.into();
        let labels = relabelled(&entry, &cluster(), &server()).unwrap();
        assert_eq!(json!(labels), json!({"env": "prod", "theirs": "kept", MARK_LABEL: "me"}));
        entry.labels = labels.into();
        assert_eq!(relabelled(&entry, &cluster(), &server()), None);
    }

    #[test]
    fn a_long_name_becomes_a_dns_label_of_its_own() {
        let named = |text: String| name(&ObjectMeta { name: Some(text), ..cluster() });
        assert_eq!(named("a".repeat(63)), "a".repeat(63));
        let [one, other] = ["a", "b"].map(|last| named(format!("{}{last}", "a.".repeat(126))));
        assert!(one.len() <= 63 && !one.contains('.') && one != other, "{one}");
    }

    #[test]
    fn a_drill_never_replaces_the_originals_agent() {
        let mut restored = cluster();
        let annotations = &record("c-1", "old").patch()["metadata"]["annotations"];
        restored.annotations = Some(
            annotations
                .as_object()
                .unwrap()
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
                .collect(),
        );
        let (mut server, directory) = (server(), listing(vec![entry("c-1", "old")], 0));
        server.base.allow_reimport = true;
        assert_eq!(conflict(&restored, &server, &directory, true), None);
        server.adoption = Adoption::Never;
        let stop = conflict(&restored, &server, &directory, true);
        assert!(matches!(stop, Some(Stop::Step(Reason::AgentConflict, _))));
        assert_eq!(conflict(&restored, &server, &directory, false), None);
    }
}
