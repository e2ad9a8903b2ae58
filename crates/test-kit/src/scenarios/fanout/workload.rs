//! One provider, and one instance in each of N namespaces.

use std::net::Ipv6Addr;

use serde_json::{Value, json};

use super::names::{INSTANCE, PROVIDER, bindy, cluster_provider};
use crate::scenario::{Configure, SHARD_LABEL, Workload};
use crate::wait::time_until;
use crate::{ControlPlane, Controller, Launch, condition, patience};

const STRANGERS: usize = 50;
const DEPARTURES: usize = 20;
/// The size of a large ConfigMap, and to how many namespaces it is copied, first and then.
const LARGE: (usize, [usize; 2]) = (900_000, [24, 150]);

#[derive(Default)]
pub struct Servers {
    size: usize,
    /// If each shard has a provider of its own: the size of an address list in each instance.
    data: Option<usize>,
}

impl Configure for Servers {}

fn namespace(index: usize) -> String {
    format!("team-{index}")
}

/// Addresses that take about this many bytes, and that no other instance has.
fn addresses(seed: usize, bytes: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let address = || Ipv6Addr::from(random.u128(..)).to_string();
    std::iter::repeat_with(address).take(bytes / 42).collect()
}

impl Servers {
    fn providers(&self) -> &'static [&'static str] {
        if self.data.is_some() { &["dns", "dns-1", "dns-2"] } else { &["dns"] }
    }

    /// How long the provider's copy takes to follow an instance that leaves it, and then comes back.
    fn one_consumer(&self, plane: &ControlPlane) -> (String, String) {
        let change = |round: usize| {
            let (namespace, names_it) = (namespace(round / 2 % self.size), round % 2 == 1);
            let edit = json!({"spec": {"clusterRef": if names_it { "dns" } else { "" }}});
            time_until(patience(), || {
                plane.patch(INSTANCE, &format!("{namespace}/ns1"), edit);
                || plane.get("Bind9Cluster", &format!("{namespace}/dns")).is_some() == names_it
            })
        };
        let mut delays = Vec::from_iter((0..2 * DEPARTURES).map(change));
        delays.sort();
        ("a consumer leaves or comes back".into(), format!("median {:.1?}", delays[DEPARTURES]))
    }
}

impl Workload for Servers {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        self.size = size;
        let shard = |index: usize| json!({SHARD_LABEL: (index % 3).to_string()});
        let spec =
            json!({"version": "9.18", "global": {"recursion": false, "allowQuery": ["any"]}});
        let providers = self.providers();
        for (index, name) in providers.iter().enumerate() {
            plane.apply(bindy(
                PROVIDER,
                json!({"name": name, "labels": shard(index)}),
                spec.clone(),
            ));
        }
        let of_each = |make: &dyn Fn(usize) -> Value| (0..size).map(make).collect::<Vec<_>>();
        plane.apply_many(&of_each(&|i| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace(i)}})));
        plane.apply_many(&of_each(&|i| {
            let metadata = json!({"namespace": namespace(i), "name": "ns1", "labels": shard(i)});
            let provider = providers[i % providers.len()];
            let mut spec = json!({"clusterRef": provider, "role": "primary", "replicas": 1});
            if let Some(bytes) = self.data.filter(|bytes| *bytes > 0) {
                spec["config"] = json!({"allowQuery": addresses(i, bytes)});
            }
            bindy(INSTANCE, metadata, spec)
        }));
    }

    fn divide(&mut self, data: usize) -> usize {
        self.data = Some(data);
        8000
    }

    /// bindy starts only with the CRDs of zones and records too.
    fn configure_peer<'a>(&self, plane: &ControlPlane, launch: Launch<'a>) -> Launch<'a> {
        plane.install("dns-zone-controller");
        launch.arg("run").env("BINDY_ENABLE_LEADER_ELECTION", "false")
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        let count = |name: &&str| plane.object(PROVIDER, name)["status"]["instanceCount"].as_u64();
        let counted: u64 = self.providers().iter().filter_map(count).sum();
        if counted != self.size as u64 {
            return Err(format!("the providers count {counted} of {} instances", self.size));
        }
        let instances = plane.list(INSTANCE);
        let is_served =
            |instance: &&Value| instance["status"]["conditions"][0]["reason"] == "NotReady";
        match instances.iter().filter(is_served).count() {
            served if served == self.size => Ok(()),
            served => Err(format!("{served} of {} instances have all their children", self.size)),
        }
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let id = format!("{}/ns1", namespace(round % self.size));
        let replicas = 2 + round / self.size % 90;
        plane.patch(INSTANCE, &id, json!({"spec": {"replicas": replicas}}));
        Box::new(move || plane.object("Deployment", &id)["spec"]["replicas"] == replicas)
    }

    fn extras(&mut self, plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
        let stranger = |i: usize| {
            let (kind, field) = [("ConfigMap", "data"), ("Secret", "stringData")][i % 2];
            let metadata = json!({"namespace": namespace(0), "name": format!("other-{i}")});
            json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: {"blob": "x".repeat(512 << 10)}})
        };
        let before = controller.process().usage().resident;
        let requests = controller
            .requests_during(|| (0..STRANGERS).for_each(|i| drop(plane.create(stranger(i)))));
        let grown = controller.process().usage().resident.saturating_sub(before) >> 10;
        let label = format!("{STRANGERS} ConfigMaps and Secrets of others, 512 KiB each");
        let of_strangers = (label, format!("{} requests, {grown} KiB more memory", requests.len()));
        [of_strangers, self.one_consumer(plane)]
            .into_iter()
            .chain(large_copies(plane, controller))
            .collect()
    }
}

/// The memory of the whole process while one ClusterProvider copies a large ConfigMap.
fn large_copies(plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
    let (bytes, counts) = LARGE;
    let map =
        |metadata: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let mut source = map(json!({"namespace": namespace(0), "name": "large"}));
    source["data"] = json!({"blob": "x".repeat(bytes)});
    plane.create(source);
    let spec = json!({
        "consumers": [{"apiVersion": "v1", "kind": "Namespace"}],
        "allowedNamespaces": {"matchLabels": {"large": "true"}},
        "objects": [{"template": map(json!({"name": "large"})), "copyFrom": {"namespace": namespace(0), "name": "large"}}],
    });
    plane.apply(cluster_provider("large", spec));

    let figures = counts.map(|count| {
        let tenant = |i: usize| {
            let metadata = json!({"name": format!("large-{i}"), "labels": {"large": "true"}});
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        };
        plane.apply_many(&Vec::from_iter((0..count).map(tenant)));
        plane.wait("ClusterProvider", "large", "every copy", |provider| {
            provider["status"]["namespaces"] == count
                && condition(provider, "Ready")["status"] == "True"
        });
        controller.settle();
        let usage = controller.process().usage();
        let label = format!("{} kB copied to {count} namespaces", bytes / 1_000);
        (
            label,
            format!("{} MiB, {} MiB at the peak", usage.resident >> 20, usage.peak_resident >> 20),
        )
    });
    plane.delete("ClusterProvider", "large");
    plane.wait_gone("ClusterProvider", "large");
    figures.into()
}
