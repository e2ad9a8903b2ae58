//! The objects that an instance holds, as `status.lastApplied` records them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flotilla_api_types::cosmo::{InstanceStatus, InventoryEntry, ObjectRef};

use crate::live::Live;
use crate::object::Identity;
use crate::order::Stage;

pub struct Inventory(BTreeMap<Identity, InventoryEntry>);

impl Inventory {
    pub fn of(status: &InstanceStatus) -> Self {
        Self(
            status
                .last_applied
                .iter()
                .map(|entry| (Identity::of_reference(&entry.object), entry.clone()))
                .collect(),
        )
    }

    pub fn store(&self, status: &mut InstanceStatus) {
        fn place(entry: &InventoryEntry) -> [&str; 4] {
            let object = &entry.object;
            [&object.api_version, &object.kind, &object.name, &object.namespace]
        }
        status.last_applied = self.0.values().cloned().collect();
        status.last_applied.sort_by(|a, b| place(a).cmp(&place(b)));
        status.last_applied_objects_count = i64::try_from(self.0.len()).ok();
    }

    pub fn get(&self, id: &Identity) -> Option<&InventoryEntry> {
        self.0.get(id)
    }

    /// The recorded UID; empty if there is none.
    pub fn uid(&self, id: &Identity) -> &str {
        self.get(id).map_or("", |entry| &entry.object.uid)
    }

    /// Records an object that is about to be created or adopted.
    pub fn announce(
        &mut self,
        id: &Identity,
        api_version: &str,
        order: i64,
    ) -> &mut InventoryEntry {
        let object = ObjectRef {
            api_version: api_version.into(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            ..ObjectRef::default()
        };
        let entry = self.0.entry(id.clone()).or_default();
        *entry = InventoryEntry { object, digest: String::new(), order: Some(order) };
        entry
    }

    /// Records an object that is as rendered.
    pub fn confirm(
        &mut self,
        id: &Identity,
        api_version: &str,
        order: i64,
        live: &Live,
        digest: String,
    ) {
        let entry = self.announce(id, api_version, order);
        entry.object.uid.clone_from(&live.uid);
        entry.object.resource_version.clone_from(&live.revision);
        entry.object.creation_timestamp =
            Some(live.created.clone()).filter(|time| !time.is_empty());
        entry.digest = digest;
    }

    pub fn reorder(&mut self, id: &Identity, order: i64) {
        if let Some(entry) = self.0.get_mut(id) {
            entry.order = Some(order);
        }
    }

    pub fn remove(&mut self, id: &Identity) {
        self.0.remove(id);
    }

    /// The entries that are no longer rendered, in the order of pruning.
    pub fn leftovers(&self, is_rendered: impl Fn(&Identity) -> bool) -> Vec<(Identity, ObjectRef)> {
        let mut found: Vec<_> = self.0.iter().filter(|(id, _)| !is_rendered(id)).collect();
        found.sort_by_key(|(id, entry)| Reverse((Stage::of(id), entry.order)));
        found.into_iter().map(|(id, entry)| (id.clone(), entry.object.clone())).collect()
    }
}
