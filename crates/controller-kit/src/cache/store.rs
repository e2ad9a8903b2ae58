//! The objects of one cache, fed by its watch and by this process's own writes.
//!
//! A write's reply is stored at once, so no pass acts on a view older than its own last write. Until the watch has
//! caught up with that write, its older events about the object are passed over.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::Unreadable;
use super::entry::{Entry, Identity};
use super::packed::Packer;
use super::watch::Watch;
use crate::object::{Key, Kind};
use crate::work::looping::Mapper;
use crate::work::queue::Queue;
use crate::work::wake::{OUTSIDE, Revision, Topic, Wakes, hash, unique};

pub(crate) struct Store {
    id: u64,
    pub(super) watch: Watch,
    pub(super) packer: Packer,
    wakes: Arc<Wakes>,
    pub(super) state: Mutex<State>,
    pub(super) changed: Notify,
    /// Tells the watches that their parts are outdated.
    pub(super) relist: Notify,
}

/// A loop that takes its keys from a cache.
pub(crate) struct Feed {
    pub queue: Arc<Queue>,
    pub keys: Option<Mapper>,
}

pub(super) struct State {
    /// The version in use.
    pub kind: Kind,
    pub entries: BTreeMap<Arc<Key>, Entry>,
    pub filed: BTreeSet<(u64, Arc<Key>)>,
    /// One for each watched namespace, or a single one named `""`.
    pub parts: BTreeMap<String, Part>,
    feeds: Vec<Feed>,
}

/// What one list and watch knows.
#[derive(Default)]
pub(super) struct Part {
    pub phase: Phase,
    pub freshness: Freshness,
    seen: Revision,
    /// Our writes that the watch has yet to report.
    ahead: HashMap<Key, Vec<Revision>>,
    /// The UIDs of objects that we removed and whose removal the watch has yet to report.
    buried: HashSet<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Syncing,
    Synced,
    NotServed,
    Forbidden,
    Failing(String),
}

/// Whether a part has been listed since it was last [outdated](Store::outdate).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Freshness {
    #[default]
    Current,
    Outdated,
    Relisting,
}

/// What a read can depend on.
#[derive(Clone, Copy, Hash)]
pub(super) enum Subject<'a> {
    Phase,
    Object(&'a Key),
    /// The objects of a group, and their content.
    Content(Group<'a>),
    /// Only which objects are in a group.
    Members(Group<'a>),
}

#[derive(Clone, Copy, Hash)]
pub(super) enum Group<'a> {
    All,
    Namespace(&'a str),
    Filing(u64),
}

impl State {
    fn part_mut(&mut self, namespace: &str) -> Option<&mut Part> {
        let name = if self.parts.contains_key("") { "" } else { namespace };
        self.parts.get_mut(name)
    }

    /// Whether one namespace can be read, or all that are watched.
    pub fn readable(&self, namespace: Option<&str>) -> Result<(), Unreadable> {
        let resource = || self.kind.resource();
        let mut parts = self
            .parts
            .iter()
            .filter(|(name, _)| name.is_empty() || namespace.is_none_or(|n| n == *name));
        let first = parts.next().ok_or_else(|| Unreadable::OutOfScope {
            resource: resource(),
            namespace: namespace.unwrap_or_default().to_owned(),
        })?;
        std::iter::once(first).chain(parts).try_for_each(|(_, part)| match &part.phase {
            Phase::Synced => Ok(()),
            Phase::Syncing => Err(Unreadable::Syncing { resource: resource() }),
            Phase::NotServed => {
                Err(Unreadable::not_served(&self.kind.api_version, &self.kind.kind))
            }
            Phase::Forbidden => Err(Unreadable::Forbidden {
                group: self.kind.group().to_owned(),
                plural: self.kind.plural.clone(),
            }),
            Phase::Failing(cause) => {
                Err(Unreadable::Failing { resource: resource(), cause: cause.clone() })
            }
        })
    }

    pub fn group<'a>(
        &'a self,
        group: Group<'a>,
    ) -> Box<dyn Iterator<Item = (&'a Arc<Key>, &'a Entry)> + 'a> {
        match group {
            Group::All => Box::new(self.entries.iter()),
            Group::Namespace(namespace) => {
                let from = self.entries.range::<Key, _>(Key::new(namespace, "")..);
                Box::new(from.take_while(move |(key, _)| key.namespace == namespace))
            }
            Group::Filing(filing) => {
                let from = self
                    .filed
                    .range((filing, Arc::default())..)
                    .take_while(move |(found, _)| *found == filing);
                Box::new(from.filter_map(|(_, key)| self.entries.get_key_value(key)))
            }
        }
    }

    fn keys_of_part(&self, part: &str) -> Vec<Arc<Key>> {
        let group = if part.is_empty() { Group::All } else { Group::Namespace(part) };
        self.group(group).map(|(key, _)| key.clone()).collect()
    }
}

impl Store {
    pub(super) fn new(watch: Watch, parts: &[String], wakes: Arc<Wakes>) -> Self {
        let state = State {
            kind: watch.preferred().clone(),
            entries: BTreeMap::new(),
            filed: BTreeSet::new(),
            parts: parts.iter().map(|name| (name.clone(), Part::default())).collect(),
            feeds: Vec::new(),
        };
        let (state, packer) = (Mutex::new(state), Packer::default());
        Self {
            id: unique(),
            watch,
            packer,
            wakes,
            state,
            changed: Notify::new(),
            relist: Notify::new(),
        }
    }

    pub(super) fn topic(&self, subject: Subject) -> Topic {
        hash((self.id, subject))
    }

    pub(crate) fn feed(&self, feed: Feed) {
        let mut state = self.state.lock();
        for (key, entry) in &state.entries {
            feed.offer(key, entry, OUTSIDE);
        }
        state.feeds.push(feed);
    }

    pub(super) fn phase(&self, part: &str) -> Phase {
        self.state.lock().parts.get(part).map(|part| part.phase.clone()).unwrap_or_default()
    }

    /// Tells whether the phase is new.
    pub(super) fn set_phase(&self, part: &str, phase: Phase) -> bool {
        let mut state = self.state.lock();
        if phase == Phase::NotServed {
            for key in state.keys_of_part(part) {
                self.put(&mut state, &key, None, OUTSIDE);
            }
        }
        let is_new = state
            .parts
            .get_mut(part)
            .is_some_and(|p| std::mem::replace(&mut p.phase, phase.clone()) != phase);
        if is_new {
            self.wakes.wake(&[self.topic(Subject::Phase)], OUTSIDE);
            self.changed.notify_waiters();
        }
        is_new
    }

    /// Has every part listed again.
    pub(super) fn outdate(&self) {
        self.state.lock().parts.values_mut().for_each(|part| part.freshness = Freshness::Outdated);
        self.relist.notify_waiters();
    }

    pub(super) fn freshness(&self, part: &str) -> Freshness {
        self.state.lock().parts.get(part).map(|part| part.freshness).unwrap_or_default()
    }

    /// Whether no part that can be read is waiting to be listed again.
    pub(super) fn has_caught_up(&self) -> bool {
        let is_behind =
            |part: &Part| part.phase == Phase::Synced && part.freshness != Freshness::Current;
        !self.state.lock().parts.values().any(is_behind)
    }

    /// A list is about to be asked for, and will show every write that has been answered so far.
    pub(super) fn begin_list(&self, part: &str) {
        let mut state = self.state.lock();
        self.doubt_own_writes(&state, part);
        if let Some(part) = state.parts.get_mut(part) {
            let freshness = match part.freshness {
                Freshness::Current => Freshness::Current,
                Freshness::Outdated | Freshness::Relisting => Freshness::Relisting,
            };
            *part = Part { phase: part.phase.clone(), freshness, ..Part::default() };
        }
    }

    /// The reply to one of our writes may have carried somebody else's change, which its readers took for ours. The
    /// watch would have told them; a list does not.
    fn doubt_own_writes(&self, state: &State, part: &str) {
        for key in state.parts.get(part).into_iter().flat_map(|part| part.ahead.keys()) {
            if let Some(entry) = state.entries.get(key) {
                self.announce(state, key, Some(entry), Some(entry), OUTSIDE);
            }
        }
    }

    /// Takes a whole list at once, so that no pass sees one half of it new and the other old.
    pub(super) fn finish_list(
        &self,
        name: &str,
        kind: &Kind,
        mut listed: BTreeMap<Key, Entry>,
        revision: Revision,
    ) {
        let mut state = self.state.lock();
        self.doubt_own_writes(&state, name);
        let Some(part) = state.parts.get_mut(name) else { return };
        part.seen = revision;
        if part.freshness == Freshness::Relisting {
            part.freshness = Freshness::Current;
            self.changed.notify_waiters();
        }
        part.ahead.retain(|_, own| {
            own.retain(|own| *own > revision);
            !own.is_empty()
        });
        let uids: HashSet<u64> = listed
            .values()
            .map(|entry| entry.uid)
            .filter(|uid| part.buried.contains(uid))
            .collect();
        part.buried = uids;
        let newer: HashSet<Key> = part.ahead.keys().cloned().collect();
        listed.retain(|key, entry| !part.buried.contains(&entry.uid) && !newer.contains(key));

        if std::mem::replace(&mut state.kind, kind.clone()) != *kind {
            self.wakes.wake(&[self.topic(Subject::Phase)], OUTSIDE);
        }
        for key in state.keys_of_part(name) {
            if !listed.contains_key(&key) && !newer.contains(&key) {
                self.put(&mut state, &key, None, OUTSIDE);
            }
        }
        for (key, entry) in listed {
            self.put(&mut state, &key, Some(entry), OUTSIDE);
        }
    }

    /// The entry for a listed object, which is the stored one if that has not changed.
    pub(super) fn listed(&self, kind: &Kind, identity: &Identity, raw: &[u8]) -> Entry {
        let state = self.state.lock();
        let is_same = |entry: &&Entry| {
            state.kind == *kind
                && entry.revision != 0
                && (entry.revision, entry.uid) == (identity.revision(), hash(&identity.uid))
        };
        let stored = state.entries.get(&identity.key()).filter(is_same).cloned();
        stored.unwrap_or_else(|| Entry::parse(self, kind, identity, raw))
    }

    pub(super) fn bookmark(&self, part: &str, revision: Revision) {
        if let Some(part) = self.state.lock().parts.get_mut(part) {
            part.seen = revision;
        }
    }

    /// Takes a watch event; `raw` is `None` for a deletion.
    pub(super) fn event(&self, kind: &Kind, identity: &Identity, raw: Option<&[u8]>) {
        let (key, revision, uid) = (identity.key(), identity.revision(), hash(&identity.uid));
        let mut state = self.state.lock();
        let Some(part) = state.part_mut(&key.namespace) else { return };
        part.seen = revision;
        let was_buried =
            if raw.is_none() { part.buried.remove(&uid) } else { part.buried.contains(&uid) };
        if let Some(own) = part.ahead.get_mut(&key) {
            let is_own = own.contains(&revision);
            own.retain(|own| *own > revision);
            let is_older = !own.is_empty();
            if !is_older {
                part.ahead.remove(&key);
            }
            if is_own && raw.is_some() {
                return;
            }
            if is_older {
                // Somebody's change arrived inside the reply to our write, where its readers took it for ours.
                if let Some(entry) = state.entries.get(&key) {
                    self.announce(&state, &key, Some(entry), Some(entry), OUTSIDE);
                }
                return;
            }
        }
        if !was_buried {
            let entry = raw.map(|raw| Entry::parse(self, kind, identity, raw));
            self.put(&mut state, &key, entry, revision);
        }
    }

    /// Takes the reply to one of our writes.
    pub(super) fn written(&self, kind: &Kind, object: &Value) {
        let identity = Identity::of(object);
        let (key, revision) = (identity.key(), identity.revision());
        let mut state = self.state.lock();
        let is_behind = state.entries.get(&key).is_none_or(|entry| entry.revision < revision);
        let is_legible = self.watch.metadata_only || state.kind == *kind;
        let Some(part) =
            state.part_mut(&key.namespace).filter(|part| part.seen < revision && is_behind)
        else {
            return;
        };
        if !self.watch.selects(object) {
            drop(state);
            self.removed(&key, &identity.uid, revision);
        } else if is_legible {
            part.buried.remove(&hash(&identity.uid));
            part.ahead.entry(key.clone()).or_default().push(revision);
            let object = match self.watch.metadata_only {
                true => Value::from_iter([("metadata", object["metadata"].clone())]),
                false => object.clone(),
            };
            let entry = Entry::new(self, &state.kind, &identity, object);
            self.put(&mut state, &key, Some(entry), revision);
        }
    }

    /// Takes note that one of our writes removed an object.
    pub(super) fn removed(&self, key: &Key, uid: &str, revision: Revision) {
        let (mut state, uid) = (self.state.lock(), hash(uid));
        if state.entries.get(key).is_some_and(|entry| entry.uid == uid)
            && let Some(part) = state.part_mut(&key.namespace)
        {
            part.buried.insert(uid);
            self.put(&mut state, key, None, revision);
        }
    }

    fn put(&self, state: &mut State, key: &Key, mut new: Option<Entry>, revision: Revision) {
        let (key, old) = match state.entries.remove_entry(key) {
            Some((key, old)) => (key, Some(old)),
            None => (Arc::new(key.clone()), None),
        };
        // An object that can no longer be read must not seem to have let go of what it held.
        if let (Some(old), Some(new)) = (&old, &mut new)
            && !new.whole
            && new.uid == old.uid
        {
            new.filings.clone_from(&old.filings);
        }
        if old.as_ref().map(|entry| entry.content) != new.as_ref().map(|entry| entry.content) {
            for filing in old.iter().flat_map(|entry| &entry.filings) {
                state.filed.remove(&(*filing, key.clone()));
            }
            state.filed.extend(
                new.iter().flat_map(|entry| &entry.filings).map(|filing| (*filing, key.clone())),
            );
            self.announce(state, &key, old.as_ref(), new.as_ref(), revision);
        }
        if let Some(new) = new {
            state.entries.insert(key, new);
        }
    }

    fn announce(
        &self,
        state: &State,
        key: &Key,
        old: Option<&Entry>,
        new: Option<&Entry>,
        revision: Revision,
    ) {
        let mut subjects = vec![Subject::Object(key)];
        for group in [Group::All, Group::Namespace(&key.namespace)] {
            subjects.push(Subject::Content(group));
            subjects.extend((old.is_some() != new.is_some()).then_some(Subject::Members(group)));
        }
        for (side, other) in [(old, new), (new, old)] {
            let Some(side) = side else { continue };
            for filing in &side.filings {
                let stays = other.is_some_and(|other| other.filings.contains(filing));
                subjects.push(Subject::Content(Group::Filing(*filing)));
                subjects.extend((!stays).then_some(Subject::Members(Group::Filing(*filing))));
            }
            state.feeds.iter().for_each(|feed| feed.offer(key, side, revision));
        }
        let topics: Vec<Topic> = subjects.into_iter().map(|subject| self.topic(subject)).collect();
        self.wakes.wake(&topics, revision);
        self.changed.notify_waiters();
    }
}

impl Feed {
    fn offer(&self, key: &Key, entry: &Entry, revision: Revision) {
        let Some(keys) = self.keys else { return self.queue.add(key, revision) };
        let object = serde_json::from_slice(&entry.json.text()).unwrap_or_default();
        for key in std::panic::catch_unwind(|| keys(&object)).unwrap_or_default() {
            self.queue.add(&key, revision);
        }
    }
}

#[cfg(test)]
mod tests;
