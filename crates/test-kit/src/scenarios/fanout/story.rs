//! Two tenants, a DNS provider, and two ClusterProviders that follow the same instances: one by namespace, and one
//! that gives each instance a card.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::names::{INSTANCE, PROVIDER, bindy, cluster_provider};
use crate::scenario::{BackedUp, Configure, Fight, Story};
use crate::{ControlPlane, condition, id_of};

const HOME: &str = "fan-home";
/// The instance that names the provider in every spec, and the one that comes and goes.
const SERVERS: [&str; 2] = ["fan-a/ns1", "fan-b/ns1"];
/// The object that spec 1 no longer has.
const EXTRA: &str = "fan-a/extra";
/// The provider with `each: Consumer`, and the label by which an instance opts out of it.
const CARDS: &str = "cards";
/// Another provider, and the namespace that it places into.
const ODD: &str = "odd";
const KINDS: [&str; 8] = [
    PROVIDER,
    "ClusterProvider",
    "Bind9Cluster",
    INSTANCE,
    "Deployment",
    "Service",
    "ConfigMap",
    "Secret",
];

struct Spec {
    version: &'static str,
    /// Of the provider's primaries, which every copy generates.
    replicas: usize,
    /// Whether the second tenant's instance names the provider. It has a card while it does not.
    both: bool,
    transfer: &'static str,
    extra: bool,
}

const SPECS: [Spec; 3] = [
    Spec { version: "9.18", replicas: 0, both: false, transfer: "10.0.0.0/8", extra: true },
    Spec { version: "9.20", replicas: 0, both: true, transfer: "192.0.2.1", extra: false },
    Spec { version: "9.18", replicas: 1, both: false, transfer: "192.0.2.2", extra: true },
];

pub struct Tenants {
    spec: Option<&'static Spec>,
    /// The UID and the data of what every spec wants, once seen.
    lasting: BTreeMap<&'static str, Value>,
    stranger: Option<Value>,
}

impl Configure for Tenants {}

impl Tenants {
    pub fn new(plane: &ControlPlane) -> Self {
        for namespace in [HOME, "fan-a", "fan-b"] {
            plane.namespace(namespace);
        }
        Self { spec: None, lasting: BTreeMap::new(), stranger: None }
    }

    /// The `kind id` of all that there is to be.
    fn expected(spec: &Spec) -> Vec<String> {
        let tenants = &["fan-a", "fan-b"][..1 + usize::from(spec.both)];
        let mut servers = SERVERS.map(str::to_owned).to_vec();
        let mut all = vec![format!("{PROVIDER} dns"), "ClusterProvider dns".into()];
        all.push(format!("ClusterProvider {CARDS}"));
        for namespace in tenants.iter().chain((spec.replicas > 0).then_some(&HOME)) {
            all.push(format!("Bind9Cluster {namespace}/dns"));
            servers
                .extend((0..spec.replicas).map(|index| format!("{namespace}/dns-primary-{index}")));
            // Generated instances name the provider too.
            all.push(format!("ConfigMap {namespace}/note"));
            all.extend(spec.extra.then(|| format!("ConfigMap {namespace}/extra")));
        }
        for id in servers {
            all.extend([INSTANCE, "Deployment", "Service"].map(|kind| format!("{kind} {id}")));
            all.extend([format!("ConfigMap {id}-config"), format!("Secret {id}-rndc-key")]);
            all.extend((id != SERVERS[1] || !spec.both).then(|| format!("ConfigMap {id}-card")));
        }
        all.sort();
        all
    }

    fn found(&self, plane: &ControlPlane) -> BTreeMap<String, Value> {
        let is_ours = |object: &Value| {
            let is_near = object["metadata"]["namespace"]
                .as_str()
                .is_none_or(|name| name.starts_with("fan-"));
            is_near
                && object["metadata"]["name"] != ODD
                && self
                    .stranger
                    .as_ref()
                    .is_none_or(|other| other["metadata"]["uid"] != object["metadata"]["uid"])
        };
        let of_kind = |kind: &'static str| {
            plane
                .list(kind)
                .into_iter()
                .map(move |object| (format!("{kind} {}", id_of(&object)), object))
        };
        KINDS.into_iter().flat_map(of_kind).filter(|(_, object)| is_ours(object)).collect()
    }
}

/// Whether an object shows the spec, as far as that can be told from it alone.
fn is_current(spec: &Spec, object: &Value, instances: usize) -> bool {
    let (status, id) = (&object["status"], id_of(object));
    let inherits = id.starts_with("fan-a/") || id.starts_with(HOME) || spec.both;
    let is_observed = |reason: &str| {
        status["observedGeneration"] == object["metadata"]["generation"]
            && condition(object, "Ready")["reason"] == reason
    };
    match object["kind"].as_str().unwrap_or_default() {
        PROVIDER => is_observed("NotReady") && status["instanceCount"] == instances,
        "ClusterProvider" if id == CARDS => {
            let picked = if spec.both { instances - 1 } else { instances + 1 };
            is_observed("AllReady") && status["consumers"] == picked
        }
        "ClusterProvider" => is_observed("AllReady") && status["consumers"] == instances,
        "Bind9Cluster" => is_observed("NotReady") && object["spec"]["version"] == spec.version,
        INSTANCE => is_observed("NotReady"),
        "Deployment" => {
            let image = object["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
            image.is_some_and(|image| image.ends_with(if inherits { spec.version } else { "9.18" }))
        }
        "ConfigMap" if id.ends_with("-config") => {
            object["data"].to_string().contains(spec.transfer) == inherits
        }
        "ConfigMap" if id.ends_with("-card") => {
            let joined = object["data"]["joined"].as_str().unwrap_or_default();
            object["data"]["of"] == id.trim_end_matches("-card")
                && joined.starts_with("fan-a\n")
                && joined.contains(spec.transfer)
        }
        "ConfigMap" => object["data"]["transfer"] == spec.transfer,
        _ => true,
    }
}

/// It joins entries of two other children, which come and change while it is at work.
fn cards() -> Value {
    let part = |name: &str, key: &str| json!({"kind": "ConfigMap", "namespace": "fan-a", "name": name, "key": key});
    let picked =
        json!({"matchExpressions": [{"key": CARDS, "operator": "NotIn", "values": ["false"]}]});
    let card = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "$(SERVER)-card"},
        "data": {"of": "$(TEAM)/$(SERVER)"},
    });
    let joined = [part("note", "for"), part("ns1-config", "named.conf.options")];
    let spec = json!({
        "consumers": [{"apiVersion": "bindy.firestoned.io/v1beta1", "kind": INSTANCE, "selector": picked}],
        "allowedNamespaces": {},
        "each": "Consumer",
        "vars": {
            "SERVER": {"fromConsumer": "metadata.name"},
            "TEAM": {"fromNamespace": "metadata.labels['kubernetes.io/metadata.name']"},
        },
        "objects": [{"template": card, "concat": {"joined": joined}}],
    });
    cluster_provider(CARDS, spec)
}

/// What of an object is the same in every run.
fn lasting_part(mut object: Value) -> Value {
    let owner = object["metadata"]["ownerReferences"][0]["name"].clone();
    let (labels, finalizers) =
        (object["metadata"]["labels"].take(), object["metadata"]["finalizers"].take());
    let content = match object["kind"].as_str().unwrap_or_default() {
        "Secret" => json!(object["data"].as_object().map(|data| data.keys().collect::<Vec<_>>())),
        "ConfigMap" => object["data"].take(),
        "Service" => json!([object["spec"]["ports"], object["spec"]["selector"]]),
        "Deployment" => json!([object["spec"]["replicas"], object["spec"]["template"]["spec"]]),
        _ => json!([object["spec"], object["status"]["instances"], object["status"]["kinds"]]),
    };
    json!({"owner": owner, "labels": labels, "finalizers": finalizers, "content": content})
}

impl Story for Tenants {
    fn specs(&self) -> usize {
        SPECS.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        let spec = *self.spec.insert(&SPECS[spec]);
        let settings = json!({
            "namespace": HOME,
            "version": spec.version,
            "primary": {"replicas": spec.replicas},
            "global": {"allowTransfer": [spec.transfer]},
        });
        for (namespace, cluster, has_card) in
            [("fan-a", "dns", true), ("fan-b", if spec.both { "dns" } else { "" }, !spec.both)]
        {
            let labels = json!({CARDS: has_card.to_string()});
            let metadata = json!({"namespace": namespace, "name": "ns1", "labels": labels});
            plane.apply(bindy(
                INSTANCE,
                metadata,
                json!({"clusterRef": cluster, "role": "primary"}),
            ));
        }
        plane.apply(bindy(PROVIDER, json!({"name": "dns"}), settings));
        let names = &["note", "extra"][..1 + usize::from(spec.extra)];
        let map = |name: &&str| {
            let data = json!({"transfer": spec.transfer, "for": "$(FANOUT_NAMESPACE)"});
            json!({"template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}})
        };
        let spec = json!({
            "consumers": [{"apiVersion": "bindy.firestoned.io/v1beta1", "kind": INSTANCE, "namePath": "spec.clusterRef"}],
            "allowedNamespaces": {},
            "objects": names.iter().map(map).collect::<Value>(),
        });
        plane.apply(cluster_provider("dns", spec));
        plane.apply(cards());
    }

    fn remove(&mut self, plane: &ControlPlane) {
        self.lasting.clear();
        if self.spec.take().is_some() {
            for (kind, id) in [
                (PROVIDER, "dns"),
                ("ClusterProvider", "dns"),
                ("ClusterProvider", CARDS),
                (INSTANCE, SERVERS[0]),
                (INSTANCE, SERVERS[1]),
            ] {
                plane.delete_honouring_finalizers(kind, id);
            }
        }
    }

    fn usurp(&mut self, plane: &ControlPlane) -> bool {
        let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "fan-a", "name": "extra"}});
        self.stranger = Some(plane.usurp(&theirs));
        true
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        let found = self.found(plane);
        let expected = self.spec.map(Self::expected).unwrap_or_default();
        if !found.keys().eq(&expected) {
            let missing: Vec<_> =
                expected.iter().filter(|name| !found.contains_key(*name)).collect();
            let surplus: Vec<_> = found.keys().filter(|name| !expected.contains(name)).collect();
            return Err(format!("missing {missing:?}, surplus {surplus:?}"));
        }
        let instances =
            found.values().filter(|object| object["spec"]["clusterRef"] == "dns").count();
        if let Some((name, object)) = found
            .iter()
            .find(|(_, object)| self.spec.is_some_and(|spec| !is_current(spec, object, instances)))
        {
            return Err(format!("{name} is behind: {}", object["status"]));
        }
        Ok(found.into_iter().map(|(name, object)| (name, lasting_part(object))).collect())
    }

    fn invariant(&mut self, plane: &ControlPlane) -> Result<(), String> {
        if let Some(stranger) = &self.stranger
            && plane.get("ConfigMap", EXTRA).as_ref() != Some(stranger)
        {
            return Err(format!("the stranger's ConfigMap {EXTRA} was changed or deleted"));
        }
        let wanted = [
            ("Secret", "fan-a/ns1-rndc-key"),
            ("Deployment", SERVERS[0]),
            ("Bind9Cluster", "fan-a/dns"),
            ("ConfigMap", "fan-a/note"),
            ("ConfigMap", "fan-a/ns1-card"),
        ];
        for (kind, id) in wanted.into_iter().filter(|_| self.spec.is_some()) {
            let now = plane
                .get(kind, id)
                .map(|object| json!([object["metadata"]["uid"], object["data"]["secret"]]));
            match (self.lasting.get(id), now) {
                (None, now) => self.lasting.extend(now.map(|now| (id, now))),
                (Some(first), now) if now.as_ref() != Some(first) => {
                    return Err(format!("{kind} {id} was replaced"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn backed_up(&self) -> BackedUp {
        BackedUp {
            inputs: &[INSTANCE, PROVIDER, "ClusterProvider"],
            children: &["Secret", "ConfigMap", "Service", "Deployment", "Bind9Cluster", INSTANCE],
        }
    }

    fn restored(&mut self, _plane: &ControlPlane) {
        self.lasting.clear();
    }

    fn fight(&self) -> Option<Fight> {
        Some(Fight {
            child: ("ConfigMap", "fan-a/note".into()),
            edit: json!({"data": {"transfer": "any"}}),
            field: "data.transfer",
            reported_on: Some(("ClusterProvider", "dns".into())),
        })
    }

    fn outside_calls(&self) -> usize {
        0
    }

    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        plane.namespace(ODD);
        let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": ODD}, "data": payload});
        let spec = json!({"allowedNamespaces": {}, "defaultNamespace": ODD, "objects": [{"template": template}]});
        plane.create(cluster_provider(ODD, spec));
        true
    }
}
