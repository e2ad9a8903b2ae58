//! The caches that live as long as the process. Those of the kinds that a ClusterProvider names come and go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api_types::bindy::{Bind9Cluster, Bind9Instance, ClusterBind9Provider};
use flotilla_controller_kit::object::text;
use flotilla_controller_kit::{
    Cache, Index, Key, Kind, Kit, Metadata, OnDemand, Pass, Selector, SetupError, Unreadable, Watch,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, PersistentVolumeClaim, Secret, Service, ServiceAccount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::deployment;
use crate::engine::{ChildCache, Head, ParentKind, is_child_of_a, strip_foreign};
use crate::names::{COMPONENT, PART_OF};
use crate::shard::{Owners, trim_other_shards};
use crate::zones::holds_zones;

/// Bind9Clusters by name.
pub const CLUSTERS_NAMED: Index<str> = Index::new("named");
/// Bind9Instances by the cluster that they name.
pub const MEMBERS: Index<Key> = Index::new("members");
/// The same, of those that [hold zones](holds_zones). Each is also under that name without a namespace.
pub const MEMBERS_WITH_ZONES: Index<Key> = Index::new("members-with-zones");
/// In the same two ways, those that no cluster generated and that are not being deleted.
pub const CONSUMERS: Index<Key> = Index::new("consumers");
/// Deployments by the ConfigMaps that they mount and that bindy may have shared.
pub const MOUNTING: Index<Key> = Index::new("mounting");
/// Where a cached Deployment lists those.
const MOUNTS: &str = "flotillaMounts";

/// What every loop reads: namespaces, and everybody's Secrets and ConfigMaps without their data.
#[derive(Clone)]
pub struct SharedCaches {
    pub namespaces: Cache<Metadata>,
    pub secrets: DataCache,
    pub config_maps: DataCache,
}

/// Secrets or ConfigMaps. Data is fetched only for those that a spec names.
#[derive(Clone)]
pub struct DataCache {
    pub kind: Kind,
    pub heads: Cache<Head>,
    contents: OnDemand<Content>,
}

/// What a Secret or ConfigMap holds, as the API spells it. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    #[serde(rename = "type")]
    pub type_: Option<String>,
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, String>,
}

impl Content {
    /// How many bytes its keys and values have.
    pub fn size(&self) -> usize {
        self.data.iter().chain(&self.binary_data).map(|(key, value)| key.len() + value.len()).sum()
    }
}

/// Whether a namespace can take objects.
pub enum NamespaceState {
    Active(Box<ObjectMeta>),
    /// It is being deleted, or `--watch-namespace` leaves it out.
    Skipped,
    Missing,
}

impl SharedCaches {
    fn start(kit: &Kit, owners: &Owners) -> Self {
        let data = |kind: Kind| {
            let heads =
                kit.watch(owners.leave_out_children(kit, ChildCache::watch_of_heads(&kind)));
            DataCache { kind, contents: OnDemand::new(&heads), heads }
        };
        let namespaces = Watch::of::<Namespace>().metadata_only().keep(&[
            "/metadata/labels",
            "/metadata/deletionTimestamp",
            "/metadata/annotations/openshift.io~1sa.scc.uid-range",
        ]);
        Self {
            namespaces: kit.watch(namespaces),
            secrets: data(Kind::of::<Secret>()),
            config_maps: data(Kind::of::<ConfigMap>()),
        }
    }

    pub fn namespace(&self, pass: &Pass, name: &str) -> Result<NamespaceState, Unreadable> {
        self.state_of(pass.kit(), Some(pass), name)
    }

    /// [`SharedCaches::namespace`] for a reader that learns of changes in another way.
    pub fn namespace_now(&self, kit: &Kit, name: &str) -> Result<NamespaceState, Unreadable> {
        self.state_of(kit, None, name)
    }

    fn state_of(
        &self,
        kit: &Kit,
        pass: Option<&Pass>,
        name: &str,
    ) -> Result<NamespaceState, Unreadable> {
        if !kit.watches_namespace(name) {
            return Ok(NamespaceState::Skipped);
        }
        Ok(match self.namespaces.get(pass, &Key::cluster(name))? {
            None => NamespaceState::Missing,
            Some(found) if found.metadata.deletion_timestamp.is_some() => NamespaceState::Skipped,
            Some(found) => NamespaceState::Active(Box::new(found.metadata)),
        })
    }

    /// The cache of Secrets or of ConfigMaps, if `kind` is one of these.
    pub fn data_cache(&self, api_version: &str, kind: &str) -> Option<&DataCache> {
        [&self.secrets, &self.config_maps]
            .into_iter()
            .find(|cache| cache.kind.api_version == api_version && cache.kind.kind == kind)
    }
}

impl DataCache {
    /// One object's data. The pass runs again when the object comes, changes or goes.
    pub async fn content(
        &self,
        pass: &Pass,
        key: &Key,
    ) -> Result<Option<Arc<Content>>, Unreadable> {
        if pass.kit().watches_namespace(&key.namespace) {
            return self.contents.get(pass, key).await;
        }
        let watch =
            Watch::new(self.kind.clone()).named(key).keep(&["/type", "/data", "/binaryData"]);
        Ok(pass.watch::<Content>("source", watch).await.get(pass, key)?.map(Arc::new))
    }
}

/// A ClusterBind9Provider. Its spec is handed on to its copies as it was written.
#[derive(Deserialize)]
pub struct Bind9Provider {
    pub metadata: ObjectMeta,
    pub spec: Map<String, Value>,
}

/// What the loops of bindy's three kinds read.
pub struct BindyCaches {
    pub shared: SharedCaches,
    pub providers: Cache<Bind9Provider>,
    /// Unlike a whole provider, its metadata does not change with its status.
    pub provider_metadata: Cache<Metadata>,
    pub clusters: ChildCache,
    pub instances: ChildCache,
    pub deployments: ChildCache,
    pub services: ChildCache,
    pub config_maps: ChildCache,
    pub secrets: ChildCache,
    pub accounts: Cache<()>,
    pub claims: Cache<()>,
}

impl BindyCaches {
    pub fn start(kit: &Kit) -> Result<Self, SetupError> {
        let whole = |kind: Kind, refine: &dyn Fn(Watch) -> Watch| {
            let all = kit.watch(refine(ChildCache::watch_of_all(&kind)));
            ChildCache::whole(kind, all)
        };
        let provider_metadata = kit.watch(Watch::of::<ClusterBind9Provider>().metadata_only());
        let clusters = whole(Kind::of::<Bind9Cluster>(), &|watch| {
            watch.index_by(CLUSTERS_NAMED, |cluster| vec![Key::of_json(cluster).name])
        });
        let instances = whole(Kind::of::<Bind9Instance>(), &|watch| {
            index_instances(trim_other_shards(kit, watch))
        });
        let owners = Owners::new(&instances, &clusters, &provider_metadata);
        let shared = SharedCaches::start(kit, &owners);
        let share = |children| owners.leave_out_children(kit, children);
        let ours: Selector = format!("{PART_OF}=bindy,{COMPONENT}=dns-server").parse()?;
        let [config_maps, secrets] = [&shared.config_maps, &shared.secrets].map(|data| {
            let labelled = ChildCache::watch_of_labelled(&data.kind, ours.clone(), |_| ());
            let labelled = kit.watch(share(ChildCache::abridging(labelled)));
            ChildCache::labelled(data.kind.clone(), data.heads.clone(), labelled)
        });
        let names_of = |watch: Watch| kit.watch(watch.metadata_only().keep(&[]));
        Ok(Self {
            providers: kit.watch(Watch::of::<ClusterBind9Provider>()),
            provider_metadata,
            clusters,
            instances,
            deployments: whole(Kind::of::<Deployment>(), &|watch| share(shape_deployments(watch))),
            services: whole(Kind::of::<Service>(), &|watch| share(watch.shape(strip_foreign))),
            config_maps,
            secrets,
            accounts: names_of(Watch::of::<ServiceAccount>()),
            claims: names_of(Watch::of::<PersistentVolumeClaim>()),
            shared,
        })
    }
}

fn index_instances(watch: Watch) -> Watch {
    let cluster = |instance: &Value| {
        Key::new(text(instance, "/metadata/namespace"), text(instance, "/spec/clusterRef"))
    };
    let consumes = |instance: &Value| {
        !is_child_of_a(ParentKind::Bind9Cluster, instance)
            && instance["metadata"]["deletionTimestamp"].is_null()
    };
    let both_ways = move |instance: &Value, applies: bool| {
        let here = cluster(instance);
        if applies { vec![Key::cluster(&here.name), here] } else { Vec::new() }
    };
    watch
        .index_by(MEMBERS, move |instance| vec![cluster(instance)])
        .index_by(MEMBERS_WITH_ZONES, move |instance| both_ways(instance, holds_zones(instance)))
        .index_by(CONSUMERS, move |instance| both_ways(instance, consumes(instance)))
}

/// Keeps of every Deployment the ConfigMaps that it mounts, and of ours all but most of the status.
fn shape_deployments(watch: Watch) -> Watch {
    let shape = |object: &mut Value| {
        let mounted = deployment::mounted(object, "ConfigMap");
        let mounts: Value = mounted.filter(|name| name.ends_with("-config")).collect();
        let status = deployment::status_in_use(object);
        strip_foreign(object);
        if object["spec"].is_object() {
            object["status"] = status;
        }
        object[MOUNTS] = mounts;
    };
    watch.shape(shape).index_by(MOUNTING, |object| {
        let names = object[MOUNTS].as_array().into_iter().flatten().filter_map(Value::as_str);
        Vec::from_iter(names.map(|name| Key::new(text(object, "/metadata/namespace"), name)))
    })
}
