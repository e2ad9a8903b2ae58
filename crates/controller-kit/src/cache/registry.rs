//! All the caches of the process: starting them, sharing them, and telling them of writes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::follow::Follower;
use super::store::Store;
use super::watch::{Scope, Watch};
use super::{Cache, Source, Unreadable};
use crate::kit::Kit;
use crate::object::{Key, Kind, Metadata, text};
use crate::work::pass::Pass;
use crate::work::wake::{Revision, hash};

#[derive(Default)]
pub(crate) struct Caches {
    /// Those that gate readiness.
    fixed: Mutex<Vec<Cache<()>>>,
    /// Those that live while a pass holds them.
    shared: Mutex<HashMap<u64, Weak<Source>>>,
    by_resource: Mutex<HashMap<String, Vec<Weak<Store>>>>,
    crds: OnceLock<Cache<Metadata>>,
}

impl Caches {
    pub async fn warmed(&self) {
        let fixed = self.fixed.lock().clone();
        for cache in fixed {
            cache.settled().await;
        }
    }

    /// What keeps the process from being ready.
    pub fn obstacles(&self) -> Vec<String> {
        let fixed = self.fixed.lock();
        let errors =
            fixed.iter().filter_map(|cache| cache.source.store.state.lock().readable(None).err());
        errors.filter(|error| !error.is_not_served()).map(|error| error.to_string()).collect()
    }

    /// How many caches are still reading their first list.
    pub fn filling(&self) -> usize {
        self.all()
            .iter()
            .filter(|store| {
                store.state.lock().readable(None).as_ref().is_err_and(Unreadable::is_syncing)
            })
            .count()
    }

    /// Has every cache listed again. A watch can be silent for long without anything to show that it lags.
    pub fn outdate(&self) {
        self.all().iter().for_each(|store| store.outdate());
    }

    /// Waits for the lists that [`outdate`](Self::outdate) called for, of the caches that gate readiness.
    pub async fn caught_up(&self) {
        let fixed = self.fixed.lock().clone();
        for cache in fixed {
            cache.until(|| cache.source.store.has_caught_up()).await;
        }
    }

    fn all(&self) -> Vec<Arc<Store>> {
        self.by_resource.lock().values().flatten().filter_map(Weak::upgrade).collect()
    }

    fn of(&self, kind: &Kind) -> Vec<Arc<Store>> {
        self.by_resource
            .lock()
            .get(&kind.resource())
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn written(&self, kind: &Kind, object: &Value) {
        self.of(kind).iter().for_each(|store| store.written(kind, object));
    }

    pub fn removed(&self, kind: &Kind, key: &Key, uid: &str, revision: Revision) {
        self.of(kind).iter().for_each(|store| store.removed(key, uid, revision));
    }

    /// The fullest copy of an object that any cache has.
    pub fn peek(&self, kind: &Kind, key: &Key) -> Option<Value> {
        let copies = self.of(kind).into_iter().filter_map(|store| {
            Some(store.state.lock().entries.get(key)?.json.text().into_owned())
        });
        serde_json::from_slice(&copies.max_by_key(|json| json.len())?).ok()
    }
}

impl Kit {
    /// Starts a cache for the life of the process; call it while setting up. `/readyz` and all passes wait for it,
    /// unless its API is not served.
    pub fn watch<K>(&self, watch: Watch) -> Cache<K> {
        let cache = self.watch_aside(watch);
        self.caches.fixed.lock().push(cache.cast());
        cache
    }

    /// Starts a cache that nothing waits for. It stops when its last clone is dropped.
    pub fn watch_aside<K>(&self, watch: Watch) -> Cache<K> {
        let parts = match (&watch.scope, &self.options.watch_namespace[..]) {
            _ if !watch.preferred().namespaced => vec![String::new()],
            (Scope::Everywhere, _) | (Scope::Configured, []) => vec![String::new()],
            (Scope::Namespace(namespace), _) => vec![namespace.clone()],
            (Scope::Configured, namespaces) => namespaces.to_vec(),
        };
        let resource = watch.preferred().resource();
        let store = Arc::new(Store::new(watch, &parts, self.wakes.clone()));
        let mut by_resource = self.caches.by_resource.lock();
        let stores = by_resource.entry(resource).or_default();
        stores.retain(|store| store.strong_count() > 0);
        stores.push(Arc::downgrade(&store));

        let stop = CancellationToken::new();
        for part in store.state.lock().parts.keys() {
            let follower = Follower { kit: self.clone(), store: store.clone(), part: part.clone() };
            tokio::spawn(stop.clone().run_until_cancelled_owned(follower.run()));
        }
        Cache::new(Arc::new(Source { store, _watching: stop.drop_guard() }))
    }

    /// The name and labels of every CRD, with the index `group`. It starts at the first call, and wakes its readers
    /// at any change to a CRD.
    pub fn crds(&self) -> Cache<Metadata> {
        let start = || {
            let group = |crd: &Value| {
                text(crd, "/metadata/name").split_once('.').map(|(_, group)| group.to_owned())
            };
            let watch = Watch::of::<CustomResourceDefinition>()
                .metadata_only()
                .every_change()
                .keep(&["/metadata/labels"]);
            self.watch_aside(watch.index("group", move |crd| group(crd).into_iter().collect()))
        };
        self.caches.crds.get_or_init(start).clone()
    }
}

impl Pass {
    /// A cache that users' objects call for. Passes that ask for the same objects under the same `purpose` share
    /// one, which stops when none of them asked in its last run. It gates nothing.
    ///
    /// This waits for the first list, without holding up other passes.
    pub async fn watch<K>(&self, purpose: impl std::hash::Hash, watch: Watch) -> Cache<K> {
        let cache = self.watch_now(purpose, watch);
        self.await_cache(&cache, super::MAX_BACKOFF).await;
        cache
    }

    /// [`watch`](Self::watch) without the wait, for passes too large to have thousands of them waiting. Until the
    /// first list has arrived, reads fail as `Syncing`, and the pass runs again then.
    pub fn watch_now<K>(&self, purpose: impl std::hash::Hash, watch: Watch) -> Cache<K> {
        let id = hash((purpose, watch.identity()));
        let cache = {
            let mut shared = self.kit.caches.shared.lock();
            shared.get(&id).and_then(Weak::upgrade).map(Cache::new).unwrap_or_else(|| {
                let cache = self.kit.watch_aside(watch);
                shared.retain(|_, source| source.strong_count() > 0);
                shared.insert(id, Arc::downgrade(&cache.source));
                cache
            })
        };
        self.hold(cache.source.clone());
        cache
    }

    /// Gives a new cache time to fill. If it takes longer, its reads fail as `Syncing` and it wakes the pass later.
    pub async fn await_cache<K>(&self, cache: &Cache<K>, limit: Duration) {
        let _ = self.patiently(tokio::time::timeout(limit, cache.settled())).await;
    }
}
