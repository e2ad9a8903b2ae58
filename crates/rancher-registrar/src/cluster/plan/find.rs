//! Which entry is a Cluster's, and when it is safe to believe that there is none.

use jiff::Timestamp;

use super::record::Record;
use crate::rancher::{Directory, Entry};

/// What is known of a Cluster, to look for its entry with.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    pub uid: &'a str,
    /// The ID in its Registration. It chooses among marked entries and proves nothing.
    pub recorded: Option<&'a str>,
    /// What its annotations say.
    pub record: Option<&'a Record>,
    /// A listing begun before this time may miss an entry that was asked for.
    pub create_pending_until: Option<Timestamp>,
}

/// The entry of a living Cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Ours(Entry),
    /// There may be one that cannot be seen yet.
    CreatePending,
    /// The recorded one, with this ID, is gone or has lost the mark.
    Removed(String),
    /// There is none, and none is recorded.
    Nothing,
}

/// What a deleted Cluster leaves in Rancher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    /// These entries bear its mark.
    Delete(Vec<String>),
    /// There may be one that cannot be seen yet.
    CreatePending,
    Nothing,
}

impl Search<'_> {
    /// Of several marked entries the recorded one is used, else the oldest.
    pub fn find(&self, directory: &Directory) -> Found {
        let age = |entry: &Entry| entry.created.parse().unwrap_or(Timestamp::MAX);
        let best = directory.marked(self.uid).min_by_key(|entry| {
            (Some(entry.id.as_str()) != self.recorded, age(entry), entry.id.clone())
        });
        match best {
            Some(entry) => Found::Ours(entry),
            None if self.create_pending(directory) => Found::CreatePending,
            None => self.lost_id().map_or(Found::Nothing, |id| Found::Removed(id.to_owned())),
        }
    }

    /// The entry that the Cluster has lost, given that none bears its mark. A restored Cluster has yet to get the
    /// mark, unless it had lost it before the backup.
    pub fn lost_id(&self) -> Option<&str> {
        match self.record.filter(|record| record.is_restored(self.uid)) {
            Some(record) if record.lost => self.recorded.or(Some(&record.id)),
            Some(record) => self.recorded.filter(|id| *id != record.id),
            None => self.recorded,
        }
    }

    pub fn removal(&self, directory: &Directory) -> Removal {
        let ids: Vec<String> = directory.marked(self.uid).map(|entry| entry.id).collect();
        // Rancher answers 404 for a new entry that its creator cannot see yet, which would pass for success.
        if ids.iter().any(|id| directory.is_unlisted(id)) {
            Removal::CreatePending
        } else if !ids.is_empty() {
            Removal::Delete(ids)
        } else if self.create_pending(directory) {
            Removal::CreatePending
        } else {
            Removal::Nothing
        }
    }

    fn create_pending(&self, directory: &Directory) -> bool {
        let seen = self.recorded.is_some_and(|id| directory.get(id).is_some());
        !seen && self.create_pending_until.is_some_and(|until| directory.begun() < until)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::fixtures::{at, entry, listing, record, removed};

    fn search(recorded: Option<&str>, create_pending_until: Option<i64>) -> Search<'_> {
        Search {
            uid: "me",
            recorded,
            record: None,
            create_pending_until: create_pending_until.map(at),
        }
    }

    #[test]
    fn the_recorded_entry_is_used_else_the_oldest() {
        let made = |id, second| Entry { created: at(second).to_string(), ..entry(id, "me") };
        let directory =
            listing(vec![made("a", 30), made("b", 10), entry("0", "me"), entry("d", "other")], 0);
        for (recorded, expected) in
            [(None, made("b", 10)), (Some("a"), made("a", 30)), (Some("d"), made("b", 10))]
        {
            assert_eq!(search(recorded, None).find(&directory), Found::Ours(expected));
        }
    }

    #[test]
    fn absence_takes_a_listing_begun_after_the_attempt_or_a_sight_of_the_entry() {
        let directory = listing(vec![removed(entry("gone", "me")), entry("unmarked", "")], 100);
        for (recorded, pending, found, removal) in [
            (None, None, Found::Nothing, Removal::Nothing),
            (None, Some(100), Found::Nothing, Removal::Nothing),
            (None, Some(101), Found::CreatePending, Removal::CreatePending),
            (Some("x"), Some(101), Found::CreatePending, Removal::CreatePending),
            (Some("x"), Some(100), Found::Removed("x".into()), Removal::Nothing),
            (Some("gone"), Some(101), Found::Removed("gone".into()), Removal::Nothing),
            (Some("unmarked"), Some(101), Found::Removed("unmarked".into()), Removal::Nothing),
        ] {
            let search = search(recorded, pending);
            assert_eq!(
                (search.find(&directory), search.removal(&directory)),
                (found, removal),
                "{search:?}"
            );
        }
    }

    #[test]
    fn a_removal_survives_a_restore_and_a_restore_is_no_removal() {
        let lost = |uid| Record { lost: true, ..record("x", uid) };
        for (record, recorded, expected) in [
            (record("x", "old"), None, Found::Nothing),
            (record("x", "old"), Some("x"), Found::Nothing),
            (lost("old"), None, Found::Removed("x".into())),
            (lost("me"), Some("x"), Found::Removed("x".into())),
            (lost("me"), None, Found::Nothing),
        ] {
            let search = Search { record: Some(&record), ..search(recorded, None) };
            assert_eq!(search.find(&listing(vec![entry("x", "old")], 0)), expected, "{search:?}");
        }
    }

    #[test]
    fn a_new_entry_is_used_at_once_but_deleted_only_once_listed() {
        let mut directory = listing(vec![], 0);
        directory.record_reply(entry("new", "me"), 1, Some(at(60)));
        assert_eq!(search(None, None).find(&directory), Found::Ours(entry("new", "me")));
        assert_eq!(search(None, None).removal(&directory), Removal::CreatePending);
        directory.replace(vec![entry("new", "me"), entry("second", "me")], 2, at(1));
        assert_eq!(
            search(None, None).removal(&directory),
            Removal::Delete(vec!["new".into(), "second".into()])
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_recorded_only_marked_entries_are_used_and_all_are_deleted(
            listings in prop::collection::vec(prop::collection::btree_map("[a-e]", ("(me|other|)", any::<bool>()), 0..5), 1..4),
            recorded in prop::option::of("[a-f]"),
            pending in prop::option::of(0..5_i64),
        ) {
            let mut directory = Directory::default();
            for (shown, serial) in listings.iter().zip(1..) {
                let entries = shown.iter().map(|(id, (mark, gone))| if *gone { removed(entry(id, mark)) } else { entry(id, mark) });
                directory.replace(entries, serial, at(serial as i64));
                let ours: Vec<String> = shown.iter().filter(|(_, (mark, gone))| mark == "me" && !gone).map(|(id, _)| id.clone()).collect();
                let search = search(recorded.as_deref(), pending);
                match (search.find(&directory), search.removal(&directory)) {
                    (Found::Ours(used), Removal::Delete(ids)) => prop_assert!(ours.contains(&used.id) && ids == ours),
                    (Found::Ours(_), _) | (_, Removal::Delete(_)) => prop_assert!(false, "finding and removing disagree"),
                    _ => prop_assert!(ours.is_empty()),
                }
            }
        }
    }
}
