//! Ready Clusters, ten to a namespace, each with a control plane and infrastructure, all of one class elsewhere.

use serde_json::{Value, json};

use super::objects::{GROUP, MAPPING, configure, expect, is_workspace, owners};
use crate::scenario::{Configure, SHARD_LABEL, Workload, own_text};
use crate::stand_ins::capi::{self, CLUSTER, FLEET_CLUSTER};
use crate::{ControlPlane, Controller, id_of};

const PER_NAMESPACE: usize = 10;
const STATUS_CHANGES: usize = 100;

#[derive(Default)]
pub(super) struct ReadyClusters {
    size: usize,
    /// The size of a file in each control plane.
    data: usize,
}

fn id(number: usize) -> String {
    format!("team-{}/cluster-{number}", number / PER_NAMESPACE)
}

impl ReadyClusters {
    fn namespaces(&self) -> usize {
        self.size.div_ceil(PER_NAMESPACE)
    }
}

impl Configure for ReadyClusters {}

impl Workload for ReadyClusters {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        self.size = size;
        configure(plane, "fleet-addon-agent");
        plane.namespace("classes");
        plane.apply(capi::class("classes/small", json!({SHARD_LABEL: "0"})));
        for number in 0..self.namespaces() {
            plane.namespace(&format!("team-{number}"));
        }
        let objects = |number: usize| {
            let labels = json!({SHARD_LABEL: (number % 3).to_string()});
            let mut objects =
                capi::with_references(capi::cluster(&id(number), "classes/small", labels));
            if self.data > 0 {
                let file = json!({"path": "/etc/own", "content": own_text(number, self.data)});
                objects[0]["spec"]["kubeadmConfigSpec"]["files"] = json!([file]);
            }
            json!(objects)
        };
        plane.each(&Vec::from_iter((0..size).map(objects)), &|objects| {
            plane.apply(objects);
            capi::initialize(plane, &id_of(&objects[2]));
        });
    }

    fn divide(&mut self, data: usize) -> usize {
        self.data = data;
        4000
    }

    fn shared_by_shards(&self) -> &'static [&'static str] {
        &["bundlenamespacemappings", "clustergroups", "fleetaddonconfigs/status", "namespaces"]
    }

    /// CAAPF writes a Fleet Cluster again and again until Fleet has given it a status.
    fn assist_peer(&self, plane: &ControlPlane) {
        let mut clusters = plane.list(FLEET_CLUSTER);
        clusters.retain(|cluster| cluster["status"].is_null());
        plane.each(&clusters, &|cluster| {
            plane.patch_status(FLEET_CLUSTER, &id_of(cluster), json!({"readyGitRepos": 0}));
        });
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        let is_whole = |made: &&Value| {
            made["spec"]["templateValues"].as_object().is_some_and(|values| values.len() == 3)
        };
        expect(
            "whole Fleet Clusters",
            plane.list(FLEET_CLUSTER).iter().filter(is_whole).count(),
            self.size,
        )?;
        let all_owners: usize = plane.list(GROUP).iter().map(|group| owners(group).len()).sum();
        expect("owners of groups, with the class", all_owners, self.size + 1)?;
        expect("mappings", plane.list(MAPPING).len(), self.namespaces())?;
        expect(
            "workspaces",
            plane.list("Namespace").into_iter().filter(is_workspace).count(),
            self.namespaces(),
        )
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let (id, value) = (id(round % self.size), round.to_string());
        plane.patch(CLUSTER, &id, json!({"metadata": {"labels": {"round": value}}}));
        Box::new(move || plane.object(FLEET_CLUSTER, &id)["metadata"]["labels"]["round"] == value)
    }

    fn extras(&mut self, plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
        let requests = controller.requests_during(|| {
            for round in 0..STATUS_CHANGES {
                plane.patch_status(
                    CLUSTER,
                    &id(round % self.size),
                    json!({"observedGeneration": round + 1}),
                );
            }
        });
        vec![(
            format!("Requests for {STATUS_CHANGES} status-only changes"),
            requests.work().len().to_string(),
        )]
    }
}
