//! Looks for the existing entry that a workload cluster proves to be its own, and gives it the Cluster's mark.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::labels;
use super::steps::{RancherSteps, call_failed};
use crate::cluster::observe;
use crate::cluster::plan::adoption::{self, Adopter, Candidate};
use crate::cluster::plan::entry;
use crate::error::Stop;
use crate::names::CALL_DEADLINE;
use crate::workload::{Credential, Workload};

/// Whether there is any entry that the workload cluster could prove.
pub fn is_possible(steps: &RancherSteps<'_, '_>, adopter: &Adopter) -> Result<bool, Stop> {
    Ok(adopter.searches() || !candidates(steps, adopter, adopter.recorded_ids())?.is_empty())
}

/// Returns the entry that now bears the mark, if there is one.
pub async fn adopt(
    steps: &mut RancherSteps<'_, '_>,
    adopter: &Adopter,
    workload: &Workload,
) -> Result<Option<Candidate>, Stop> {
    if !is_possible(steps, adopter)? {
        return Ok(None);
    }
    let held = steps.read(workload.credentials()).await?;
    let Some(chosen) = adoption::choose(proven(steps, adopter, &held).await?) else {
        return Ok(None);
    };
    steps.need_fresh_listing()?;
    // Two Clusters can lead to one workload cluster.
    let (claim, uid) = (format!("id {}", chosen.entry.id), steps.uid());
    if !steps.connection.claim(&claim, uid, Timestamp::now() + CALL_DEADLINE) {
        return Err(steps.await_listing());
    }
    let marked =
        labels::set(steps, &chosen.entry.id, |current| chosen.labels(current, uid)).await?;
    steps.connection.release(&claim);
    match marked.filter(|entry| entry.belongs_to(uid)) {
        Some(entry) => Ok(Some(Candidate { entry, ..chosen })),
        // It has changed since the listing, and may be ours by now.
        None => Err(steps.await_listing()),
    }
}

/// The candidates whose tokens are among those `held`. The likely ones are asked for one by one, which spares
/// most Clusters a listing of all tokens.
async fn proven(
    steps: &RancherSteps<'_, '_>,
    adopter: &Adopter,
    held: &[Credential],
) -> Result<Vec<Candidate>, Stop> {
    let mut proven = Vec::new();
    if held.is_empty() {
        return Ok(proven);
    }
    let client = &steps.connection.client;
    let is_held = |token| held.iter().any(|credential| credential.is(token));
    let name = entry::name(&steps.cx.cluster.metadata);
    let namesake = steps.connection.directory().named(&name).map(|entry| entry.id);
    let claimed = held.iter().filter_map(|credential| credential.entry_id.as_deref());
    let likely = adopter.recorded_ids().chain(claimed).chain(namesake.as_deref());
    for candidate in candidates(steps, adopter, likely)? {
        let id = &candidate.entry.id;
        let tokens = steps.call(client.tokens(id)).await.map_err(|error| {
            call_failed(&format!("list the tokens of entry {id}, to prove its adoption"), &error)
        })?;
        if tokens.iter().any(|token| held.iter().any(|credential| credential.is(token))) {
            proven.push(candidate);
        }
    }
    if adopter.searches_beyond(&proven) {
        let all = steps.call(client.all_tokens()).await;
        let all =
            all.map_err(|error| call_failed("list all tokens, to prove an adoption", &error))?;
        let ids = all.iter().filter(|it| is_held(&it.token)).map(|it| it.entry_id());
        proven.extend(candidates(steps, adopter, ids)?);
    }
    Ok(proven)
}

/// Those of these entries that the Cluster may adopt.
fn candidates<'i>(
    steps: &RancherSteps<'_, '_>,
    adopter: &Adopter,
    ids: impl Iterator<Item = &'i str>,
) -> Result<Vec<Candidate>, Stop> {
    let directory = steps.connection.directory();
    let mut found = Vec::new();
    for entry in ids.collect::<BTreeSet<_>>().into_iter().filter_map(|id| directory.get(id)) {
        let holder = observe::holder(steps.cx.pass, steps.cx.caches, &entry)?;
        found.extend(adopter.candidate(entry, holder));
    }
    Ok(found)
}
