//! What one DiscoveredCluster needs in order to match its subscription.

use std::hash::{DefaultHasher, Hash, Hasher};

use flotilla_api_types::discovery::{
    DiscoveredCluster, DiscoveredClusterSpec, MANAGED_LABEL, SecretReference, TYPE_HOSTED,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::mapping;
use crate::ocm::subscription::Subscription;

/// What a name holds, as far as a config cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Nothing.
    Absent,
    /// An object that the config may adopt.
    Ownerless,
    /// Somebody else's object.
    Foreign,
    /// The config's own object, with a hash of all that the config decides in it.
    Owned(u64),
    /// The config's own object, which is being deleted.
    Leaving,
}

impl Standing {
    /// The standing of an object towards the config with this UID.
    pub fn of(stored: Option<&DiscoveredCluster>, config_uid: &str) -> Self {
        let Some(stored) = stored else { return Self::Absent };
        let owners = stored.metadata.owner_references.as_deref().unwrap_or_default();
        let ours = owners.iter().find(|owner| owner.uid == config_uid);
        let controlled_by_other =
            owners.iter().any(|owner| owner.uid != config_uid && owner.controller == Some(true));
        let leaving = stored.metadata.deletion_timestamp.is_some();
        match ours.filter(|_| !controlled_by_other) {
            Some(_) if leaving => Self::Leaving,
            Some(ours) => {
                let mut hasher = DefaultHasher::new();
                (mapping::mirrored(&stored.spec), ours.controller, ours.block_owner_deletion)
                    .hash(&mut hasher);
                Self::Owned(hasher.finish())
            }
            None if owners.is_empty() && !leaving && stored.spec.type_ != TYPE_HOSTED => {
                Self::Ownerless
            }
            None => Self::Foreign,
        }
    }

    /// Whether the config owns the object.
    pub fn is_owned(self) -> bool {
        matches!(self, Self::Owned(_) | Self::Leaving)
    }
}

/// One write to a DiscoveredCluster.
#[derive(Debug)]
pub enum Change {
    Create(Box<DiscoveredCluster>),
    /// A merge patch. It never names `importAsManagedCluster`.
    Update(Value),
    Delete,
}

/// What all of a config's objects have in common.
pub struct Origin {
    pub namespace: String,
    pub owner: OwnerReference,
    pub credential: SecretReference,
}

/// What was learnt of one cluster.
pub struct Sighting<'a> {
    pub item: &'a Subscription,
    /// The address that its look-up gave.
    pub api_url: Option<&'a str>,
    /// Whether the hub manages it. A new object starts out with that, which saves a write.
    pub managed: bool,
    /// Whether the whole account was read.
    pub complete: bool,
}

/// The write that makes the stored object, or a new one, match a subscription.
pub fn mirror(
    origin: &Origin,
    seen: &Sighting,
    stored: Option<&DiscoveredCluster>,
) -> Option<Change> {
    let stored_url = stored.map(|stored| stored.spec.api_url.as_str());
    let stored_url = stored_url.filter(|url| !url.is_empty() && mapping::needs_look_up(seen.item));
    let spec = mapping::spec(seen.item, seen.api_url.or(stored_url), &origin.credential);
    match (Standing::of(stored, &origin.owner.uid), stored) {
        (_, None) => {
            let spec = DiscoveredClusterSpec { is_managed_cluster: seen.managed, ..spec };
            let mut cluster = DiscoveredCluster::new(&seen.item.external_cluster_id, spec);
            cluster.metadata.namespace = Some(origin.namespace.clone());
            cluster.metadata.owner_references = Some(vec![origin.owner.clone()]);
            cluster.metadata.labels =
                seen.managed.then(|| [(MANAGED_LABEL.into(), "true".into())].into());
            Some(Change::Create(Box::new(cluster)))
        }
        (Standing::Owned(_), Some(stored)) if !seen.complete && outranks(&stored.spec, &spec) => {
            None
        }
        (Standing::Owned(_) | Standing::Ownerless, Some(stored)) => {
            update(origin, stored, &spec).map(Change::Update)
        }
        _ => None,
    }
}

/// The write that removes a cluster which is known to be gone.
pub fn remove(config_uid: &str, stored: Option<&DiscoveredCluster>) -> Option<Change> {
    matches!(Standing::of(stored, config_uid), Standing::Owned(_)).then_some(Change::Delete)
}

/// Whether the stored spec is from another, livelier subscription of the cluster, on a page that was not read.
fn outranks(stored: &DiscoveredClusterSpec, seen: &DiscoveredClusterSpec) -> bool {
    stored.creation_timestamp != seen.creation_timestamp
        && stored.activity_timestamp > seen.activity_timestamp
}

fn update(
    origin: &Origin,
    stored: &DiscoveredCluster,
    wanted: &DiscoveredClusterSpec,
) -> Option<Value> {
    let mut patch = serde_json::Map::new();
    let current = mapping::mirrored(&stored.spec);
    if current != *wanted {
        let mut spec = difference(&json!(current), &json!(wanted));
        if let Some(credential) = spec.get_mut("credential") {
            credential["resourceVersion"] = Value::Null;
        }
        patch.insert("spec".into(), spec);
    }

    let owners = stored.metadata.owner_references.as_deref().unwrap_or_default();
    let in_order = |owner: &OwnerReference| {
        owner.uid == origin.owner.uid
            && owner.controller == Some(true)
            && owner.block_owner_deletion == Some(true)
    };
    if !owners.iter().any(in_order) {
        let owners: Vec<_> = owners
            .iter()
            .filter(|owner| owner.uid != origin.owner.uid)
            .chain([&origin.owner])
            .collect();
        patch.insert("metadata".into(), json!({"ownerReferences": owners}));
    }
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// The merge patch from one value to another.
fn difference(from: &Value, to: &Value) -> Value {
    let (Some(from), Some(to)) = (from.as_object(), to.as_object()) else { return to.clone() };
    let removed =
        from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter(|&(key, value)| from.get(key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (key.clone(), difference(from.get(key).unwrap_or(&Value::Null), value))
    });
    removed.chain(changed).collect()
}
