//! The objects of one cache, their indexes, and whether they can be relied on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::entry::Entry;
use super::index::{Group, IndexKey};
use super::left_out::LeftOut;
use super::own_writes::OwnWrites;
use super::unreadable::Unreadable;
use crate::base::{Key, Kind};

pub(super) struct State {
    /// The version in use.
    pub kind: Kind,
    pub entries: BTreeMap<Arc<Key>, Entry>,
    pub index: BTreeSet<(IndexKey, Arc<Key>)>,
    /// One for each watched namespace, or a single one named `""`.
    pub watches: BTreeMap<String, NamespaceWatch>,
}

/// What one list and watch knows.
#[derive(Default)]
pub(super) struct NamespaceWatch {
    pub phase: Phase,
    /// Whether a new list has been asked for since the last one began.
    pub must_relist: bool,
    /// Since when it has not been following the server, if it once did.
    pub broken_since: Option<Instant>,
    pub own_writes: OwnWrites,
    pub left_out: LeftOut,
}

/// The watcher's module has the ways from one to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Listing,
    Synced,
    Relisting,
    NotServed,
    Forbidden,
    Failing(String),
}

impl Phase {
    pub fn is_listing(&self) -> bool {
        matches!(self, Self::Listing | Self::Relisting)
    }
}

impl State {
    /// The watch that covers a namespace.
    pub fn watch_mut(&mut self, namespace: &str) -> Option<&mut NamespaceWatch> {
        let name = if self.watches.contains_key("") { "" } else { namespace };
        self.watches.get_mut(name)
    }

    /// Whether one namespace can be read, or all that are watched.
    pub fn readable(&self, namespace: Option<&str>) -> Result<(), Unreadable> {
        let mut covering = (self.watches.iter())
            .filter(|(name, _)| name.is_empty() || namespace.is_none_or(|n| n == *name))
            .peekable();
        if covering.peek().is_none() {
            let namespace = namespace.unwrap_or_default().to_owned();
            return Err(Unreadable::OutOfScope { resource: self.kind.resource(), namespace });
        }
        covering.try_for_each(|(_, watch)| self.readable_in(&watch.phase))
    }

    pub fn readable_in(&self, phase: &Phase) -> Result<(), Unreadable> {
        let kind = &self.kind;
        Err(match phase {
            Phase::Synced => return Ok(()),
            Phase::Listing | Phase::Relisting => Unreadable::Syncing { resource: kind.resource() },
            Phase::NotServed => Unreadable::not_served(&kind.api_version, &kind.kind),
            Phase::Forbidden => Unreadable::Forbidden {
                group: kind.group().to_owned(),
                plural: kind.plural.clone(),
            },
            Phase::Failing(cause) => {
                Unreadable::Failing { resource: kind.resource(), cause: cause.clone() }
            }
        })
    }

    pub fn group<'a>(
        &'a self,
        group: Group<'a>,
    ) -> Box<dyn Iterator<Item = (&'a Arc<Key>, &'a Entry)> + 'a> {
        let namespace = if let Group::Namespace(namespace) = group { namespace } else { "" };
        self.group_from(group, Arc::new(Key::new(namespace, "")))
    }

    /// The objects of a group from this key on.
    pub fn group_from<'a>(
        &'a self,
        group: Group<'a>,
        first: Arc<Key>,
    ) -> Box<dyn Iterator<Item = (&'a Arc<Key>, &'a Entry)> + 'a> {
        match group {
            Group::All => Box::new(self.entries.range(first..)),
            Group::Namespace(namespace) => {
                let from = self.entries.range(first..);
                Box::new(from.take_while(move |(key, _)| key.namespace == namespace))
            }
            Group::Indexed(wanted) => {
                let from = self.index.range((wanted, first)..);
                let found = from.take_while(move |(found, _)| *found == wanted);
                Box::new(found.filter_map(|(_, key)| self.entries.get_key_value(key)))
            }
        }
    }

    /// Fails, and asks for what is missing, if the subject of a read may have been left out.
    pub fn want(
        &mut self,
        namespace: Option<&str>,
        want: impl Fn(&mut LeftOut) -> bool,
    ) -> Result<(), Unreadable> {
        let covering = (self.watches.iter_mut())
            .filter(|(name, _)| name.is_empty() || namespace.is_none_or(|n| n == *name));
        match covering.map(|(_, watch)| want(&mut watch.left_out)).filter(|missed| *missed).count()
        {
            0 => Ok(()),
            _ => Err(Unreadable::Syncing { resource: self.kind.resource() }),
        }
    }

    pub fn keys(&self, group: Group) -> Vec<Arc<Key>> {
        self.group(group).map(|(key, _)| key.clone()).collect()
    }
}
