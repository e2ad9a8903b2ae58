//! The loop for the FleetAddonConfig itself: Fleet's own settings, and `Ready`.

mod edit;
mod endpoint;
mod write;

use flotilla_api_types::condition::{Condition, ConditionStatus};
use flotilla_api_types::fleet_addon_config::FleetAddonConfig;
use flotilla_controller_kit::{Cache, Failure, Next, Pass, Unreadable};

use crate::names::{FLEET_NOT_INSTALLED, HELM_FAILED, INVALID_CONFIG};
use crate::policy::{self, Gates, Policy, Server, Version};
use crate::status::{self, FLAGS_UPDATE, HELM_STEPS, Outcome};
use crate::world::World;

pub async fn reconcile(
    world: &World,
    configs: &Cache<FleetAddonConfig>,
    pass: &Pass,
) -> Result<Next, Failure> {
    let Some(mut status) = status::load(configs, pass)? else { return Ok(Next::Forget) };
    let generation = status.metadata().generation;
    let mut failures = Vec::new();
    let mut flags = None;
    match configs.get(pass, pass.key()) {
        Ok(None) => return Ok(Next::Forget),
        Ok(Some(FleetAddonConfig { spec, .. })) => {
            let server = match Server::new(spec.config.as_ref()) {
                Ok(Some(server)) => write::server(pass, &server).await,
                other => other.map(drop).map_err(Failure::from),
            };
            flags = match policy::values_config_map(&spec) {
                Some(Ok(key)) => Some(
                    write::gates(pass, &key, Gates::new(&spec))
                        .await
                        .map(|()| "The chart values hold the gates"),
                ),
                Some(Err(invalid)) => Some(Outcome::Err(invalid.into())),
                None => None,
            };
            failures.extend(Version::new(&spec).err().map(Failure::from));
            let policy = Policy::new(spec);
            failures.extend(policy.problems.iter().cloned().map(Failure::from));
            failures.extend(helm_failure(&status.conditions, generation));
            failures.extend(
                fleet_is_served(world, pass, &policy)
                    .err()
                    .map(|cause| Failure::wait(FLEET_NOT_INSTALLED, cause.to_string())),
            );
            failures.extend(server.err());
            failures.extend(flags.clone().and_then(Result::err));
        }
        Err(cause) => failures.push(Failure::stall(INVALID_CONFIG, cause.to_string())),
    }
    if let Some(brief) = failures.iter().find(|failure| !pass.should_report(failure)) {
        return Err(brief.clone());
    }

    failures.sort_by_key(|failure| failure.reason != INVALID_CONFIG);
    let summary = summarise(&failures);
    status::record(&mut status.conditions, FLAGS_UPDATE, flags.as_ref(), generation);
    status::record_ready(&mut status.conditions, summary.as_ref(), generation);
    status.save(pass).await?;
    pass.count_object(&status.kind().kind, summary.is_none().into());
    // One that is retried comes first, or a lasting failure would keep it from being.
    failures.into_iter().find(Failure::is_retried).or(summary).map_or(Ok(Next::Idle), Err)
}

/// The first failure, with the messages of all.
fn summarise(failures: &[Failure]) -> Option<Failure> {
    let mut summary = failures.first()?.clone();
    summary.message = failures
        .iter()
        .map(|failure| failure.message.as_str())
        .collect::<Vec<_>>()
        .join("; also, ");
    Some(summary)
}

/// What the Helm process has said of this generation. It may since have been removed from the install.
fn helm_failure(conditions: &[Condition], generation: Option<i64>) -> Option<Failure> {
    let failed = conditions.iter().find(|condition| {
        HELM_STEPS.contains(&condition.type_.as_str())
            && condition.status == ConditionStatus::False
            && condition.reason != INVALID_CONFIG
            && condition.observed_generation == generation
    })?;
    Some(Failure::wait(HELM_FAILED, &failed.message))
}

/// Whether the kinds of Fleet's that the config calls for can be used.
fn fleet_is_served(world: &World, pass: &Pass, policy: &Policy) -> Result<(), Unreadable> {
    let shares = policy.clusters.as_ref().is_some_and(|clusters| clusters.share);
    let needs_tokens = policy.clusters.as_ref().is_some_and(|clusters| clusters.agent_initiated);
    let kinds = [
        (true, world.fleet_clusters.kind(pass)),
        (shares || policy.classes.is_some(), world.groups.kind(pass)),
        (shares, world.mappings.kind(pass)),
        (needs_tokens, world.tokens.kind(pass)),
    ];
    kinds.into_iter().filter(|(is_needed, _)| *is_needed).try_for_each(|(_, kind)| kind.map(drop))
}
