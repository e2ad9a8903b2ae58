//! One cache. Its watches and this process's own writes change it, and each change wakes those who read what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::config::Watch;
use super::entry::{Encoder, Entry, Identity};
use super::index::{Group, IndexKey};
use super::journal::Journals;
use super::left_out::{Fetch, LeftOut};
use super::own_writes::{OwnWrites, Verdict};
use super::state::{NamespaceWatch, Phase, State};
use super::unreadable::Unreadable;
use crate::base::{Key, Kind, OUTSIDE, Revision, hash, unique};
use crate::queue::{PassState, Subscriptions, Topic, WorkQueue};

/// Names the keys that an object matters to.
pub type Mapper = fn(&Value) -> Vec<Key>;

pub(crate) struct Store {
    id: u64,
    encoder: Encoder,
    subscriptions: Arc<Subscriptions>,
    pub(super) state: Mutex<State>,
    feeds: Mutex<Vec<Feed>>,
    pub journals: Journals,
    changed: Notify,
    relist_asked: Notify,
    fetch_asked: Notify,
}

/// A loop that takes its keys from a cache.
pub(crate) struct Feed {
    pub queue: Arc<WorkQueue>,
    pub keys: Option<Mapper>,
}

/// What a read can depend on.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Subject<'a> {
    /// Whether the cache can be read, and in which version. A brief new list is no change to that.
    Phase,
    /// The end of a list, for those whose read came during it.
    Listed,
    Object(&'a Key),
    /// The objects of a group, and their content.
    Content(Group<'a>),
    /// Only which objects are in a group.
    Members(Group<'a>),
}

/// Reads.
impl Store {
    pub(super) fn new(
        watch: Watch,
        namespaces: &[String],
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        let state = State {
            kind: watch.preferred().clone(),
            entries: BTreeMap::new(),
            index: BTreeSet::new(),
            watches: namespaces.iter().map(|n| (n.clone(), NamespaceWatch::default())).collect(),
        };
        Self {
            id: unique(),
            encoder: Encoder::new(watch),
            subscriptions,
            state: Mutex::new(state),
            feeds: Mutex::default(),
            journals: Journals::default(),
            changed: Notify::new(),
            relist_asked: Notify::new(),
            fetch_asked: Notify::new(),
        }
    }

    pub fn watch(&self) -> &Watch {
        &self.encoder.watch
    }

    /// A read of an index that the cache lacks must not look like one that found nothing.
    pub fn check_index(&self, name: &str) -> Result<(), Unreadable> {
        if self.watch().has_index(name) {
            return Ok(());
        }
        let cause = format!("this is a bug: the cache has no index {name:?}");
        Err(Unreadable::Failing { resource: self.watch().preferred().resource(), cause })
    }

    /// The version of the kind that is in use, if any namespace can be read.
    pub fn kind(&self, pass: Option<&PassState>) -> Result<Kind, Unreadable> {
        self.read(pass, Subject::Phase, |state| {
            let mut watches = state.watches.values().map(|watch| state.readable_in(&watch.phase));
            let first = watches.next().unwrap_or(Ok(()));
            watches.find(Result::is_ok).unwrap_or(first).map(|()| state.kind.clone())
        })
    }

    pub fn get<T>(
        &self,
        pass: Option<&PassState>,
        key: &Key,
        read: impl FnOnce(&Entry) -> T,
    ) -> Result<Option<T>, Unreadable> {
        self.read(pass, Subject::Object(key), |state| {
            state.readable(Some(&key.namespace))?;
            let found = state.entries.get(key).map(read);
            if found.is_none() {
                self.want(state, Some(&key.namespace), |left_out| left_out.want(key))?;
            }
            Ok(found)
        })
    }

    /// An object as it was when the cache could last be read. It serves only to report that the cache is failing.
    pub fn last_known(&self, key: &Key) -> Option<(Kind, Entry)> {
        let state = self.state.lock();
        Some((state.kind.clone(), state.entries.get(key)?.clone()))
    }

    /// Reads a group. `depends_on` is [`Subject::Content`] or [`Subject::Members`].
    pub fn select<'a, T>(
        &self,
        pass: Option<&PassState>,
        group: Group<'a>,
        depends_on: fn(Group<'a>) -> Subject<'a>,
        read: impl FnOnce(&mut dyn Iterator<Item = (&Arc<Key>, &Entry)>) -> T,
    ) -> Result<T, Unreadable> {
        self.read(pass, depends_on(group), |state| {
            let namespace = if let Group::Namespace(name) = group { Some(name) } else { None };
            state.readable(namespace)?;
            self.want(state, namespace, |left_out| left_out.want_group(group))?;
            Ok(read(&mut state.group(group)))
        })
    }

    /// The next key of a group that has just been read.
    pub fn key_after(&self, group: Group, last: &Arc<Key>) -> Option<Arc<Key>> {
        let state = self.state.lock();
        let mut from_last = state.group_from(group, last.clone()).map(|(key, _)| key);
        from_last.find(|key| *key != last).cloned()
    }

    /// Differs whenever the readers of these objects are woken; `None` if there is no such object.
    pub(super) fn content_hash(
        &self,
        pass: &PassState,
        key: IndexKey,
    ) -> Result<Option<u64>, Unreadable> {
        self.select(Some(pass), Group::Indexed(key), Subject::Content, |found| {
            found.map(|(_, entry)| entry.content).reduce(u64::wrapping_add)
        })
    }

    fn read<T>(
        &self,
        pass: Option<&PassState>,
        subject: Subject,
        read: impl FnOnce(&mut State) -> Result<T, Unreadable>,
    ) -> Result<T, Unreadable> {
        let mut state = self.state.lock();
        let result = read(&mut state);
        if let Some(pass) = pass {
            pass.subscribe(self.topic(Subject::Phase));
            pass.subscribe(self.topic(subject));
            if result.as_ref().is_err_and(Unreadable::is_syncing) {
                pass.subscribe(self.topic(Subject::Listed));
                pass.record.lock().awaits_list = true;
            }
        }
        result
    }

    /// Waits until no list is under way.
    pub async fn settled(&self) {
        self.until(|| !self.is_listing()).await;
    }

    pub(super) fn is_listing(&self) -> bool {
        self.state.lock().watches.values().any(|watch| watch.phase.is_listing())
    }

    /// Waits until `holds` is true, asking again after each change.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        until(&self.changed, holds).await;
    }

    pub fn feed(&self, feed: Feed) {
        for (key, entry) in &self.state.lock().entries {
            feed.offer(key, entry, OUTSIDE);
        }
        self.feeds.lock().push(feed);
    }

    pub fn topic(&self, subject: Subject) -> Topic {
        hash((self.id, subject))
    }
}

/// Changes from a watcher, which names its watch by `namespace`.
impl Store {
    pub(super) fn inspect<T: Default>(
        &self,
        namespace: &str,
        read: impl FnOnce(&NamespaceWatch) -> T,
    ) -> T {
        self.state.lock().watches.get(namespace).map(read).unwrap_or_default()
    }

    /// Returns the phase before, if it was another.
    pub(super) fn set_phase(&self, namespace: &str, phase: Phase) -> Option<Phase> {
        let mut state = self.state.lock();
        if phase == Phase::NotServed {
            for key in state.keys(Group::watched(namespace)) {
                self.put(&mut state, &key, None, OUTSIDE);
            }
        }
        let watch = state.watches.get_mut(namespace)?;
        // A list that began before another was asked for is too old to be read.
        if watch.phase == phase || (phase == Phase::Synced && watch.must_relist) {
            return None;
        }
        if matches!(phase, Phase::Synced | Phase::NotServed) {
            watch.broken_since = None;
        }
        let is_brief = watch.phase == Phase::Relisting && phase == Phase::Synced;
        let subject = if is_brief { Subject::Listed } else { Subject::Phase };
        self.subscriptions.wake(&[self.topic(subject)], OUTSIDE);
        self.changed.notify_waiters();
        Some(std::mem::replace(&mut watch.phase, phase))
    }

    /// The watch no longer follows the server, so nothing is read until it has listed again.
    pub(super) fn interrupt(&self, namespace: &str) {
        if let Some(watch) = self.state.lock().watches.get_mut(namespace) {
            interrupt(watch);
        }
    }

    /// Has every watch list again, and nothing read until then.
    pub(super) fn relist(&self) {
        for watch in self.state.lock().watches.values_mut() {
            watch.must_relist = true;
            interrupt(watch);
        }
        self.relist_asked.notify_waiters();
    }

    pub(super) async fn until_relist_asked(&self, namespace: &str) {
        until(&self.relist_asked, || self.inspect(namespace, |watch| watch.must_relist)).await;
    }

    /// A list is about to be asked for, and will show every write that has been answered so far.
    pub(super) fn begin_list(&self, namespace: &str) {
        let mut state = self.state.lock();
        self.requeue_unconfirmed(&state, namespace);
        if let Some(watch) = state.watches.get_mut(namespace) {
            (watch.must_relist, watch.own_writes) = (false, OwnWrites::default());
            watch.left_out.begin_list();
        }
    }

    /// The entry for a listed object, which is the stored one if its text has not changed.
    pub(super) fn listed(&self, kind: &Kind, identity: &Identity, json: &[u8]) -> Entry {
        let listed_as = hash((kind, json));
        let stored = self.state.lock().entries.get(&identity.key()).cloned();
        (stored.filter(|entry| entry.listed_as == listed_as))
            .unwrap_or_else(|| Entry { listed_as, ..self.encoder.parse(kind, identity, json) })
    }

    /// Takes a whole list at once, so that no pass sees one half of it new and the other old. Returns our writes that
    /// are newer than the list.
    pub(super) fn finish_list(
        &self,
        namespace: &str,
        kind: &Kind,
        mut listed: BTreeMap<Key, Entry>,
        revision: Revision,
    ) -> OwnWrites {
        let mut state = self.state.lock();
        self.requeue_unconfirmed(&state, namespace);
        let Some(watch) = state.watches.get_mut(namespace) else { return OwnWrites::default() };
        watch.own_writes.listed(revision, listed.values().map(|entry| entry.uid));
        watch.left_out.finish_list();
        let newer = watch.own_writes.clone();
        listed.retain(|key, entry| !newer.overrides(key, entry.uid));

        if std::mem::replace(&mut state.kind, kind.clone()) != *kind {
            self.subscriptions.wake(&[self.topic(Subject::Phase)], OUTSIDE);
        }
        let unlisted = (state.group(Group::watched(namespace)))
            .filter(|(key, entry)| !listed.contains_key(*key) && !newer.overrides(key, entry.uid));
        for key in Vec::from_iter(unlisted.map(|(key, _)| key.clone())) {
            self.put(&mut state, &key, None, OUTSIDE);
        }
        for (key, entry) in listed {
            self.put(&mut state, &key, Some(entry), OUTSIDE);
        }
        newer
    }

    /// Takes a watch event; `json` is `None` for a deletion.
    pub(super) fn event(&self, kind: &Kind, identity: &Identity, json: Option<&[u8]>) {
        let (key, revision, uid) = (identity.key(), identity.revision(), hash(&identity.uid));
        let mut state = self.state.lock();
        let Some(watch) = state.watch_mut(&key.namespace) else { return };
        let is_wanted = watch.left_out.is_wanted(&key);
        if let Some(index_keys) = watch.left_out.remove(&key) {
            self.announce_left_out(&key, &index_keys);
        }
        match watch.own_writes.event(&key, uid, revision, json.is_none()) {
            Verdict::Store => {
                if !is_wanted
                    && json.is_some_and(|json| self.leave_out_in(&mut state, kind, identity, json))
                {
                    return;
                }
                let entry = json.map(|json| self.encoder.parse(kind, identity, json));
                self.put(&mut state, &key, entry, revision);
            }
            Verdict::WakeReaders => self.wake_readers(&state, &key),
            Verdict::Skip => {}
        }
    }

    /// Wakes the readers of objects that we wrote and that the watch will no longer report.
    fn requeue_unconfirmed(&self, state: &State, namespace: &str) {
        let watch = state.watches.get(namespace).into_iter();
        for key in watch.flat_map(|watch| watch.own_writes.pending_keys()) {
            self.wake_readers(state, key);
        }
    }
}

/// Objects that are [left out](super::left_out).
impl Store {
    /// Whether an object was left out when the cache last heard of it. This does not ask for it.
    pub fn is_left_out(&self, key: &Key) -> bool {
        let mut state = self.state.lock();
        state.watch_mut(&key.namespace).is_some_and(|watch| watch.left_out.version(key).is_some())
    }

    fn want(
        &self,
        state: &mut State,
        namespace: Option<&str>,
        want: impl Fn(&mut LeftOut) -> bool,
    ) -> Result<(), Unreadable> {
        if self.watch().left_out.is_empty() {
            return Ok(());
        }
        state.want(namespace, want).inspect_err(|_| self.fetch_asked.notify_waiters())
    }

    /// Leaves out a listed object if it need not be kept, and tells whether it did.
    pub(super) fn leave_out(&self, kind: &Kind, identity: &Identity, json: &[u8]) -> bool {
        self.leave_out_in(&mut self.state.lock(), kind, identity, json)
    }

    fn leave_out_in(
        &self,
        state: &mut State,
        kind: &Kind,
        identity: &Identity,
        json: &[u8],
    ) -> bool {
        let key = identity.key();
        if !state.entries.contains_key(&key)
            && let Some(watch) = state.watch_mut(&key.namespace)
            && !watch.left_out.is_wanted(&key)
            && let Some(index_keys) = self.encoder.left_out(kind, json)
            && !index_keys.iter().any(|index_key| watch.left_out.wants(Group::Indexed(*index_key)))
        {
            self.announce_left_out(&key, &index_keys);
            match self.watch().relists_for_index {
                true => watch.left_out.insert_unnamed(&key, identity.version(), &index_keys),
                false => watch.left_out.insert(&key, identity.version(), index_keys),
            }
            return true;
        }
        false
    }

    /// Waits until a read has asked for something that is left out.
    pub(super) async fn next_fetch(&self, namespace: &str) -> Option<Fetch> {
        until(&self.fetch_asked, || self.inspect(namespace, |watch| watch.left_out.has_fetch()))
            .await;
        self.state.lock().watches.get_mut(namespace)?.left_out.take_fetch()
    }

    /// Takes an object that was fetched because it was left out.
    pub(super) fn fetched(&self, kind: &Kind, identity: &Identity, json: &[u8]) {
        let (mut state, key) = (self.state.lock(), identity.key());
        if !state.entries.contains_key(&key)
            && let Some(watch) = state.watch_mut(&key.namespace)
            && watch.left_out.version(&key) == Some(identity.version())
        {
            watch.left_out.remove(&key);
            self.put(&mut state, &key, Some(self.encoder.parse(kind, identity, json)), OUTSIDE);
        }
    }

    /// Wakes those who read where an object is left out, or was until now.
    fn announce_left_out(&self, key: &Key, index_keys: &[IndexKey]) {
        let groups = index_keys.iter().copied().map(Group::Indexed);
        let subjects = groups.flat_map(|group| [Subject::Content(group), Subject::Members(group)]);
        let topics = subjects.chain([Subject::Object(key)]).map(|subject| self.topic(subject));
        self.subscriptions.wake(&Vec::from_iter(topics), OUTSIDE);
        self.changed.notify_waiters();
    }
}

/// Changes from our own writes.
impl Store {
    /// Takes the reply to a write.
    pub(super) fn written(&self, kind: &Kind, object: &Value) {
        let identity = Identity::of(object);
        let (key, revision) = (identity.key(), identity.revision());
        let mut state = self.state.lock();
        let is_newer = state.entries.get(&key).is_none_or(|entry| entry.revision < revision);
        let is_same_version = self.watch().metadata_only || state.kind == *kind;
        let watch = state.watch_mut(&key.namespace);
        let Some(watch) = watch.filter(|watch| is_newer && watch.own_writes.is_ahead(revision))
        else {
            return;
        };
        if !self.watch().selects(object) {
            drop(state);
            self.removed(&key, &identity.uid, revision);
        } else if is_same_version {
            watch.own_writes.wrote(key.clone(), hash(&identity.uid), revision);
            let object = match self.watch().metadata_only {
                true => Value::from_iter([("metadata", object["metadata"].clone())]),
                false => object.clone(),
            };
            let entry = self.encoder.encode(&state.kind, &identity, object);
            self.put(&mut state, &key, Some(entry), revision);
        }
    }

    /// Takes note that a write removed an object.
    pub(super) fn removed(&self, key: &Key, uid: &str, revision: Revision) {
        let (mut state, uid) = (self.state.lock(), hash(uid));
        if state.entries.get(key).is_some_and(|entry| entry.uid == uid)
            && let Some(watch) = state.watch_mut(&key.namespace)
        {
            watch.own_writes.removed(uid);
            self.put(&mut state, key, None, revision);
        }
    }
}

/// Storing, and waking.
impl Store {
    fn put(&self, state: &mut State, key: &Key, mut new: Option<Entry>, revision: Revision) {
        let (key, old) = match state.entries.remove_entry(key) {
            Some((key, old)) => (key, Some(old)),
            None => (Arc::new(key.clone()), None),
        };
        // An object that can no longer be read must not seem to have let go of what it held.
        if let (Some(old), Some(new)) = (&old, &mut new)
            && !new.is_whole
            && new.uid == old.uid
        {
            let keys = BTreeSet::from_iter(old.index_keys.iter().chain(&new.index_keys).copied());
            new.index_keys = keys.into_iter().collect();
        }
        if old.as_ref().map(|entry| entry.content) != new.as_ref().map(|entry| entry.content) {
            for index_key in old.iter().flat_map(|entry| &entry.index_keys) {
                state.index.remove(&(*index_key, key.clone()));
            }
            let index_keys = new.iter().flat_map(|entry| &entry.index_keys);
            state.index.extend(index_keys.map(|index_key| (*index_key, key.clone())));
            self.announce(&key, old.as_ref(), new.as_ref(), revision);
        }
        if let Some(new) = new {
            state.entries.insert(key, new);
        }
    }

    fn wake_readers(&self, state: &State, key: &Key) {
        if let Some(entry) = state.entries.get(key) {
            self.announce(key, Some(entry), Some(entry), OUTSIDE);
        }
    }

    fn announce(&self, key: &Key, old: Option<&Entry>, new: Option<&Entry>, revision: Revision) {
        let mut subjects = vec![Subject::Object(key)];
        for group in [Group::All, Group::Namespace(&key.namespace)] {
            subjects.push(Subject::Content(group));
            subjects.extend((old.is_some() != new.is_some()).then_some(Subject::Members(group)));
        }
        for (side, other) in [(old, new), (new, old)] {
            let Some(side) = side else { continue };
            for index_key in &side.index_keys {
                let stays =
                    other.is_some_and(|other| other.index_keys.binary_search(index_key).is_ok());
                subjects.push(Subject::Content(Group::Indexed(*index_key)));
                subjects.extend((!stays).then_some(Subject::Members(Group::Indexed(*index_key))));
            }
            self.feeds.lock().iter().for_each(|feed| feed.offer(key, side, revision));
        }
        let topics: Vec<Topic> = subjects.into_iter().map(|subject| self.topic(subject)).collect();
        self.journals.note(key, &topics);
        self.subscriptions.wake(&topics, revision);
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

fn interrupt(watch: &mut NamespaceWatch) {
    if watch.phase == Phase::Synced {
        (watch.phase, watch.broken_since) = (Phase::Relisting, Some(Instant::now()));
    }
}

async fn until(told: &Notify, holds: impl Fn() -> bool) {
    loop {
        let mut changed = pin!(told.notified());
        changed.as_mut().enable();
        if holds() {
            return;
        }
        changed.await;
    }
}

#[cfg(test)]
mod tests;
