//! What is watched, and how much of each object is kept.

use std::net::IpAddr;
use std::slice;

use flotilla_api_types::bindy::record::{RecordKind, RecordSpec};
use flotilla_api_types::bindy::zone::{
    ALLOW_ZONE_NAMESPACES, DnsZoneSpec, FINALIZER, InstanceState, MANAGED,
};
use flotilla_api_types::bindy::{Role, StorageType};
use flotilla_controller_kit::object::{annotation, has_finalizer, text};
use flotilla_controller_kit::{Cache, Index, Key, Kit, Select, Selector, Unreadable, Watch};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::dns::Name;
use crate::names;
use crate::spec::Label;

/// Zones by the names that they want and hold.
pub const BY_ZONE_NAME: Index<str> = Index::new("zone-name");
/// Records by namespace and label.
pub const BY_LABEL: Index<(String, Label)> = Index::new("label");
/// Pods and Services by their instance, [as labelled](names::as_labelled).
pub const BY_INSTANCE: Index<Key> = Index::new("instance");
/// This shard's zones, by their namespace.
const OWN_BY_NAMESPACE: Index<str> = Index::new("own");

/// More JSON than any valid record's spec has. A larger spec is not kept, so that it costs no memory.
const MAX_SPEC_BYTES: usize = 200 << 10;

pub struct Caches {
    pub zones: Cache<Zone>,
    pub records: [(RecordKind, Cache<Record>); 8],
    pub instances: Cache<Instance>,
    pub pods: Cache<Pod>,
    pub services: Cache<Service>,
}

impl Caches {
    pub fn start(kit: &Kit) -> Self {
        let zones = Watch::new(names::zones()).index_by(BY_ZONE_NAME, |zone| {
            let names = ["/spec/zoneName", "/status/zoneName"];
            names.map(|name| text(zone, name).to_ascii_lowercase()).into()
        });
        let in_shard = kit.shard_test();
        let zones = kit.watch(zones.index_by(OWN_BY_NAMESPACE, move |zone| {
            Vec::from_iter(in_shard(zone).then(|| Key::of_json(zone).namespace))
        }));
        let watch_records = |kind| kit.watch(leave_out_records(kit, records(kind), &zones));
        let instances = Watch::new(names::instances()).keep(&[
            "/metadata/labels",
            "/metadata/creationTimestamp",
            "/metadata/annotations/bindy.firestoned.io~1allow-zone-namespaces",
            "/metadata/annotations/zones.flotilla.dev~1managed",
            "/spec/clusterRef",
            "/spec/role",
            "/spec/storage/storageType",
        ]);
        let servers: Selector = "app=bind9".parse().unwrap_or_default();
        let pods = Watch::of::<Pod>().labels(servers.clone()).keep(&[
            "/metadata/labels/instance",
            "/metadata/creationTimestamp",
            "/metadata/deletionTimestamp",
            "/metadata/annotations/zones.flotilla.dev~1managed",
            "/spec/containers",
            "/spec/readinessGates",
            "/spec/volumes",
            "/status/conditions",
            "/status/containerStatuses",
            "/status/phase",
            "/status/podIP",
        ]);
        let services = Watch::of::<Service>().labels(servers).keep(&[
            "/metadata/labels/instance",
            "/spec/clusterIP",
            "/status/loadBalancer",
        ]);
        Self {
            records: RecordKind::ALL.map(|kind| (kind, watch_records(kind))),
            zones,
            instances: kit.watch(instances),
            pods: kit.watch(pods.index_by(BY_INSTANCE, instance_of)),
            services: kit.watch(services.index_by(BY_INSTANCE, instance_of)),
        }
    }

    pub fn records_of(&self, kind: RecordKind) -> &Cache<Record> {
        &self.records[kind as usize].1
    }

    /// Has a shard keep the records of a namespace in which it serves a zone. It fails while some are on their way.
    pub fn keep_records(&self, namespace: &str) -> Result<(), Unreadable> {
        let asked =
            self.records.each_ref().map(|(_, it)| it.any(None, Select::Namespace(namespace)));
        asked.into_iter().filter_map(Result::err).find(Unreadable::is_syncing).map_or(Ok(()), Err)
    }
}

/// Leaves out the records of a namespace that has zones, none of them this shard's.
fn leave_out_records(kit: &Kit, records: Watch, zones: &Cache<Zone>) -> Watch {
    let cache = zones.clone();
    kit.leave_out(records.relist_for_index(), slice::from_ref(zones), move |record| {
        let namespace = text(record, "/metadata/namespace");
        let has_own = cache.by(OWN_BY_NAMESPACE, namespace).any(None);
        matches!((has_own, cache.any(None, Select::Namespace(namespace))), (Ok(false), Ok(true)))
    })
}

fn instance_of(object: &Value) -> Vec<Key> {
    vec![Key::new(text(object, "/metadata/namespace"), text(object, "/metadata/labels/instance"))]
}

fn records(kind: RecordKind) -> Watch {
    let kept = Watch::new(names::records(kind)).keep(&[
        "/metadata/labels",
        "/metadata/annotations/flotilla.dev~1paused",
        "/metadata/annotations/flotilla.dev~1reconcile-at",
        "/metadata/generation",
        "/metadata/creationTimestamp",
        "/metadata/deletionTimestamp",
        "/metadata/finalizers",
        "/spec",
        "/status",
    ]);
    let bounded = kept.shape(|record| {
        if record["spec"].to_string().len() > MAX_SPEC_BYTES {
            record["spec"] = Value::Null;
        }
    });
    bounded.index_by(BY_LABEL, |record| {
        let namespace = text(record, "/metadata/namespace");
        let labels = record["metadata"]["labels"].as_object().into_iter().flatten();
        let entry = |(key, value): (&String, &Value)| {
            (namespace.to_owned(), (key.clone(), value.as_str().unwrap_or_default().to_owned()))
        };
        labels.map(entry).collect()
    })
}

/// A DNSZone, with as much of its status as says what it holds.
#[derive(Deserialize)]
pub struct Zone {
    pub metadata: ObjectMeta,
    pub spec: DnsZoneSpec,
    status: Option<Holdings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Holdings {
    zone_name: Option<String>,
    #[serde(default)]
    bind9_instances: Vec<Holding>,
}

#[derive(Deserialize)]
struct Holding {
    namespace: String,
    name: String,
    status: InstanceState,
}

impl Zone {
    /// The name in its status. bindy's status has none, and means the spec's.
    pub fn held_name(&self) -> Option<Name> {
        Name::parse(self.status.as_ref()?.zone_name.as_ref().unwrap_or(&self.spec.zone_name)).ok()
    }

    /// Whether its status has no name, so that the name which it holds follows its spec.
    pub fn is_name_implied(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.zone_name.is_none())
    }

    /// Whether it is being deleted with no status to say where it is, as just after a restore.
    pub fn is_deleted_unseen(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
            && self.status.is_none()
            && has_finalizer(&self.metadata, FINALIZER)
    }

    /// The instances on which it holds that name.
    pub fn held_instances(&self) -> impl Iterator<Item = Key> {
        // Somebody else's finalizer may keep the object after ours has gone, and its last status with it.
        let is_released =
            self.metadata.deletion_timestamp.is_some() && !has_finalizer(&self.metadata, FINALIZER);
        let listed = self
            .status
            .iter()
            .filter(move |_| !is_released)
            .flat_map(|status| &status.bind9_instances);
        let held = listed.filter(|entry| entry.status != InstanceState::Unclaimed);
        held.map(|entry| Key::new(&entry.namespace, &entry.name))
    }
}

/// A record of any kind.
#[derive(Debug, Deserialize)]
pub struct Record {
    pub metadata: ObjectMeta,
    /// `None` if it is too large to be kept.
    pub spec: Option<RecordSpec>,
    status: Option<Published>,
}

#[derive(Debug, Deserialize)]
struct Published {
    published: Option<RecordSpec>,
}

impl Record {
    pub fn published(&self) -> Option<&RecordSpec> {
        self.status.as_ref()?.published.as_ref()
    }
}

/// A Bind9Instance.
#[derive(Clone, Debug, Deserialize)]
pub struct Instance {
    pub metadata: ObjectMeta,
    pub spec: InstanceSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceSpec {
    #[serde(default)]
    pub cluster_ref: String,
    pub role: Role,
    storage: Option<Storage>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Storage {
    storage_type: StorageType,
}

impl Instance {
    pub fn key(&self) -> Key {
        Key::of(&self.metadata)
    }

    /// Whether its zones outlive its pod.
    pub fn has_claim(&self) -> bool {
        (self.spec.storage.as_ref())
            .is_some_and(|storage| storage.storage_type == StorageType::PersistentVolumeClaim)
    }

    pub fn is_managed(&self) -> bool {
        annotation(&self.metadata, MANAGED) == Some("true")
    }

    /// Whether it serves the zones of a namespace.
    pub fn allows(&self, namespace: &str) -> bool {
        let mut allowed =
            annotation(&self.metadata, ALLOW_ZONE_NAMESPACES).unwrap_or_default().split(',');
        self.metadata.namespace.as_deref() == Some(namespace)
            || allowed.any(|entry| [namespace, "*"].contains(&entry.trim()))
    }
}

/// A Service's load balancer IP, else its cluster IP.
pub fn service_address(service: &Service) -> Option<IpAddr> {
    let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let outside = balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
    let inside = service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_ref());
    outside.filter_map(|ingress| ingress.ip.as_ref()).chain(inside).find_map(|ip| ip.parse().ok())
}
