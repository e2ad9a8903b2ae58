//! The caches that all loops read, and the questions that several of them ask.

mod ties;

use std::cell::RefCell;
use std::collections::HashSet;

use flotilla_api_types::fleet_addon_config::{FINALIZER, FleetAddonConfigSpec};
use flotilla_api_types::{capi, fleet};
use flotilla_controller_kit::object::{has_finalizer, is_paused, metadata_of, text};
use flotilla_controller_kit::{
    Cache, Failure, Key, Kind, Kit, Metadata, Pass, Select, Unreadable, Watch,
};
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::ties::{Shared, Ties};
use crate::names::{self, INVALID_CONFIG, MANAGER, NAMESPACE_MANAGER, WORKSPACE_ANNOTATION};
use crate::policy::{ClusterPolicy, Policy};
use crate::status;

/// Fleet Clusters, by the `namespace/name` of the Cluster that they belong to.
const BY_CLUSTER: &str = "cluster";
/// Groups, by the UID of each owner.
pub const BY_OWNER: &str = "owner";
/// Mappings, by their name, which is that of their Clusters' namespace.
pub const BY_NAME: &str = "name";
/// In a cached Fleet Cluster: whether its agent has ever reported.
pub const AGENT_SEEN: &str = "agentSeen";

#[derive(Deserialize)]
struct Config {
    spec: FleetAddonConfigSpec,
}

pub struct World {
    require_config: bool,
    /// Without its status, whose changes must not wake every Cluster.
    config: Cache<Config>,
    pub clusters: Cache<capi::Cluster>,
    pub classes: Cache<capi::ClusterClass>,
    pub namespaces: Cache<Value>,
    pub fleet_clusters: Cache<Value>,
    pub groups: Cache<Value>,
    pub mappings: Cache<Value>,
    pub tokens: Cache<Metadata>,
    /// What was needed, and in order, at its last good pass. If it has become surplus since, the cache shows why.
    pub followed: RefCell<HashSet<Shared>>,
}

/// Where a Cluster's Fleet Cluster is.
pub enum Place {
    Existing(Key),
    /// It has none, and this is where one goes.
    Free(Key),
    /// It has none, and somebody else's is where one would go.
    Blocked(Key),
}

/// A synced Cluster that has its Fleet Cluster, and so takes part in what Clusters share.
pub struct Member {
    pub cluster: capi::Cluster,
    pub manager: String,
}

impl World {
    pub fn watch(kit: &Kit, require_config: bool) -> Self {
        let is_ours = |manager: &str| manager == MANAGER || names::is_member_manager(manager);
        let clusters =
            capi_watch("Cluster", "clusters").verbatim().shape(capi::Cluster::trim_status);
        let classes = capi_watch("ClusterClass", "clusterclasses").metadata_only();
        let namespaces = Watch::of::<Namespace>()
            .metadata_only()
            .managers(|manager| manager == NAMESPACE_MANAGER)
            .shape(keep_workspace_annotation);
        let fleet_clusters = Watch::new(names::fleet_clusters())
            .verbatim()
            .managers(|manager| manager == MANAGER)
            .shape(keep_agent_seen)
            .index(BY_CLUSTER, belongs_to);
        let groups = Watch::new(names::groups())
            .managers(|manager| manager == MANAGER)
            .keep(&["/metadata", "/spec"])
            .index(BY_OWNER, owner_uids);
        let mappings = Watch::new(names::mappings())
            .managers(is_ours)
            .index(BY_NAME, |mapping| vec![text(mapping, "/metadata/name").to_owned()]);
        Self {
            require_config,
            config: kit.watch(status::watch().keep(&["/spec"])),
            clusters: kit.watch(ties::indexed(clusters, kit.is_shadow())),
            classes: kit.watch(classes),
            namespaces: kit.watch(namespaces),
            fleet_clusters: kit.watch(fleet_clusters),
            groups: kit.watch(groups),
            mappings: kit.watch(mappings),
            tokens: kit.watch(Watch::new(names::tokens()).metadata_only().keep(&[])),
            followed: RefCell::default(),
        }
    }

    /// What the config asks for. One that cannot be read is no Cluster's fault, so the pass just waits.
    pub fn policy(&self, pass: &Pass) -> Result<Policy, Failure> {
        match self.config.get(pass, &status::key()) {
            Ok(Some(config)) => Ok(Policy::new(config.spec)),
            Ok(None) if self.require_config => Ok(Policy::default()),
            Ok(None) => Ok(Policy::unconfigured()),
            Err(cause) => Err(Failure::wait(INVALID_CONFIG, cause.to_string())),
        }
    }

    pub fn ties<'a>(&'a self, pass: &'a Pass) -> Ties<'a> {
        Ties::new(&self.clusters, pass)
    }

    /// Whether this process creates and updates things for the Cluster.
    pub fn is_synced(
        &self,
        pass: &Pass,
        policy: &ClusterPolicy,
        cluster: &capi::Cluster,
    ) -> Result<bool, Unreadable> {
        let meta = &cluster.metadata;
        let is_left_alone = cluster.is_deleting() || cluster.is_paused() || is_paused(meta);
        if is_left_alone || !cluster.control_plane_ready() || !pass.kit().in_shard(meta) {
            return Ok(false);
        }
        if policy.selector.as_ref().is_some_and(|selector| selector.matches(meta)) {
            return Ok(true);
        }
        let Some(selector) = &policy.namespace_selector else { return Ok(false) };
        let namespace = self.namespaces.get(pass, &Key::cluster(cluster.namespace()))?;
        Ok(namespace.is_some_and(|namespace| selector.matches(&metadata_of(&namespace))))
    }

    pub fn place(
        &self,
        pass: &Pass,
        policy: &ClusterPolicy,
        cluster: &Key,
    ) -> Result<Place, Unreadable> {
        let today = Key::new(&cluster.namespace, policy.naming.apply(&cluster.name));
        let mut found =
            self.fleet_clusters.keys(pass, Select::Index(BY_CLUSTER, &cluster.to_string()))?;
        if found.len() > 1 {
            found.sort_by_cached_key(|key| {
                let created = self.fleet_clusters.get_as::<Metadata>(pass, key).ok().flatten();
                (*key != today, created.and_then(|object| object.metadata.creation_timestamp))
            });
        }
        Ok(match found.into_iter().next() {
            Some(key) => Place::Existing(key),
            None if self.fleet_clusters.contains(pass, &today)? => Place::Blocked(today),
            None => Place::Free(today),
        })
    }

    /// The Cluster at `key`, if it is a member.
    pub fn member(
        &self,
        pass: &Pass,
        policy: &ClusterPolicy,
        key: &Key,
    ) -> Result<Option<Member>, Unreadable> {
        let Some(cluster) = self.clusters.get(pass, key)? else { return Ok(None) };
        if !self.is_synced(pass, policy, &cluster)? {
            return Ok(None);
        }
        // In shadow mode the finalizer and the Fleet Cluster are only planned.
        let is_shadow = pass.kit().is_shadow();
        let fleet_cluster = match self.place(pass, policy, key)? {
            Place::Existing(key) if is_shadow || has_finalizer(&cluster.metadata, FINALIZER) => key,
            Place::Free(key) if is_shadow => key,
            _ => return Ok(None),
        };
        Ok(Some(Member { cluster, manager: names::member_manager(&fleet_cluster.name) }))
    }

    /// One member that shares an object, if there is any.
    pub fn first_member(
        &self,
        pass: &Pass,
        policy: &ClusterPolicy,
        shared: &Shared,
    ) -> Result<Option<Member>, Unreadable> {
        let holders = self.ties(pass).holders(shared)?;
        holders.iter().find_map(|key| self.member(pass, policy, key).transpose()).transpose()
    }
}

/// Takes a kind that is not served, or a namespace that is not watched, as holding nothing that we could have made.
pub fn or_nothing<T: Default>(read: Result<T, Unreadable>) -> Result<T, Unreadable> {
    match read {
        Err(Unreadable::NotServed { .. } | Unreadable::OutOfScope { .. }) => Ok(T::default()),
        read => read,
    }
}

fn capi_watch(kind: &str, plural: &str) -> Watch {
    let at = |version: &&str| Kind::namespaced(&format!("{}/{version}", capi::GROUP), kind, plural);
    capi::VERSIONS[1..].iter().map(at).fold(Watch::new(at(&capi::VERSIONS[0])), Watch::or)
}

fn keep_workspace_annotation(namespace: &mut Value) {
    if let Some(Value::Object(annotations)) = namespace.pointer_mut("/metadata/annotations") {
        annotations.retain(|name, _| name == WORKSPACE_ANNOTATION);
    }
}

fn keep_agent_seen(fleet_cluster: &mut Value) {
    let seen = !text(fleet_cluster, "/status/agent/lastSeen").is_empty();
    fleet_cluster["status"] = json!({AGENT_SEEN: seen});
}

fn belongs_to(fleet_cluster: &Value) -> Vec<String> {
    let namespace = text(fleet_cluster, "/metadata/namespace");
    Vec::from_iter(
        fleet::belongs_to(fleet_cluster).map(|name| Key::new(namespace, name).to_string()),
    )
}

fn owner_uids(object: &Value) -> Vec<String> {
    let owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.map(|owner| text(owner, "/uid").to_owned()).collect()
}
