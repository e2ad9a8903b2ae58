use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;

use super::*;
use crate::cache::Index;
use crate::queue::Reschedule;

fn kind() -> Kind {
    Kind::namespaced("v1", "ConfigMap", "configmaps")
}

fn object(uid: &str, revision: u64) -> Value {
    json!({"metadata": {"namespace": "a", "name": "b", "uid": uid, "resourceVersion": revision.to_string()}})
}

fn synced() -> Store {
    let store = Store::new(Watch::new(kind()), &[String::new()], Arc::default());
    store.finish_list("", &kind(), BTreeMap::new(), 1);
    store
}

fn send(store: &Store, object: &Value, exists: bool) {
    let raw = object.to_string();
    store.event(&kind(), &Identity::of(object), exists.then_some(raw.as_bytes()));
}

fn revision(store: &Store) -> Option<Revision> {
    store.state.lock().entries.get(&Key::new("a", "b")).map(|entry| entry.revision)
}

#[test]
fn a_late_watch_never_takes_a_write_back() {
    let store = synced();
    store.written(&kind(), &object("second", 5));
    for (uid, at, exists) in
        [("first", 2, true), ("first", 3, false), ("second", 4, true), ("second", 5, true)]
    {
        send(&store, &object(uid, at), exists);
        assert_eq!(revision(&store), Some(5));
    }
    send(&store, &object("second", 6), false);
    store.written(&kind(), &object("second", 5));
    assert_eq!(revision(&store), None, "nor does a late reply take back what the watch has said");
}

#[test]
fn a_removed_object_stays_removed() {
    let store = synced();
    store.written(&kind(), &object("first", 2));
    store.removed(&Key::new("a", "b"), "first", unique());
    for (at, exists) in [(2, true), (3, true), (4, false)] {
        send(&store, &object("first", at), exists);
        assert_eq!(revision(&store), None);
    }
    send(&store, &object("second", 5), true);
    assert_eq!(revision(&store), Some(5));
    let state = store.state.lock();
    assert!(state.watches[""].own_writes.is_empty());
}

#[test]
fn a_list_keeps_only_the_writes_that_overtook_it() {
    let store = synced();
    store.begin_list("");
    store.written(&kind(), &object("first", 9));
    store.finish_list("", &kind(), BTreeMap::new(), 8);
    assert_eq!(revision(&store), Some(9));

    // As after etcd was restored from a backup.
    store.begin_list("");
    store.finish_list("", &kind(), BTreeMap::new(), 3);
    assert_eq!(revision(&store), None);
}

#[test]
fn an_object_too_deep_to_parse_is_still_present() {
    let store = synced();
    let raw = format!(r#"{{"spec":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    store.event(&kind(), &Identity::of(&object("first", 2)), Some(raw.as_bytes()));
    assert!(!store.state.lock().entries[&Key::new("a", "b")].is_whole);
}

#[test]
fn a_list_wakes_the_readers_of_a_write_that_the_watch_never_confirmed() {
    let (store, queue) = (synced(), WorkQueue::new(Gauge::default()).0);
    store.feed(Feed { queue: queue.clone(), keys: None });
    // The reply may hold somebody else's change too, which the pass takes for its own.
    store.written(&kind(), &object("first", 9));
    let idle = Reschedule {
        delay: Some(Duration::from_secs(3600)),
        min_interval: Duration::ZERO,
        expected: [9].into(),
        state: Default::default(),
    };
    queue.finish(queue.take().unwrap().id, idle);
    assert!(queue.take().is_none());

    store.begin_list("");
    assert!(queue.take().is_some());
}

#[test]
fn a_revision_that_is_given_out_twice_hides_no_change() {
    let watch = Watch::new(kind()).revisions_only();
    let store = Store::new(watch, &[String::new()], Arc::default());
    let list = |time: &str| {
        let mut object = object("first", 7);
        object["metadata"]["managedFields"] = json!([{"time": time}]);
        let identity = Identity::of(&object);
        store.begin_list("");
        let entry = store.listed(&kind(), &identity, object.to_string().as_bytes());
        store.finish_list("", &kind(), [(identity.key(), entry)].into(), 7);
        let entry = store.state.lock().entries[&identity.key()].clone();
        (entry.content, entry.version)
    };
    let (before, after) = (list("2026-01-01T00:00:00Z"), list("2026-01-01T00:05:00Z"));
    assert!(before.0 != after.0 && before.1 != after.1);
}

#[test]
fn nothing_is_read_between_a_break_and_a_list_that_began_after_it() {
    let store = synced();
    let is_readable = || store.get(None, &Key::new("a", "b"), |_| ()).is_ok();
    store.set_phase("", Phase::Synced);
    assert!(is_readable());
    store.interrupt("");
    store.begin_list("");
    store.relist();
    store.set_phase("", Phase::Synced);
    assert!(!is_readable());
    store.begin_list("");
    store.set_phase("", Phase::Synced);
    assert!(is_readable());
}

#[test]
fn an_index_that_the_cache_lacks_is_an_error() {
    assert!(synced().check_index("owner").is_err());
}

const BY_UID: Index<str> = Index::new("uid");

/// A store that has left out its one object, at revision 2.
fn leaving_out() -> Store {
    leaving_out_of(Watch::new(kind()))
}

fn leaving_out_of(watch: Watch) -> Store {
    let watch = watch.leave_out(Arc::new(|_| true));
    let watch = watch.index_by(BY_UID, |object| vec![Identity::of(object).uid]);
    let store = Store::new(watch, &[String::new()], Arc::default());
    store.finish_list("", &kind(), BTreeMap::new(), 1);
    store.set_phase("", Phase::Synced);
    send(&store, &object("first", 2), true);
    assert_eq!(revision(&store), None);
    store
}

fn count(store: &Store, group: Group) -> Option<usize> {
    store.select(None, group, Subject::Members, |found| found.count()).ok()
}

#[tokio::test]
async fn what_is_left_out_never_seems_absent_and_is_taken_only_as_the_watch_knows_it() {
    let (store, key) = (leaving_out(), Key::new("a", "b"));
    assert_eq!(count(&store, Group::Indexed(BY_UID.key("other"))), Some(0));
    assert!(matches!(store.get(None, &Key::new("a", "c"), |_| ()), Ok(None)));
    assert_eq!(count(&store, Group::Indexed(BY_UID.key("first"))), None);
    assert!(store.get(None, &key, |_| ()).is_err_and(|error| error.is_syncing()));
    assert!(matches!(store.next_fetch("").await, Some(Fetch::One(asked)) if asked == key));

    for (fetched, stored) in [(3, None), (2, Some(2))] {
        let object = object("first", fetched);
        store.fetched(&kind(), &Identity::of(&object), object.to_string().as_bytes());
        assert_eq!(revision(&store), stored);
    }
    send(&store, &object("first", 3), true);
    assert_eq!(revision(&store), Some(3));
    assert_eq!(count(&store, Group::Indexed(BY_UID.key("first"))), Some(1));
}

#[test]
fn the_watch_answers_a_read_of_what_is_left_out() {
    for (exists, expected) in [(true, Some(3)), (false, None)] {
        let store = leaving_out();
        let read = || store.get(None, &Key::new("a", "b"), |entry| entry.revision).ok();
        assert_eq!(read(), None);
        send(&store, &object("first", 3), exists);
        assert_eq!(read(), Some(expected));
    }
}

#[tokio::test]
async fn a_read_of_everything_has_everything_listed() {
    let (store, object) = (leaving_out(), object("first", 2));
    assert_eq!(count(&store, Group::All), None);
    assert!(matches!(store.next_fetch("").await, Some(Fetch::List)));
    store.begin_list("");
    assert!(!store.leave_out(&kind(), &Identity::of(&object), object.to_string().as_bytes()));
}

#[tokio::test]
async fn a_read_of_a_namespace_has_only_that_one_kept() {
    let (store, mut other) = (leaving_out(), object("second", 3));
    other["metadata"]["namespace"] = "other".into();
    let leaves_out = |object: &Value| {
        store.leave_out(&kind(), &Identity::of(object), object.to_string().as_bytes())
    };
    assert_eq!(count(&store, Group::Namespace("other")), Some(0));
    assert!(!store.inspect("", |watch| watch.left_out.has_fetch()));
    assert!(!leaves_out(&other) && leaves_out(&object("first", 2)));

    assert_eq!(count(&store, Group::Namespace("a")), None);
    assert!(matches!(store.next_fetch("").await, Some(Fetch::List)));
    store.begin_list("");
    assert!(!store.inspect("", |watch| watch.left_out.has_fetch()));
    assert!(!leaves_out(&object("first", 2)));
}

#[tokio::test]
async fn an_object_whose_name_is_forgotten_is_found_by_an_index_through_a_list() {
    let store = leaving_out_of(Watch::new(kind()).relist_for_index());
    let leaves_out = |object: &Value| {
        store.leave_out(&kind(), &Identity::of(object), object.to_string().as_bytes())
    };
    assert_eq!(count(&store, Group::Indexed(BY_UID.key("other"))), Some(0));
    assert!(!store.inspect("", |watch| watch.left_out.has_fetch()));

    assert_eq!(count(&store, Group::Indexed(BY_UID.key("first"))), None);
    assert!(matches!(store.next_fetch("").await, Some(Fetch::List)));
    store.begin_list("");
    assert!(!store.inspect("", |watch| watch.left_out.has_fetch()));
    assert!(!leaves_out(&object("first", 2)) && leaves_out(&object("second", 2)));
}

#[test]
fn a_value_of_an_index_that_was_missed_once_is_not_missed_again() {
    let (store, group) = (leaving_out(), Group::Indexed(BY_UID.key("first")));
    assert_eq!(count(&store, group), None);
    send(&store, &object("first", 3), false);
    let mut next = object("first", 4);
    next["metadata"]["name"] = "c".into();
    send(&store, &next, true);
    assert_eq!(count(&store, group), Some(1));
}
