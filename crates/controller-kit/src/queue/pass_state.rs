//! The part of a running pass that caches and the writer use.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::key_state::{Kept, KeyState, Record};
use super::subscriptions::{Subscriber, Subscriptions, Topic};
use super::work_queue::Taken;
use super::worker::Worker;
use crate::base::{Key, hash};

/// How long a pass keeps its slot once it has said that it may be slow.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct PassState {
    pub key: Arc<Key>,
    pub subscriber: Subscriber,
    pub worker: Worker,
    pub needs_lease: bool,
    pub before: KeyState,
    pub record: Mutex<Record>,
    subscriptions: Arc<Subscriptions>,
}

impl PassState {
    pub fn new(
        queue_id: u32,
        taken: Taken,
        worker: Worker,
        needs_lease: bool,
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        let Taken { id, key, state: before } = taken;
        let subscriber = Subscriber { queue_id, key_id: id };
        Self {
            key,
            subscriber,
            worker,
            needs_lease,
            before,
            record: Mutex::default(),
            subscriptions,
        }
    }

    /// The state of a pass that is in no queue, so that nothing wakes it and it holds up no other.
    pub fn alone(key: Key) -> Self {
        let taken = Taken { id: 0, key: Arc::new(key), state: KeyState::default() };
        Self::new(0, taken, Worker::alone(), false, Arc::default())
    }

    /// Equal for all passes of one key in one loop.
    pub fn owner(&self) -> u64 {
        hash((self.subscriber.queue_id, &self.key))
    }

    pub fn subscribe(&self, topic: Topic) {
        if self.record.lock().topics.insert(topic) {
            self.subscriptions.subscribe(topic, self.subscriber);
        }
    }

    /// How many topics it has subscribed to so far.
    pub fn topic_count(&self) -> usize {
        self.record.lock().topics.len()
    }

    pub fn again_after(&self, delay: Duration) {
        let again = &mut self.record.lock().again;
        *again = Some(again.map_or(delay, |sooner| sooner.min(delay)));
    }

    pub async fn release_slot_if_slow<T>(&self, work: impl Future<Output = T>) -> T {
        self.worker.release_slot_after(PATIENCE, work).await
    }

    /// Keeps something alive until the key's next pass has ended.
    pub fn keep_alive(&self, thing: Kept) {
        self.record.lock().kept.insert(Arc::as_ptr(&thing).addr(), thing);
    }

    /// Whether this pass or the one before it left the note.
    pub fn recalls(&self, note: u64) -> bool {
        self.before.notes.binary_search(&note).is_ok() || self.has_noted(note)
    }

    /// Whether this pass left the note.
    pub fn has_noted(&self, note: u64) -> bool {
        self.record.lock().notes.contains(&note)
    }

    /// Leaves a note, and tells whether it is new.
    pub fn note(&self, note: u64) -> bool {
        let known = self.recalls(note);
        self.record.lock().notes.insert(note);
        !known
    }

    /// Ends the subscriptions that this pass did not renew, or all of them if the key is `forgotten`.
    pub fn finish(self, forgotten: bool) -> (KeyState, Record) {
        let mut record = self.record.into_inner();
        if forgotten {
            self.subscriptions.unsubscribe(std::mem::take(&mut record.topics), self.subscriber);
        }
        let unread = self.before.topics.iter().copied().filter(|t| !record.topics.contains(t));
        self.subscriptions.unsubscribe(unread, self.subscriber);
        (self.before, record)
    }
}
