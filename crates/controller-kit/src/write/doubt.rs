//! Creations whose outcome is unknown, because the reply was lost or was a server's error.
//!
//! A watch tells of such an object in the end, but a finalizer that asked a lagging cache meanwhile would let the
//! owner go and leave the object behind. So each is read from the server, and its owners' clean-up waits for that.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Verb, Write};
use crate::api::ApiError;
use crate::cache::MAX_BACKOFF;
use crate::failure::Failure;
use crate::kit::Kit;
use crate::object::{Key, Kind, metadata_of};
use crate::work::looping::backoff;
use crate::work::pass::Pass;
use crate::work::wake::hash;

#[derive(Default)]
pub(crate) struct Doubts(Mutex<State>);

#[derive(Default)]
struct State {
    /// An object stays here until it has been read. One task reads them in turn, so an outage meets no crowd.
    queue: VecDeque<Arc<Doubt>>,
    /// The hashes of those that have yet to be asked for. A retry that fails adds nothing to them.
    unasked: BTreeSet<u64>,
    /// The hash of an owner's UID, and of a doubt.
    owed: BTreeSet<(u64, u64)>,
}

#[derive(Hash)]
struct Doubt {
    kind: Kind,
    key: Key,
    owners: Vec<u64>,
}

/// Whether the server may have acted on a call that failed, or may answer if it is asked again.
fn is_unsettled(error: &ApiError) -> bool {
    error.is_outage() || error.code().is_some_and(|code| code >= 500)
}

impl Pass {
    /// Takes note of a write that failed.
    pub(super) fn note_failure(&self, write: &Write, error: &ApiError) {
        let creates = matches!(write.verb, Verb::Apply | Verb::Create) && write.uid.is_none();
        let was_refused = error.code().is_some_and(|code| code < 500);
        if !creates || was_refused || !is_unsettled(error) {
            return;
        }
        let owners = metadata_of(&write.body).owner_references.unwrap_or_default();
        let owners: Vec<u64> = owners.iter().map(|owner| hash(&owner.uid)).collect();
        let doubt = Doubt { kind: write.kind.clone(), key: write.key.clone(), owners };
        let (id, mut state) = (hash(&doubt), self.kit.doubts.0.lock());
        if doubt.owners.is_empty() || !state.unasked.insert(id) {
            return;
        }
        state.owed.extend(doubt.owners.iter().map(|owner| (*owner, id)));
        state.queue.push_back(Arc::new(doubt));
        if state.queue.len() == 1 {
            tokio::spawn(resolve(self.kit.clone()));
        }
    }

    /// Fails, to be tried again soon, while caches may lack an object that was created for the owner with this UID.
    pub(crate) fn be_sure_of_children(&self, owner: &str) -> Result<(), Failure> {
        let owner = hash(owner);
        match self.kit.doubts.0.lock().owed.range((owner, 0)..=(owner, u64::MAX)).next() {
            None => Ok(()),
            Some(_) => Err(Failure::stale(
                "The API server has not said yet whether it created an object that this one owns",
            )),
        }
    }
}

async fn resolve(kit: Kit) {
    let mut failures = 0;
    loop {
        let (doubt, id) = {
            let mut state = kit.doubts.0.lock();
            let Some(doubt) = state.queue.front().cloned() else { return };
            let id = hash(&doubt);
            state.unasked.remove(&id);
            (doubt, id)
        };
        let reply = kit.api().get::<Value>(&doubt.kind, &doubt.key).await;
        if let Ok(Some(object)) = &reply {
            kit.caches.written(&doubt.kind, object);
        }
        failures = if reply.is_err_and(|error| is_unsettled(&error)) { failures + 1 } else { 0 };
        if failures > 0 {
            tokio::time::sleep(backoff(Duration::from_millis(50), failures, MAX_BACKOFF)).await;
        }
        let mut state = kit.doubts.0.lock();
        state.queue.pop_front();
        if failures > 0 && state.unasked.insert(id) {
            state.queue.push_back(doubt);
        } else if !state.unasked.contains(&id) {
            for owner in &doubt.owners {
                state.owed.remove(&(*owner, id));
            }
        }
        if state.queue.is_empty() {
            return;
        }
    }
}
