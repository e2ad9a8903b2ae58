//! Publishes each DiscoveredCluster as a ClusterProfile.

use flotilla_api_types::condition::{self, Condition, ConditionStatus};
use flotilla_api_types::discovery::{DiscoveredCluster, DiscoveredClusterSpec, GROUP};
use flotilla_api_types::hub::{self, ClusterProfile, ProfileStatus, Property};
use flotilla_controller_kit::object::label;
use flotilla_controller_kit::{Cache, Failure, Kind, Kit, Loop, Next, Pass, Watch, Write};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::caches::{Caches, kind, or_none};
use crate::cluster::plan::available;
use crate::{MAX_BACKOFF, NAME};

const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
/// The longest value that a property may have.
const MAX_VALUE: usize = 1024;

pub fn start(kit: &Kit, caches: &Caches) {
    let (caches, profiles) = (caches.clone(), kit.watch(Watch::new(kind(hub::CLUSTER_PROFILE))));
    Loop::new("clusterprofile")
        .each(&caches.clusters)
        .max_backoff(MAX_BACKOFF)
        .run(kit, async move |pass: &Pass| reconcile(pass, &caches, &profiles).await);
}

async fn reconcile(
    pass: &Pass,
    caches: &Caches,
    profiles: &Cache<ClusterProfile>,
) -> Result<Next, Failure> {
    let key = pass.key();
    let Some(cluster) = or_none(caches.clusters.get(pass, key))? else { return Ok(Next::Forget) };
    if !caches.serves(pass, &cluster)? {
        return Ok(Next::Idle);
    }
    let (kind, owner) =
        (kind(hub::CLUSTER_PROFILE), Kind::of::<DiscoveredCluster>().controller(&cluster.metadata));
    let is_ours = |profile: &ClusterProfile| {
        profile
            .metadata
            .owner_references
            .iter()
            .flatten()
            .any(|found| found.uid == owner.uid && found.controller == Some(true))
    };
    let mut wanted = json!({"metadata": {"labels": {MANAGER_LABEL: NAME}}, "spec": {"displayName": cluster.spec.display_name}});
    let write = async |write: Write| {
        let written = pass.write(write.bookkeeping()).await?;
        ClusterProfile::deserialize(&written)
            .map_err(|error| Failure::retry("SyncFailed", error.to_string()))
    };
    let profile = match profiles.get(pass, key)? {
        Some(stored) if !is_ours(&stored) || stored.metadata.deletion_timestamp.is_some() => {
            return Ok(Next::Idle);
        }
        Some(stored)
            if stored.spec.display_name == cluster.spec.display_name
                && label(&stored.metadata, MANAGER_LABEL) == Some(NAME) =>
        {
            stored
        }
        Some(stored) => {
            write(Write::merge(&kind, key, wanted).if_unchanged(&stored.metadata)).await?
        }
        None => {
            wanted["metadata"]["name"] = key.name.as_str().into();
            wanted["metadata"]["namespace"] = key.namespace.as_str().into();
            wanted["metadata"]["ownerReferences"] = json!([owner]);
            wanted["spec"]["clusterManager"] = json!({"name": NAME});
            write(Write::create(&kind, wanted)).await?
        }
    };
    let status = status(&cluster.spec, &profile, Timestamp::now());
    if status != profile.status {
        write(
            Write::merge(&kind, key, json!({"status": status}))
                .status()
                .if_unchanged(&profile.metadata),
        )
        .await?;
    }
    Ok(Next::Idle)
}

/// The status that a profile should have. Properties and conditions of others stay.
fn status(spec: &DiscoveredClusterSpec, profile: &ClusterProfile, now: Timestamp) -> ProfileStatus {
    let mut status = profile.status.clone();
    for (field, value) in [
        ("apiUrl", &spec.api_url),
        ("cloudProvider", &spec.cloud_provider),
        ("openshiftVersion", &spec.openshift_version),
        ("region", &spec.region),
        ("type", &spec.type_),
    ] {
        let name = format!("{GROUP}/{field}");
        let fits = !value.is_empty() && value.len() <= MAX_VALUE;
        match status.properties.iter_mut().find(|property| property.name == name) {
            _ if !fits => status.properties.retain(|property| property.name != name),
            Some(property) => property.value.clone_from(value),
            None => status.properties.push(Property {
                name,
                value: value.clone(),
                last_observed_time: None,
            }),
        }
    }
    let available = available(spec);
    let health = if available.is_true() { ConditionStatus::True } else { ConditionStatus::Unknown };
    let healthy =
        Condition::new("ControlPlaneHealthy", health, available.reason, available.message);
    condition::set(&mut status.conditions, healthy, profile.metadata.generation, now);
    status
}
