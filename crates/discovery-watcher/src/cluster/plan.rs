//! What a DiscoveredCluster should say, given the hub's ManagedClusters.

use flotilla_api_types::condition::{self, Condition};
use flotilla_api_types::discovery::{
    CLUSTER_ID_ANNOTATION, DiscoveredCluster, DiscoveredClusterSpec, MANAGED_LABEL,
    PREVIOUSLY_IMPORTED_ANNOTATION,
};
use flotilla_api_types::hub::{CLUSTER_ID_LABEL, CREATED_VIA_ANNOTATION};
use flotilla_controller_kit::object::{annotation, label};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::rules::Flavour;

/// The type of the condition that follows an import.
pub const IMPORTED: &str = "Imported";

/// Where an import stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    NotAsked,
    /// Its ManagedCluster is going or gone.
    Detach,
    /// The cluster has joined.
    Joined,
    /// An earlier detach stands in the way.
    Blocked,
    /// Its objects have to exist under this name.
    Due(String),
}

/// The ManagedCluster that stands for a cluster. One that is staying comes before one that is going.
pub fn its_managed_cluster<'a>(
    spec: &DiscoveredClusterSpec,
    candidates: &'a [ObjectMeta],
) -> Option<&'a ObjectMeta> {
    let ids = |meta: &'a ObjectMeta| {
        [label(meta, CLUSTER_ID_LABEL), annotation(meta, CLUSTER_ID_ANNOTATION)]
            .into_iter()
            .flatten()
            .filter(|id| !id.is_empty())
    };
    let by_id = candidates.iter().filter(|meta| ids(meta).any(|id| id == spec.name));
    // Upstream's imports carry no ID until the cluster has joined.
    let by_name = || {
        let created_via = Flavour::of(&spec.type_)?.created_via();
        candidates.iter().find(|meta| {
            meta.name.as_ref() == Some(&spec.display_name)
                && ids(meta).next().is_none()
                && annotation(meta, CREATED_VIA_ANNOTATION) == Some(created_via)
        })
    };
    by_id.min_by_key(|meta| (meta.deletion_timestamp.is_some(), &meta.name)).or_else(by_name)
}

/// Where the import of `cluster` stands, given its ManagedCluster.
pub fn stage(cluster: &DiscoveredCluster, managed: bool, its: Option<&ObjectMeta>) -> Stage {
    let blocked = annotation(&cluster.metadata, PREVIOUSLY_IMPORTED_ANNOTATION);
    if !cluster.spec.import_as_managed_cluster {
        Stage::NotAsked
    } else if its.map_or(was_imported(cluster), |its| its.deletion_timestamp.is_some()) {
        Stage::Detach
    } else if managed {
        Stage::Joined
    } else if blocked.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        Stage::Blocked
    } else {
        Stage::Due(
            its.and_then(|its| its.name.clone())
                .unwrap_or_else(|| cluster.spec.display_name.clone()),
        )
    }
}

/// Whether `Imported` is True.
pub fn was_imported(cluster: &DiscoveredCluster) -> bool {
    condition::is_true(stored_conditions(cluster), IMPORTED)
}

/// The conditions that `cluster` has now.
pub fn stored_conditions(cluster: &DiscoveredCluster) -> &[Condition] {
    cluster.status.as_ref().map_or(&[], |status| &status.conditions)
}

/// The one merge patch that sets the managed flag and label, and records a detach.
pub fn switches(cluster: &DiscoveredCluster, managed: bool, detach: bool) -> Option<Value> {
    let wanted_label = managed.then_some("true");
    if !detach
        && cluster.spec.is_managed_cluster == managed
        && label(&cluster.metadata, MANAGED_LABEL) == wanted_label
    {
        return None;
    }
    let mut patch = json!({"metadata": {"labels": {MANAGED_LABEL: wanted_label}}});
    // A spec cannot be begun with one field, since the CRD requires others.
    if cluster.spec.is_managed_cluster != managed {
        patch["spec"]["isManagedCluster"] = managed.into();
    }
    if detach {
        patch["spec"]["importAsManagedCluster"] = false.into();
        patch["metadata"]["annotations"][PREVIOUSLY_IMPORTED_ANNOTATION] = "true".into();
    }
    Some(patch)
}

/// The `Available` condition.
pub fn available(spec: &DiscoveredClusterSpec) -> Condition {
    if spec.status == "Active" {
        Condition::new("Available", true, "RecentTelemetry", "The cluster is sending telemetry.")
    } else {
        Condition::new(
            "Available",
            false,
            "StaleTelemetry",
            "The cluster is not reported as Active; see spec.status.",
        )
    }
}

/// `Imported` once there is nothing left to do.
pub fn created() -> Condition {
    Condition::new(
        IMPORTED,
        true,
        "Created",
        "The hub has all that it needs to manage the cluster.",
    )
}

/// `Imported` after a detach.
pub fn previously_imported() -> Condition {
    let message = format!(
        "The cluster was detached. Remove annotation {PREVIOUSLY_IMPORTED_ANNOTATION} to import it again."
    );
    Condition::new(IMPORTED, false, "PreviouslyImported", message)
}

/// The conditions that `cluster` should have, if they are worth a write.
pub fn conditions(
    cluster: &DiscoveredCluster,
    imported: Option<Condition>,
    now: Timestamp,
) -> Option<Vec<Condition>> {
    let managed = if cluster.spec.is_managed_cluster {
        Condition::new(
            "Managed",
            true,
            "ImportedAsManagedCluster",
            "A ManagedCluster has this cluster's ID.",
        )
    } else {
        Condition::new("Managed", false, "NotImported", "No ManagedCluster has this cluster's ID.")
    };
    let (stored, generation) = (stored_conditions(cluster), cluster.metadata.generation);
    let mut wanted = stored.to_vec();
    if imported.is_none() {
        condition::remove(&mut wanted, IMPORTED);
    }
    for new in [available(&cluster.spec), managed].into_iter().chain(imported) {
        // Only a failed import has a message that says more than its reason.
        let message_counts = new.type_ == IMPORTED && !new.is_true();
        let current = condition::find(stored, &new.type_).is_some_and(|old| {
            (old.status, &old.reason, old.observed_generation)
                == (new.status, &new.reason, generation)
                && (!message_counts || old.message == new.message)
        });
        if !current {
            condition::set(&mut wanted, new, generation, now);
        }
    }
    (wanted != stored).then_some(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(extra: &Value) -> DiscoveredCluster {
        let mut object = json!({
            "metadata": {"generation": 2},
            "spec": {"name": "id", "displayName": "prod", "type": "ROSA", "importAsManagedCluster": true},
        });
        json_patch::merge(&mut object, extra);
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn the_stage_follows_its_own_managed_cluster_and_no_other() {
        let imported = json!({"status": {"conditions": [{"type": "Imported", "status": "True"}]}});
        let blocked =
            json!({"metadata": {"annotations": {PREVIOUSLY_IMPORTED_ANNOTATION: "TRUE"}}});
        let (plain, not_asked) = (json!({}), json!({"spec": {"importAsManagedCluster": false}}));
        let ours = json!({"name": "old", "annotations": {CLUSTER_ID_ANNOTATION: "id"}});
        let joined = json!({"name": "old", "labels": {"clusterID": "id"}});
        let going = json!({"name": "a", "labels": {"clusterID": "id"}, "deletionTimestamp": "2026-01-01T00:00:00Z"});
        let via = |who: &str| json!({"name": "prod", "annotations": {CREATED_VIA_ANNOTATION: who}});
        let mut another = via("discovery");
        another["labels"] = json!({"clusterID": "other"});
        let due = |name: &str| Stage::Due(name.into());
        for (extra, hub, expected) in [
            (&not_asked, json!([going]), Stage::NotAsked),
            (&plain, json!([]), due("prod")),
            (&imported, json!([ours]), due("old")),
            (&imported, json!([via("discovery")]), due("prod")),
            (&blocked, json!([]), Stage::Blocked),
            (&blocked, json!([joined]), Stage::Joined),
            (&imported, json!([going, joined]), Stage::Joined),
            (&plain, json!([going]), Stage::Detach),
            (&imported, json!([]), Stage::Detach),
            (&imported, json!([via("hypershift")]), Stage::Detach),
            (&imported, json!([another]), Stage::Detach),
        ] {
            let (cluster, metas): (_, Vec<ObjectMeta>) =
                (cluster(extra), serde_json::from_value(hub.clone()).unwrap());
            let managed = metas.iter().any(|meta| label(meta, CLUSTER_ID_LABEL) == Some("id"));
            assert_eq!(
                stage(&cluster, managed, its_managed_cluster(&cluster.spec, &metas)),
                expected,
                "{extra} {hub}"
            );
        }
    }

    #[test]
    fn another_message_is_worth_no_write_but_another_generation_is() {
        let stored = |generation: i64| {
            let entry = |type_, reason| json!({"type": type_, "status": "False", "reason": reason, "message": "x", "observedGeneration": generation});
            let list = [
                entry("Other", "A"),
                entry("Available", "StaleTelemetry"),
                entry("Managed", "NotImported"),
            ];
            conditions(
                &cluster(&json!({"status": {"conditions": list}})),
                None,
                Timestamp::UNIX_EPOCH,
            )
        };
        assert_eq!(stored(2), None);
        let generations: Vec<_> =
            stored(1).unwrap().iter().map(|entry| entry.observed_generation).collect();
        assert_eq!(generations, [Some(1), Some(2), Some(2)]);
    }
}
