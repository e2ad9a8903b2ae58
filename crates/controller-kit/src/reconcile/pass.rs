//! One run of a loop's body for one key.

use std::time::Duration;

use flotilla_api_types::condition::{Condition, ConditionStatus};
use parking_lot::Mutex;
use serde_json::Value;

use super::failure::{Class, Failure, Reason};
use super::kit::Kit;
use crate::base::metrics::{Counted, labels};
use crate::base::{Key, Kind};
use crate::cache::Unreadable;
use crate::client::ApiError;
use crate::queue::PassState;
use crate::write::{Applied, Event, RemoteRepair, Write};

/// How many stale or unanswered tries in a row go unreported.
const UNREPORTED_FAILURES: u32 = 6;

/// A pass: one reconcile of one key, and the handle through which it reads caches, writes and raises Events.
///
/// Whatever it reads through this handle, present or absent, runs it again on a change.
pub struct Pass {
    pub(super) kit: Kit,
    pub(super) loop_name: &'static str,
    pub(super) state: PassState,
    /// What it has made of `Ready`, once it has concluded a status.
    pub(super) concluded: Mutex<Option<Box<Condition>>>,
}

/// The pass itself.
impl Pass {
    pub(crate) fn alone(kit: Kit, key: Key) -> Self {
        Self {
            kit,
            loop_name: "preview",
            state: PassState::alone(key),
            concluded: Default::default(),
        }
    }

    /// The process that it runs in.
    pub fn kit(&self) -> &Kit {
        &self.kit
    }

    /// What it is for.
    pub fn key(&self) -> &Key {
        &self.state.key
    }

    /// How many passes for this key have failed in a row, not counting transient failures.
    pub fn failures(&self) -> u32 {
        self.state.before.failures
    }

    /// Whether a failure belongs in a status or an Event. A transient one does only once it has lasted.
    pub fn should_report(&self, failure: &Failure) -> bool {
        match failure.class {
            Class::Syncing => false,
            Class::Transient => self.state.before.transient_failures >= UNREPORTED_FAILURES,
            Class::Retry | Class::Wait => true,
        }
    }

    /// Counts this key in `flotilla_objects` until its next pass. A [`Reconciler`](crate::Reconciler) does it
    /// by itself.
    pub fn count_object(&self, kind: &str, ready: ConditionStatus) {
        let labels = labels([("kind", kind), ("ready", ready.as_str())]);
        let gauge = self.kit.metrics.objects.get_or_create_owned(&labels);
        self.state.record.lock().counted.push(Counted::new(gauge));
    }

    /// Runs again after this long at the latest, however this pass ends.
    pub fn again_after(&self, delay: Duration) {
        self.state.again_after(delay);
    }

    /// Waits for something that may be slow. Past 100 ms this pass stops counting towards `--concurrency`, so that it
    /// holds up no other, unless the loop has [too many](crate::Loop::max_slow_passes) such passes already.
    pub async fn release_slot_if_slow<T>(&self, work: impl Future<Output = T>) -> T {
        self.state.release_slot_if_slow(work).await
    }

    /// [`release_slot_if_slow`](Self::release_slot_if_slow) for work that is slow only past `patience`.
    pub async fn release_slot_after<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = T>,
    ) -> T {
        self.state.worker.release_slot_after(patience, work).await
    }

    /// The former name of [`release_slot_if_slow`](Self::release_slot_if_slow).
    #[deprecated(note = "renamed to `release_slot_if_slow`")]
    pub async fn patiently<T>(&self, slow: impl Future<Output = T>) -> T {
        self.release_slot_if_slow(slow).await
    }
}

/// Writes and Events.
impl Pass {
    /// Sends a write and returns the object as the server then has it; null if a delete removed it. Caches show the
    /// result at once. A repair that another writer keeps undoing is [held back](ApiError::is_held_back).
    ///
    /// In shadow mode the write is logged and counted, and the reply is a guess that enters no cache.
    pub async fn write(&self, write: Write) -> Result<Value, ApiError> {
        self.kit.writer.write(&self.state, &self.as_allowed(write)).await
    }

    pub(super) fn as_allowed(&self, write: Write) -> Write {
        if self.kit.options.is_preview { write.dry_run() } else { write }
    }

    /// Applies an object only if `live`, its cached state, differs from it; see [`drift`](crate::drift). The cache
    /// must keep the manager's `managedFields`.
    ///
    /// Without `live` it only creates, and with it it only changes that very object, so a stale cache never leads
    /// to a write on somebody else's. A change that is [held back](ApiError::is_held_back) gives `Unchanged`.
    pub async fn ensure(&self, write: Write, live: Option<&Value>) -> Result<Applied, ApiError> {
        self.kit.writer.ensure(&self.state, self.as_allowed(write), live).await
    }

    /// Call it before a write to a service that is not an API server. It counts the write, and fails if this replica
    /// has lost the Lease. False means shadow mode: `what`, which must hold no secret, has been logged, and the write
    /// must not be made.
    pub fn may_write(&self, kind: &str, verb: &str, what: &str) -> Result<bool, ApiError> {
        Ok(!self.kit.options.is_preview
            && self.kit.writer.may_write(&self.state, kind, verb, what)?)
    }

    /// Whether this write would be [held back](ApiError::is_held_back). If so, the pass runs again when it is due.
    pub fn is_held_back(&self, write: &Write) -> bool {
        self.kit.writer.is_held_back(&self.state, write)
    }

    /// Whether this repair may be made now. If not, go on without it: the pass runs again when it is due.
    pub fn may_repair(&self, repair: &RemoteRepair) -> bool {
        self.kit.writer.may_repair(&self.state, repair)
    }

    /// Takes note that a repair has been made.
    pub fn repaired(&self, repair: &RemoteRepair) {
        self.kit.writer.repaired(&self.state, repair);
    }

    /// Reason `FieldConflict`, with the object, the field and the other manager, for as long as another writer keeps
    /// undoing a repair that this key makes. Ask after the pass's writes.
    pub fn field_conflict(&self) -> Option<Failure> {
        let first = self.kit.writer.field_conflicts(&self.state).into_iter().next()?;
        Some(Failure::field_conflict(first.message))
    }

    /// Raises an Event, and logs it. Shadow mode does neither.
    pub fn event(&self, event: Event) {
        if !self.kit.is_shadow() && !self.kit.options.is_preview {
            self.kit.recorder.record(&self.state, event);
        }
    }

    /// Warns on each object that is fought over, and has the key run again when a repair is due.
    pub(super) fn follow_up_conflicts(&self) {
        for conflict in self.kit.writer.field_conflicts(&self.state) {
            if let Some(regarding) = conflict.regarding {
                self.event(
                    Event::warning(regarding, Reason::FieldConflict, conflict.message).once(),
                );
            }
        }
    }

    /// Fails, to be tried again soon, while caches may lack an object that was created for the owner with this UID.
    pub(super) fn check_creates_confirmed(&self, owner: &str) -> Result<(), Failure> {
        match self.kit.writer.has_unconfirmed_creates(owner) {
            false => Ok(()),
            true => Err(Failure::stale(
                "The API server has not said yet whether it created an object that this one owns",
            )),
        }
    }
}

/// Kinds that users name.
impl Pass {
    /// The kind of this name in this API version. If it is not served, the pass runs again once it is.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Kind, Unreadable> {
        self.kit.discovery.resolve(&self.state, api_version, kind).await
    }

    /// Every served version of a kind, the server's preferred one first; empty if there is none. The pass runs
    /// again when that changes.
    pub async fn resolve_versions(&self, group: &str, kind: &str) -> Result<Vec<Kind>, Unreadable> {
        self.kit.discovery.resolve_versions(&self.state, group, kind).await
    }

    /// Forgets what the server said of a kind's group. Call it when a call finds that the kind is not served after
    /// all: the server may have described the group just before it acted on a change.
    pub fn invalidate_discovery(&self, kind: &Kind) {
        self.kit.discovery.invalidate(kind);
    }

    /// The former name of [`invalidate_discovery`](Self::invalidate_discovery).
    #[deprecated(note = "renamed to `invalidate_discovery`")]
    pub fn doubt(&self, kind: &Kind) {
        self.invalidate_discovery(kind);
    }
}
