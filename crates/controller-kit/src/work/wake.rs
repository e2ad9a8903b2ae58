//! Who read what. Every read subscribes its pass to a topic, and a change wakes the topic's readers.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::pass::Pass;
use super::queue::Queue;

/// The hash of something that can be read.
pub(crate) type Topic = u64;

/// Identifies one change, so that a pass can tell its own writes from other people's. It is the
/// `resourceVersion` where there is one.
pub(crate) type Revision = u64;

/// The revision of a change that no pass made.
pub(crate) const OUTSIDE: Revision = 0;

/// A hash under a key that is drawn at start, so that users cannot craft collisions.
pub(crate) fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

/// A number that this process uses once, and that no `resourceVersion` reaches.
pub(crate) fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(u64::MAX);
    NEXT.fetch_sub(1, Ordering::Relaxed)
}

/// One key of one loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Work {
    pub queue: u32,
    pub slot: u32,
}

#[derive(Default)]
pub(crate) struct Wakes {
    readers: Mutex<BTreeSet<(Topic, Work)>>,
    pub queues: Mutex<Vec<Arc<Queue>>>,
}

impl Wakes {
    pub fn subscribe(&self, topic: Topic, work: Work) {
        self.readers.lock().insert((topic, work));
    }

    pub fn unsubscribe(&self, topics: impl IntoIterator<Item = Topic>, work: Work) {
        let mut readers = self.readers.lock();
        for topic in topics {
            readers.remove(&(topic, work));
        }
    }

    pub fn wake(&self, topics: &[Topic], revision: Revision) {
        let (readers, queues) = (self.readers.lock(), self.queues.lock());
        for &topic in topics {
            let of_topic = readers
                .range((topic, Work { queue: 0, slot: 0 })..)
                .take_while(|(t, _)| *t == topic);
            for (_, work) in of_topic {
                queues[work.queue as usize].wake(work.slot, revision);
            }
        }
    }

    /// Whether any pass is waiting for its turn.
    pub fn has_backlog(&self) -> bool {
        self.queues.lock().iter().any(|queue| queue.has_backlog())
    }
}

/// Wakes passes when something changes that is in no cache, such as a remote listing.
#[derive(Clone)]
pub struct Signal {
    id: u64,
    wakes: Arc<Wakes>,
}

impl Signal {
    pub(crate) fn new(wakes: Arc<Wakes>) -> Self {
        Self { id: unique(), wakes }
    }

    /// Has the pass run again at the next [`notify`](Self::notify) of an equal subject.
    pub fn listen(&self, pass: &Pass, subject: impl Hash) {
        pass.subscribe(hash((self.id, subject)));
    }

    /// Wakes the passes whose last run listened to this subject.
    pub fn notify(&self, subject: impl Hash) {
        self.wakes.wake(&[hash((self.id, subject))], OUTSIDE);
    }
}
