//! One run of a loop's body for one key.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api_types::condition::ConditionStatus;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::wake::{Revision, Topic, Work};
use crate::failure::{Class, Failure};
use crate::kit::Kit;
use crate::metrics::{Counted, labels};
use crate::object::Key;

/// How long a pass keeps its place among those in flight once it has said that it may be slow.
const PATIENCE: Duration = Duration::from_millis(100);
/// How many stale or unanswered tries in a row go unreported.
const QUIET_HICCUPS: u32 = 6;

type Held = Arc<dyn Any + Send + Sync>;

/// What a key keeps from one pass to the next. All of it can be lost without harm.
#[derive(Default)]
pub(crate) struct Memory {
    pub has_run: bool,
    pub failures: u32,
    pub hiccups: u32,
    pub topics: Box<[Topic]>,
    /// Hashes of things that need not be done or said again, sorted.
    pub notes: Box<[u64]>,
    /// Watches and fetched objects, which live while any key holds them.
    pub held: Box<[Held]>,
    pub counted: Box<[Counted]>,
}

/// What a pass has done so far.
#[derive(Default)]
pub(crate) struct Record {
    pub topics: BTreeSet<Topic>,
    pub notes: BTreeSet<u64>,
    pub held: BTreeMap<usize, Held>,
    pub counted: Vec<Counted>,
    pub written: BTreeSet<Revision>,
    /// Those of its writes that tell a further pass nothing.
    pub bookkeeping: BTreeSet<Revision>,
    pub again: Option<Duration>,
}

/// A pass: the handle through which a controller reads caches, writes and raises Events.
///
/// Whatever it reads through this handle, present or absent, runs it again on a change.
pub struct Pass {
    pub(crate) kit: Kit,
    pub(crate) key: Arc<Key>,
    pub(crate) work: Work,
    pub(crate) loop_name: &'static str,
    pub(crate) needs_lease: bool,
    pub(crate) before: Memory,
    pub(crate) record: Mutex<Record>,
    pub(crate) permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Pass {
    /// The process that it runs in.
    pub fn kit(&self) -> &Kit {
        &self.kit
    }

    /// What it is for.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// How many passes for this key have failed in a row, not counting transient failures.
    pub fn failures(&self) -> u32 {
        self.before.failures
    }

    /// Whether a failure belongs in a status or an Event. A transient one does only once it has lasted.
    pub fn should_report(&self, failure: &Failure) -> bool {
        match failure.class {
            Class::Syncing => false,
            Class::Hiccup => self.before.hiccups >= QUIET_HICCUPS,
            Class::Retry | Class::Wait => true,
        }
    }

    /// Counts this key in `flotilla_objects` until its next pass. A [`Reconciler`](crate::Reconciler) does it
    /// by itself.
    pub fn count_object(&self, kind: &str, ready: ConditionStatus) {
        let gauge = self
            .kit
            .metrics
            .objects
            .get_or_create_owned(&labels([("kind", kind), ("ready", ready.as_str())]));
        self.record.lock().counted.push(Counted::new(gauge));
    }

    /// Runs again after this long at the latest, however this pass ends.
    pub fn again_after(&self, delay: Duration) {
        let again = &mut self.record.lock().again;
        *again = Some(again.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// Waits for something that may be slow. Past 100 ms this pass stops counting towards `--concurrency`, so
    /// that it holds up no other.
    pub async fn patiently<T>(&self, slow: impl Future<Output = T>) -> T {
        let mut slow = pin!(slow);
        if let Ok(result) = tokio::time::timeout(PATIENCE, &mut slow).await {
            return result;
        }
        // The place is not taken back: waiting for one here could deadlock with a lock that the caller holds.
        self.permit.lock().take();
        slow.await
    }

    pub(crate) fn subscribe(&self, topic: Topic) {
        if self.record.lock().topics.insert(topic) {
            self.kit.wakes.subscribe(topic, self.work);
        }
    }

    pub(crate) fn hold(&self, thing: Held) {
        self.record.lock().held.insert(Arc::as_ptr(&thing).addr(), thing);
    }

    /// Whether this pass or the one before it left the note.
    pub(crate) fn recalls(&self, note: u64) -> bool {
        self.before.notes.binary_search(&note).is_ok() || self.record.lock().notes.contains(&note)
    }

    /// Leaves a note, and tells whether it is new.
    pub(crate) fn note(&self, note: u64) -> bool {
        let known = self.recalls(note);
        self.record.lock().notes.insert(note);
        !known
    }
}
