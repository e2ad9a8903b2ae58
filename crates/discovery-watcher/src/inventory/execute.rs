//! Writes a config's DiscoveredClusters. One that fails holds up no other.

use std::cell::{Cell, RefCell};
use std::fmt;

use flotilla_api_types::discovery::{DiscoveredCluster, DiscoveryConfig};
use flotilla_controller_kit::object::{annotation, is_paused};
use flotilla_controller_kit::{Failure, Key, Kind, Metadata, Pass, Write};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use super::accounts::Account;
use super::mapping::needs_look_up;
use super::plan::{self, Change, Origin, Sighting};
use super::survey::Survey;
use crate::caches::Caches;
use crate::ocm::client::Session;
use crate::ocm::endpoints::{OCM_ANNOTATION, SSO_ANNOTATION};
use crate::ocm::subscription::is_object_name;

const LOOK_UPS_AT_ONCE: usize = 4;
/// How often one object is tried when somebody else keeps changing it.
const TRIES: usize = 3;
/// After this many unanswered writes, the rest are left to the next pass.
const OUTAGES: usize = 32;

/// How many objects a pass has written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    created: usize,
    updated: usize,
    deleted: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} created, {} updated, {} deleted", self.created, self.updated, self.deleted)
    }
}

/// The writes of one pass.
pub struct Writer<'a> {
    pass: &'a Pass,
    caches: &'a Caches,
    account: &'a Account,
    config: &'a DiscoveryConfig,
    /// The `resourceVersion` of the Secret that the pass began with, if there was one.
    revision: Option<&'a str>,
    confirmed: OnceCell<Result<(), Failure>>,
    counts: RefCell<Counts>,
    outages: Cell<usize>,
    /// The failure of the first name in order, which is the same one at each try.
    failure: RefCell<Option<(String, Failure)>>,
}

/// Whether a newer copy of a config makes a pass over the older one pointless.
pub fn supersedes(newer: Option<&Metadata>, config: &DiscoveryConfig) -> bool {
    newer.is_none_or(|Metadata { metadata: newer }| {
        let old = &config.metadata;
        (&newer.uid, newer.generation) != (&old.uid, old.generation)
            || newer.deletion_timestamp.is_some()
            || is_paused(newer)
            || [OCM_ANNOTATION, SSO_ANNOTATION]
                .into_iter()
                .any(|key| annotation(newer, key) != annotation(old, key))
    })
}

pub fn abandoned() -> Failure {
    Failure::stale("the config or its Secret changed during the pass")
}

impl<'a> Writer<'a> {
    pub fn new(
        pass: &'a Pass,
        caches: &'a Caches,
        account: &'a Account,
        config: &'a DiscoveryConfig,
        revision: Option<&'a str>,
    ) -> Self {
        let (confirmed, counts, outages, failure) = Default::default();
        Self { pass, caches, account, config, revision, confirmed, counts, outages, failure }
    }

    /// Creates or updates an object for each cluster that was seen.
    pub async fn mirror(&self, origin: &Origin, session: &Session<'_>, survey: &Survey) {
        let items = || survey.wanted.values().map(|item| &**item);
        let plain =
            stream::iter(items().filter(|item| !needs_look_up(item))).map(|item| (item, None));
        let looked_up = stream::iter(items().filter(|item| needs_look_up(item)))
            .map(|item| async move { (item, session.api_url(&item.cluster_id).await) })
            .buffer_unordered(LOOK_UPS_AT_ONCE);
        let complete = survey.outcome.is_ok();
        let each = plain.chain(looked_up).for_each_concurrent(
            self.width(),
            |(item, api_url)| async move {
                let name = &item.external_cluster_id;
                let managed = self.caches.carriers(None, name).is_ok_and(|(_, managed)| managed);
                let seen = Sighting { item, api_url: api_url.as_deref(), managed, complete };
                self.settle(name, |stored| plan::mirror(origin, &seen, stored)).await;
            },
        );
        each.await;
    }

    /// Deletes those of these clusters that the config owns.
    pub async fn remove(&mut self, names: &[String]) {
        self.confirmed.take();
        let this = &*self;
        let remove = |name| this.settle(name, |stored| plan::remove(this.account.uid(), stored));
        stream::iter(names.iter().map(String::as_str))
            .for_each_concurrent(this.width(), remove)
            .await;
    }

    /// What was written, unless something could not be.
    pub fn finish(self) -> Result<Counts, Failure> {
        self.failure.into_inner().map_or(Ok(self.counts.into_inner()), |(_, failure)| Err(failure))
    }

    fn width(&self) -> usize {
        self.pass.kit().options().concurrency.into()
    }

    async fn settle(
        &self,
        name: &str,
        decide: impl Fn(Option<&DiscoveredCluster>) -> Option<Change>,
    ) {
        // An unchanged account has no write to wait for, and would keep the thread from other passes.
        tokio::task::coop::consume_budget().await;
        if self.outages.get() < OUTAGES
            && let Err(failure) = self.try_settle(name, decide).await
        {
            let mut first = self.failure.borrow_mut();
            if first.as_ref().is_none_or(|(first, _)| name < first.as_str()) {
                *first = Some((name.to_owned(), failure));
            }
        }
    }

    async fn try_settle(
        &self,
        name: &str,
        decide: impl Fn(Option<&DiscoveredCluster>) -> Option<Change>,
    ) -> Result<(), Failure> {
        let (kind, key) =
            (Kind::of::<DiscoveredCluster>(), Key::new(&self.pass.key().namespace, name));
        let mut stored = self.caches.clusters.get(None, &key)?;
        let mut tries = 0;
        loop {
            self.account.leave(name, stored.as_ref());
            let Some(change) = decide(stored.as_ref()) else { return Ok(()) };
            self.confirmed.get_or_init(|| self.confirm()).await.clone()?;
            let meta = stored.map(|stored| stored.metadata).unwrap_or_default();
            let (write, counter): (_, fn(&mut Counts) -> &mut usize) = match change {
                Change::Create(cluster) => {
                    (Write::create(&kind, json!(cluster)), |counts| &mut counts.created)
                }
                Change::Update(patch) => {
                    (Write::merge(&kind, &key, patch).if_unchanged(&meta), |counts| {
                        &mut counts.updated
                    })
                }
                Change::Delete => {
                    (Write::delete_unchanged(&kind, &meta), |counts| &mut counts.deleted)
                }
            };
            tries += 1;
            match self.pass.write(write).await {
                Ok(written) => {
                    *counter(&mut self.counts.borrow_mut()) += 1;
                    if !self.pass.kit().is_shadow() {
                        self.account
                            .leave(name, DiscoveredCluster::deserialize(&written).ok().as_ref());
                    }
                    return Ok(());
                }
                Err(error) if (error.is_stale() || error.is_absent()) && tries < TRIES => {
                    stored = self.pass.kit().api().get(&kind, &key).await?;
                }
                Err(error) => {
                    self.outages.set(self.outages.get() + usize::from(error.is_outage()));
                    return Err(Failure::retry("SyncFailed", error.to_string()));
                }
            }
        }
    }

    /// Asks the API server whether the config and its Secret are still those that the pass began with. A cache may
    /// lag, and what is deleted by mistake loses its import setting.
    async fn confirm(&self) -> Result<(), Failure> {
        let (api, key) = (self.pass.kit().api(), self.pass.key());
        let config: Option<Metadata> = api.get(&Kind::of::<DiscoveryConfig>(), key).await?;
        let name = &self.config.spec.credential;
        let secret: Option<Metadata> = match is_object_name(name) {
            true => api.get(&Kind::of::<Secret>(), &Key::new(&key.namespace, name)).await?,
            false => None,
        };
        let revision = secret.and_then(|secret| secret.metadata.resource_version);
        if supersedes(config.as_ref(), self.config) || revision.as_deref() != self.revision {
            Err(abandoned())
        } else {
            Ok(())
        }
    }
}
