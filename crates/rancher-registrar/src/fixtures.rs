//! Values for unit tests.

use flotilla_api_types::rancher::MARK_LABEL;
use jiff::Timestamp;

use crate::rancher::{Directory, Entry};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// An entry named `name-<id>` that bears `mark`, unless that is empty.
pub fn entry(id: &str, mark: &str) -> Entry {
    let labels =
        (!mark.is_empty()).then(|| (MARK_LABEL.to_owned(), mark.to_owned())).into_iter().collect();
    Entry { id: id.to_owned(), name: format!("name-{id}"), labels, ..Entry::default() }
}

pub fn removed(entry: Entry) -> Entry {
    Entry { removed: at(0).to_string(), ..entry }
}

/// A listing of `entries` that was begun at `second`.
pub fn listing(entries: Vec<Entry>, second: i64) -> Directory {
    let mut directory = Directory::default();
    directory.replace(entries, 1, at(second));
    directory
}
