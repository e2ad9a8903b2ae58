//! Keeping other shards' objects out of a shard's memory. Without `--watch-label-selector` none of this has an effect.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;

use super::cache::Cache;
use super::kit::Kit;
use super::pass::Pass;
use crate::base::{Key, Metadata, Selector};
use crate::cache::{Watch, keep_only};

impl Kit {
    /// Leaves out of a cache of primaries those whose labels put them in another shard. See
    /// [`follow_shard`](Self::follow_shard) for what that means to a read.
    pub fn leave_out_other_shards(&self, primaries: Watch) -> Watch {
        let Some(shard) = self.shard() else { return primaries };
        primaries.leave_out(Arc::new(move |object| !selects(&shard, object)))
    }

    /// Leaves out of a cache the objects that belong to another shard's primary, which `primary_of` names. It gets
    /// the object before any shape, and may be wrong at the cost of a request.
    ///
    /// An object that is left out never seems absent. A read that would find it fails as `Syncing` and has it
    /// fetched, and the pass runs again then. After one read of a whole namespace, or of all objects, the cache keeps
    /// all of those. No loop runs for an object while it is left out.
    pub fn follow_shard<K: 'static>(
        &self,
        watch: Watch,
        primaries: &Cache<K>,
        primary_of: fn(&Value) -> Option<Key>,
    ) -> Watch {
        let Some(shard) = self.shard() else { return watch };
        let cache = primaries.clone();
        self.leave_out(watch, slice::from_ref(primaries), move |object| {
            primary_of(object).is_some_and(|key| match cache.last_known(&key) {
                Some((_, Metadata { metadata })) => !shard.matches(&metadata),
                None => cache.store().is_left_out(&key),
            })
        })
    }

    /// [`follow_shard`](Self::follow_shard) for a test of your own. Each list waits for those of `consulted`, so
    /// that the test can read them. It must not read the cache that it decides for.
    pub fn leave_out<K: 'static>(
        &self,
        mut watch: Watch,
        consulted: &[Cache<K>],
        is_elsewhere: impl Fn(&Value) -> bool + Send + Sync + 'static,
    ) -> Watch {
        if self.shard().is_none() {
            return watch;
        }
        for cache in consulted {
            let cache = cache.clone();
            watch = watch.list_after(Arc::new(move || {
                let cache = cache.clone();
                async move { cache.settled().await }.boxed()
            }));
        }
        watch.leave_out(Arc::new(is_elsewhere))
    }

    /// [`Watch::keep`] for other shards' primaries alone, where passes read a little of every one. Their labels stay.
    pub fn keep_of_other_shards(&self, watch: Watch, pointers: &'static [&'static str]) -> Watch {
        let Some(shard) = self.shard() else { return watch };
        watch.shape(move |object| {
            if !selects(&shard, object) {
                keep_only(object, pointers.iter().chain(&["/metadata/labels"]));
            }
        })
    }

    /// [`in_shard`](Self::in_shard) for the shapes, indexes and tests of a watch, which get objects as JSON.
    pub fn shard_test(&self) -> impl Fn(&Value) -> bool + Clone + Send + Sync + use<> {
        let shard = self.shard();
        move |object| shard.as_ref().is_none_or(|shard| selects(shard, object))
    }

    fn shard(&self) -> Option<Selector> {
        self.options.watch_label_selector.clone().filter(|shard| !shard.is_empty())
    }
}

fn selects(shard: &Selector, object: &Value) -> bool {
    shard.matches_by(|key| object["metadata"]["labels"][key].as_str())
}

impl Pass {
    /// Gives a cache time to fetch an object that it has [left out](Kit::follow_shard).
    pub async fn await_object<K>(&self, cache: &Cache<K>, key: &Key, limit: Duration) {
        if cache.store().is_left_out(key) {
            let fetched = cache.until(|| !cache.contains(None, key).is_err_and(|e| e.is_syncing()));
            let _ = self.release_slot_if_slow(tokio::time::timeout(limit, fetched)).await;
        }
    }
}
