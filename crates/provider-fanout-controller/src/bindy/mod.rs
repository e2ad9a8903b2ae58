//! bindy's three kinds: a provider's copies, a cluster's instances, and an instance's server.

mod children;
mod cluster;
mod hold;
mod inherit;
mod instance;
mod key;
mod names;
mod pod;
mod provider;
mod server;
mod settings;
mod volumes;

#[cfg(test)]
mod loading_tests;

use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::bindy::{Bind9Cluster, Bind9Instance, ClusterBind9Provider, GROUP};
use flotilla_api_types::condition::Condition;
use flotilla_controller_kit::object::{group_of, text};
use flotilla_controller_kit::{
    Cache, Done, Failure, Key, Kind, Kit, Loop, Metadata, Pass, Select, Selector, SetupError,
    StatusOf, Watch,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Serialize;
use serde_json::{Value, json};

use self::names::{ACCEPT_ZONE_LOSS, COMPONENT, PART_OF};
use crate::engine::{
    Commons, FORBIDDEN, Family, Fanout, Faults, MAX_BACKOFF, Managers, SYNC_FAILED, Shelf, Tally,
    controller_of, quietly, strip_foreign, with_owners,
};

/// Clusters by name.
const NAMED: &str = "named";
/// Instances by `namespace/clusterRef`.
const MEMBERS: &str = "members";
/// The same, of those that [hold zones](holds_zones).
const ZONED: &str = "zoned";
/// Instances that no cluster generated and that are not being deleted, by `clusterRef`.
const CONSUMERS: &str = "consumers";
/// Deployments by `namespace/name` of the ConfigMaps that they mount and that bindy may have shared.
const MOUNTS: &str = "mounts";

/// What the three loops read.
struct Bindy {
    commons: Commons,
    copies: Fanout<provider::Copy>,
    providers: Cache<provider::Provider>,
    clusters: Shelf,
    instances: Shelf,
    deployments: Shelf,
    services: Shelf,
    config_maps: Shelf,
    secrets: Shelf,
    accounts: Cache<()>,
    claims: Cache<()>,
}

pub fn start(kit: &Kit, commons: Commons) -> Result<(), SetupError> {
    let whole = |kind: Kind, refine: fn(Watch) -> Watch| {
        Shelf::whole(kind.clone(), &kit.watch::<()>(with_owners(refine(Watch::new(kind)))))
    };
    let ours: Selector = format!("{PART_OF}=bindy,{COMPONENT}=dns-server").parse()?;
    let [config_maps, secrets] = [&commons.config_maps, &commons.secrets].map(|store| {
        let bodies = kit.watch(Shelf::watch_of_labelled(&store.kind, ours.clone()));
        Shelf::labelled(store.kind.clone(), store.heads.clone(), bodies)
    });
    let names_of = |watch: Watch| kit.watch(watch.metadata_only().keep(&[]));
    let bindy = Rc::new(Bindy {
        copies: Fanout::start(
            kit,
            "clusterbind9provider-namespace",
            Kind::of::<ClusterBind9Provider>(),
            &Managers::BINDY,
        ),
        providers: kit.watch(Watch::of::<ClusterBind9Provider>()),
        clusters: whole(Kind::of::<Bind9Cluster>(), |watch| {
            watch.index(NAMED, |cluster| vec![text(cluster, "/metadata/name").to_owned()])
        }),
        instances: whole(Kind::of::<Bind9Instance>(), index_instances),
        deployments: whole(Kind::of::<Deployment>(), shape_deployments),
        services: whole(Kind::of::<Service>(), |watch| watch.shape(strip_foreign)),
        config_maps,
        secrets,
        accounts: names_of(Watch::of::<ServiceAccount>()),
        claims: names_of(Watch::of::<PersistentVolumeClaim>()),
        commons,
    });

    Loop::new("clusterbind9provider").coalesce(Fanout::<provider::Copy>::COALESCE).reconcile(
        kit,
        &bindy.providers,
        provider::Providers(bindy.clone()),
    );
    Loop::new("bind9cluster")
        .coalesce(Duration::from_millis(50))
        .max_backoff(MAX_BACKOFF)
        .reconcile(kit, &bindy.clusters.heads.cast(), cluster::Clusters(bindy.clone()));
    Loop::new("bind9instance").ignore_own_writes().max_backoff(MAX_BACKOFF).reconcile(
        kit,
        &bindy.instances.heads.cast(),
        instance::Instances(bindy.clone()),
    );
    Ok(())
}

fn index_instances(watch: Watch) -> Watch {
    let cluster = |instance: &Value| text(instance, "/spec/clusterRef").to_owned();
    let place = move |instance: &Value| {
        format!("{}/{}", text(instance, "/metadata/namespace"), cluster(instance))
    };
    let consumes = |instance: &Value| {
        let is_generated = controller_of(instance).is_some_and(|owner| {
            owner["kind"] == "Bind9Cluster" && group_of(text(owner, "/apiVersion")) == GROUP
        });
        !is_generated && instance["metadata"]["deletionTimestamp"].is_null()
    };
    watch
        .index(MEMBERS, move |instance| vec![place(instance)])
        .index(ZONED, move |instance| {
            holds_zones(instance).then(|| place(instance)).into_iter().collect()
        })
        .index(CONSUMERS, move |instance| {
            consumes(instance).then(|| cluster(instance)).into_iter().collect()
        })
}

/// Keeps of every Deployment the ConfigMaps that it mounts, and of ours all but the rest of the status.
fn shape_deployments(watch: Watch) -> Watch {
    let shape = |deployment: &mut Value| {
        let namespace = text(deployment, "/metadata/namespace");
        let shared = pod::mounted(deployment, "ConfigMap").filter(|name| name.ends_with("-config"));
        let mounts: Vec<String> = shared.map(|name| format!("{namespace}/{name}")).collect();
        let ready = deployment["status"]["readyReplicas"].clone();
        strip_foreign(deployment);
        if deployment["spec"].is_object() {
            deployment["status"] = json!({"readyReplicas": ready});
        }
        deployment[MOUNTS] = mounts.into();
    };
    let mounts =
        |deployment: &Value| serde_json::from_value(deployment[MOUNTS].clone()).unwrap_or_default();
    watch.shape(shape).index(MOUNTS, mounts)
}

/// Whether bindy's zone controller has loaded zones into an instance, which a restart would lose for good.
fn holds_zones(instance: &Value) -> bool {
    instance["status"]["zones"].as_array().is_some_and(|zones| !zones.is_empty())
        && instance["metadata"]["annotations"][ACCEPT_ZONE_LOSS] != "true"
}

impl Bindy {
    /// Whether this shard serves a cluster or an instance, which follows its root owner if it has one.
    fn serves(&self, pass: &Pass, meta: &ObjectMeta) -> Result<bool, Failure> {
        if pass.kit().options().watch_label_selector.is_none() {
            return Ok(true);
        }
        let mut root = meta.clone();
        for (kind, cache) in [
            ("Bind9Cluster", &self.clusters.heads),
            ("ClusterBind9Provider", self.copies.providers()),
        ] {
            let Some(owner) = controller(&root).filter(|owner| owner.kind == kind) else {
                continue;
            };
            let namespace = if kind == "Bind9Cluster" { pass.key().namespace.as_str() } else { "" };
            match cache.get(pass, &Key::new(namespace, &owner.name))? {
                Some(Metadata { metadata }) if metadata.uid.as_ref() == Some(&owner.uid) => {
                    root = metadata
                }
                // With its owner gone, no shard may know that the finalizer is its job.
                _ => return Ok(meta.deletion_timestamp.is_some() || pass.kit().in_shard(&root)),
            }
        }
        Ok(pass.kit().in_shard(&root))
    }

    /// Ends the pass of a cluster or an instance whose namespace is on its way out.
    fn skip_if_terminating(&self, pass: &Pass) -> Result<(), Failure> {
        if self.commons.is_open(pass, &pass.key().namespace)? {
            Ok(())
        } else {
            Err(quietly("namespaces"))
        }
    }

    /// The instances of a cluster that hold zones.
    fn zoned(&self, pass: &Pass, cluster: &Key) -> Result<Vec<Key>, Failure> {
        Ok(self.instances.heads.keys(pass, Select::Index(ZONED, &cluster.to_string()))?)
    }
}

fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

fn is_owned_by(child: &ObjectMeta, parent: &ObjectMeta) -> bool {
    controller(child).is_some_and(|owner| parent.uid.as_ref() == Some(&owner.uid))
}

/// The children of the cluster or instance whose status this is.
fn family<'a, S: Serialize>(pass: &'a Pass, status: &mut StatusOf<S>) -> Family<'a> {
    status.set_manager(Managers::BINDY.own);
    let (owner, namespace) = (status.kind().controller(status.metadata()), &pass.key().namespace);
    Family { pass, owner, managers: &Managers::BINDY, home: Some(namespace), namespace }
}

/// bindy's kinds have one reason for every refused write.
fn verdict(pass: &Pass, faults: &Faults) -> Result<(), Failure> {
    faults.verdict(pass).map_err(|failure| {
        if failure.reason == FORBIDDEN { failure.because(SYNC_FAILED) } else { failure }
    })
}

/// `Ready` of a cluster or a provider.
fn of_instances(tally: Tally) -> Result<Done, Failure> {
    tally.outcome(
        "instances",
        "",
        Done::not_ready("NoChildren", "No instances found for this cluster"),
    )
}

/// bindy keeps a condition for each child, such as `Pod-0`.
fn drop_child_conditions(conditions: &mut Vec<Condition>) {
    let is_numbered =
        |type_: &str| type_.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    conditions.retain(|condition| !is_numbered(&condition.type_));
}
