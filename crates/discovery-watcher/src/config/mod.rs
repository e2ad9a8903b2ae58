//! The loop for DiscoveryConfigs: list the account, mirror what was read, and delete only what is known to be gone.
//!
//! A pass lists the account only when the config or its Secret has changed, or when the last result is due again.
//! Every other pass only brings the status up to date.

mod execute;
mod filter;
mod gauge;
mod history;
mod listing;
mod observe;
mod plan;
#[cfg(test)]
mod property_tests;
mod status;
mod sync;

use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::discovery::latest::DiscoveryConfig;
use flotilla_api_types::discovery::{CONFIG_NAME, DiscoveryConfigStatus};
use flotilla_controller_kit::{
    Done, Failure, Key, Kit, Loop, Pass, Reconciler, Select, SetupError, StatusOf,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use self::history::Histories;
use self::sync::ConfigSync;
use crate::accounts::Accounts;
use crate::args::OcmArgs;
use crate::caches::{BY_OWNER, Caches};
use crate::error::Reason;
use crate::ocm::client::Client;

/// The first pass over a large account asks OCM about every ROSA cluster, four at a time.
const LONGEST_PASS: Duration = Duration::from_secs(2 * 3600);
/// How many configs may wait for OCM or SSO at once. Waiting costs little, since the pages in memory have a budget.
const MAX_SLOW_PASSES: usize = 256;

struct Configs {
    caches: Caches,
    accounts: Rc<Accounts>,
    histories: Rc<Histories>,
    args: OcmArgs,
    client: Client,
}

pub fn start(
    kit: &Kit,
    caches: &Caches,
    accounts: &Rc<Accounts>,
    args: &OcmArgs,
) -> Result<(), SetupError> {
    let configs = Configs {
        caches: caches.clone(),
        accounts: accounts.clone(),
        histories: Rc::default(),
        args: args.clone(),
        client: Client::new()?,
    };
    let (accounts, histories) = (accounts.clone(), configs.histories.clone());
    gauge::start(kit, caches, move |existing| {
        accounts.retain(existing);
        histories.retain(existing);
    });
    Loop::new("discoveryconfig")
        .deadline(LONGEST_PASS)
        .max_slow_passes(MAX_SLOW_PASSES)
        .ignore_own_writes()
        .reconcile(kit, &caches.configs, configs);
    Ok(())
}

impl Reconciler for Configs {
    type Object = DiscoveryConfig;
    type Status = DiscoveryConfigStatus;

    fn in_shard(&self, pass: &Pass, meta: &ObjectMeta) -> Result<bool, Failure> {
        let in_shard = pass.kit().in_shard(meta);
        // Another process lists the account now, so what is remembered here goes out of date.
        if !in_shard && pass.key().name == CONFIG_NAME {
            self.accounts.close(&pass.key().namespace);
            self.histories.forget(pass.key());
        }
        Ok(in_shard)
    }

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
            return Err(Failure::stall(Reason::InvalidName, message).announced());
        }
        let Self { caches, args, client, .. } = self;
        // A result that is reached without the cache must not stand once the cache is back.
        caches.clusters.kind(pass)?;
        // A config that has come from another shard brings its clusters along, even while OCM is down.
        caches.clusters.any(pass, Select::Namespace(&pass.key().namespace))?;
        let secret_key = Key::new(&pass.key().namespace, &config.spec.credential);
        let secret = caches.secrets.get(pass, &secret_key).await?;
        let secret = secret.as_deref();
        let account = &self.accounts.open(pass, &config.metadata);
        let history = &self.histories.open(pass.key(), account.uid());

        let inputs = observe::inputs(config, secret);
        let standing = history.standing(inputs, account).filter(|last| {
            !status::was_paused(status) && !observe::are_all_deleted(pass, caches, &last.awaited)
        });
        let outcome = match standing {
            Some(last) => last,
            None => {
                let sync =
                    ConfigSync { pass, caches, args, client, account, history, config, secret };
                sync.run(inputs, status).await?
            }
        };

        let owned = caches.clusters.by(BY_OWNER, account.uid()).count(pass)?;
        status.discovered_clusters = owned.try_into().ok();
        let result = outcome
            .result
            .clone()
            .and_then(|()| observe::check_other_caches(pass, caches))
            .and_then(|()| account.first_failure().map_or(Ok(()), Err));
        let rest = outcome.time_left();
        match result {
            Ok(()) => {
                history.warned.take();
                Ok(status::synced(&config.spec.filters, account).again_after(rest))
            }
            Err(failure) => Err(status::announce(pass, status, history, failure).after(rest)),
        }
    }
}
