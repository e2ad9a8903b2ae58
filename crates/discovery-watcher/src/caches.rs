//! What is watched for the life of the process, and how little of it is kept.

use std::slice;

use flotilla_api_types::discovery::latest::DiscoveryConfig;
use flotilla_api_types::discovery::{CLUSTER_ID_ANNOTATION, CONFIG_NAME, DiscoveredCluster};
use flotilla_api_types::hub::{self, ClusterProfile};
use flotilla_controller_kit::object::{is_paused, label};
use flotilla_controller_kit::{
    Cache, Index, Key, Kind, Kit, Metadata, OnDemand, OrAbsent, Pass, Unreadable, Watch,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// DiscoveredClusters by the UIDs of their owners.
pub const BY_OWNER: Index<str> = Index::new("owner");
/// ManagedClusters by the cluster IDs that they carry.
const BY_ID: Index<str> = Index::new("id");

#[derive(Clone)]
pub struct Caches {
    pub configs: Cache<DiscoveryConfig>,
    pub clusters: Cache<DiscoveredCluster>,
    pub managed: Cache<Metadata>,
    /// Only with `--publish-cluster-profiles`.
    pub profiles: Option<Cache<ClusterProfile>>,
    /// The UID and `resourceVersion` of each Secret.
    pub secret_versions: Cache<Metadata>,
    pub secrets: OnDemand<Secret>,
    /// The little of each config that its clusters follow, so that a change of its status wakes none of them.
    config_metadata: Cache<Metadata>,
}

/// The kind that is served at `api`.
pub fn kind(api: hub::Api) -> Kind {
    Kind {
        namespaced: api.namespaced,
        ..Kind::namespaced(&api.api_version(), api.kind, api.plural)
    }
}

/// The reply to a write, as its type.
pub fn decode<T: DeserializeOwned>(kind: &Kind, written: &Value) -> Result<T, Unreadable> {
    T::deserialize(written)
        .map_err(|error| Unreadable::undecodable(kind, &Key::of_json(written), &error))
}

/// Whether this process writes for the object with this metadata, and for all that it owns.
pub fn is_active(kit: &Kit, meta: &ObjectMeta) -> bool {
    kit.in_shard(meta) && !is_paused(meta)
}

/// Whether one of these ManagedClusters has joined under the ID.
pub fn has_joined(managed: &[ObjectMeta], id: &str) -> bool {
    managed.iter().any(|meta| label(meta, hub::CLUSTER_ID_LABEL) == Some(id))
}

fn texts<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    values
        .into_iter()
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
        .collect()
}

fn owners(object: &Value) -> Vec<String> {
    let owners = object["metadata"]["ownerReferences"].as_array();
    texts(owners.into_iter().flatten().map(|owner| &owner["uid"]))
}

/// Gives the UID of the config in an object's namespace, if that config is another shard's.
fn other_shards_config(
    kit: &Kit,
    configs: &Cache<Metadata>,
) -> impl Fn(&Value) -> Option<String> + use<> {
    let (in_shard, configs) = (kit.shard_test(), configs.cast::<Value>());
    move |object| {
        let key = Key::new(Key::of_json(object).namespace, CONFIG_NAME);
        let config = configs.get(None, &key).ok()?.filter(|config| !in_shard(config))?;
        config["metadata"]["uid"].as_str().map(str::to_owned)
    }
}

impl Caches {
    pub fn watch(kit: &Kit, with_profiles: bool) -> Self {
        let clusters = Watch::of::<DiscoveredCluster>().index_by(BY_OWNER, owners);
        let managed = Watch::new(kind(hub::MANAGED_CLUSTER))
            .metadata_only()
            .keep(&[
                "/metadata/annotations/discovery.open-cluster-management.io~1cluster-id",
                "/metadata/annotations/open-cluster-management~1created-via",
                "/metadata/deletionTimestamp",
                "/metadata/labels/clusterID",
            ])
            .index_by(BY_ID, |cluster: &Value| {
                let metadata = &cluster["metadata"];
                texts([
                    &metadata["labels"][hub::CLUSTER_ID_LABEL],
                    &metadata["annotations"][CLUSTER_ID_ANNOTATION],
                ])
            });
        const PAUSED: &str = "/metadata/annotations/flotilla.dev~1paused";
        let config_metadata = Watch::of::<DiscoveryConfig>().metadata_only().keep(
            match kit.options().watch_label_selector {
                Some(_) => &[PAUSED, "/metadata/deletionTimestamp", "/metadata/labels"],
                None => &[PAUSED, "/metadata/deletionTimestamp"],
            },
        );
        let config_metadata = kit.watch(config_metadata);
        let clusters = kit.leave_out(clusters, slice::from_ref(&config_metadata), {
            let config_of = other_shards_config(kit, &config_metadata);
            move |cluster| config_of(cluster).is_some_and(|uid| owners(cluster).contains(&uid))
        });
        let profiles = Watch::new(kind(hub::CLUSTER_PROFILE));
        let profiles = kit.leave_out(profiles, slice::from_ref(&config_metadata), {
            let config_of = other_shards_config(kit, &config_metadata);
            move |profile| config_of(profile).is_some()
        });
        let secret_versions = kit.watch(Watch::of::<Secret>().revisions_only());
        Self {
            configs: kit.watch(Watch::of::<DiscoveryConfig>()),
            clusters: kit.watch(clusters),
            managed: kit.watch(managed),
            profiles: with_profiles.then(|| kit.watch(profiles)),
            secrets: OnDemand::new(&secret_versions),
            secret_versions,
            config_metadata,
        }
    }

    /// The ManagedClusters that carry a cluster's ID.
    pub fn managed_with_id<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        id: &str,
    ) -> Result<Vec<ObjectMeta>, Unreadable> {
        let found = self.managed.by(BY_ID, id).list(pass).or_absent()?;
        Ok(found.into_iter().map(|found| found.metadata).collect())
    }

    /// Whether the hub is known to manage a cluster. It only spares a new object a second write, so nothing waits for it.
    pub fn seems_managed(&self, id: &str) -> bool {
        self.managed_with_id(None, id).is_ok_and(|found| has_joined(&found, id))
    }

    /// The metadata of the config in the pass's namespace.
    pub fn config_of(&self, pass: &Pass) -> Result<Option<ObjectMeta>, Unreadable> {
        let key = Key::new(&pass.key().namespace, CONFIG_NAME);
        Ok(self.config_metadata.get(pass, &key).or_absent()?.map(|config| config.metadata))
    }
}

/// Whether this process writes for a DiscoveredCluster now. One that `config` owns follows its shard and pause.
pub fn serves(kit: &Kit, cluster: &ObjectMeta, config: Option<&ObjectMeta>) -> bool {
    let owners = cluster.owner_references.as_deref().unwrap_or_default();
    let owner = config.filter(|config| owners.iter().any(|o| Some(&o.uid) == config.uid.as_ref()));
    cluster.deletion_timestamp.is_none() && is_active(kit, owner.unwrap_or(cluster))
}
