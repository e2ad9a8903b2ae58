//! The benchmark's load.

use serde_json::{Value, json};

use super::large;
use super::objects::{instance, map, object, template};
use super::staged::mark_available;
use crate::scenario::{Configure, SHARD_LABEL, Workload, own_text};
use crate::{ControlPlane, Controller, Requests, condition, eventually_within, patience};

/// Instances of one five-object template, ten to a namespace.
#[derive(Default)]
pub struct Tenants {
    size: usize,
    /// How much longer each instance's variable is.
    data: usize,
}

fn five_objects(setting: &str) -> Value {
    let labels = json!({"app": "{{INSTANCE}}"});
    let container = json!({"name": "web", "image": "nginx:1.29", "resources": {"requests": {"cpu": "0.1", "memory": "64Mi"}}});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"serviceAccountName": "{{INSTANCE}}-web", "containers": [container]}});
    template(&[
        object("v1", "ServiceAccount", "web", json!({})),
        map("settings", setting),
        object("v1", "Secret", "login", json!({"stringData": {"password": "{{VALUE}}"}})),
        object(
            "v1",
            "Service",
            "web",
            json!({"spec": {"selector": labels, "ports": [{"port": 80}]}}),
        ),
        object(
            "apps/v1",
            "Deployment",
            "web",
            json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}}),
        ),
    ])
}

/// The namespace and name of the `n`th instance.
fn tenant(n: usize) -> (String, String) {
    (format!("team-{}", n / 10), format!("app-{n}"))
}

impl Configure for Tenants {}

impl Workload for Tenants {
    fn populate(&mut self, plane: &ControlPlane, size: usize) {
        self.size = size;
        plane.apply(five_objects("1"));
        (0..size).step_by(10).for_each(|n| drop(plane.namespace(&tenant(n).0)));
        let labelled = |n: usize| {
            let (namespace, name) = tenant(n);
            let value = format!("password-{n}{}", own_text(n, self.data));
            let mut object = instance(&namespace, &name, &value);
            object["metadata"]["labels"] = json!({SHARD_LABEL: (n % 3).to_string()});
            object
        };
        plane.apply_many(&(0..size).map(labelled).collect::<Vec<_>>());
    }

    fn divide(&mut self, data: usize) -> usize {
        self.data = data;
        4000
    }

    fn converged(&self, plane: &ControlPlane) -> Result<(), String> {
        let is_applied = |instance: &&Value| {
            let entries = instance["status"]["lastApplied"].as_array().into_iter().flatten();
            entries.filter(|entry| entry["uid"].is_string()).count() == 5
        };
        let done = plane.list("Instance").iter().filter(is_applied).count();
        if done == self.size {
            Ok(())
        } else {
            Err(format!("{done} of {} instances are applied", self.size))
        }
    }

    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a> {
        let (namespace, name) = tenant(round % self.size);
        let id = format!("{namespace}/{name}-settings");
        plane.delete("ConfigMap", &id);
        Box::new(move || plane.get("ConfigMap", &id).is_some())
    }

    fn extras(&mut self, plane: &ControlPlane, controller: &Controller) -> Vec<(String, String)> {
        let edit = Self::edit(plane, controller, "2", None);
        let rollout = self.roll_out(plane, controller);
        let ratio = rollout.len() as f64 / edit.len() as f64;
        assert!(ratio <= 2.0, "a rollout takes {ratio:.2} times the requests of a plain edit");
        let figures = [
            ("editing one object of five".into(), counts(&edit)),
            ("  as a rollout".into(), counts(&rollout)),
            ("  its requests".into(), format!("{ratio:.2} times the edit's")),
        ];
        figures.into_iter().chain(large::figures(plane, controller)).collect()
    }
}

impl Tenants {
    /// The requests that it takes to bring the template with this setting to every instance.
    fn edit(
        plane: &ControlPlane,
        controller: &Controller,
        setting: &str,
        rollout: Option<&Value>,
    ) -> Requests {
        let (mut edited, limit) = (five_objects(setting), patience() * 20);
        if let Some(rollout) = rollout {
            edited["spec"]["rollout"] = rollout.clone();
        }
        controller.settle_within(limit);
        controller.requests_during(|| {
            let generation = plane.apply(edited)["metadata"]["generation"].take();
            let (namespace, name) = tenant(0);
            eventually_within(limit, "the edit to arrive", || {
                let first = plane.object("ConfigMap", &format!("{namespace}/{name}-settings"));
                let template = plane.object("Template", "app");
                let ready = condition(&template, "Ready");
                let is_over = match rollout {
                    Some(_) => {
                        ready["status"] == "True" && ready["observedGeneration"] == generation
                    }
                    None => ready.is_null() && first["data"]["key"] == setting,
                };
                if is_over { Ok(()) } else { Err(format!("{} {ready}", first["data"])) }
            });
            controller.settle_within(limit);
        })
    }

    /// The requests of a like edit with one canary and then a tenth at a time. The template ends without `rollout`.
    fn roll_out(&self, plane: &ControlPlane, controller: &Controller) -> Requests {
        plane.each(&plane.list("Deployment"), &|it| mark_available(plane, it));
        let (namespace, name) = tenant(self.size - 1);
        let labels = json!({"ring": "canary"});
        plane.patch(
            "Instance",
            &format!("{namespace}/{name}"),
            json!({"metadata": {"labels": labels}}),
        );
        let stages = json!({"first": {"matchLabels": labels}, "maxUnavailable": "10%"});
        Self::edit(plane, controller, "2", Some(&stages));
        let requests = Self::edit(plane, controller, "3", Some(&stages));
        Self::edit(plane, controller, "3", None);
        requests
    }
}

fn counts(requests: &Requests) -> String {
    let counts = requests.work().by_resource();
    Vec::from_iter(counts.iter().map(|(what, count)| format!("{count} {what}"))).join(", ")
}
