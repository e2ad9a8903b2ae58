//! What is watched for the life of the process, and how little of it is kept.

use flotilla_api_types::discovery::{
    CLUSTER_ID_ANNOTATION, CONFIG_NAME, DiscoveredCluster, DiscoveryConfig,
};
use flotilla_api_types::hub;
use flotilla_controller_kit::object::{is_paused, label};
use flotilla_controller_kit::{
    Cache, Key, Kind, Kit, Metadata, OnDemand, Pass, Select, Unreadable, Watch,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

/// Files a DiscoveredCluster under the UIDs of its owners.
pub const BY_OWNER: &str = "owner";
/// Files a ManagedCluster under the cluster IDs that it carries.
const BY_ID: &str = "id";

#[derive(Clone)]
pub struct Caches {
    pub configs: Cache<DiscoveryConfig>,
    pub clusters: Cache<DiscoveredCluster>,
    pub managed: Cache<Metadata>,
    /// The identity and revision of each Secret.
    pub revisions: Cache<Metadata>,
    pub secrets: OnDemand<Secret>,
    /// The little of each config that its clusters follow, so that its status wakes none of them.
    owners: Cache<Metadata>,
}

/// The kind that is served at `api`.
pub fn kind(api: hub::Api) -> Kind {
    Kind {
        namespaced: api.namespaced,
        ..Kind::namespaced(&api.api_version(), api.kind, api.plural)
    }
}

/// Reads a kind that is not served as one that has no objects.
pub fn or_none<T: Default>(read: Result<T, Unreadable>) -> Result<T, Unreadable> {
    read.or_else(|error| if error.is_not_served() { Ok(T::default()) } else { Err(error) })
}

fn texts<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    values
        .into_iter()
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Caches {
    pub fn watch(kit: &Kit) -> Self {
        let clusters = Watch::of::<DiscoveredCluster>().index(BY_OWNER, |cluster| {
            texts(
                cluster["metadata"]["ownerReferences"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|owner| &owner["uid"]),
            )
        });
        let managed = Watch::new(kind(hub::MANAGED_CLUSTER))
            .metadata_only()
            .keep(&[
                "/metadata/annotations/discovery.open-cluster-management.io~1cluster-id",
                "/metadata/annotations/open-cluster-management~1created-via",
                "/metadata/deletionTimestamp",
                "/metadata/labels/clusterID",
            ])
            .index(BY_ID, |cluster| {
                let metadata = &cluster["metadata"];
                texts([
                    &metadata["labels"][hub::CLUSTER_ID_LABEL],
                    &metadata["annotations"][CLUSTER_ID_ANNOTATION],
                ])
            });
        let mut owners = Watch::of::<DiscoveryConfig>().metadata_only();
        owners = match kit.options().watch_label_selector {
            Some(_) => {
                owners.keep(&["/metadata/annotations/flotilla.dev~1paused", "/metadata/labels"])
            }
            None => owners.keep(&["/metadata/annotations/flotilla.dev~1paused"]),
        };
        let revisions = kit.watch(Watch::of::<Secret>().revisions_only());
        Self {
            configs: kit.watch(Watch::of::<DiscoveryConfig>()),
            clusters: kit.watch(clusters),
            managed: kit.watch(managed),
            secrets: OnDemand::new(&revisions),
            revisions,
            owners: kit.watch(owners),
        }
    }

    /// The ManagedClusters that carry a cluster's ID, and whether one of them has joined under it.
    pub fn carriers<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        id: &str,
    ) -> Result<(Vec<ObjectMeta>, bool), Unreadable> {
        let found = or_none(self.managed.list(pass, Select::Index(BY_ID, id)))?;
        let managed =
            found.iter().any(|found| label(&found.metadata, hub::CLUSTER_ID_LABEL) == Some(id));
        Ok((found.into_iter().map(|found| found.metadata).collect(), managed))
    }

    /// Whether this process writes for a DiscoveredCluster now. One that a config owns follows that config's shard
    /// and pause.
    pub fn serves(&self, pass: &Pass, cluster: &DiscoveredCluster) -> Result<bool, Unreadable> {
        let meta = &cluster.metadata;
        let owners = meta.owner_references.as_deref().unwrap_or_default();
        let config = match owners {
            [] => None,
            _ => or_none(self.owners.get(pass, &Key::new(&pass.key().namespace, CONFIG_NAME)))?,
        };
        let config = config.filter(|config| {
            owners.iter().any(|owner| Some(&owner.uid) == config.metadata.uid.as_ref())
        });
        let root = config.as_ref().map_or(meta, |config| &config.metadata);
        Ok(meta.deletion_timestamp.is_none() && pass.kit().in_shard(root) && !is_paused(root))
    }
}
