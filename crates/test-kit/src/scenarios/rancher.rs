//! rancher-registrar, with a stand-in for Rancher.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flotilla_api_types::rancher::{ENTRY_ID_ANNOTATION, MARK_LABEL};
use serde_json::{Value, json};

use crate::plane::kubeconfig;
use crate::scenario::{
    Account, BackedUp, Configure, Demo, Fight, SHARD_LABEL, Scenario, Story, Workload,
};
use crate::stand_ins::capi;
use crate::stand_ins::rancher::{
    API_TOKEN, CLUSTER, Call, Rancher, add_cluster, give_kubeconfig, provision,
};
use crate::{
    ControlPlane, Controller, Manifest, Proxy, condition, eventually_within, id_of, until,
    workspace,
};

pub const SCENARIO: Scenario = Scenario {
    name: "rancher-registrar",
    memory_request: 56,
    helm_mode: false,
    needs: &[],
    demo: |_| Box::new(RancherDemo { rancher: Rancher::start(), workload: ControlPlane::start() }),
    story: |plane| Box::new(RancherStory::new(plane)),
    workload: |_| {
        Box::new(RancherWorkload {
            rancher: Rancher::start(),
            workload: ControlPlane::start(),
            size: 0,
            kubeconfig_bytes: 0,
            earlier: 0,
        })
    },
    size: 1000,
};

const REGISTRATION: &str = "RancherRegistration";
/// Another tenant's Cluster, which never gets a control plane.
const ODD: &str = "default/odd";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

struct RancherDemo {
    rancher: Rancher,
    workload: ControlPlane,
}

impl Configure for RancherDemo {}

impl Demo for RancherDemo {
    fn play(&mut self, plane: &ControlPlane) -> Account {
        let id = "shops/checkout";
        let mut objects =
            workspace::read("deploy/examples/rancher-registrar/server.yaml").objects();
        objects[0]["stringData"] = json!({"token": API_TOKEN, "ca.crt": self.rancher.ca()});
        let spec = &mut objects[1]["spec"];
        spec["url"] = self.rancher.url().into();
        spec["caSecretRef"] = spec["credentialsSecretRef"].clone();
        spec["syncPeriodSeconds"] = 2.into();
        plane.apply(objects);
        plane.apply_example("rancher-registrar/cluster.yaml");
        provision(plane, id, &self.workload.kubeconfig_with_certificate("admin"));
        plane.wait_reason(REGISTRATION, id, "Ready", "WaitingForAgent");
        until("the agent to connect", || self.rancher.run_agent(&self.workload).is_some());

        let registration = plane.wait_ready(REGISTRATION, id);
        let entry = self
            .rancher
            .entry(text(&registration["status"]["clusterID"]))
            .expect("the recorded entry");
        let agent = self.workload.object("Deployment", "cattle-system/cattle-cluster-agent");
        Account {
            went_in: vec![
                "RancherServer main".into(),
                format!("Cluster {id}, with the kubeconfig of a second API server"),
            ],
            came_out: vec![
                format!(
                    "entry {} ({}) in Rancher, labelled env={}",
                    entry.id, entry.name, entry.labels["env"]
                ),
                format!("Deployment {} in the second API server", id_of(&agent)),
                format!(
                    "RancherRegistration {id}: {}",
                    text(&condition(&registration, "Ready")["reason"])
                ),
            ],
            stand_ins: vec![
                "Rancher's API and its running agent; Cluster API's controllers".into(),
            ],
            to_try: vec!["kubectl get rancherservers,rancherregistrations -A".into()],
        }
    }
}

/// The Clusters of each spec by role, with their label `env`.
const SPECS: [&[(&str, Option<&str>)]; 3] = [
    &[("kept", Some("dev")), ("dropped", None)],
    &[("kept", Some("prod")), ("added", None)],
    &[("kept", None), ("dropped", Some("dev")), ("added", Some("dev"))],
];

/// The management cluster is also every Cluster's workload cluster.
struct RancherStory {
    rancher: Rancher,
    kubeconfig: String,
    /// The ID and UID of the Cluster in each role. A deletion cannot be taken back, so each gets a new name.
    clusters: BTreeMap<&'static str, (String, String)>,
    made: usize,
    /// Entries that are somebody else's.
    foreign: Vec<String>,
    /// The first entry that was seen for each Cluster, by its name.
    first_entries: BTreeMap<String, String>,
    /// The UIDs that a restore gave.
    restored: Vec<String>,
}

impl RancherStory {
    fn new(plane: &ControlPlane) -> Self {
        let rancher = Rancher::start();
        let spec = json!({"syncPeriodSeconds": 1, "allowReimport": true, "copyLabels": ["env"]});
        plane.apply(rancher.objects("rancher", spec).to_vec());
        let (foreign, kubeconfig) =
            (vec![rancher.add("stranger")], plane.kubeconfig_with_certificate("workload"));
        Self {
            rancher,
            kubeconfig,
            clusters: BTreeMap::new(),
            made: 0,
            foreign,
            first_entries: BTreeMap::new(),
            restored: Vec::new(),
        }
    }

    fn set_clusters(&mut self, plane: &ControlPlane, roles: &[(&'static str, Option<&str>)]) {
        for (_, (id, _)) in
            self.clusters.extract_if(.., |role, _| roles.iter().all(|(wanted, _)| wanted != role))
        {
            plane.delete_honouring_finalizers(CLUSTER, &id);
        }
        for (role, env) in roles {
            let (id, _) = self.clusters.entry(role).or_insert_with(|| {
                self.made += 1;
                let id = format!("default/{role}-{}", self.made);
                let uid = add_cluster(plane, &id, json!({}));
                provision(plane, &id, &self.kubeconfig);
                (id, uid)
            });
            plane.patch(CLUSTER, id, json!({"metadata": {"labels": {"env": env}}}));
        }
    }
}

impl Configure for RancherStory {}

impl Story for RancherStory {
    fn specs(&self) -> usize {
        SPECS.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        self.set_clusters(plane, SPECS[spec]);
    }

    fn remove(&mut self, plane: &ControlPlane) {
        self.set_clusters(plane, &[]);
    }

    fn usurp(&mut self, _: &ControlPlane) -> bool {
        let uid = &self.clusters["dropped"].1;
        let entry = self
            .rancher
            .entries()
            .into_iter()
            .find(|entry| entry.mark() == Some(uid))
            .expect("an entry");
        self.rancher.edit(&entry.id, |entry| drop(entry.labels.remove(MARK_LABEL)));
        self.foreign.push(entry.id);
        true
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        let list = |kind| plane.try_list(kind, None, "").map_err(|error| error.to_string());
        let (mut clusters, mut registrations) = (list(CLUSTER)?, list(REGISTRATION)?);
        for all in [&mut clusters, &mut registrations] {
            all.retain(|found| id_of(found) != ODD);
        }
        let mut entries = self.rancher.entries();
        entries.retain(|entry| !self.foreign.contains(&entry.id));
        // Each agent connects once it has been applied.
        for applied in registrations
            .iter()
            .filter(|found| condition(found, "AgentApplied")["status"] == "True")
        {
            self.rancher.edit(text(&applied["status"]["clusterID"]), |entry| entry.connect());
        }
        let counts = [clusters.len(), registrations.len(), entries.len()];
        if counts != [self.clusters.len(); 3] {
            return Err(format!(
                "{counts:?} Clusters, Registrations and entries, for {:?}",
                self.clusters.keys()
            ));
        }
        let state = |(role, (id, uid)): (&&str, &(String, String))| {
            let found = |all: &[Value]| {
                all.iter()
                    .find(|found| id_of(found) == *id)
                    .cloned()
                    .ok_or(format!("{id} is missing"))
            };
            let (cluster, registration) = (found(&clusters)?, found(&registrations)?);
            let entry = entries
                .iter()
                .find(|entry| entry.mark() == Some(uid))
                .ok_or(format!("{id} has no entry"))?;
            let (status, env) = (&registration["status"], json!(entry.labels.get("env")));
            let origin = if self.restored.contains(uid) { "Adopted" } else { "Created" };
            if condition(&registration, "Ready")["status"] != "True"
                || status["origin"] != origin
                || cluster["metadata"]["annotations"][ENTRY_ID_ANNOTATION] != entry.id
                || status["clusterID"] != entry.id
                || env != cluster["metadata"]["labels"]["env"]
            {
                return Err(format!("{id} has env {env} and {status}"));
            }
            Ok((
                role.to_string(),
                json!({"env": env, "finalizers": cluster["metadata"]["finalizers"]}),
            ))
        };
        self.clusters.iter().map(state).collect()
    }

    fn invariant(&mut self, _: &ControlPlane) -> Result<(), String> {
        for entry in self.rancher.entries() {
            let first = entry
                .mark()
                .map(|_| self.first_entries.entry(entry.name.clone()).or_insert(entry.id.clone()));
            if first.is_some_and(|first| *first != entry.id) {
                return Err(format!("{} has had two entries", entry.name));
            }
        }
        let lost = self
            .foreign
            .iter()
            .find(|id| self.rancher.entry(id).is_none_or(|entry| entry.mark().is_some()));
        lost.map_or(Ok(()), |id| Err(format!("entry {id} is somebody else's and was touched")))
    }

    fn collected(&self) -> &'static [&'static str] {
        &[REGISTRATION]
    }

    fn backed_up(&self) -> BackedUp {
        BackedUp { inputs: &["Secret", "RancherServer", CLUSTER], children: &[REGISTRATION] }
    }

    fn restored(&mut self, plane: &ControlPlane) {
        for (id, uid) in self.clusters.values_mut() {
            *uid = text(&capi::initialize(plane, id)["metadata"]["uid"]).to_owned();
            self.restored.push(uid.clone());
        }
    }

    fn fight(&self) -> Option<Fight> {
        let child = (REGISTRATION, self.clusters["kept"].0.clone());
        let edit = json!({"spec": {"clusterName": "another"}});
        Some(Fight { reported_on: Some(child.clone()), child, edit, field: "spec.clusterName" })
    }

    fn outside_calls(&self) -> usize {
        self.rancher.calls().iter().filter(|call| **call != Call::List).count()
    }

    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        let mut cluster = capi::cluster(ODD, "any", Value::Null);
        cluster["spec"]["topology"]["variables"] = json!([{"name": "odd", "value": payload}]);
        plane.create(cluster);
        true
    }
}

/// The size of a kubeconfig with RSA keys, as Cluster API writes it. Ours has smaller keys.
const REAL_KUBECONFIG_BYTES: usize = 5600;

/// All Clusters lead to one workload API server.
struct RancherWorkload {
    rancher: Rancher,
    workload: ControlPlane,
    size: usize,
    /// Each kubeconfig is padded to this size.
    kubeconfig_bytes: usize,
    /// How many calls Rancher had had at the last rewind.
    earlier: usize,
}

impl Configure for RancherWorkload {}

impl Workload for RancherWorkload {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        self.size = size;
        self.rancher.tune(|behaviour| {
            (behaviour.connects_on_download, behaviour.padding, behaviour.lingers_for) =
                (true, 4096, Duration::ZERO)
        });
        let spec = json!({"syncPeriodSeconds": 10, "allowReimport": true, "copyLabels": ["round"]});
        plane.apply(self.rancher.objects("rancher", spec).to_vec());
        let kubeconfig = self.workload.kubeconfig_with_certificate("workload");
        let kubeconfig = format!("{kubeconfig:\n<0$}", self.kubeconfig_bytes);
        self.workload.admin_account();
        self.workload.snapshot();
        let clusters: Vec<Value> = (0..size)
            .map(|n| json!({"id": format!("default/c{n}"), "shard": (n % 3).to_string()}))
            .collect();
        plane.each(&clusters, &|cluster| {
            add_cluster(
                plane,
                text(&cluster["id"]),
                json!({"labels": {SHARD_LABEL: cluster["shard"]}}),
            );
            provision(plane, text(&cluster["id"]), &kubeconfig);
        });
    }

    fn divide(&mut self, data: usize) -> usize {
        self.kubeconfig_bytes = data.min(REAL_KUBECONFIG_BYTES);
        10_000
    }

    fn record_remote(&mut self, plane: &ControlPlane) -> Option<Proxy> {
        // A client certificate would end at the proxy.
        let (proxy, account) = (Proxy::start(&self.workload), self.workload.admin_account());
        let user = json!({"token": self.workload.token_for(account)});
        let kubeconfig =
            kubeconfig(&proxy.url(), self.workload.authority().pem(), &user, "default");
        let ids: Vec<Value> = (0..self.size).map(|n| format!("default/c{n}").into()).collect();
        plane.each(&ids, &|id| give_kubeconfig(plane, text(id), &kubeconfig));
        Some(proxy)
    }

    fn rewind(&mut self) {
        self.workload.rewind();
        self.earlier = self.rancher.calls().len();
        self.rancher.entries().iter().for_each(|entry| self.rancher.remove(&entry.id));
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        let ready = plane
            .list(REGISTRATION)
            .iter()
            .filter(|found| condition(found, "Ready")["status"] == "True")
            .count();
        let entries = self.rancher.entries();
        let marks: BTreeSet<_> = entries.iter().filter_map(|entry| entry.mark()).collect();
        let counts = [ready, entries.len(), marks.len()];
        if counts == [self.size; 3] {
            Ok(())
        } else {
            Err(format!("{counts:?} Ready, entries and marks"))
        }
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let (cluster, value) = (format!("default/c{}", round % self.size), round.to_string());
        let id = text(&plane.object(REGISTRATION, &cluster)["status"]["clusterID"]).to_owned();
        plane.patch(CLUSTER, &cluster, json!({"metadata": {"labels": {"round": value}}}));
        Box::new(move || {
            self.rancher.entry(&id).is_some_and(|entry| entry.labels.get("round") == Some(&value))
        })
    }

    fn change_limit(&self) -> Option<Duration> {
        Some(Duration::from_millis(200))
    }

    /// The Clusters share one workload API server, which real ones do not. Three shards at once would make it so slow
    /// that every Cluster seemed to hang, so each has it alone, as the single process does.
    fn before_next_shard(&self, started: usize) {
        eventually_within(Duration::from_secs(3600), "the earlier shards' agents", || {
            std::thread::sleep(Duration::from_secs(1));
            let connected = self.rancher.entries().iter().filter(|entry| entry.has_tunnel).count();
            let is_done = connected >= self.size * started / 3;
            if is_done { Ok(()) } else { Err(format!("{connected} have connected")) }
        });
    }

    fn shared_by_shards(&self) -> &'static [&'static str] {
        &["rancherservers/status"]
    }

    fn extras(&mut self, _: &ControlPlane, _: &Controller) -> Vec<(String, String)> {
        let calls = self.rancher.calls().split_off(self.earlier);
        let registering =
            &calls[..calls.iter().position(|call| *call == Call::Update).unwrap_or(calls.len())];
        let changing = [Call::Update, Call::List].map(|wanted| {
            calls[registering.len()..].iter().filter(|call| **call == wanted).count()
        });
        let listings = registering.iter().filter(|call| **call == Call::List).count();
        vec![
            (
                "calls to Rancher to register".into(),
                format!("{}, of which {listings} listings", registering.len()),
            ),
            (
                "  to change labels".into(),
                format!("{} updates, {} listings", changing[0], changing[1]),
            ),
            (
                "requests to workload clusters".into(),
                self.workload.requests_by("workload").len().to_string(),
            ),
        ]
    }
}
