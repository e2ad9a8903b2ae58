//! Two Clusters in one namespace. One keeps its class; the other moves between classes and changes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::objects::{GROUP, MAPPING, configure, expect, is_workspace, owners};
use crate::scenario::{BackedUp, Configure, Fight, Story};
use crate::stand_ins::capi::{self, CLUSTER, FLEET_CLUSTER};
use crate::{ControlPlane, id_of};

const NAMESPACE: &str = "team";
const STEADY: &str = "team/steady";
const MOVING: &str = "team/moving";
/// The name and namespace of the Cluster with an odd payload. In a namespace with others, one that cannot be decoded
/// would rightly keep the groups that it might need.
const ODD: &str = "odd";
/// For each spec, the namespace of the moving Cluster's class. Every class is named `k`.
const CLASSES: [&str; 3] = ["old", "new", "home"];
/// What every spec wants.
const LASTING: [(&str, &str); 4] = [
    (FLEET_CLUSTER, STEADY),
    (FLEET_CLUSTER, MOVING),
    (GROUP, "team/k.home"),
    (MAPPING, "home/team"),
];
/// What going from spec 0 to spec 1 deletes.
const DROPPED: [(&str, &str); 2] = [(GROUP, "team/k.old"), (MAPPING, "old/team")];

pub(super) struct Reclassing {
    /// `None` once the Clusters are removed.
    spec: Option<usize>,
    /// The UIDs that objects have to keep, by kind and id.
    lasting: BTreeMap<(&'static str, &'static str), Value>,
    strangers: Vec<(&'static str, Value)>,
}

impl Reclassing {
    pub(super) fn new(plane: &ControlPlane) -> Self {
        plane.namespace(NAMESPACE);
        for namespace in CLASSES {
            plane.namespace(namespace);
        }
        Self { spec: None, lasting: BTreeMap::new(), strangers: Vec::new() }
    }

    fn ours(&self, plane: &ControlPlane, kind: &str) -> Vec<Value> {
        let mut all = plane.list(kind);
        all.retain(|object| self.strangers.iter().all(|(_, theirs)| uid(theirs) != uid(object)));
        all.retain(|object| !id_of(object).split('/').any(|part| part == ODD));
        all.retain(|object| kind != GROUP || object["metadata"]["namespace"] == NAMESPACE);
        all
    }

    /// Whether the Fleet Cluster and the shared group of one Cluster are as a spec asks.
    fn check(plane: &ControlPlane, id: &str, class: &str, spec: usize) -> Result<(), String> {
        let get =
            |kind: &str, id: &str| plane.get(kind, id).ok_or_else(|| format!("no {kind} {id}"));
        let (cluster, made) = (get(CLUSTER, id)?, get(FLEET_CLUSTER, id)?);
        let values = &made["spec"]["templateValues"];
        expect("the Cluster's spec", &values["Cluster"]["spec"], &cluster["spec"])?;
        expect(
            "the Cluster's labels",
            &values["Cluster"]["metadata"]["labels"],
            &cluster["metadata"]["labels"],
        )?;
        expect(
            "the control plane",
            &values["ControlPlane"]["spec"],
            &get("KubeadmControlPlane", id)?["spec"],
        )?;
        expect(
            "the agent's namespace",
            &made["spec"]["agentNamespace"],
            &json!(format!("agent-{spec}")),
        )?;
        let group = get(GROUP, &format!("{NAMESPACE}/k.{class}"))?;
        expect(
            "the class's label",
            &group["metadata"]["labels"]["spec"],
            &json!(spec.to_string()),
        )?;
        let is_owned =
            |object: &Value| owners(object).iter().any(|owner| owner["uid"] == *uid(&cluster));
        expect("being an owner", [is_owned(&made), is_owned(&group)], [true; 2])
    }
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

/// An object without what differs from run to run.
fn essence(object: &Value) -> Value {
    let mut spec = object["spec"].clone();
    for value in
        spec["templateValues"].as_object_mut().into_iter().flat_map(|values| values.values_mut())
    {
        value["metadata"] = json!([value["metadata"]["labels"], value["metadata"]["finalizers"]]);
    }
    let owners: BTreeSet<_> =
        owners(object).iter().filter_map(|owner| owner["name"].as_str()).collect();
    let selectors = [&object["bundleSelector"], &object["namespaceSelector"]];
    json!({"id": id_of(object), "labels": object["metadata"]["labels"], "owners": owners, "spec": spec, "selectors": selectors})
}

impl Configure for Reclassing {}

impl Story for Reclassing {
    fn specs(&self) -> usize {
        CLASSES.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        configure(plane, &format!("agent-{spec}"));
        for namespace in BTreeSet::from(["home", CLASSES[spec]]) {
            plane.apply(capi::class(&format!("{namespace}/k"), json!({"spec": spec.to_string()})));
        }
        for (id, class, label) in
            [(STEADY, "home", "always".to_owned()), (MOVING, CLASSES[spec], format!("in-{spec}"))]
        {
            let mut objects = capi::with_references(capi::cluster(
                id,
                &format!("{class}/k"),
                json!({label: "yes"}),
            ));
            objects[0]["spec"]["replicas"] = json!(2 * spec + 1);
            plane.apply(objects.to_vec());
            capi::initialize(plane, id);
        }
        self.spec = Some(spec);
    }

    fn remove(&mut self, plane: &ControlPlane) {
        self.lasting.clear();
        self.spec = None;
        for id in [STEADY, MOVING] {
            plane.delete_honouring_finalizers(CLUSTER, id);
        }
    }

    fn usurp(&mut self, plane: &ControlPlane) -> bool {
        for (kind, id) in DROPPED {
            let (namespace, name) = id.split_once('/').unwrap_or_default();
            let metadata = json!({"namespace": namespace, "name": name});
            let theirs = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": kind, "metadata": metadata});
            self.strangers.push((kind, plane.usurp(&theirs)));
        }
        true
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        let mut classes = BTreeSet::new();
        match self.spec {
            Some(spec) => {
                for (id, class) in [(STEADY, "home"), (MOVING, CLASSES[spec])] {
                    Self::check(plane, id, class, spec)?;
                    classes.insert(class);
                }
            }
            None => expect("Clusters", plane.list(CLUSTER).len(), 0)?,
        }
        let [made, groups, mappings] =
            [FLEET_CLUSTER, GROUP, MAPPING].map(|kind| self.ours(plane, kind));
        let clusters = if self.spec.is_some() { 2 } else { 0 };
        let all_owners = groups.iter().map(|group| owners(group).len()).sum();
        expect("Fleet Clusters, and owners of groups", [made.len(), all_owners], [clusters; 2])?;
        expect("groups", groups.len(), classes.len())?;
        expect(
            "mappings",
            mappings.iter().map(id_of).collect(),
            Vec::from_iter(classes.iter().map(|class| format!("{class}/{NAMESPACE}"))),
        )?;
        expect(
            "the annotation",
            is_workspace(&plane.object("Namespace", NAMESPACE)),
            self.spec.is_some(),
        )?;
        for (kind, id) in LASTING.into_iter().filter(|_| self.spec.is_some()) {
            self.lasting.entry((kind, id)).or_insert_with(|| uid(&plane.object(kind, id)).clone());
        }
        Ok([made, groups, mappings].iter().flatten().map(essence).collect())
    }

    fn invariant(&mut self, plane: &ControlPlane) -> Result<(), String> {
        for ((kind, id), kept) in &self.lasting {
            expect(
                &format!("the UID of {kind} {id}"),
                plane.get(kind, id).as_ref().map(uid),
                Some(kept),
            )?;
        }
        let is_intact = |(kind, theirs): &(&str, Value)| {
            expect("a stranger's object", plane.get(kind, &id_of(theirs)).as_ref(), Some(theirs))
        };
        self.strangers.iter().try_for_each(is_intact)
    }

    fn collected(&self) -> &'static [&'static str] {
        &[FLEET_CLUSTER]
    }

    fn backed_up(&self) -> BackedUp {
        BackedUp {
            inputs: &[
                "FleetAddonConfig",
                "ClusterClass",
                "KubeadmControlPlane",
                "DockerCluster",
                CLUSTER,
            ],
            children: &[MAPPING, GROUP, FLEET_CLUSTER],
        }
    }

    fn restored(&mut self, plane: &ControlPlane) {
        self.lasting.clear();
        for id in [STEADY, MOVING] {
            capi::initialize(plane, id);
        }
    }

    fn fight(&self) -> Option<Fight> {
        Some(Fight {
            child: (FLEET_CLUSTER, STEADY.to_owned()),
            edit: json!({"spec": {"agentNamespace": "theirs"}}),
            field: "agentNamespace",
            reported_on: Some(("FleetAddonConfig", "fleet-addon-config".to_owned())),
        })
    }

    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        plane.namespace(ODD);
        let mut cluster = capi::cluster(&format!("{ODD}/{ODD}"), "k", json!({}));
        cluster["spec"]["topology"]["variables"] = json!([{"name": "odd", "value": payload}]);
        capi::apply_ready(plane, &cluster);
        true
    }
}
