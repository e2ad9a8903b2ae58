//! The keys of one loop: each is idle, waiting for its turn or running, and never runs twice at once.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::pass::Memory;
use super::wake::Revision;
use crate::metrics::Counted;
use crate::object::Key;

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    slots: HashMap<Arc<Key>, u32>,
    items: HashMap<u32, Box<Item>>,
    next_slot: u32,
    ready: VecDeque<u32>,
    timers: BTreeSet<(Instant, u32)>,
    depth: Gauge,
}

struct Item {
    key: Arc<Key>,
    phase: Phase,
    /// Wakes before this time are gathered into one pass at it.
    not_before: Instant,
    /// Counts it in the queue's depth from a wake until its turn.
    due: Option<Counted>,
    memory: Memory,
}

enum Phase {
    Idle { until: Instant },
    Ready,
    Running { missed: Vec<Revision> },
}

/// A key whose turn has come.
pub(crate) struct Turn {
    pub slot: u32,
    pub key: Arc<Key>,
    pub memory: Memory,
}

/// What follows a pass.
pub(crate) struct Sequel {
    /// When to run again if nothing changes; `None` drops the key.
    pub delay: Option<Duration>,
    /// How long to gather wakes.
    pub rest: Duration,
    /// Changes that are no reason to run again.
    pub expected: BTreeSet<Revision>,
    pub memory: Memory,
}

impl Queue {
    pub fn new(depth: Gauge) -> Self {
        Self { state: Mutex::new(State { depth, ..State::default() }), changed: Notify::new() }
    }

    pub fn add(&self, key: &Key, revision: Revision) {
        let mut state = self.state.lock();
        let slot = state.slots.get(key).copied().unwrap_or_else(|| state.admit(key));
        state.wake(slot, revision);
        self.changed.notify_one();
    }

    pub fn wake(&self, slot: u32, revision: Revision) {
        self.state.lock().wake(slot, revision);
        self.changed.notify_one();
    }

    pub fn has_backlog(&self) -> bool {
        !self.state.lock().ready.is_empty()
    }

    /// Waits until [`take`](Self::take) has something to give.
    pub async fn readied(&self) {
        loop {
            let next_timer = {
                let mut state = self.state.lock();
                state.fire_timers();
                if !state.ready.is_empty() {
                    return;
                }
                state.timers.first().map(|(at, _)| *at)
            };
            match next_timer {
                Some(at) => drop(tokio::time::timeout_at(at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub fn take(&self) -> Option<Turn> {
        let mut state = self.state.lock();
        let slot = state.ready.pop_front()?;
        let item = state.items.get_mut(&slot)?;
        item.due = None;
        item.phase = Phase::Running { missed: Vec::new() };
        Some(Turn { slot, key: item.key.clone(), memory: std::mem::take(&mut item.memory) })
    }

    pub fn finish(&self, slot: u32, sequel: Sequel) {
        let state = &mut *self.state.lock();
        let Some(item) = state.items.get_mut(&slot) else { return };
        let Phase::Running { missed } = &item.phase else { return };
        let woken = missed.iter().any(|revision| !sequel.expected.contains(revision));
        let Some(delay) = (if woken { Some(sequel.rest) } else { sequel.delay }) else {
            let key = item.key.clone();
            state.items.remove(&slot);
            state.slots.remove(&key);
            return;
        };
        let now = Instant::now();
        item.not_before = now + sequel.rest;
        item.memory = sequel.memory;
        item.due = woken.then(|| Counted::new(state.depth.clone()));
        state.schedule(slot, now + delay);
        self.changed.notify_one();
    }
}

impl State {
    fn admit(&mut self, key: &Key) -> u32 {
        while self.items.contains_key(&self.next_slot) {
            self.next_slot = self.next_slot.wrapping_add(1);
        }
        let (slot, key, now) = (self.next_slot, Arc::new(key.clone()), Instant::now());
        let item = Item {
            key: key.clone(),
            phase: Phase::Idle { until: now },
            not_before: now,
            due: None,
            memory: Memory::default(),
        };
        self.slots.insert(key, slot);
        self.items.insert(slot, Box::new(item));
        slot
    }

    fn wake(&mut self, slot: u32, revision: Revision) {
        let Some(item) = self.items.get_mut(&slot) else { return };
        match &mut item.phase {
            Phase::Ready => {}
            Phase::Running { missed } if missed.last() == Some(&revision) => {}
            Phase::Running { missed } => missed.push(revision),
            Phase::Idle { until } => {
                let at = item.not_before.min(*until);
                self.timers.remove(&(*until, slot));
                item.due.get_or_insert_with(|| Counted::new(self.depth.clone()));
                self.schedule(slot, at);
            }
        }
    }

    fn schedule(&mut self, slot: u32, at: Instant) {
        let Some(item) = self.items.get_mut(&slot) else { return };
        if at <= Instant::now() {
            item.phase = Phase::Ready;
            self.ready.push_back(slot);
            item.due.get_or_insert_with(|| Counted::new(self.depth.clone()));
        } else {
            item.phase = Phase::Idle { until: at };
            self.timers.insert((at, slot));
        }
    }

    fn fire_timers(&mut self) {
        let now = Instant::now();
        while let Some(&(at, slot)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.schedule(slot, at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequel(delay: Option<Duration>, expected: &[Revision]) -> Sequel {
        Sequel {
            delay,
            rest: Duration::ZERO,
            expected: expected.iter().copied().collect(),
            memory: Memory::default(),
        }
    }

    #[test]
    fn a_change_during_a_pass_earns_one_more_unless_it_was_expected() {
        let (queue, key) = (Queue::new(Gauge::default()), Key::cluster("a"));
        let hour = Some(Duration::from_secs(3600));
        queue.add(&key, 1);
        queue.add(&key, 2);
        let turn = queue.take().unwrap();
        queue.add(&key, 3);
        assert!(queue.take().is_none(), "a key never runs twice at once");

        queue.finish(turn.slot, sequel(None, &[]));
        let turn = queue.take().expect("even a key that was to be dropped runs again");
        queue.wake(turn.slot, 4);
        queue.finish(turn.slot, sequel(hour, &[4]));
        assert!(queue.take().is_none());

        queue.wake(turn.slot, 5);
        queue.finish(queue.take().expect("a wake cuts the delay short").slot, sequel(None, &[]));
        let state = queue.state.lock();
        assert!(state.items.is_empty() && state.slots.is_empty() && state.timers.is_empty());
    }
}
