//! What one pass over a Cluster leaves for the next. Losing it costs time and calls, and nothing else.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use flotilla_api_types::capi::Cluster;
use flotilla_controller_kit::object::{RECONCILE_AT, annotation};
use flotilla_controller_kit::{Key, backoff};
use jiff::Timestamp;

use super::remove::Farewell;
use crate::FIRST_RETRY;
use crate::link::Ticket;
use crate::reason::Reason;

#[derive(Default)]
pub struct Memo {
    uid: String,
    reconcile_at: Option<String>,
    /// A person has asked for a pass, which should not rest on an old listing.
    pub forced: bool,
    pub ticket: Option<Ticket>,
    /// `createAttemptedAt`, in case the Registration is deleted meanwhile.
    pub attempted: Option<Timestamp>,
    /// Rancher has just said that the name is taken.
    pub name_taken: bool,
    /// When Rancher was last given cause to add a registration token.
    pub token_due_since: Option<Instant>,
    /// The one try at adopting the entry of a Cluster that was already being deleted.
    pub adoption_tried: bool,
    /// What has become of a deleted Cluster's entry so far.
    pub farewell: Option<Farewell>,
    /// The last warning, for a Cluster that has no Registration to remember it.
    pub warned: Option<String>,
    last_failure: Option<Reason>,
    failures: u32,
}

impl Memo {
    pub fn succeeded(&mut self) {
        (self.last_failure, self.failures, self.warned) = (None, 0, None);
    }

    /// Counts a failure, and returns the wait before the next try. It starts over when the reason changes.
    pub fn failed(&mut self, reason: Option<Reason>, period: Duration) -> Duration {
        self.failures =
            if self.last_failure == reason { self.failures.saturating_add(1) } else { 1 };
        self.last_failure = reason;
        if reason.is_some_and(Reason::is_watched) {
            period
        } else {
            backoff(FIRST_RETRY, self.failures, period)
        }
    }

    /// Whether the last pass met another entry of the name, or another agent.
    pub fn is_in_conflict(&self) -> bool {
        matches!(self.last_failure, Some(Reason::NameConflict | Reason::AgentConflict))
    }

    /// Whether the last pass could not reach the workload cluster.
    pub fn was_unreachable(&self) -> bool {
        self.last_failure == Some(Reason::WorkloadUnreachable)
    }
}

#[derive(Default)]
pub struct Memos(RefCell<HashMap<Key, Memo>>);

impl Memos {
    /// The memo of this very Cluster, and not of an earlier one with its name.
    pub fn take(&self, key: &Key, cluster: &Cluster) -> Memo {
        let reconcile_at = annotation(&cluster.metadata, RECONCILE_AT).map(str::to_owned);
        match self.0.borrow_mut().remove(key).filter(|memo| memo.uid == cluster.uid()) {
            Some(memo) => Memo {
                forced: memo.forced || memo.reconcile_at != reconcile_at,
                reconcile_at,
                ..memo
            },
            None => Memo { uid: cluster.uid().to_owned(), reconcile_at, ..Memo::default() },
        }
    }

    pub fn keep(&self, key: &Key, memo: Memo) {
        self.0.borrow_mut().insert(key.clone(), memo);
    }

    pub fn forget(&self, key: &Key) {
        self.0.borrow_mut().remove(key);
    }
}
