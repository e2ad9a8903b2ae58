//! N ARecords on two primaries and a secondary: in one zone, or in as many as `FLOTILLA_BENCH_ZONES` says.

use std::time::Instant;

use flotilla_api_types::bindy::zone::ALLOW_ZONE_NAMESPACES;
use serde_json::{Value, json};

use super::objects::{
    INSTANCE, NAMESPACE, TransferPorts, ZONE, add_server, bindy, check_ready, id, start_pod, zone,
};
use crate::scenario::{Configure, SHARD_LABEL, Workload};
use crate::stand_ins::kubelet::Pod;
use crate::{ControlPlane, Controller, Launch};

const SERVERS: [(&str, &str); 3] = [("a", "primary"), ("b", "primary"), ("c", "secondary")];

#[derive(Default)]
pub struct Records {
    ports: TransferPorts,
    pods: Vec<Pod>,
    size: usize,
    zones: usize,
    /// Whether the zones of each shard have a namespace of their own.
    is_divided: bool,
}

impl Records {
    fn zone_of(&self, record: usize) -> String {
        format!("z{}", record % self.zones)
    }

    fn namespace_of(&self, record: usize) -> String {
        if self.is_divided { format!("team-{}", record % self.zones % 3) } else { NAMESPACE.into() }
    }

    /// How many lines of the servers' logs have this text.
    fn logged(&self, text: &str) -> usize {
        self.pods.iter().map(|pod| pod.named.process().log().matches(text).count()).sum()
    }
}

impl Configure for Records {
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        self.ports.configure(launch)
    }
}

impl Workload for Records {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        let zones = std::env::var("FLOTILLA_BENCH_ZONES").ok().and_then(|count| count.parse().ok());
        (self.size, self.zones) =
            (size, zones.unwrap_or(if self.is_divided { 150 } else { 1 }).clamp(1, size.max(1)));
        for (name, role) in SERVERS {
            add_server(plane, name, "dns", role);
            if self.is_divided {
                let annotations = json!({ALLOW_ZONE_NAMESPACES: "*"});
                plane.patch(INSTANCE, &id(name), json!({"metadata": {"annotations": annotations}}));
            }
            self.pods.push(start_pod(plane, name, 0));
        }
        (0..3).for_each(|index| drop(plane.namespace(&self.namespace_of(index))));
        let zone = |index: usize| {
            let mut zone = zone(&self.zone_of(index), "dns", 300);
            zone["metadata"]["labels"][SHARD_LABEL] = json!((index % 3).to_string());
            zone["metadata"]["namespace"] = self.namespace_of(index).into();
            zone
        };
        let record = |index: usize| {
            let (name, ip) =
                (format!("host-{index}"), format!("10.0.{}.{}", index / 256 % 256, index % 256));
            let labels = json!({"zone": self.zone_of(index)});
            let mut record =
                bindy("ARecord", &name, labels, json!({"name": name, "ipv4Addresses": [ip]}));
            record["metadata"]["namespace"] = self.namespace_of(index).into();
            record
        };
        plane.apply_many(
            &(0..self.zones).map(zone).chain((0..size).map(record)).collect::<Vec<Value>>(),
        );
    }

    fn divide(&mut self, _data: usize) -> usize {
        self.is_divided = true;
        40_000
    }

    /// Every shard opens an instance to the controller, and a pod to its clients.
    fn shared_by_shards(&self) -> &'static [&'static str] {
        &["bind9instances", "pods/status"]
    }

    fn rewind(&mut self) {
        for (pod, index) in
            self.pods.iter().flat_map(|pod| (0..self.zones).map(move |index| (pod, index)))
        {
            let _ =
                pod.named.rndc(&["delzone", "-clean", &format!("{}.test", self.zone_of(index))]);
        }
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        [ZONE, "ARecord"]
            .iter()
            .try_for_each(|kind| plane.list(kind).iter().try_for_each(check_ready))
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let (index, ip) =
            (round % self.size, format!("192.0.{}.{}", round / 256 % 256, round % 256));
        plane.patch(
            "ARecord",
            &id(&format!("host-{index}")),
            json!({"spec": {"ipv4Addresses": [ip]}}),
        );
        let name = format!("host-{index}.{}.test", self.zone_of(index));
        Box::new(move || self.pods.iter().all(|pod| pod.named.dig(&name, "A") == ip))
    }

    fn extras(&mut self, plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
        let counts =
            |records: &Self| ["deleting rrset at", "AXFR started"].map(|text| records.logged(text));
        let before = counts(self);
        let requests = controller.requests_during(|| {
            let is_done = self.change(plane, 60_000);
            crate::until("the edit to reach every pod", is_done);
            // The zone's status follows within a second.
            std::thread::sleep(std::time::Duration::from_secs(2));
        });
        let (after, writes) = (counts(self), requests.writes().len());
        let edit = format!(
            "{} updates, {} transfers, {writes} API writes",
            after[0] - before[0],
            after[1] - before[1]
        );

        let pod = start_pod(plane, "a", 1);
        let began = Instant::now();
        pod.become_ready(plane);
        let filled = format!("{:.1} s", began.elapsed().as_secs_f64());
        pod.delete(plane);
        vec![
            ("One edit, with two primaries".into(), edit),
            ("A new pod is filled in".into(), filled),
        ]
    }
}
