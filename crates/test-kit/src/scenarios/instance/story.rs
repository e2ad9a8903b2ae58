//! The fault trials' story.

use flotilla_api_types::cosmo;
use serde_json::{Value, json};

use super::objects::{NAMESPACE, instance, map, object, overridden, template, text};
use super::staged::Staged;
use crate::scenario::{BackedUp, Configure, Fight, Story};
use crate::{ControlPlane, condition, id_of};

/// One instance, whose template and variable change, beside a template with a rollout.
#[derive(Default)]
pub struct Revisions {
    /// The spec in force, and the revision of its template.
    current: Option<(usize, Value)>,
    /// The UID of the object that every spec has, once it has been seen.
    constant: Option<Value>,
    stranger: Option<Value>,
    staged: Staged,
}

/// The ConfigMaps and the Secrets of each spec.
const SPECS: [(&[&str], &[&str]); 3] =
    [(&["always", "first"], &["login"]), (&["always", "second"], &["login"]), (&["always"], &[])];

const CHILDREN: &[&str] = &["ConfigMap", "Secret", "Deployment", "ControllerRevision"];

impl Configure for Revisions {}

impl Story for Revisions {
    fn specs(&self) -> usize {
        SPECS.len()
    }

    fn set(&mut self, plane: &ControlPlane, spec: usize) {
        let (maps, secrets) = SPECS[spec];
        let secret =
            |name: &&str| object("v1", "Secret", name, json!({"stringData": {"key": "{{VALUE}}"}}));
        let objects: Vec<_> = maps
            .iter()
            .map(|name| map(name, "{{VALUE}}"))
            .chain(secrets.iter().map(secret))
            .collect();
        let revision = plane.apply(template(&objects))["metadata"]["resourceVersion"].take();
        plane.apply(instance(NAMESPACE, "web", &spec.to_string()));
        self.current = Some((spec, revision));
        self.staged.set(plane, spec);
    }

    fn remove(&mut self, plane: &ControlPlane) {
        plane.delete_honouring_finalizers("Instance", "team/web");
        (self.current, self.constant) = (None, None);
        self.staged.remove(plane);
    }

    fn usurp(&mut self, plane: &ControlPlane) -> bool {
        // The name is still rendered, so an object with no controller would rightly be adopted.
        let owner = plane.apply(object(
            "v1",
            "ServiceAccount",
            "stranger",
            json!({"metadata": {"namespace": NAMESPACE}}),
        ));
        let reference = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "stranger", "uid": owner["metadata"]["uid"], "controller": true});
        let mut theirs = map("web-first", "theirs");
        (theirs["metadata"]["namespace"], theirs["metadata"]["ownerReferences"]) =
            (NAMESPACE.into(), json!([reference]));
        self.stranger = Some(plane.usurp(&theirs)["metadata"]["resourceVersion"].clone());
        true
    }

    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String> {
        self.staged.observe(plane)?;
        let children = |kind| {
            plane
                .try_list(kind, Some(NAMESPACE), cosmo::INSTANCE_LABEL)
                .map_err(|error| error.to_string())
        };
        let live = [children("ConfigMap")?, children("Secret")?].concat();
        let names: Vec<_> = live
            .iter()
            .map(|child| text(&child["metadata"]["name"]).trim_start_matches("web-"))
            .collect();
        let Some((spec, revision)) = &self.current else {
            return if live.is_empty() {
                Ok(json!([]))
            } else {
                Err(format!("{names:?} are left"))
            };
        };
        let web = plane
            .try_get("Instance", "team/web")
            .map_err(|error| error.to_string())?
            .unwrap_or_default();
        let (status, ready) = (&web["status"], condition(&web, "Ready"));
        let is_current = status["templateResourceVersion"] == *revision
            && ready["observedGeneration"] == web["metadata"]["generation"];
        let recorded =
            status["lastApplied"].as_array().into_iter().flatten().map(|entry| &entry["uid"]);
        if !is_current
            || ready["status"] != "True"
            || !recorded.eq(live.iter().map(|child| &child["metadata"]["uid"]))
        {
            return Err(format!("{names:?} exist, and the status is {status}"));
        }
        if names != [SPECS[*spec].0, SPECS[*spec].1].concat()
            || live[0]["data"]["key"] != spec.to_string().as_str()
        {
            return Err(format!("{names:?} exist, the first with {}", live[0]["data"]));
        }
        let shown = |child: &Value| {
            let is_owned = child["metadata"]["ownerReferences"][0]["uid"] == web["metadata"]["uid"];
            json!([
                child["kind"],
                id_of(child),
                child["metadata"]["labels"],
                child["data"],
                is_owned
            ])
        };
        Ok(live.iter().map(shown).collect())
    }

    fn invariant(&mut self, plane: &ControlPlane) -> Result<(), String> {
        let field = |id, name: &str| {
            plane
                .try_get("ConfigMap", id)
                .ok()
                .map(|found| found.unwrap_or_default()["metadata"][name].take())
        };
        if let (Some(revision), Some(now)) =
            (&self.stranger, field("team/web-first", "resourceVersion"))
            && *revision != now
        {
            return Err("the stranger's ConfigMap was changed or deleted".into());
        }
        match (field("team/web-always", "uid").filter(|_| self.current.is_some()), &self.constant) {
            (Some(now), Some(first)) if now != *first => {
                return Err("the ConfigMap that every spec has was deleted".into());
            }
            (Some(now), None) if !now.is_null() => self.constant = Some(now),
            _ => {}
        }
        self.staged.invariant(plane)
    }

    fn collected(&self) -> &'static [&'static str] {
        CHILDREN
    }

    fn backed_up(&self) -> BackedUp {
        BackedUp { inputs: &["Template", "Instance"], children: CHILDREN }
    }

    fn restored(&mut self, plane: &ControlPlane) {
        self.constant = None;
        if let Some((_, revision)) = &mut self.current {
            *revision = plane.object("Template", "app")["metadata"]["resourceVersion"].take();
        }
    }

    fn fight(&self) -> Option<Fight> {
        Some(Fight {
            child: ("ConfigMap", "team/web-always".into()),
            edit: json!({"data": {"key": "theirs"}}),
            field: "key",
            reported_on: Some(("Instance", "team/web".into())),
        })
    }

    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool {
        plane.namespace("odd");
        let operations = json!([{"op": "add", "path": "/data", "value": payload}]);
        plane.apply(overridden(instance("odd", "odd", "1"), "always", &operations));
        true
    }
}
