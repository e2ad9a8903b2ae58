//! Handles to a cache's indexes, and the groups of objects that a read can ask for.

use std::hash::Hash;
use std::marker::PhantomData;

use crate::base::hash;

/// An index whose values are `V`s. Declare it as a constant, add it with
/// [`Watch::index_by`](crate::Watch::index_by), and read it with [`Cache::by`](crate::Cache::by).
pub struct Index<V: ?Sized> {
    name: &'static str,
    value: PhantomData<fn(&V)>,
}

/// One value of one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IndexKey(u64);

/// Some of a cache's objects.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Group<'a> {
    All,
    Namespace(&'a str),
    Indexed(IndexKey),
}

impl<'a> Group<'a> {
    /// The objects that the watch of a namespace covers.
    pub(super) fn watched(namespace: &'a str) -> Self {
        if namespace.is_empty() { Self::All } else { Self::Namespace(namespace) }
    }
}

/// Every cache has this index of the objects that could not be parsed.
pub(crate) const UNDECODABLE: Index<()> = Index::new("");

impl<V: ?Sized> Clone for Index<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V: ?Sized> Copy for Index<V> {}

impl<V: Hash + ?Sized> Index<V> {
    /// An index with a name that no other index of its cache has.
    pub const fn new(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }

    pub(crate) fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn key(self, value: &V) -> IndexKey {
        IndexKey(hash((self.name, value)))
    }
}
