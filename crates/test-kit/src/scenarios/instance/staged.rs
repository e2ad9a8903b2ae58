//! The part of the story that has a rollout: a canary and two more instances, which move one at a time.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::objects::{NAMESPACE, instance, object, template, text};
use crate::{ControlPlane, condition, id_of};

const TEMPLATE: &str = "staged";
/// In the order of their names, so that the canary's place in the queue is no accident.
const INSTANCES: [&str; 3] = ["a", "b", "canary"];

/// An instance is Ready only after a look has found its Deployment, so the controller has time to move too many.
#[derive(Default)]
pub struct Staged {
    /// The image that the template has.
    image: Option<String>,
    /// How many edits there have been since all instances were Ready. None before that, as new ones do not wait.
    edits: Option<usize>,
    /// The image that each Deployment was last available with, by its UID.
    proven: HashMap<String, String>,
}

/// Reports a Deployment's present spec as rolled out.
pub fn mark_available(plane: &ControlPlane, deployment: &Value) {
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    });
    // A failure shows in the next look at it.
    let _ = plane.try_patch_status("Deployment", &id_of(deployment), status);
}

fn is_available(deployment: &Value) -> bool {
    deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
}

fn image(deployment: &Value) -> &str {
    text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])
}

fn uid(deployment: &Value) -> &str {
    text(&deployment["metadata"]["uid"])
}

fn deployments(plane: &ControlPlane) -> Result<Vec<Value>, String> {
    plane.try_list("Deployment", Some(NAMESPACE), "").map_err(|error| error.to_string())
}

impl Staged {
    pub fn set(&mut self, plane: &ControlPlane, spec: usize) {
        let (image, labels) = (format!("app:{spec}"), json!({"app": "{{INSTANCE}}"}));
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
        let spec = json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}});
        let mut staged = template(&[object("apps/v1", "Deployment", "main", spec)]);
        staged["metadata"]["name"] = TEMPLATE.into();
        staged["spec"]["rollout"] =
            json!({"first": {"matchLabels": {"ring": "canary"}}, "maxUnavailable": 1});
        plane.apply(staged);
        for name in INSTANCES {
            let mut member = instance(NAMESPACE, name, "");
            member["spec"]["template"]["name"] = TEMPLATE.into();
            member["metadata"]["labels"] = json!({"ring": name});
            plane.apply(member);
        }
        (self.image, self.edits) = (Some(image), self.edits.map(|edits| edits + 1));
    }

    pub fn remove(&mut self, plane: &ControlPlane) {
        for name in INSTANCES {
            plane.delete_honouring_finalizers("Instance", &format!("{NAMESPACE}/{name}"));
        }
        let _ = plane.try_delete("Template", TEMPLATE);
        *self = Self::default();
    }

    /// Plays the Deployments' controller, and fails until the rollout is over.
    pub fn observe(&mut self, plane: &ControlPlane) -> Result<(), String> {
        let live = deployments(plane)?;
        // What is marked here must have been seen by the invariant, or a breach could go unnoticed.
        if let Err(broken) = self.check(&live) {
            panic!("an invariant broke: {broken}");
        }
        live.iter().filter(|it| !is_available(it)).for_each(|it| mark_available(plane, it));
        self.proven.extend(live.iter().map(|it| (uid(it).into(), image(it).into())));
        let images: Vec<_> = live.iter().map(image).collect();
        let Some(wanted) = &self.image else {
            return if live.is_empty() { Ok(()) } else { Err(format!("{images:?} are left")) };
        };
        let found = plane.try_get("Template", TEMPLATE).map_err(|error| error.to_string())?;
        let found = found.unwrap_or_default();
        let (status, ready) = (&found["status"], condition(&found, "Ready"));
        let is_over = images == [wanted; INSTANCES.len()]
            && live.iter().all(is_available)
            && ready["status"] == "True"
            && ready["observedGeneration"] == found["metadata"]["generation"]
            && status["updatedInstances"] == INSTANCES.len();
        if !is_over {
            return Err(format!("the rollout has {images:?}, and the status {status}"));
        }
        self.edits = Some(0);
        Ok(())
    }

    pub fn invariant(&self, plane: &ControlPlane) -> Result<(), String> {
        deployments(plane).map_or(Ok(()), |live| self.check(&live))
    }

    fn check(&self, live: &[Value]) -> Result<(), String> {
        let (Some(edits), Some(newest), [a, b, canary]) = (self.edits, &self.image, live) else {
            return Ok(());
        };
        // One that a restore has made anew, or that a trial has annotated, is unavailable without having moved.
        let is_moving = |it: &Value| {
            !is_available(it) && self.proven.get(uid(it)).is_some_and(|proven| proven != image(it))
        };
        if is_moving(a) && is_moving(b) {
            return Err("two instances have moved and are not Ready, and the limit is one".into());
        }
        let has_moved = |it: &Value| is_moving(it) && image(it) == newest;
        let is_proven = self.proven.get(uid(canary)) == Some(newest);
        if edits == 1 && !is_proven && (has_moved(a) || has_moved(b)) {
            return Err("an instance has moved before the canary was Ready".into());
        }
        Ok(())
    }
}
