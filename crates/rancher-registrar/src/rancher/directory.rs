//! What is known of a Rancher's entries: the last complete listing, and on top of it the replies that it is too
//! old to show.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use jiff::Timestamp;

use super::packed::{Fields, Packed};
use super::wire::Entry;
use crate::hash::hash;

/// A Rancher's entries, indexed by ID, mark and name.
#[derive(Debug, Default)]
pub struct Directory {
    /// The listing's place in the order in which listings were begun; 0 before the first.
    serial: u64,
    begun: Timestamp,
    entries: HashMap<Rc<str>, Fields>,
    by_mark: Index,
    by_name: Index,
    newer: HashMap<String, NewerReply>,
}

/// Why an entry is known better than the listing knows it.
#[derive(Debug)]
struct NewerReply {
    /// The last listing that had been begun when the reply came.
    serial: u64,
    /// For a new entry that no listing has shown yet: listings begun before this time may miss it.
    hidden_until: Option<Timestamp>,
}

/// IDs by the hash of a text.
type Index = BTreeSet<(u64, Rc<str>)>;

impl Directory {
    /// The place of the listing in the order in which listings were begun.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// When the listing was begun.
    pub fn begun(&self) -> Timestamp {
        self.begun
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// The entry with this ID, be it removed.
    pub fn get(&self, id: &str) -> Option<Entry> {
        self.entries.get(id).map(|fields| fields.unpack(id))
    }

    /// Packs an entry of a listing. One that has not changed takes no further memory.
    pub fn pack(&self, entry: Entry) -> Packed {
        let packed = Packed::from(entry);
        match self.entries.get_key_value(&packed.id) {
            Some((id, fields)) if *fields == packed.fields => {
                Packed { id: id.clone(), fields: fields.clone() }
            }
            _ => packed,
        }
    }

    /// Whether the entry is known only from the reply to its creation.
    pub fn is_unlisted(&self, id: &str) -> bool {
        self.newer.get(id).is_some_and(|reply| reply.hidden_until.is_some())
    }

    /// The entries, not removed, that bear this Cluster's mark.
    pub fn marked(&self, uid: &str) -> impl Iterator<Item = Entry> {
        self.under(&self.by_mark, hash(uid)).filter(move |entry| entry.mark() == Some(uid))
    }

    /// An entry, not removed, with this name in any letter case.
    pub fn named(&self, name: &str) -> Option<Entry> {
        let name = name.to_lowercase();
        self.under(&self.by_name, hash(&name)).find(|entry| entry.name.to_lowercase() == name)
    }

    fn under(&self, index: &Index, key: u64) -> impl Iterator<Item = Entry> {
        let found = index.range((key, Rc::default())..).take_while(move |(at, _)| *at == key);
        found.filter_map(|(_, id)| self.get(id))
    }

    /// Takes in a reply that came after listing `serial` was begun. `hidden_until` is for a new entry.
    pub fn record_reply(&mut self, entry: Entry, serial: u64, hidden_until: Option<Timestamp>) {
        let unlisted = !self.entries.contains_key(entry.id.as_str());
        let before = self.newer.get(&entry.id).and_then(|reply| reply.hidden_until);
        let hidden_until = before.or(hidden_until.filter(|_| unlisted));
        self.newer.insert(entry.id.clone(), NewerReply { serial, hidden_until });
        self.insert(entry.into());
    }

    /// Takes in a complete listing, and returns the marks of the entries that it changed.
    pub fn replace(
        &mut self,
        listed: impl IntoIterator<Item: Into<Packed>>,
        serial: u64,
        begun: Timestamp,
    ) -> HashSet<String> {
        (self.serial, self.begun) = (serial, begun);
        let listed = listed.into_iter().map(Into::into);
        let mut listed: HashMap<_, _> = listed.map(|Packed { id, fields }| (id, fields)).collect();
        self.newer.retain(|id, reply| {
            if listed.contains_key(id.as_str()) {
                reply.hidden_until = None;
            }
            serial <= reply.serial || reply.hidden_until.is_some_and(|until| begun < until)
        });

        let outdated = |id: &&Rc<str>| {
            !self.newer.contains_key(&***id) && listed.get(*id) != self.entries.get(*id)
        };
        let changed: HashSet<Rc<str>> =
            self.entries.keys().chain(listed.keys()).filter(outdated).cloned().collect();
        let mut marks = HashSet::new();
        for id in changed {
            let old = self.remove(&id);
            let new = listed.remove(&id).map(|fields| self.insert(Packed { id, fields }));
            marks.extend([old, new].iter().flatten().filter_map(Entry::mark).map(str::to_owned));
        }
        marks
    }

    fn insert(&mut self, Packed { id, fields }: Packed) -> Entry {
        self.remove(&id);
        let new = fields.unpack(&id);
        if !new.is_removed() {
            self.by_mark.extend(new.mark().map(|mark| (hash(mark), id.clone())));
            self.by_name.insert((hash(new.name.to_lowercase()), id.clone()));
        }
        self.entries.insert(id, fields);
        new
    }

    fn remove(&mut self, id: &Rc<str>) -> Option<Entry> {
        let old = self.entries.remove(id)?.unpack(id);
        self.by_mark.remove(&(hash(old.mark().unwrap_or_default()), id.clone()));
        self.by_name.remove(&(hash(old.name.to_lowercase()), id.clone()));
        Some(old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, entry, removed};

    fn marks(changed: HashSet<String>) -> Vec<String> {
        changed.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn a_listing_wakes_only_the_owners_of_what_changed() {
        let mut directory = Directory::default();
        directory.replace(vec![entry("1", "a"), entry("2", "b"), entry("3", "c")], 1, at(0));
        let changed =
            directory.replace(vec![entry("1", "a"), entry("2", "d"), entry("4", "e")], 2, at(60));
        assert_eq!(marks(changed), ["b", "c", "d", "e"]);
        assert_eq!((directory.marked("b").count(), directory.marked("d").count()), (0, 1));
    }

    #[test]
    fn a_removed_entry_has_neither_owner_nor_name() {
        let mut directory = Directory::default();
        directory.replace(vec![entry("1", "a"), removed(entry("2", "a"))], 1, at(0));
        assert_eq!(directory.marked("a").count(), 1);
        assert!(directory.named("NAME-1").is_some() && directory.named("name-2").is_none());
    }

    #[test]
    fn a_reply_outranks_a_listing_begun_before_it() {
        let mut directory = Directory::default();
        directory.record_reply(entry("1", "new"), 2, None);
        directory.replace(vec![entry("1", "old")], 2, at(0));
        assert_eq!(directory.get("1").unwrap().mark(), Some("new"));
        directory.replace(vec![entry("1", "later")], 3, at(1));
        assert_eq!(directory.get("1").unwrap().mark(), Some("later"));
    }

    #[test]
    fn a_new_entry_may_stay_hidden_for_a_while_but_not_vanish_once_listed() {
        let mut directory = Directory::default();
        directory.record_reply(entry("1", "a"), 1, Some(at(60)));
        directory.record_reply(entry("2", "b"), 1, Some(at(60)));
        directory.replace(vec![entry("2", "b")], 2, at(58));
        assert!(directory.is_unlisted("1") && !directory.is_unlisted("2"));
        assert_eq!(marks(directory.replace(None::<Entry>, 3, at(59))), ["b"]);
        assert_eq!(marks(directory.replace(None::<Entry>, 4, at(60))), ["a"]);
    }
}
