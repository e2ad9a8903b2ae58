//! What an account holds, and which known clusters it certainly does not.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use flotilla_api_types::discovery::Filters;
use jiff::Timestamp;

use super::filter;
use crate::ocm::error::{Gap, RemoteError};
use crate::ocm::listing::{self, ItemKey, Pages};
use crate::ocm::subscription::{Item, Subscription};

/// The result of reading an account.
#[derive(Debug)]
pub struct Survey {
    /// The subscriptions that pass the filters, by external cluster ID.
    pub wanted: BTreeMap<String, Box<Subscription>>,
    /// The clusters whose items were skipped. Their objects stay.
    pub skipped: BTreeSet<String>,
    /// The known clusters that may be deleted. Empty unless the outcome is `Ok`.
    pub gone: Vec<String>,
    /// The items that are too damaged to tell from others.
    pub unidentified: HashSet<ItemKey>,
    /// `Ok` if the whole account was seen.
    pub outcome: Result<(), RemoteError>,
}

/// What a survey starts from.
pub struct Question<'a> {
    pub filters: &'a Filters,
    pub now: Timestamp,
    /// The clusters that the config owns. Ask before the listing, so that none of them is younger than it.
    pub known: Vec<String>,
    /// Unidentified items that were already there when every known cluster was accounted for.
    pub harmless: &'a HashSet<ItemKey>,
}

/// Lists the account, and lists it again if a deletion would rest on several pages.
pub async fn survey(source: &impl Pages, question: Question<'_>) -> Survey {
    let mut found = Findings::default();
    let first = listing::read(source, |key, item| found.add(key, item, &question)).await;
    let mut outcome = first.outcome;

    if outcome.is_ok() && first.pages > 1 && question.known.iter().any(|name| found.lacks(name)) {
        let second = listing::read(source, |key, item| found.add(key, item, &question)).await;
        outcome = second.outcome;
        // A steady total can hide an item: one before it leaves, and another arrives. The one that left is then in the
        // first listing and not in the second. Without such an item, the first listing missed nothing.
        if outcome.is_ok()
            && !first.seen.is_subset(&second.seen)
            && question.known.iter().any(|name| found.lacks(name))
        {
            outcome = Err(RemoteError::Incomplete(Gap::Shifted));
        }
    }

    let mut gone: Vec<String> =
        question.known.into_iter().filter(|name| found.lacks(name)).collect();
    let unexplained = gone.iter().any(|name| !found.dropped.contains(name));
    if outcome.is_ok() && unexplained && !found.unidentified.is_subset(question.harmless) {
        outcome = Err(RemoteError::Incomplete(Gap::Unidentified));
    }
    if outcome.is_err() {
        gone.clear();
    }
    found.skipped.retain(|name| !found.wanted.contains_key(name));
    Survey {
        wanted: found.wanted,
        skipped: found.skipped,
        gone,
        unidentified: found.unidentified,
        outcome,
    }
}

#[derive(Default)]
struct Findings {
    wanted: BTreeMap<String, Box<Subscription>>,
    skipped: BTreeSet<String>,
    /// The clusters that some item names and the filters drop.
    dropped: HashSet<String>,
    unidentified: HashSet<ItemKey>,
}

impl Findings {
    fn add(&mut self, key: &ItemKey, item: Item, question: &Question) {
        let Question { filters, now, .. } = *question;
        // An item without an `id` may have been counted twice, and so have taken another's place in the total.
        if item == Item::Unidentified || matches!(key, ItemKey::Text(..)) {
            self.unidentified.insert(key.clone());
        }
        match item {
            Item::Whole(item) if filter::passes(filters, &item, now) => self.want(item),
            Item::Whole(item) => _ = self.dropped.insert(item.external_cluster_id),
            Item::Skipped { external_cluster_id, status, last_telemetry } => {
                if filter::ruled_out(filters, &status, last_telemetry, now) {
                    self.dropped.insert(external_cluster_id);
                } else {
                    self.skipped.insert(external_cluster_id);
                }
            }
            Item::Unidentified | Item::NoCluster => {}
        }
    }

    /// Of several items for one cluster, the latest telemetry wins; the rest of the rank keeps ties from flapping.
    fn want(&mut self, item: Box<Subscription>) {
        fn rank(item: &Subscription) -> impl Ord {
            (item.last_telemetry, item.created, &item.cluster_id, &item.display_name)
        }
        match self.wanted.entry(item.external_cluster_id.clone()) {
            Entry::Vacant(place) => _ = place.insert(item),
            Entry::Occupied(mut place) if rank(&item) >= rank(place.get()) => {
                _ = place.insert(item)
            }
            Entry::Occupied(_) => {}
        }
    }

    fn lacks(&self, name: &str) -> bool {
        !self.wanted.contains_key(name) && !self.skipped.contains(name)
    }
}
