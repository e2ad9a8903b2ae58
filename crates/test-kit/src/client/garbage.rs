//! A garbage collector, for control planes that run no controller manager.

use std::collections::BTreeSet;

use serde_json::Value;

use super::connection::Client;
use crate::manifest::id_of;

impl Client {
    /// Deletes the objects of these kinds whose owners are all gone.
    pub(crate) fn collect_garbage(&self, kinds: &[&str]) {
        let mut living = BTreeSet::new();
        for kind in kinds {
            for object in self.try_list(kind, None, "").unwrap_or_default() {
                let mut lives = |owner: &Value| {
                    let uid = owner["uid"].to_string();
                    living.contains(&uid)
                        || (self.owner_exists(&object, owner) && living.insert(uid))
                };
                let owners =
                    object["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
                if let (false, Ok(resource)) =
                    (owners.is_empty() || owners.iter().any(&mut lives), self.resource(kind))
                {
                    // As it was seen: the controller may have given it a new owner since.
                    let _ = self.delete_unchanged(&resource, &object);
                }
            }
        }
    }

    fn owner_exists(&self, object: &Value, owner: &Value) -> bool {
        let id = id_of(
            &serde_json::json!({"metadata": {"namespace": object["metadata"]["namespace"], "name": owner["name"]}}),
        );
        match self
            .resource_of(owner)
            .and_then(|resource| self.request("GET", &resource.path(&id), None))
        {
            Ok(found) => found["metadata"]["uid"] == owner["uid"],
            Err(error) => error.code != 404,
        }
    }
}
