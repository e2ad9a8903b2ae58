//! Two zones and their records, each on a real `named`.

use serde_json::{Value, json};

use super::objects::{
    INSTANCE, MANAGED, TransferPorts, ZONE, add_server, bindy, check_ready, id, start_pod, zone,
};
use crate::scenario::{BackedUp, Configure, Fight, Story};
use crate::stand_ins::kubelet::Pod;
use crate::{ControlPlane, Launch, condition};

const RECORDS: [&str; 3] = ["ARecord", "CNAMERecord", "TXTRecord"];
/// The zones of each spec.
const ZONES: [&[&str]; 3] = [&["main", "side"], &["main"], &["main", "side"]];
const FOREIGN: &str = "theirs.main.test. 60 IN TXT \"by hand\"";

pub struct Zones {
    ports: TransferPorts,
    /// The servers of `main` and `side`.
    pods: Vec<Pod>,
    /// The spec that was last set, unless the zones were removed since.
    spec: Option<usize>,
    has_foreign_record: bool,
}

impl Zones {
    pub fn new(plane: &ControlPlane) -> Self {
        let pods = ZONES[0].iter().map(|name| {
            add_server(plane, name, name, "primary");
            start_pod(plane, name, 0)
        });
        Self {
            ports: TransferPorts::default(),
            pods: pods.collect(),
            spec: None,
            has_foreign_record: false,
        }
    }

    /// What the server has of a zone, but for its markers and its serial.
    fn served(&self, place: usize) -> Vec<String> {
        let mut records = self.pods[place].named.transfer(&format!("{}.test", ZONES[0][place]));
        records.retain(|record| !record.contains("._flotilla.") && record != FOREIGN);
        for record in records.iter_mut().filter(|record| record.contains(" SOA ")) {
            *record = record.split(' ').take(6).collect::<Vec<_>>().join(" ");
        }
        records
    }
}

/// The records of a spec, each with the line that it is served as.
fn records(spec: usize) -> Vec<(Value, String)> {
    let record = |kind: &str, name: &str, field: &str, value: Value, line: &str| {
        let object_name = format!("{name}-{}", kind.to_lowercase());
        let object =
            bindy(kind, &object_name, json!({"zone": "main"}), json!({"name": name, field: value}));
        (object, format!("{name}.main.test. {} IN {line}", ttl(spec)))
    };
    let address =
        |name, ip: &str| record("ARecord", name, "ipv4Addresses", json!([ip]), &format!("A {ip}"));
    let alias = |name| {
        record("CNAMERecord", name, "target", json!("www.main.test."), "CNAME www.main.test.")
    };
    match spec {
        0 => vec![address("www", "192.0.2.1"), address("app", "192.0.2.2")],
        1 => vec![address("www", "192.0.2.3"), alias("app")],
        _ => vec![
            address("www", "192.0.2.1"),
            record("TXTRecord", "app", "text", json!(["a"]), "TXT \"a\""),
        ],
    }
}

fn ttl(spec: usize) -> u32 {
    if spec == 2 { 120 } else { 60 }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Deletes the objects of a kind that are not wanted, but for the odd input.
fn prune(plane: &ControlPlane, kind: &str, wanted: &[Value]) {
    for object in plane.list(kind).iter().filter(|object| name_of(object) != "odd") {
        if wanted.iter().all(|other| name_of(other) != name_of(object)) {
            plane.delete_honouring_finalizers(kind, &id(name_of(object)));
        }
    }
}

fn zones(spec: usize) -> Vec<Value> {
    ZONES[spec].iter().map(|name| zone(name, name, ttl(spec))).collect()
}

impl Configure for Zones {
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        self.ports.configure(launch)
    }
}

impl Story for Zones {
    fn specs(&self) -> usize {
        ZONES.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        self.spec = Some(spec);
        let records: Vec<_> = records(spec).into_iter().map(|(object, _)| object).collect();
        RECORDS.iter().for_each(|kind| prune(plane, kind, &records));
        prune(plane, ZONE, &zones(spec));
        plane.apply_many(&records);
        plane.apply_many(&zones(spec));
    }

    fn remove(&mut self, plane: &ControlPlane) {
        (self.spec, self.has_foreign_record) = (None, false);
        [ZONE].iter().chain(&RECORDS).for_each(|kind| prune(plane, kind, &[]));
    }

    fn usurp(&mut self, _: &ControlPlane) -> bool {
        self.has_foreign_record = self.pods[0].named.update("main.test", FOREIGN, true).is_ok();
        self.has_foreign_record
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        let (mut found, wanted) = (plane.list(ZONE), self.spec.map(zones).unwrap_or_default());
        // A zone that was set again while it was still being deleted has gone, and is made anew as a GitOps tool would.
        for missing in
            wanted.iter().filter(|zone| found.iter().all(|it| name_of(it) != name_of(zone)))
        {
            plane.apply(missing);
        }
        let is_leaving = |zone: &Value| zone["metadata"]["deletionTimestamp"].is_string();
        if found.len() != wanted.len() || found.iter().any(is_leaving) {
            return Err(format!("there are {} zones, and should be {}", found.len(), wanted.len()));
        }
        let expected = self.spec.map(records).unwrap_or_default();
        // A zone's status is written up to a second late, and two specs can have the same number of records.
        if let Some(status) = found.first().map(|main| &main["status"]) {
            let listed = status["records"].as_array().map_or(&[][..], Vec::as_slice);
            let is_listed = |(record, _): &(Value, String)| {
                listed.iter().any(|entry| entry["name"] == name_of(record))
            };
            if status["recordsCount"] != expected.len() || !expected.iter().all(is_listed) {
                return Err(format!("the zone lists the records {}", status["records"]));
            }
        }
        found.extend(RECORDS.iter().flat_map(|kind| plane.list(kind)));
        found.retain(|object| name_of(object) != "odd");
        found.iter().try_for_each(check_ready)?;

        let served = [0, 1].map(|place| self.served(place));
        if let Some((_, line)) = expected.iter().find(|(_, line)| !served[0].contains(line)) {
            return Err(format!("{line} is not among {:?}", served[0]));
        }
        let summary = |object: &Value| {
            let status = &object["status"];
            let degraded = &condition(object, "Degraded")["status"];
            json!([
                name_of(object),
                status["zone"],
                status["published"],
                status["records"],
                degraded
            ])
        };
        Ok(json!({"served": served, "objects": found.iter().map(summary).collect::<Vec<_>>()}))
    }

    fn invariant(&mut self, _: &ControlPlane) -> Result<(), String> {
        let is_lost =
            self.has_foreign_record && self.pods[0].named.dig("theirs.main.test", "TXT").is_empty();
        if is_lost { Err("another writer's record is gone".into()) } else { Ok(()) }
    }

    fn backed_up(&self) -> BackedUp {
        let inputs = &["ARecord", "Bind9Instance", "CNAMERecord", "DNSZone", "TXTRecord"];
        BackedUp { inputs, children: &[] }
    }

    fn fight(&self) -> Option<Fight> {
        Some(Fight {
            child: (INSTANCE, id("main")),
            edit: json!({"metadata": {"annotations": {MANAGED: "false"}}}),
            field: MANAGED,
            reported_on: Some((ZONE, id("main"))),
        })
    }

    /// No field of these kinds takes any JSON, so the payload goes in as text.
    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        let spec = json!({"name": "odd", "text": [payload.to_string()]});
        plane.apply(bindy("TXTRecord", "odd", json!({"zone": "nowhere"}), spec));
        true
    }
}
