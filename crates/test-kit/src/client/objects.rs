//! Reading and writing objects.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};

use super::connection::{ApiError, Client, MANAGER};
use super::resource::Resource;
use crate::manifest::{Manifest, id_of};
use crate::{eventually, workspace};

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
pub(crate) const APPLY: &str = "application/apply-patch+yaml";

#[track_caller]
fn must<T>(result: Result<T, ApiError>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl Client {
    /// Applies objects server-side, by force, and returns the last as stored. A CRD is served when this returns.
    #[track_caller]
    pub fn apply(&self, manifest: impl Manifest) -> Value {
        must(self.apply_objects(MANAGER, &manifest.objects()))
    }

    /// [`Client::apply`] as another field manager.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, manifest: impl Manifest) -> Value {
        must(self.apply_objects(manager, &manifest.objects()))
    }

    /// [`Client::apply`] that returns the first refusal.
    pub fn try_apply(&self, manifest: impl Manifest) -> Result<Value, ApiError> {
        self.apply_objects(MANAGER, &manifest.objects())
    }

    /// Applies a file under `deploy/examples/`.
    #[track_caller]
    pub fn apply_example(&self, path: &str) -> Value {
        self.apply(workspace::read(format!("deploy/examples/{path}")))
    }

    /// Applies objects that do not depend on each other, sixteen at a time.
    #[track_caller]
    pub fn apply_many(&self, objects: &[Value]) {
        self.each(objects, &|object| drop(self.apply(object)));
    }

    /// Calls `action` for each object, sixteen at a time.
    pub fn each(&self, objects: &[Value], action: &(dyn Fn(&Value) + Sync)) {
        std::thread::scope(|scope| {
            for share in objects.chunks(objects.len().div_ceil(16).max(1)) {
                scope.spawn(move || share.iter().for_each(action));
            }
        });
    }

    fn apply_objects(&self, manager: &str, objects: &[Value]) -> Result<Value, ApiError> {
        let mut last = Value::Null;
        for object in objects {
            let path = format!("{}?force=true&fieldManager={manager}", self.path_of(object)?);
            last = self.request("PATCH", &path, Some((APPLY, object.to_string())))?;
            self.await_if_crd(&last);
        }
        Ok(last)
    }

    /// Applies the `status` of an object through its status subresource, as `manager`.
    #[track_caller]
    pub fn apply_status_as(&self, manager: &str, object: &Value) -> Value {
        let path =
            format!("{}/status?force=true&fieldManager={manager}", must(self.path_of(object)));
        must(self.request("PATCH", &path, Some((APPLY, object.to_string()))))
    }

    /// Creates objects, and returns the last as stored.
    #[track_caller]
    pub fn create(&self, manifest: impl Manifest) -> Value {
        must(self.create_objects(MANAGER, &manifest.objects()))
    }

    /// [`Client::create`] as another field manager.
    #[track_caller]
    pub fn create_as(&self, manager: &str, manifest: impl Manifest) -> Value {
        must(self.create_objects(manager, &manifest.objects()))
    }

    /// [`Client::create`] that returns the first refusal.
    pub fn try_create(&self, manifest: impl Manifest) -> Result<Value, ApiError> {
        self.create_objects(MANAGER, &manifest.objects())
    }

    fn create_objects(&self, manager: &str, objects: &[Value]) -> Result<Value, ApiError> {
        let mut last = Value::Null;
        for object in objects {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            let path = format!(
                "{}?fieldManager={manager}",
                self.resource_of(object)?.collection(Some(namespace))
            );
            last = self.request("POST", &path, Some((JSON, object.to_string())))?;
            self.await_if_crd(&last);
        }
        Ok(last)
    }

    /// Makes sure that a namespace exists.
    #[track_caller]
    pub fn namespace(&self, name: &str) -> Value {
        self.apply_as(
            "test-kit-namespace",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )
    }

    /// An object, if it exists.
    #[track_caller]
    pub fn get(&self, kind: &str, id: &str) -> Option<Value> {
        must(self.try_get(kind, id))
    }

    /// [`Client::get`] that returns a failure.
    pub fn try_get(&self, kind: &str, id: &str) -> Result<Option<Value>, ApiError> {
        match self.request("GET", &self.resource(kind)?.path(id), None) {
            Err(error) if error.code == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    /// An object that must exist.
    #[track_caller]
    pub fn object(&self, kind: &str, id: &str) -> Value {
        let Some(object) = self.get(kind, id) else { panic!("{kind} {id} does not exist") };
        object
    }

    /// Every object of a kind.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        must(self.try_list(kind, None, ""))
    }

    /// Every object of every kind that can be listed.
    #[track_caller]
    pub fn everything(&self) -> Vec<Value> {
        let mut resources = must(self.discover());
        let mut seen = BTreeSet::from([(String::new(), "componentstatuses".to_owned())]);
        resources.retain(|resource| seen.insert((resource.group.clone(), resource.plural.clone())));
        let objects = |resource| match self.list_resource(resource, None, "") {
            Err(error) if matches!(error.code, 404 | 405) => Vec::new(),
            listed => must(listed),
        };
        resources.iter().flat_map(objects).collect()
    }

    /// The objects of a kind in one namespace.
    #[track_caller]
    pub fn list_in(&self, kind: &str, namespace: &str) -> Vec<Value> {
        must(self.try_list(kind, Some(namespace), ""))
    }

    /// The objects of a kind that a label selector matches.
    #[track_caller]
    pub fn list_labelled(&self, kind: &str, selector: &str) -> Vec<Value> {
        must(self.try_list(kind, None, selector))
    }

    /// Lists in one namespace or in all, by a label selector that may be empty.
    pub fn try_list(
        &self,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<Value>, ApiError> {
        self.list_resource(&self.resource(kind)?, namespace, selector)
    }

    fn list_resource(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<Value>, ApiError> {
        let request = self
            .prepare(Method::GET, &resource.collection(namespace))
            .query(&[("labelSelector", selector)]);
        let Value::Array(mut items) = Self::finish(request)?["items"].take() else {
            return Ok(Vec::new());
        };
        for item in &mut items {
            item["apiVersion"] = resource.api_version().into();
            item["kind"] = resource.kind.as_str().into();
        }
        Ok(items)
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, kind: &str, id: &str, patch: Value) -> Value {
        must(self.try_patch(kind, id, patch))
    }

    /// [`Client::patch`] that returns a refusal.
    pub fn try_patch(&self, kind: &str, id: &str, patch: Value) -> Result<Value, ApiError> {
        self.send_patch(kind, id, "", MERGE, &patch)
    }

    /// [`Client::patch`] as another field manager.
    #[track_caller]
    pub fn patch_as(&self, manager: &str, kind: &str, id: &str, patch: Value) -> Value {
        must(self.send_patch(kind, id, &format!("?fieldManager={manager}"), MERGE, &patch))
    }

    /// Merges `status` into an object's status. Give the status itself, with no `status` key around it.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, id: &str, status: Value) -> Value {
        must(self.try_patch_status(kind, id, status))
    }

    /// [`Client::patch_status`] that returns a refusal.
    pub fn try_patch_status(&self, kind: &str, id: &str, status: Value) -> Result<Value, ApiError> {
        let wrapped = status["status"].is_object();
        self.send_patch(
            kind,
            id,
            "/status",
            MERGE,
            &if wrapped { status } else { json!({"status": status}) },
        )
    }

    /// Sends a JSON patch.
    #[track_caller]
    pub fn json_patch(&self, kind: &str, id: &str, operations: Value) -> Value {
        must(self.send_patch(kind, id, "", "application/json-patch+json", &operations))
    }

    fn send_patch(
        &self,
        kind: &str,
        id: &str,
        suffix: &str,
        format: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        self.request(
            "PATCH",
            &(self.resource(kind)?.path(id) + suffix),
            Some((format, patch.to_string())),
        )
    }

    /// Asks for an object to be deleted, without waiting for it to go. It must exist.
    #[track_caller]
    pub fn delete(&self, kind: &str, id: &str) {
        must(self.try_delete(kind, id));
    }

    /// [`Client::delete`] that returns a refusal.
    pub fn try_delete(&self, kind: &str, id: &str) -> Result<Value, ApiError> {
        self.request("DELETE", &self.resource(kind)?.path(id), None)
    }

    /// Asks for an object to be deleted if it exists, in a way that honours a finalizer which is just being added.
    ///
    /// The API server decides from one read whether an object has finalizers, so a plain delete can remove an object
    /// that got its first one after that read.
    #[track_caller]
    pub fn delete_honouring_finalizers(&self, kind: &str, id: &str) {
        eventually("an object to stay as it is while it is deleted", || {
            let Some(object) = self.get(kind, id) else { return Ok(()) };
            match self.delete_unchanged(&must(self.resource(kind)), &object) {
                Err(error) if error.code != 404 => Err(error.to_string()),
                _ => Ok(()),
            }
        });
    }

    /// Deletes an object unless it has changed since it was read.
    pub(crate) fn delete_unchanged(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let version = &object["metadata"]["resourceVersion"];
        let options = json!({"preconditions": {"resourceVersion": version}});
        self.request("DELETE", &resource.path(&id_of(object)), Some((JSON, options.to_string())))
    }

    /// Deletes the object with the name of `theirs`, and creates `theirs`. It tries again if a controller puts its own
    /// back in between.
    #[track_caller]
    pub fn usurp(&self, theirs: &Value) -> Value {
        eventually("a stranger to take the name", || {
            let _ = self.try_delete(theirs["kind"].as_str().unwrap_or_default(), &id_of(theirs));
            self.try_create(theirs).map_err(|error| error.to_string())
        })
    }

    /// The Events about objects with this `id`, of any kind, oldest first, as `events.k8s.io/v1` has them.
    #[track_caller]
    pub fn events(&self, id: &str) -> Vec<Value> {
        let mut events = self.list("Event.events.k8s.io");
        events.retain(|event| id_of(&json!({"metadata": event["regarding"]})) == id);
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"].as_str().and_then(|v| v.parse::<u64>().ok())
        });
        events
    }

    /// A new bearer token for the ServiceAccount `namespace/name`.
    #[track_caller]
    pub fn token_for(&self, account: &str) -> String {
        let path = must(self.resource("ServiceAccount")).path(account) + "/token";
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply = must(self.request("POST", &path, Some((JSON, request.to_string()))));
        reply["status"]["token"].as_str().expect("a token").to_owned()
    }

    fn path_of(&self, object: &Value) -> Result<String, ApiError> {
        Ok(self.resource_of(object)?.path(&id_of(object)))
    }
}
