//! discovery-watcher, with a stand-in for SSO and OCM.

use flotilla_api_types::discovery::{API_VERSION, TYPE_HOSTED};
use serde_json::{Value, json};

use crate::scenario::{
    Account, BackedUp, Configure, Demo, Fight, SHARD_LABEL, Scenario, Story, Workload,
};
use crate::stand_ins::ocm::{CLIENT_ID, CLIENT_SECRET, Ocm, hub, subscription};
use crate::{ControlPlane, Controller, Launch, Manifest, Port, condition, id_of, workspace};

pub const SCENARIO: Scenario = Scenario {
    name: "discovery-watcher",
    memory_request: 104,
    helm_mode: false,
    needs: &[],
    demo: |_| {
        let account = [("payments", "MOA"), ("build-farm", "OCP"), ("sandbox", "ARO")];
        let ocm = Ocm::start(account.map(|(name, plan)| subscription(name, plan)).into());
        ocm.limit_pages_to(2);
        Box::new(Tour { ocm, webhook: Port::reserve() })
    },
    story: |_| {
        Box::new(Changes {
            ocm: Ocm::start(Vec::new()),
            spec: None,
            turns: 0,
            kept: None,
            usurped: false,
            used_secret: None,
        })
    },
    workload: |_| Box::new(Load { ocm: Ocm::start(Vec::new()), size: 0, namespaces: &["default"] }),
    size: 10_000,
};

const CONFIG: &str = "DiscoveryConfig";
const FOUND: &str = "DiscoveredCluster";
const DEFAULT_CONFIG: &str = "default/discovery";

/// Several replicas run at once in trials and benchmarks, and one loopback port cannot lead to them all.
fn without_webhook<'a>(ocm: &Ocm, launch: Launch<'a>) -> Launch<'a> {
    launch.args(ocm.flags()).env("ENABLE_WEBHOOKS", "false")
}

fn managed_cluster(name: &str, id: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"clusterID": id}});
    json!({"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "metadata": metadata, "spec": {"hubAcceptsClient": true}})
}

struct Tour {
    ocm: Ocm,
    webhook: Port,
}

impl Configure for Tour {
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        let port = &self.webhook;
        launch.args(self.ocm.flags()).args([
            format!("--webhook-bind-address={port}"),
            format!("--webhook-url=https://{port}"),
        ])
    }
}

impl Demo for Tour {
    fn play(&mut self, plane: &ControlPlane) -> Account {
        let mut objects =
            workspace::read("deploy/examples/discovery-watcher/config.yaml").objects();
        objects[1]["stringData"] = json!({"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET});
        plane.apply(objects);
        plane.apply(managed_cluster("build-farm", "id-build-farm"));
        plane.wait_ready(CONFIG, "inventory/discovery");
        plane.patch(
            FOUND,
            "inventory/id-payments",
            json!({"spec": {"importAsManagedCluster": true}}),
        );
        plane.wait_reason(FOUND, "inventory/id-payments", "Imported", "Created");
        plane.wait_reason(FOUND, "inventory/id-build-farm", "Managed", "ImportedAsManagedCluster");

        let describe = |found: &Value| {
            let spec = |field: &str| found["spec"][field].to_string().replace('"', "");
            format!(
                "DiscoveredCluster {}: {} {}, managed: {}",
                id_of(found),
                spec("type"),
                spec("openshiftVersion"),
                spec("isManagedCluster")
            )
        };
        let mut came_out: Vec<String> =
            plane.list_in(FOUND, "inventory").iter().map(describe).collect();
        let secret = id_of(&hub::import(plane, "payments"));
        let managed = id_of(&plane.object("ManagedCluster", "payments"));
        came_out
            .push(format!("ManagedCluster {managed}; the hub used and deleted Secret {secret}"));
        Account {
            went_in: vec![
                "DiscoveryConfig inventory/discovery, for the ROSA and OCP clusters of an account of 3".into(),
                "ManagedCluster build-farm; importAsManagedCluster on the ROSA cluster".into(),
            ],
            came_out,
            stand_ins: vec!["Red Hat's single sign-on, OpenShift Cluster Manager, and the hub's import controller".into()],
            to_try: vec!["kubectl get discoveryconfigs,discoveredclusters -n inventory".into()],
        }
    }
}

/// The account's clusters in each spec, in the order of their names, and the version that they report.
const SPECS: [(&[&str], &str); 3] = [
    (&["dropped", "kept"], "4.16.1"),
    (&["added", "kept"], "4.17.2"),
    (&["added", "dropped", "kept"], "4.16.1"),
];

/// An account that changes, beside a hand-written cluster that is imported.
struct Changes {
    ocm: Ocm,
    spec: Option<usize>,
    turns: usize,
    /// The UIDs of the config and of the cluster that every spec has.
    kept: Option<(Value, Value)>,
    usurped: bool,
    /// The keys of the Secret that the hub has used and deleted.
    used_secret: Option<Vec<String>>,
}

fn hand_written(name: &str, type_: &str, import: bool) -> Value {
    let spec = json!({
        "name": name, "displayName": name, "type": type_, "apiUrl": "", "isManagedCluster": false,
        "importAsManagedCluster": import, "credential": {"name": "ocm"}, "rhocmClusterId": "by-hand",
    });
    json!({"apiVersion": API_VERSION, "kind": FOUND, "metadata": {"namespace": "default", "name": name}, "spec": spec})
}

impl Configure for Changes {
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        without_webhook(&self.ocm, launch)
    }
}

impl Story for Changes {
    fn specs(&self) -> usize {
        SPECS.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        let (names, version) = SPECS[spec];
        self.ocm.limit_pages_to(1);
        self.ocm.edit(|account| {
            *account = names.iter().map(|name| subscription(name, "MOA")).collect();
            account
                .iter_mut()
                .for_each(|item| item["metrics"][0]["openshift_version"] = version.into());
        });
        (self.spec, self.turns) = (Some(spec), self.turns + 1);
        let [secret, mut config] = Ocm::objects("default", json!({}));
        config["metadata"]["annotations"] =
            json!({"flotilla.dev/reconcile-at": self.turns.to_string()});
        plane.apply(json!([secret, config, hand_written("wanted", "ROSA", true)]));
    }

    fn remove(&mut self, plane: &ControlPlane) {
        self.spec = None;
        plane.delete(CONFIG, DEFAULT_CONFIG);
        plane.delete(FOUND, "default/wanted");
    }

    fn usurp(&mut self, plane: &ControlPlane) -> bool {
        self.ocm.edit(|account| account.retain(|item| item["display_name"] != "dropped"));
        plane.usurp(&hand_written("id-dropped", TYPE_HOSTED, false));
        self.usurped = true;
        true
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        let get = |kind, id| {
            plane
                .try_get(kind, id)
                .map_err(|error| error.to_string())?
                .ok_or(format!("{kind} {id} is missing"))
        };
        let mut clusters = plane.try_list(FOUND, None, "").map_err(|error| error.to_string())?;
        clusters.retain(|found| found["spec"]["type"] != TYPE_HOSTED);
        let Some((names, version)) = self.spec.map(|spec| SPECS[spec]) else {
            return if clusters.is_empty() {
                Ok(Value::Null)
            } else {
                Err(format!("{} clusters are left", clusters.len()))
            };
        };
        if let Some(secret) = hub::try_import(plane, "wanted").map_err(|error| error.to_string())? {
            self.used_secret =
                secret["data"].as_object().map(|data| data.keys().cloned().collect());
            return Err("the hub has only just used the Secret".into());
        }
        let config = get(CONFIG, DEFAULT_CONFIG)?;
        let shown: Vec<_> = clusters
            .iter()
            .filter(|found| found["spec"]["openshiftVersion"] == version)
            .map(|found| &found["spec"]["displayName"])
            .collect();
        if condition(&config, "Ready")["status"] != "True"
            || config["status"]["discoveredClusters"] != names.len()
            || json!(shown) != json!(names)
        {
            return Err(format!("{shown:?} at {version}, and {}", config["status"]));
        }
        let mut state = json!({
            "managed": get("ManagedCluster", "wanted")?["metadata"]["annotations"],
            "addOns": get("KlusterletAddonConfig", "wanted/wanted")?["spec"],
            "secret": self.used_secret.as_ref().ok_or("the hub has had no Secret")?,
        });
        for mut found in clusters {
            let reasons = ["Available", "Managed", "Imported"]
                .map(|type_| condition(&found, type_)["reason"].clone());
            let is_current = condition(&found, "Managed")["observedGeneration"]
                == found["metadata"]["generation"];
            if !is_current
                || (found["spec"]["importAsManagedCluster"] == true && reasons[2] != "Created")
            {
                return Err(format!("{} has {}", id_of(&found), found["status"]));
            }
            found["spec"]["credential"]["uid"].take();
            state[id_of(&found)] = json!({"spec": found["spec"], "reasons": reasons});
        }
        Ok(state)
    }

    fn invariant(&mut self, plane: &ControlPlane) -> Result<(), String> {
        let ids =
            [(FOUND, "default/id-kept"), (FOUND, "default/id-dropped"), (CONFIG, DEFAULT_CONFIG)];
        let [Ok(kept), Ok(dropped), Ok(config)] =
            ids.map(|(kind, id)| plane.try_get(kind, id).map(Option::unwrap_or_default))
        else {
            return Ok(());
        };
        if self.usurped && dropped["spec"]["type"] != TYPE_HOSTED {
            return Err("somebody else's DiscoveredCluster was touched".into());
        }
        let now = (config["metadata"]["uid"].clone(), kept["metadata"]["uid"].clone());
        if self.kept.as_ref().is_some_and(|before| before.0 == now.0 && before.1 != now.1) {
            return Err("a cluster that the account still holds was deleted".into());
        }
        if !config.is_null() && kept["metadata"]["ownerReferences"][0]["uid"] == now.0 {
            self.kept = Some(now);
        }
        Ok(())
    }

    fn collected(&self) -> &'static [&'static str] {
        &[FOUND]
    }

    fn backed_up(&self) -> BackedUp {
        BackedUp {
            inputs: &["Secret", FOUND, CONFIG, "KlusterletAddonConfig", "ManagedCluster"],
            children: &[FOUND],
        }
    }

    fn restored(&mut self, _: &ControlPlane) {
        self.kept = None;
    }

    fn fight(&self) -> Option<Fight> {
        Some(Fight {
            child: (FOUND, "default/id-kept".into()),
            edit: json!({"spec": {"region": "elsewhere"}}),
            field: ".spec.region",
            reported_on: Some((CONFIG, DEFAULT_CONFIG.into())),
        })
    }

    fn outside_calls(&self) -> usize {
        self.ocm.received().len()
    }

    /// No field of these kinds takes any JSON, so the size goes into a text and the depth into `managedFields`.
    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        fn fields(value: &Value) -> Value {
            let entries = value.as_object().into_iter().flatten();
            entries.map(|(name, value)| (format!("f:{name}"), fields(value))).collect()
        }
        let mut odd = hand_written("odd", TYPE_HOSTED, false);
        odd["spec"]["usage"] = payload.to_string().into();
        plane.create(odd);
        let entry = json!({
            "manager": "tenant", "operation": "Update", "apiVersion": API_VERSION,
            "fieldsType": "FieldsV1", "fieldsV1": {"f:odd": fields(&payload)},
        });
        plane.patch(FOUND, "default/odd", json!({"metadata": {"managedFields": [entry]}}));
        true
    }
}

/// One account, a tenth of it ROSA, beside half as many unrelated Secrets of 20 KiB.
struct Load {
    /// Each has a config.
    namespaces: &'static [&'static str],
    ocm: Ocm,
    size: usize,
}

impl Configure for Load {
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        without_webhook(&self.ocm, launch)
    }
}

impl Workload for Load {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        // Each config lists the same account.
        let size = size / self.namespaces.len();
        self.size = size * self.namespaces.len();
        let item = |n: usize| {
            let mut item =
                subscription(&format!("c{n}"), if n.is_multiple_of(10) { "MOA" } else { "OCP" });
            // Real items have about this much that is never read.
            item["notes"] = "-".repeat(2048).into();
            item
        };
        self.ocm.edit(|account| *account = (0..size).map(item).collect());
        let unrelated = |n| {
            let metadata = json!({"namespace": "default", "name": format!("unrelated-{n}")});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"blob": "x".repeat(20 << 10)}})
        };
        plane.apply_many(&(0..size / 2).map(unrelated).collect::<Vec<_>>());
        for (shard, namespace) in self.namespaces.iter().enumerate() {
            let [secret, mut config] = Ocm::objects(namespace, json!({}));
            config["metadata"]["labels"] = json!({SHARD_LABEL: shard.to_string()});
            plane.namespace(namespace);
            plane.apply(json!([secret, config]));
        }
    }

    fn divide(&mut self, _data: usize) -> usize {
        self.namespaces = &["team-0", "team-1", "team-2"];
        30_000
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        let done = plane
            .list(FOUND)
            .iter()
            .filter(|found| condition(found, "Available")["status"] == "True")
            .count();
        if done == self.size { Ok(()) } else { Err(format!("{done} clusters have their status")) }
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let name = format!("c{}", round % self.size);
        let joins = (round / self.size).is_multiple_of(2);
        if joins {
            plane.apply(managed_cluster(&name, &format!("id-{name}")));
        } else {
            plane.delete("ManagedCluster", &name);
        }
        Box::new(move || {
            plane.object(FOUND, &format!("default/id-{name}"))["spec"]["isManagedCluster"] == joins
        })
    }

    fn extras(&mut self, plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
        let (calls, cpu) = (self.ocm.received().len(), controller.process().usage().cpu);
        let refresh = controller.requests_during(|| {
            plane.patch(
                CONFIG,
                DEFAULT_CONFIG,
                json!({"metadata": {"annotations": {"flotilla.dev/reconcile-at": "now"}}}),
            );
            crate::until("a refresh", || self.ocm.received().len() > calls);
        });
        let (calls, cpu) =
            (self.ocm.received().len() - calls, controller.process().usage().cpu - cpu);
        vec![(
            "an unchanged refresh".into(),
            format!(
                "{calls} calls to SSO and OCM, {} requests, {cpu:.2?} CPU",
                refresh.work().len()
            ),
        )]
    }
}
