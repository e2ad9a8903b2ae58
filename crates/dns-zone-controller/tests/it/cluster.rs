//! A control plane with both controllers on it, and the objects that tests make.

use flotilla_test_kit::stand_ins::kubelet::{Node, Pod};
use flotilla_test_kit::{ControlPlane, Controller, Lease, Pool, Port, condition, eventually};
use serde_json::{Value, json};

pub const NAME: &str = "dns-zone-controller";
const FANOUT: &str = "provider-fanout-controller";
pub const ZONE: &str = "DNSZone";
pub const INSTANCE: &str = "Bind9Instance";
pub const MANAGED: &str = "zones.flotilla.dev/managed";

static PLANES: Pool = Pool::new(2, |plane| {
    for name in [FANOUT, NAME] {
        plane.install(name);
    }
    for namespace in ["a", "b"] {
        plane.namespace(namespace);
    }
});

pub struct Cluster {
    pub controller: Controller,
    _fanout: Controller,
    _transfers: Port,
    node: Node,
    pub plane: Lease<'static>,
}

impl std::ops::Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(args: &[&str]) -> Self {
        let (plane, transfers) = (PLANES.lease(), Port::reserve());
        let flags =
            ["bind-address", "address"].map(|flag| format!("--transfer-{flag}={transfers}"));
        let launch = plane.controller(env!("CARGO_BIN_EXE_dns-zone-controller"));
        let controller =
            launch.args(flags).arg("--check-interval=1s").args(args.iter().copied()).start();
        let fanout = plane.controller(FANOUT).start();
        Self { controller, _fanout: fanout, _transfers: transfers, node: Node::default(), plane }
    }

    /// Makes an instance labelled `dns: public`, with `more` merged into it.
    pub fn instance(&self, id: &str, role: &str, more: Value) {
        let spec = json!({"clusterRef": "", "role": role});
        self.apply(merged(object(INSTANCE, id, json!({"dns": "public"}), spec), more));
    }

    /// Starts a pod of an instance, once its template is open to the controller.
    pub fn pod(&self, instance: &str, name: &str) -> Pod {
        self.wait("Deployment", instance, "a managed pod template", |deployment| {
            deployment["spec"]["template"]["metadata"]["annotations"][MANAGED] == "true"
        });
        self.pod_as_it_is(instance, name)
    }

    pub fn pod_as_it_is(&self, instance: &str, name: &str) -> Pod {
        self.node.run_pod(self, instance, name)
    }

    /// The primary `a/ns`, and the zone `a/zone` served on its pod.
    pub fn serve_one_zone(&self) -> Pod {
        self.instance("a/ns", "primary", json!({}));
        self.apply(zone("a/zone", "example.test", json!({})));
        let pod = self.pod("a/ns", "ns-0");
        self.wait_ready(ZONE, "a/zone");
        pod
    }

    /// Waits for `Ready` to have a reason, and insists on a part of its message.
    #[track_caller]
    pub fn expect(&self, kind: &str, id: &str, reason: &str, part: &str) -> Value {
        self.wait(kind, id, &format!("{reason}, with {part:?}"), |object| {
            let ready = condition(object, "Ready");
            ready["reason"] == reason && ready["message"].as_str().unwrap().contains(part)
        })
    }
}

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn object(kind: &str, id: &str, labels: Value, spec: Value) -> Value {
    let (namespace, name) = id.split_once('/').unwrap();
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    json!({"apiVersion": "bindy.firestoned.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// A zone on the instances labelled `dns: public`, with the records labelled `zone: main`. `more` goes into its spec.
pub fn zone(id: &str, name: &str, more: Value) -> Value {
    let spec = json!({
        "zoneName": name,
        "soaRecord": {
            "primaryNs": format!("ns1.{name}."), "adminEmail": "admin.example.", "serial": 100,
            "refresh": 3600, "retry": 600, "expire": 604_800, "negativeTtl": 60,
        },
        "bind9InstancesFrom": [{"selector": {"matchLabels": {"dns": "public"}}}],
        "recordsFrom": [{"selector": {"matchLabels": {"zone": "main"}}}],
    });
    object(ZONE, id, json!({}), merged(spec, more))
}

pub fn record(kind: &str, id: &str, spec: Value) -> Value {
    object(kind, id, json!({"zone": "main"}), spec)
}

pub fn address(id: &str, name: &str, ip: &str) -> Value {
    record("ARecord", id, json!({"name": name, "ipv4Addresses": [ip]}))
}

/// Waits until a pod answers a question such as `www.example.test A` with these lines, in any order.
#[track_caller]
pub fn answers(pod: &Pod, question: &str, expected: &[&str]) {
    let (name, type_) = question.split_once(' ').unwrap();
    eventually(&format!("{} to answer {question} with {expected:?}", pod.id), || {
        let answer = pod.named.dig(name, type_);
        let mut lines: Vec<_> = answer.lines().collect();
        lines.sort_unstable();
        if lines == expected {
            Ok(())
        } else {
            Err(format!("{answer}\n{}", pod.named.process().tail(15)))
        }
    });
}

pub fn serial(pod: &Pod, zone: &str) -> u32 {
    pod.named.dig(zone, "SOA").split(' ').nth(2).unwrap().parse().unwrap()
}

/// How many lines of a pod's log have this text.
pub fn logged(pod: &Pod, text: &str) -> usize {
    pod.named.process().log().matches(text).count()
}
