//! Indexed caches that know this process's own writes.

mod entry;
mod follow;
mod on_demand;
mod packed;
mod registry;
mod split;
mod store;
mod unreadable;
mod watch;

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio_util::sync::DropGuard;

use self::entry::Entry;
pub(crate) use self::follow::MAX_BACKOFF;
pub use self::on_demand::OnDemand;
use self::packed::Packed;
pub(crate) use self::registry::Caches;
pub(crate) use self::store::Feed;
use self::store::{Group, Store, Subject};
pub use self::unreadable::Unreadable;
pub use self::watch::Watch;
use crate::object::{Key, Kind};
use crate::work::pass::Pass;

/// A store, and the watches that feed it for as long as this lives.
pub(crate) struct Source {
    pub store: Arc<Store>,
    _watching: DropGuard,
}

/// The objects of one kind, read as `K`.
///
/// Each read takes the [`Pass`] that should run again when the answer changes, or `None` for a look that nothing
/// depends on. `Ok(None)` and an empty list mean *known to be absent*; every doubt is an [`Unreadable`].
pub struct Cache<K> {
    pub(crate) source: Arc<Source>,
    read_as: PhantomData<fn() -> K>,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

/// Which objects of a cache are meant.
#[derive(Clone, Copy, Debug)]
pub enum Select<'a> {
    /// All of them.
    All,
    /// Those in one namespace.
    Namespace(&'a str),
    /// Those that the index of this name files under this value.
    Index(&'static str, &'a str),
}

impl<'a> Select<'a> {
    fn group(self) -> Group<'a> {
        match self {
            Self::All => Group::All,
            Self::Namespace(namespace) => Group::Namespace(namespace),
            Self::Index(name, value) => Group::Filing(watch::filing(name, value)),
        }
    }
}

/// An object's text, or `None` if it could not be parsed.
type Stored = Option<Packed>;

fn stored(entry: &Entry) -> Stored {
    entry.whole.then(|| entry.json.clone())
}

impl<K> Cache<K> {
    fn new(source: Arc<Source>) -> Self {
        Self { source, read_as: PhantomData }
    }

    /// The same cache, read as another type.
    pub fn cast<T>(&self) -> Cache<T> {
        Cache::new(self.source.clone())
    }

    /// The version of the kind that is in use.
    pub fn kind<'p>(&self, pass: impl Into<Option<&'p Pass>>) -> Result<Kind, Unreadable> {
        self.subscribe(pass.into(), Subject::Phase);
        let state = self.source.store.state.lock();
        let mut parts = state.parts.keys().map(|part| state.readable(Some(part)));
        let first = parts.next().unwrap_or(Ok(()));
        parts.find(Result::is_ok).unwrap_or(first).map(|()| state.kind.clone())
    }

    /// One object, read as another type.
    pub fn get_as<'p, T: DeserializeOwned>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        key: &Key,
    ) -> Result<Option<T>, Unreadable> {
        self.entry(pass.into(), key, stored)?.map(|json| self.decode(key, json)).transpose()
    }

    /// Whether an object exists.
    pub fn contains<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        key: &Key,
    ) -> Result<bool, Unreadable> {
        Ok(self.entry(pass.into(), key, |_| ())?.is_some())
    }

    /// The keys of some objects, sorted. The pass runs again only when one of them comes or goes.
    pub fn keys<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        select: Select,
    ) -> Result<Vec<Key>, Unreadable> {
        self.subscribe(pass.into(), Subject::Members(select.group()));
        self.entries(select, |found| found.map(|(key, _)| Key::clone(key)).collect())
    }

    /// How many objects there are. The pass runs again only when one of them comes or goes.
    pub fn count<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        select: Select,
    ) -> Result<usize, Unreadable> {
        self.subscribe(pass.into(), Subject::Members(select.group()));
        self.entries(select, |found| found.count())
    }

    /// Whether there is any such object, without counting them. The pass runs again when one comes or goes.
    pub fn any<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        select: Select,
    ) -> Result<bool, Unreadable> {
        self.subscribe(pass.into(), Subject::Members(select.group()));
        self.entries(select, |found| found.next().is_some())
    }

    /// Waits until the first list has arrived or has been refused. In a pass, wrap it in [`Pass::patiently`].
    pub async fn settled(&self) {
        self.until(|| {
            !self
                .source
                .store
                .state
                .lock()
                .parts
                .values()
                .any(|part| part.phase == store::Phase::Syncing)
        })
        .await;
    }

    /// Waits until `holds` is true, asking again after each change to this cache.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let mut changed = pin!(self.source.store.changed.notified());
            changed.as_mut().enable();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    /// Differs whenever the object's readers are woken.
    pub(crate) fn revision(&self, key: &Key) -> Result<Option<u64>, Unreadable> {
        self.entry(None, key, |entry| entry.content)
    }

    /// Differs whenever the readers of these objects are woken; `None` if there is no such object.
    pub(crate) fn stamp(&self, pass: &Pass, select: Select) -> Result<Option<u64>, Unreadable> {
        self.subscribe(Some(pass), Subject::Content(select.group()));
        self.entries(select, |found| {
            found.map(|(_, entry)| entry.content).reduce(u64::wrapping_add)
        })
    }

    fn subscribe(&self, pass: Option<&Pass>, subject: Subject) {
        if let Some(pass) = pass {
            pass.subscribe(self.source.store.topic(Subject::Phase));
            pass.subscribe(self.source.store.topic(subject));
        }
    }

    fn entry<T>(
        &self,
        pass: Option<&Pass>,
        key: &Key,
        read: impl FnOnce(&Entry) -> T,
    ) -> Result<Option<T>, Unreadable> {
        self.subscribe(pass, Subject::Object(key));
        let state = self.source.store.state.lock();
        state.readable(Some(&key.namespace))?;
        Ok(state.entries.get(key).map(read))
    }

    fn entries<T>(
        &self,
        select: Select,
        read: impl FnOnce(&mut dyn Iterator<Item = (&Arc<Key>, &Entry)>) -> T,
    ) -> Result<T, Unreadable> {
        let state = self.source.store.state.lock();
        state.readable(if let Select::Namespace(namespace) = select {
            Some(namespace)
        } else {
            None
        })?;
        Ok(read(&mut state.group(select.group())))
    }

    fn decode<T: DeserializeOwned>(&self, key: &Key, json: Stored) -> Result<T, Unreadable> {
        let kind = self.source.store.watch.preferred();
        let json = json.ok_or_else(|| {
            Unreadable::undecodable(
                kind,
                key,
                &"it nests deeper than 128 levels or has an unexpected shape",
            )
        })?;
        serde_json::from_slice(&json.text())
            .map_err(|error| Unreadable::undecodable(kind, key, &error))
    }
}

impl<K: DeserializeOwned> Cache<K> {
    /// One object.
    pub fn get<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        key: &Key,
    ) -> Result<Option<K>, Unreadable> {
        self.get_as(pass, key)
    }

    /// Some objects as they are now, sorted by key. Each is decoded when the iterator reaches it, and one that
    /// cannot be decoded does not hide the others.
    pub fn each<'p, P: Into<Option<&'p Pass>>>(
        &self,
        pass: P,
        select: Select,
    ) -> Result<impl Iterator<Item = (Key, Result<K, Unreadable>)> + use<'p, K, P>, Unreadable>
    {
        self.subscribe(pass.into(), Subject::Content(select.group()));
        let found: Vec<_> = self.entries(select, |found| {
            found.map(|(key, entry)| (key.clone(), stored(entry))).collect()
        })?;
        let cache = self.clone();
        Ok(found.into_iter().map(move |(key, json)| (Key::clone(&key), cache.decode(&key, json))))
    }

    /// Some objects, sorted by key. It fails if any of them cannot be decoded; [`each`](Self::each) does not.
    pub fn list<'p>(
        &self,
        pass: impl Into<Option<&'p Pass>>,
        select: Select,
    ) -> Result<Vec<K>, Unreadable> {
        self.each(pass, select)?.map(|(_, object)| object).collect()
    }
}
