//! A DiscoveredCluster's pass: the managed flag, the import, the detach and the conditions. It never calls OCM.

mod import;
mod manifests;
pub mod plan;
pub mod rules;

use flotilla_api_types::condition::{self, Condition};
use flotilla_api_types::discovery::DiscoveredCluster;
use flotilla_api_types::hub;
use flotilla_controller_kit::selector::is_dns_label;
use flotilla_controller_kit::{Event, Failure, Key, Kind, Metadata, Next, Pass, Write};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use self::import::Import;
use self::plan::{IMPORTED, Stage};
use crate::caches::{Caches, kind, or_none};
use crate::inventory::Accounts;

pub async fn reconcile(pass: &Pass, caches: &Caches, accounts: &Accounts) -> Result<Next, Failure> {
    let stored = or_none(caches.clusters.get(pass, pass.key()))?;
    accounts.inspect(pass.key(), stored.as_ref());
    let Some(mut cluster) = stored else { return Ok(Next::Forget) };
    if !caches.serves(pass, &cluster)? {
        return Ok(Next::Idle);
    }

    let (mut candidates, managed) = caches.carriers(pass, &cluster.spec.name)?;
    if cluster.spec.import_as_managed_cluster {
        let namesake =
            or_none(caches.managed.get(pass, &Key::cluster(&cluster.spec.display_name)))?;
        candidates.extend(namesake.map(|namesake| namesake.metadata));
    }
    let its = plan::its_managed_cluster(&cluster.spec, &candidates);
    let stage = plan::stage(&cluster, managed, its);
    let detach = stage == Stage::Detach;
    if detach && its.is_none() {
        confirm_gone(pass, &cluster).await?;
    }

    let own_kind = Kind::of::<DiscoveredCluster>();
    if let Some(patch) = plan::switches(&cluster, managed, detach) {
        let written = pass
            .write(
                Write::merge(&own_kind, pass.key(), patch)
                    .if_unchanged(&cluster.metadata)
                    .bookkeeping(),
            )
            .await?;
        cluster = DiscoveredCluster::deserialize(&written)
            .map_err(|error| Failure::retry("SyncFailed", error.to_string()))?;
    }
    let regarding = own_kind.reference(&cluster.metadata);
    let (imported, result) = match &stage {
        Stage::NotAsked => (None, Ok(())),
        Stage::Detach => {
            pass.event(Event::normal(
                regarding.clone(),
                "Detached",
                "Its ManagedCluster was deleted, so import is turned off.",
            ));
            (None, Ok(()))
        }
        Stage::Joined => (Some(plan::created()), Ok(())),
        Stage::Blocked => (Some(plan::previously_imported()), Ok(())),
        Stage::Due(name) => {
            let result = Box::pin(
                Import {
                    pass,
                    caches,
                    cluster: &cluster,
                    name,
                    has_managed_cluster: its.is_some(),
                }
                .run(),
            )
            .await;
            (import_condition(pass, &cluster, &result), result)
        }
    };

    let said = |condition: Option<&Condition>| {
        condition.map(|found| (found.reason.clone(), found.message.clone()))
    };
    let is_news = said(imported.as_ref())
        != said(condition::find(plan::stored_conditions(&cluster), IMPORTED));
    if let Some(conditions) = plan::conditions(&cluster, imported, Timestamp::now()) {
        let write =
            Write::merge(&own_kind, pass.key(), json!({"status": {"conditions": conditions}}))
                .status()
                .bookkeeping();
        // If `Imported` outlived a detach, a user who asks for import again at once would be detached once more.
        let uid = cluster.metadata.uid.as_deref().unwrap_or_default();
        pass.write(if detach { write.uid(uid) } else { write.if_unchanged(&cluster.metadata) })
            .await?;
    }
    match (&stage, &result) {
        (Stage::Due(name), Ok(())) if !plan::was_imported(&cluster) => {
            pass.event(Event::normal(
                regarding,
                "Imported",
                format!("The hub imports it as ManagedCluster {name}."),
            ));
        }
        (_, Err(failure)) if pass.should_report(failure) && plan::was_imported(&cluster) => {
            pass.event(Event::warning(regarding, &failure.reason, &failure.message).once());
        }
        (_, Err(failure)) if is_news => {
            pass.event(Event::warning(regarding, &failure.reason, &failure.message))
        }
        _ => {}
    }
    result.map(|()| Next::Idle)
}

/// `Imported` after a try. Once True it stays so, since it is all that tells a detach from a new import.
fn import_condition(
    pass: &Pass,
    cluster: &DiscoveredCluster,
    result: &Result<(), Failure>,
) -> Option<Condition> {
    match result {
        Ok(()) => Some(plan::created()),
        Err(failure) if pass.should_report(failure) && !plan::was_imported(cluster) => {
            Some(Condition::new(IMPORTED, false, &failure.reason, &failure.message))
        }
        Err(_) => condition::find(plan::stored_conditions(cluster), IMPORTED).cloned(),
    }
}

/// Fails if the API server has the ManagedCluster that the cache lacks, as when another replica has just made it.
async fn confirm_gone(pass: &Pass, cluster: &DiscoveredCluster) -> Result<(), Failure> {
    let name = &cluster.spec.display_name;
    if !is_dns_label(name) {
        return Ok(());
    }
    let live: Option<Metadata> =
        match pass.kit().api().get(&kind(hub::MANAGED_CLUSTER), &Key::cluster(name)).await {
            Err(error) if error.is_not_found() => None,
            live => live?,
        };
    match plan::its_managed_cluster(&cluster.spec, live.map(|live| live.metadata).as_slice()) {
        Some(_) => Err(Failure::stale(format!("ManagedCluster {name} is not in the cache yet"))),
        None => Ok(()),
    }
}
