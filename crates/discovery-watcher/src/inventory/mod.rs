//! A DiscoveryConfig's pass: read the account, mirror what was read, and delete only what is known to be gone.

mod accounts;
mod execute;
mod filter;
mod mapping;
mod plan;
#[cfg(test)]
mod promise_tests;
mod survey;
mod trouble;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::condition::{self, Condition, READY, STALLED};
use flotilla_api_types::discovery::{
    CONFIG_NAME, DiscoveryConfig, DiscoveryConfigStatus, SecretReference,
};
use flotilla_controller_kit::{
    Done, Event, Failure, Key, Kind, Pass, Reconciler, Select, StatusOf, backoff,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

pub use self::accounts::Accounts;
use self::accounts::{Account, Verdict};
use self::execute::{Writer, abandoned, supersedes};
use self::plan::Origin;
use self::survey::{Question, survey};
use self::trouble::{Trouble, leads_to_purge};
use crate::MAX_BACKOFF;
use crate::args::InventoryArgs;
use crate::caches::{BY_OWNER, Caches};
use crate::ocm::client::{Caller, http_client};
use crate::ocm::credential::Credential;
use crate::ocm::endpoints::Endpoints;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SYNCED: &str = "Synced";

pub struct Inventory {
    caches: Caches,
    accounts: Rc<Accounts>,
    args: InventoryArgs,
    http: reqwest::Client,
}

/// One pass that has cause to read the account.
struct Run<'a> {
    inventory: &'a Inventory,
    pass: &'a Pass,
    account: &'a Account,
    config: &'a DiscoveryConfig,
    secret: Option<&'a Secret>,
    status: &'a mut StatusOf<DiscoveryConfigStatus>,
    /// When the config's clusters are to be deleted, if that is still to come.
    purge_in: Option<Duration>,
}

impl Inventory {
    pub fn new(
        caches: Caches,
        accounts: Rc<Accounts>,
        args: InventoryArgs,
    ) -> reqwest::Result<Self> {
        Ok(Self { caches, accounts, args, http: http_client()? })
    }

    /// Resolves once the caches show another config or Secret than the pass began with.
    async fn superseded(&self, pass: &Pass, config: &DiscoveryConfig, secret: Option<&Secret>) {
        let key = Key::new(&pass.key().namespace, &config.spec.credential);
        let revision = || {
            self.caches.revisions.get(None, &key).ok().map(|found| found?.metadata.resource_version)
        };
        let (cached, read) =
            (revision(), Some(secret.and_then(|secret| secret.metadata.resource_version.clone())));
        let configs = &self.caches.configs;
        tokio::select! {
            () = self.caches.revisions.until(|| ![&cached, &read].contains(&&revision())) => {}
            () = configs.until(|| configs.get_as(None, pass.key()).is_ok_and(|newer| supersedes(newer.as_ref(), config))) => {}
        }
    }

    /// How long a result stands unless a trigger comes.
    fn rest(&self, account: &Account, result: &Result<Done, Failure>, failures: u32) -> Duration {
        let rest = match result {
            Err(failure) if failure.is_retried() => {
                backoff(FIRST_RETRY, failures, MAX_BACKOFF.min(self.args.refresh_interval))
            }
            _ => self.args.refresh_interval,
        };
        account.hold.remaining().map_or(rest, |(held, _)| held.max(rest))
    }
}

impl Reconciler for Inventory {
    type Object = DiscoveryConfig;
    type Status = DiscoveryConfigStatus;

    async fn reconcile(
        &self,
        pass: &Pass,
        config: &DiscoveryConfig,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure> {
        if pass.key().name != CONFIG_NAME {
            status.discovered_clusters = Some(0);
            let message = format!(
                "Only a DiscoveryConfig named {CONFIG_NAME} acts. Create it again under that name."
            );
            return Err(Failure::stall("InvalidName", message).announced());
        }
        // A result that is reached without the cache must not stand once the cache is back.
        self.caches.clusters.kind(pass)?;
        let account = self.accounts.open(pass, config.metadata.uid.as_deref().unwrap_or_default());
        let secret = self
            .caches
            .secrets
            .get(pass, &Key::new(&pass.key().namespace, &config.spec.credential))
            .await?;
        let secret = secret.as_deref();
        let mut hasher = DefaultHasher::new();
        let revision = secret.map(|secret| &secret.metadata.resource_version);
        (config.metadata.generation, &config.metadata.annotations, revision).hash(&mut hasher);
        let inputs = hasher.finish();

        let last = account.last.take().filter(|last| last.inputs == inputs);
        let was_paused =
            status.stored_condition(READY).is_some_and(|ready| ready.reason == "Paused");
        let is_triggered = account.has_drifted(&self.caches.clusters) || was_paused;
        let verdict = match last {
            Some(last) if !is_triggered && Instant::now() < last.due => last,
            last => {
                if last.as_ref().is_none_or(|last| last.result.is_ok()) {
                    account.outage.take();
                }
                let mut run = Run {
                    inventory: self,
                    pass,
                    account: &account,
                    config,
                    secret,
                    status,
                    purge_in: None,
                };
                let result = tokio::select! {
                    biased;
                    () = self.superseded(pass, config, secret) => return Err(abandoned()),
                    result = pass.patiently(Box::pin(run.sync())) => result,
                };
                if result.as_ref().is_err_and(Failure::is_transient) {
                    return result;
                }
                let failures = if result.is_ok() {
                    0
                } else {
                    last.map_or(0, |last| last.failures).saturating_add(1)
                };
                let rest = self
                    .rest(&account, &result, failures)
                    .min(run.purge_in.unwrap_or(Duration::MAX));
                Verdict { inputs, result, failures, due: Instant::now() + rest }
            }
        };
        account.last.replace(Some(verdict.clone()));

        let owned = self.caches.clusters.count(pass, Select::Index(BY_OWNER, account.uid()))?;
        status.discovered_clusters = owned.try_into().ok();
        let rest = verdict.due.saturating_duration_since(Instant::now());
        verdict
            .result
            .map(|done| done.again_after(rest))
            .map_err(|failure| failure.announced().after(rest))
    }
}

fn synced_message(foreign: Option<(usize, String)>) -> String {
    let all = "Every cluster of the account that passes the filters is mirrored";
    match foreign {
        None => format!("{all}."),
        Some((count, first)) => format!(
            "{all}, except where somebody else's DiscoveredCluster has its name: {count} left alone, \
             starting with {first}. Delete such an object to have it mirrored."
        ),
    }
}

impl<'a> Run<'a> {
    async fn sync(&mut self) -> Result<Done, Failure> {
        let owned = self.account.take_stock(&self.inventory.caches.clusters)?;
        match self.mirror(owned.clone()).await {
            Ok(()) => Ok(Done::ready(SYNCED, synced_message(self.account.foreign()))),
            Err(Trouble::Other(failure)) => Err(failure),
            Err(Trouble::Credential(failure)) => Err(self.purge_when_due(failure, &owned).await?),
        }
    }

    fn writer(&self) -> Writer<'a> {
        let revision = self.secret.and_then(|secret| secret.metadata.resource_version.as_deref());
        Writer::new(self.pass, &self.inventory.caches, self.account, self.config, revision)
    }

    async fn mirror(&self, known: Vec<String>) -> Result<(), Trouble> {
        let (Inventory { args, http, .. }, config) = (self.inventory, self.config);
        let endpoints = Endpoints { ocm: args.ocm_url.clone(), sso: args.sso_url.clone() }
            .overridden(&config.metadata.annotations.clone().unwrap_or_default(), &args.allow_url)
            .map_err(|refusal| Failure::stall("URLNotAllowed", refusal.to_string()))?;
        let name = &config.spec.credential;
        let secret = self.secret.ok_or_else(|| Trouble::not_found(name))?;
        let credential =
            Credential::from_secret(secret).map_err(|flaw| Trouble::invalid(name, flaw))?;
        let caller = Caller {
            http,
            endpoints: &endpoints,
            credential: &credential,
            hold: &self.account.hold,
        };
        let was_synced = self.status.stored_condition(READY).is_some_and(|ready| ready.is_true());
        // A hold on a config that is Ready was met by a look-up, and those fail no pass.
        if was_synced && let Some((held, _)) = self.account.hold.remaining() {
            tokio::select! {
                () = tokio::time::sleep(held) => {}
                () = self.pass.kit().stopping() => return Err(abandoned().into()),
            }
        }
        let trouble = |error| Trouble::remote(name, self.account.steady(error));
        let session = caller.sign_in().await.map_err(trouble)?;

        let harmless = self.account.harmless.borrow().clone();
        let question = Question {
            filters: &config.spec.filters,
            now: Timestamp::now(),
            known,
            harmless: &harmless,
        };
        let found = survey(&session, question).await;
        let mut writer = self.writer();
        writer.mirror(&self.origin(secret), &session, &found).await;
        writer.remove(&found.gone).await;
        let written = writer.finish();
        found.outcome.map_err(trouble)?;
        self.account.harmless.replace(found.unidentified);

        let counts = written?;
        if !was_synced || counts != Default::default() {
            let note = format!(
                "{} clusters found: {counts}, {} skipped.",
                found.wanted.len(),
                found.skipped.len()
            );
            self.pass.event(Event::normal(
                self.status.kind().reference(&config.metadata),
                SYNCED,
                note,
            ));
        }
        Ok(())
    }

    fn origin(&self, secret: &Secret) -> Origin {
        let namespace = self.pass.key().namespace.clone();
        let credential = SecretReference {
            api_version: "v1".into(),
            kind: "Secret".into(),
            name: self.config.spec.credential.clone(),
            namespace: namespace.clone(),
            uid: secret.metadata.uid.clone().unwrap_or_default(),
            ..SecretReference::default()
        };
        Origin {
            namespace,
            owner: Kind::of::<DiscoveryConfig>().controller(&self.config.metadata),
            credential,
        }
    }

    /// Deletes the config's clusters if it has been without a credential for long enough, and adds that time to the
    /// failure. The clock is the `Stalled` condition, so it runs on through restarts.
    async fn purge_when_due(
        &mut self,
        mut failure: Failure,
        owned: &[String],
    ) -> Result<Failure, Failure> {
        let (now, conditions) = (Timestamp::now(), &mut self.status.conditions);
        conditions.retain(|old| {
            old.type_ != STALLED || (leads_to_purge(&old.reason) && old.since().is_some())
        });
        if !condition::is_true(conditions, STALLED) {
            condition::set(
                conditions,
                Condition::new(STALLED, true, &failure.reason, ""),
                None,
                now,
            );
        }
        let since = condition::find(conditions, STALLED).and_then(Condition::since).unwrap_or(now);
        let deadline = since.checked_add(self.inventory.args.purge_after).unwrap_or(Timestamp::MAX);
        failure.message += &format!(
            " The config's DiscoveredClusters are kept until {deadline:.0}, and then deleted."
        );
        if now < deadline {
            self.purge_in = now.duration_until(deadline).try_into().ok();
            return Ok(failure);
        }
        let mut writer = self.writer();
        writer.remove(owned).await;
        match writer.finish() {
            Ok(counts) if counts == Default::default() => {}
            Ok(counts) => {
                tracing::warn!("the config has been without a credential for too long: {counts}")
            }
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                // Reporting this in place of the cause would start the clock again.
                tracing::warn!("{error}");
                failure = Failure::retry(failure.reason, failure.message).stalled();
            }
        }
        Ok(failure)
    }
}
