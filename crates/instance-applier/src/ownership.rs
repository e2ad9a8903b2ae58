//! Who holds an object.

use std::cell::RefCell;
use std::collections::HashSet;
use std::pin::pin;

use flotilla_api_types::condition::{self, READY};
use flotilla_api_types::cosmo::ObjectRef;
use flotilla_controller_kit::object::PAUSED;
use flotilla_controller_kit::{Cache, Failure, Key, Kit, Pass, Select, Watch};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;

use crate::controller::reason;
use crate::live::Live;
use crate::model::{Instance, Scope};
use crate::object::{Identity, items};
use crate::refusal;

/// The index of instances by the objects in their inventories.
const HOLDS: &str = "holds";

/// All instances, and what the passes in flight are about to take.
pub struct Holders {
    caches: [Cache<Instance>; 2],
    claimed: RefCell<HashSet<Identity>>,
    released: Notify,
}

/// While it lasts, no other pass of this process can take the same objects.
pub struct Claim<'a> {
    holders: &'a Holders,
    objects: Vec<Identity>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut claimed = self.holders.claimed.borrow_mut();
        for id in &self.objects {
            claimed.remove(id);
        }
        self.holders.released.notify_waiters();
    }
}

impl Holders {
    pub fn watch(kit: &Kit) -> Self {
        let held = |instance: &Value| {
            let entries = items(&instance["status"]["lastApplied"])
                .iter()
                .filter_map(|entry| ObjectRef::deserialize(entry).ok());
            entries.map(|entry| Identity::of_reference(&entry).filing()).collect()
        };
        let caches =
            Scope::BOTH.map(|scope| kit.watch(Watch::new(scope.instances()).index(HOLDS, held)));
        Self { caches, claimed: RefCell::default(), released: Notify::new() }
    }

    pub fn instances(&self, scope: Scope) -> &Cache<Instance> {
        &self.caches[scope as usize]
    }

    /// Takes all of the objects at once, so that two instances cannot end up with half each.
    pub async fn claim(&self, pass: &Pass, objects: Vec<Identity>) -> Claim<'_> {
        while objects.iter().any(|id| self.claimed.borrow().contains(id)) {
            let mut released = pin!(self.released.notified());
            released.as_mut().enable();
            pass.patiently(released).await;
        }
        self.claimed.borrow_mut().extend(objects.iter().cloned());
        Claim { holders: self, objects }
    }

    /// Who holds the object, if anybody but `me` does. The pass runs again when an instance lets go of it.
    pub fn of(
        &self,
        pass: &Pass,
        me: &Instance,
        id: &Identity,
        live: Option<&Live>,
    ) -> Result<Option<String>, Failure> {
        let (filing, mut rivals) = (id.filing(), Vec::new());
        for cache in &self.caches {
            let keys = match cache.keys(pass, Select::Index(HOLDS, &filing)) {
                Err(error) if error.is_not_served() => continue,
                keys => keys.map_err(refusal::unreadable)?,
            };
            for key in keys.iter().filter(|key| *key != pass.key()) {
                rivals.extend(cache.get(pass, key).map_err(refusal::unreadable)?);
            }
        }
        Ok(holder(me, id, live, &rivals))
    }

    /// Asks the server about the instance that an object names. Another shard's claim may not be in the cache yet.
    pub async fn on_server(
        pass: &Pass,
        me: &Instance,
        id: &Identity,
        live: &Live,
    ) -> Result<Option<String>, Failure> {
        let mut rivals = Vec::new();
        for (scope, key) in [
            (Scope::Namespaced, Key::new(&id.namespace, &live.label)),
            (Scope::Cluster, Key::cluster(&live.label)),
        ] {
            let can_exist =
                !key.name.is_empty() && (scope == Scope::Cluster || !key.namespace.is_empty());
            if can_exist && key != me.key() && !live.fields.is_empty() {
                match pass.kit().api().get(&scope.instances(), &key).await {
                    Err(error) if error.is_not_found() => {}
                    found => rivals.extend(found?),
                }
            }
        }
        Ok(holder(me, id, Some(live), &rivals))
    }
}

fn entry<'a>(instance: &'a Instance, id: &Identity) -> Option<&'a ObjectRef> {
    let mut entries = instance.status.last_applied.iter().map(|entry| &entry.object);
    entries.find(|entry| entry.name == id.name && Identity::of_reference(entry) == *id)
}

/// Whether an inventory entry stands for this very object.
pub fn records(instance: &Instance, entry: &ObjectRef, live: &Live) -> bool {
    if entry.uid.is_empty() { live.is_applied_for(instance) } else { entry.uid == live.uid }
}

/// Whether an instance can be expected to put a missing object back.
fn is_working(instance: &Instance) -> bool {
    let ready = condition::find(&instance.status.conditions, READY);
    instance.metadata.deletion_timestamp.is_none()
        && !instance.spec.common.suspend
        && instance.metadata.annotations.get(PAUSED).is_none_or(|paused| paused != "true")
        && ready.is_none_or(|ready| {
            [reason::SYNCED, reason::PROGRESSING, reason::UNHEALTHY].contains(&&*ready.reason)
        })
}

/// `rivals` are other instances that may have the object in their inventories.
fn holder(
    me: &Instance,
    id: &Identity,
    live: Option<&Live>,
    rivals: &[Instance],
) -> Option<String> {
    let Some(live) = live else {
        let is_about_to_create = |rival: &&Instance| is_working(rival) && entry(me, id).is_none();
        return rivals.iter().find(is_about_to_create).map(ToString::to_string);
    };
    if let Some(owner) = live.controller.as_ref().filter(|owner| !owner.instance) {
        return Some(format!("{} {}", owner.kind, owner.name));
    }
    if rivals.is_empty() {
        return None;
    }
    // COSMO let two instances record one object. The one that the object names keeps it.
    let claimants = rivals
        .iter()
        .chain([me])
        .filter(|one| entry(one, id).is_some_and(|entry| records(one, entry, live)));
    let first = claimants.min_by_key(|one| {
        (!live.names(one), &one.metadata.creation_timestamp, &one.metadata.uid)
    })?;
    (first.metadata.uid != me.metadata.uid).then(|| first.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::live::Owner;

    /// An instance, with the UID that it records for the object.
    fn instance(name: &str, recorded: Option<&str>) -> Instance {
        let entry = recorded.map(|uid| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "ns", "name": "c", "uid": uid}));
        let metadata = json!({"namespace": "ns", "name": name, "uid": name});
        serde_json::from_value(
            json!({"metadata": metadata, "status": {"lastApplied": Vec::from_iter(entry)}}),
        )
        .unwrap()
    }

    #[test]
    fn at_most_one_of_two_instances_may_write() {
        let id = Identity::new("v1", "ConfigMap", "ns", "c");
        let made_by = |name: &str| {
            Some(Live {
                uid: "u".into(),
                label: name.into(),
                fields: "x".into(),
                ..Live::default()
            })
        };
        let owner = Owner { kind: "Deployment".into(), name: "d".into(), ..Owner::default() };
        let foreign = Some(Live { controller: Some(owner), ..Live::default() });
        for (mine, theirs, live, wanted) in [
            (None, Some("u"), made_by("b"), Some("Instance ns/b")),
            (None, Some("u"), made_by("a"), Some("Instance ns/b")),
            (None, Some("old"), made_by("b"), None),
            (Some(""), Some(""), made_by("b"), Some("Instance ns/b")),
            (Some(""), Some(""), made_by("a"), None),
            (Some("u"), Some("u"), made_by("a"), None),
            (Some("u"), Some("u"), made_by("b"), Some("Instance ns/b")),
            (None, Some("u"), None, Some("Instance ns/b")),
            (Some(""), Some(""), None, None),
            (Some("u"), None, foreign, Some("Deployment d")),
        ] {
            let found = holder(&instance("a", mine), &id, live.as_ref(), &[instance("b", theirs)]);
            assert_eq!(found.as_deref(), wanted, "{mine:?} {theirs:?} {live:?}");
        }
    }
}
