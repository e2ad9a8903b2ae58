//! Indexed caches that follow the API server and know this process's own writes.
//!
//! ```text
//! connection -> kube-runtime's watcher -> watcher (supervises it) -> store -> subscriptions
//! ```

mod compressed;
mod config;
mod connection;
mod discovery;
mod entry;
mod index;
mod journal;
mod left_out;
mod own_writes;
mod raw;
mod registry;
mod state;
mod store;
mod unreadable;
mod watcher;
mod weak_map;

pub(crate) use self::compressed::Compressed;
pub use self::config::Watch;
pub(crate) use self::config::keep_only;
pub(crate) use self::discovery::Discovery;
pub(crate) use self::entry::{Entry, Identity};
pub(crate) use self::index::Group;
pub use self::index::Index;
pub(crate) use self::index::UNDECODABLE;
pub(crate) use self::journal::Journal;
pub(crate) use self::registry::{Caches, Source};
pub use self::store::Mapper;
pub(crate) use self::store::{Feed, Store, Subject};
pub use self::unreadable::{OrAbsent, Unreadable};
