//! The objects that a shard leaves out of a cache, because they seem to be another shard's.
//!
//! Enough is kept of each to notice a read that would have found it. That read fails as `Syncing`, the object is
//! fetched, and the reader runs again. So a wrong guess costs a request, and never makes an object seem absent.
//!
//! # Guarantees
//! - A fetched object is taken only if it is the version that the watch last reported. Any other is newer, and the
//!   watch is about to bring it.
//! - An object that is in the cache stays there until it is deleted.
//!
//! # Caveats
//! - One read of a namespace, or of all objects, has the cache keep those from then on. So does a read of an index that
//!   misses an object. If a namespace has any left out, the whole cache is listed again to get them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::index::{Group, IndexKey};
use crate::base::{Key, hash};

/// Past this many objects to fetch, a new list is cheaper.
const MAX_FETCHES: usize = 200;

/// What one list and watch has left out. Objects are known by the hashes of their keys.
#[derive(Default)]
pub(super) struct LeftOut {
    /// By the hashes of the namespace and of the key.
    versions: BTreeMap<(u64, u64), u64>,
    /// Only those that are in an index.
    indexed: HashMap<u64, Box<Indexed>>,
    index: BTreeSet<(IndexKey, u64)>,
    /// The index keys of those whose names are forgotten. They stay until the next list, even if their objects go.
    unnamed: HashSet<IndexKey>,
    /// Those that a read has asked for.
    wanted: BTreeSet<Key>,
    unfetched: Vec<Key>,
    /// The hashes of the groups whose objects are all kept.
    wanted_groups: HashSet<u64>,
    /// Whether a wanted group has objects that only a list can find.
    is_incomplete: bool,
}

fn place(key: &Key) -> (u64, u64) {
    (hash(&key.namespace), hash(key))
}

struct Indexed {
    key: Key,
    index_keys: Box<[IndexKey]>,
}

/// How to get what reads have asked for.
pub(super) enum Fetch {
    One(Key),
    List,
}

impl LeftOut {
    pub fn version(&self, key: &Key) -> Option<u64> {
        if self.versions.is_empty() { None } else { self.versions.get(&place(key)).copied() }
    }

    pub fn is_wanted(&self, key: &Key) -> bool {
        let groups = [Group::All, Group::Namespace(&key.namespace)];
        self.wanted.contains(key) || groups.into_iter().any(|group| self.wants(group))
    }

    pub fn wants(&self, group: Group) -> bool {
        !self.wanted_groups.is_empty() && self.wanted_groups.contains(&hash(group))
    }

    pub fn insert(&mut self, key: &Key, version: u64, index_keys: Box<[IndexKey]>) {
        let id = hash(key);
        self.versions.insert(place(key), version);
        if !index_keys.is_empty() {
            self.index.extend(index_keys.iter().map(|index_key| (*index_key, id)));
            self.indexed.insert(id, Box::new(Indexed { key: key.clone(), index_keys }));
        }
    }

    /// [`insert`](Self::insert) for an object that only a list can find by an index.
    pub fn insert_unnamed(&mut self, key: &Key, version: u64, index_keys: &[IndexKey]) {
        self.versions.insert(place(key), version);
        self.unnamed.extend(index_keys);
    }

    /// Returns the object's index keys, if it was left out.
    pub fn remove(&mut self, key: &Key) -> Option<Box<[IndexKey]>> {
        self.version(key)?;
        let id = hash(key);
        self.versions.remove(&place(key));
        self.wanted.remove(key);
        let index_keys = self.indexed.remove(&id).map(|found| found.index_keys).unwrap_or_default();
        for index_key in &index_keys {
            self.index.remove(&(*index_key, id));
        }
        Some(index_keys)
    }

    /// Forgets the objects, but not which are wanted.
    pub fn begin_list(&mut self) {
        let Self { wanted, wanted_groups, .. } = std::mem::take(self);
        *self = Self { wanted, wanted_groups, ..Self::default() };
    }

    pub fn finish_list(&mut self) {
        self.wanted.clear();
    }

    /// Asks for an object, and tells whether it is left out.
    pub fn want(&mut self, key: &Key) -> bool {
        let is_left_out = self.version(key).is_some();
        if is_left_out && self.wanted.insert(key.clone()) {
            self.unfetched.push(key.clone());
        }
        is_left_out
    }

    /// Asks for the objects of a group, and tells whether any is left out.
    pub fn want_group(&mut self, group: Group) -> bool {
        let is_missed = match group {
            Group::Indexed(index_key) if self.unnamed.contains(&index_key) => true,
            Group::Indexed(index_key) => return self.want_indexed(index_key),
            Group::All => !self.versions.is_empty(),
            Group::Namespace(name) => {
                let namespace = hash(name);
                self.versions.range((namespace, 0)..=(namespace, u64::MAX)).next().is_some()
            }
        };
        self.wanted_groups.insert(hash(group));
        self.is_incomplete |= is_missed;
        is_missed
    }

    /// Passes read a value of an index for each object, so only the values that miss are remembered.
    fn want_indexed(&mut self, index_key: IndexKey) -> bool {
        let found = self.index.range((index_key, 0)..=(index_key, u64::MAX));
        let keys =
            Vec::from_iter(found.filter_map(|(_, id)| Some(self.indexed.get(id)?.key.clone())));
        for key in &keys {
            self.want(key);
        }
        self.wanted_groups.extend(keys.first().map(|_| hash(Group::Indexed(index_key))));
        !keys.is_empty()
    }

    pub fn has_fetch(&self) -> bool {
        self.needs_list() || !self.unfetched.is_empty()
    }

    pub fn take_fetch(&mut self) -> Option<Fetch> {
        if self.needs_list() { Some(Fetch::List) } else { self.unfetched.pop().map(Fetch::One) }
    }

    fn needs_list(&self) -> bool {
        self.is_incomplete || self.unfetched.len() > MAX_FETCHES
    }
}
