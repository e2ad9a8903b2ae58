//! ClusterBind9Provider: which namespaces get a copy, and the sum of the copies.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice;

use flotilla_api_types::bindy::{
    Bind9Cluster, Bind9ClusterSpec, Bind9ClusterStatus, CLUSTER_FINALIZER, ClusterBind9Provider,
    ClusterBind9ProviderSpec, Role,
};
use flotilla_controller_kit::selector::{is_dns_label, is_label_value};
use flotilla_controller_kit::{
    Done, Failure, Key, Kind, Pass, Reconciler, Select, StatusOf, Unreadable,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::names::{CLUSTER, MANAGED_BY};
use super::settings::check_cluster;
use super::{Bindy, CONSUMERS, NAMED, drop_child_conditions, is_owned_by, of_instances, verdict};
use crate::engine::{
    Blueprint, Body, Child, Demand, Faults, Item, Managers, SYNC_FAILED, Shelf, Standing, Tally,
    is_orphaning,
};
use crate::named::{Invalid, quoted};

/// `status.instances` stops short of what would make the provider too large to store.
const MOST_LISTED_BYTES: usize = 800_000;

/// A provider. Its spec is handed on as it was written.
#[derive(Deserialize)]
pub struct Provider {
    metadata: ObjectMeta,
    spec: Map<String, Value>,
}

/// The Bind9Cluster that a provider places.
#[derive(PartialEq)]
pub struct Copy {
    shelf: Shelf,
    name: String,
    child: Child,
}

impl Blueprint for Copy {
    fn items(&self, _namespace: &str) -> Vec<Item<'_>> {
        vec![Item {
            shelf: &self.shelf,
            name: self.name.clone(),
            body: Body::Wanted(self.child.clone()),
        }]
    }
}

/// A Bind9Cluster of the provider's name.
#[derive(Deserialize)]
struct Namesake {
    status: Option<Counts>,
}

/// The part of its status that is summed. There may be thousands, so nothing else is decoded.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    instance_count: Option<i32>,
    ready_instances: Option<i32>,
    instances: Vec<String>,
}

impl Provider {
    /// Whether a cluster is a copy that this provider is about to change.
    pub fn will_change(&self, cluster: &Bind9Cluster) -> bool {
        is_owned_by(&cluster.metadata, &self.metadata)
            && Bind9ClusterSpec::deserialize(&self.spec).is_ok_and(|spec| spec != cluster.spec)
    }
}

pub struct Providers(pub Rc<Bindy>);

impl Reconciler for Providers {
    type Object = Provider;
    type Status = Bind9ClusterStatus;
    const FINALIZER: Option<&'static str> = Some(CLUSTER_FINALIZER);

    async fn reconcile(
        &self,
        pass: &Pass,
        provider: &Provider,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure> {
        let (bindy, name) = (&self.0, &pass.key().name);
        status.set_manager(Managers::BINDY.own);
        let uid = provider.metadata.uid.as_deref().unwrap_or_default();
        let ours = bindy.clusters.children(pass, uid, None)?;
        let (mut held, mut foreign) = (Vec::new(), Vec::new());
        for key in bindy.clusters.heads.keys(pass, Select::Index(NAMED, name))? {
            if ours.binary_search(&key).is_ok() { &mut held } else { &mut foreign }
                .push(key.namespace);
        }

        let (mut faults, mut behind) = (Faults::default(), None);
        if let Some(spec) = faults.note("", pass.key(), checked(pass, provider)) {
            let mut demands = self.wanted(pass, &spec, &foreign, &mut faults)?;
            for namespace in &held {
                if !demands.contains_key(namespace) && bindy.commons.is_open(pass, namespace)? {
                    let holds_zones = !bindy.zoned(pass, &Key::new(namespace, name))?.is_empty();
                    demands.insert(
                        namespace.clone(),
                        if holds_zones { Demand::Keep } else { Demand::Remove },
                    );
                }
            }
            let copy = Copy {
                shelf: bindy.clusters.clone(),
                name: name.clone(),
                child: copy(name, provider),
            };
            let plan = (vec![bindy.clusters.clone()], Some(copy));
            behind = bindy.copies.direct(pass, &provider.metadata, plan, demands, &mut faults)?;
        }

        // Only now, since a pass that finds namespaces pending has ended above, and there may be thousands.
        let mut copies = BTreeMap::new();
        let namesakes = bindy.clusters.heads.cast::<Namesake>();
        for (key, cluster) in namesakes.each(pass, Select::Index(NAMED, name))? {
            if ours.binary_search(&key).is_ok() && bindy.commons.is_open(pass, &key.namespace)? {
                copies.insert(key.namespace, cluster?.status.unwrap_or_default());
            }
        }
        let tally = sum(&copies, status);
        verdict(pass, &faults)?;
        behind.map_or_else(|| of_instances(tally), Err)
    }

    async fn cleanup(
        &self,
        pass: &Pass,
        provider: &Provider,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<(), Failure> {
        status.set_manager(Managers::BINDY.own);
        if is_orphaning(&provider.metadata) {
            return Ok(());
        }
        let (bindy, faults) = (&self.0, &mut Faults::default());
        bindy.copies.withdraw(
            pass,
            &provider.metadata,
            slice::from_ref(&bindy.clusters),
            Demand::Remove,
            faults,
        )
    }
}

impl Providers {
    /// The namespaces that are to have a copy. Those in `foreign`, which is sorted, have a cluster of their own.
    fn wanted(
        &self,
        pass: &Pass,
        spec: &ClusterBind9ProviderSpec,
        foreign: &[String],
        faults: &mut Faults,
    ) -> Result<BTreeMap<String, Demand>, Failure> {
        let bindy = &self.0;
        let mut wanted = BTreeMap::new();
        for Key { namespace, .. } in
            bindy.instances.heads.keys(pass, Select::Index(CONSUMERS, &pass.key().name))?
        {
            if foreign.binary_search(&namespace).is_err()
                && bindy.commons.is_open(pass, &namespace)?
            {
                wanted.insert(namespace, Demand::Place);
            }
        }
        if wanted.is_empty() || Role::ALL.into_iter().any(|role| spec.cluster.replicas(role) > 0) {
            let home = spec
                .namespace
                .as_deref()
                .filter(|home| !home.is_empty())
                .unwrap_or(pass.kit().namespace());
            match bindy.commons.standing(pass, home)? {
                Standing::Open(_) => drop(wanted.insert(home.to_owned(), Demand::Place)),
                Standing::Skipped => {}
                Standing::Missing => {
                    let message = format!(
                        "The home namespace {home} does not exist; create it, or change spec.namespace"
                    );
                    faults.add(
                        "Namespace",
                        &Key::cluster(home),
                        Failure::stall(SYNC_FAILED, message),
                    );
                }
            }
        }
        Ok(wanted)
    }
}

fn checked(pass: &Pass, provider: &Provider) -> Result<ClusterBind9ProviderSpec, Failure> {
    let kind = Kind::of::<ClusterBind9Provider>();
    let spec = ClusterBind9ProviderSpec::deserialize(&provider.spec)
        .map_err(|error| Unreadable::undecodable(&kind, pass.key(), &error))?;
    if !is_label_value(&pass.key().name) {
        return Err(Invalid::new(
            "metadata.name",
            "is longer than the 63 characters that fit into a label",
        )
        .into());
    }
    if let Some(home) =
        spec.namespace.as_deref().filter(|home| !home.is_empty() && !is_dns_label(home))
    {
        return Err(Invalid::new(
            "spec.namespace",
            format!("{} cannot name a namespace", quoted(home)),
        )
        .into());
    }
    check_cluster(&pass.key().name, &spec.cluster)?;
    Ok(spec)
}

fn copy(name: &str, provider: &Provider) -> Child {
    let mut spec = provider.spec.clone();
    spec.remove("namespace");
    let labels = json!({MANAGED_BY: "ClusterBind9Provider", CLUSTER: name});
    let metadata = json!({"name": name, "labels": labels, "finalizers": [CLUSTER_FINALIZER]});
    Child { object: json!({"metadata": metadata, "spec": spec}), exact: &["/spec"] }
}

fn sum(copies: &BTreeMap<String, Counts>, status: &mut Bind9ClusterStatus) -> Tally {
    let (mut tally, mut names) = (Tally::default(), Vec::new());
    for (namespace, copy) in copies {
        tally.total = tally.total.saturating_add(copy.instance_count.unwrap_or(0));
        tally.ready = tally.ready.saturating_add(copy.ready_instances.unwrap_or(0));
        names.extend(copy.instances.iter().map(|name| format!("{namespace}/{name}")));
    }
    names.sort_unstable();
    let mut bytes = 0;
    names.retain(|name| {
        bytes += name.len() + 3;
        bytes <= MOST_LISTED_BYTES
    });
    drop_child_conditions(&mut status.conditions);
    (status.instance_count, status.ready_instances, status.instances) =
        (Some(tally.total), Some(tally.ready), names);
    tally
}
