//! Deals with a deleted Cluster's entries.

use std::collections::BTreeSet;

use flotilla_api_types::rancher::FINALIZER;
use flotilla_api_types::rancher_server::RancherServer;
use flotilla_controller_kit::object::has_finalizer;
use flotilla_controller_kit::{Event, Key};
use jiff::Timestamp;

use super::context::ClusterPass;
use super::steps::RancherSteps;
use super::{adopt, orphans};
use crate::cluster::observe;
use crate::cluster::plan::adoption::Adopter;
use crate::cluster::plan::binding::{self, Binding};
use crate::cluster::plan::entry;
use crate::cluster::plan::find::{Removal, Search};
use crate::cluster::plan::removal::{self, Attempt, Cause, Disposal};
use crate::error::{EventReason, Reason, Stop};
use crate::names::{CALL_DEADLINE, ENTRY_KIND};

/// For a Cluster that is held by our finalizer or by Verrazzano's. Tells whether those may go now; they stay on a
/// Cluster that is none of our business.
pub async fn remove(cx: &mut ClusterPass<'_>) -> Result<bool, Stop> {
    if cx.state.removal().events.is_none() {
        let binding = cx.binding()?;
        match &binding {
            Binding::Selected(_) => {}
            _ if is_bound(cx) => {}
            Binding::Ambiguous(names) => return Err(binding::ambiguous(names)),
            _ => return Ok(false),
        }
        let events = Box::pin(dispose(cx, &binding)).await?;
        cx.state.removal().events = Some(events);
    }
    cx.registration.discard().await?;
    Ok(true)
}

fn is_bound(cx: &ClusterPass<'_>) -> bool {
    has_finalizer(&cx.cluster.metadata, FINALIZER)
}

fn deleted_at(cx: &ClusterPass<'_>) -> Timestamp {
    cx.cluster.metadata.deletion_timestamp.as_ref().map_or_else(Timestamp::now, |time| time.0)
}

fn orphaned(cx: &ClusterPass<'_>, id: Option<&str>, cause: Cause) -> Event {
    cx.registration.event(EventReason::Orphaned, removal::orphaned(id, cause))
}

/// Deletes the entries or leaves them, and returns the Events that say so.
async fn dispose(cx: &mut ClusterPass<'_>, binding: &Binding) -> Result<Vec<Event>, Stop> {
    let server = binding.server().map(|name| cx.caches.servers.get(cx.pass, &Key::cluster(name)));
    let cause = match server.transpose()?.flatten() {
        None => Cause::NoServer,
        Some(server) => match removal::disposal(&server.spec, deleted_at(cx), Timestamp::now()) {
            Disposal::Delete(time_left) => {
                time_left.into_iter().for_each(|left| cx.pass.again_after(left));
                cx.set_server(binding.server());
                let mut steps = RancherSteps::begin(cx, &server, Reason::UnregisterFailed)?;
                orphans::announce_former(&mut steps);
                return unregister(&mut steps, matches!(binding, Binding::Selected(_))).await;
            }
            Disposal::Leave(cause) if is_bound(cx) => cause,
            Disposal::Leave(cause) => adopt_to_leave(cx, &server).await.map(|()| cause)?,
        },
    };
    let id = cx.registration.id().or(cx.record.as_ref().map(|record| record.id.as_str()));
    Ok(vec![orphaned(cx, id, cause)])
}

/// The try at adopting Verrazzano's entry when it stays either way, so that no fault may hold the Cluster.
async fn adopt_to_leave(cx: &mut ClusterPass<'_>, server: &RancherServer) -> Result<(), Stop> {
    let ClusterPass { pass, caches, cluster, .. } = *cx;
    let tried = async {
        let mut steps = RancherSteps::begin(cx, server, Reason::ServerNotReady)?;
        let adopter = observe::adopter(pass, caches, cluster, &server.spec).await?;
        try_adoption(&mut steps, &adopter).await
    };
    match tried.await {
        Err(Stop::Pending) => Err(Stop::Pending),
        Err(Stop::Other(failure)) if !pass.should_report(&failure) => Err(failure.into()),
        _ => Ok(()),
    }
}

/// Deletes every entry that bears the mark. A Cluster without one may have been restored a moment ago, or be
/// Verrazzano's, so if it `is_selected` it first gets a try at adoption.
async fn unregister(
    steps: &mut RancherSteps<'_, '_>,
    is_selected: bool,
) -> Result<Vec<Event>, Stop> {
    steps.need_fresh_listing()?;
    let ClusterPass { pass, caches, cluster, .. } = *steps.cx;
    let mut events = Vec::new();
    let has_deleted = !steps.cx.state.removal().deleted.is_empty();
    if !has_deleted && steps.connection.directory().marked(steps.uid()).next().is_none() {
        let (mut ids, mut cause) = (Vec::new(), Cause::NotMarked);
        if let Some(lost) = steps.search().lost_id() {
            ids.push(lost.to_owned());
        } else {
            let adopter = observe::adopter(pass, caches, cluster, steps.server).await?;
            let had_entry = adopter.record.as_ref().is_some_and(|it| !it.is_restored(steps.uid()));
            let attempt = if is_selected && !had_entry {
                try_adoption(steps, &adopter).await?
            } else {
                Attempt::Finished
            };
            steps.need_fresh_listing()?;
            let namesake = steps.connection.directory().named(&entry::name(&cluster.metadata));
            (ids, cause) = removal::unmarked(&adopter, namesake.as_ref(), attempt);
        }
        for id in BTreeSet::from_iter(ids) {
            if orphans::is_left_behind(steps, &id)? {
                events.push(orphaned(steps.cx, Some(&id), cause));
            }
        }
    }

    let marked = marked_ids(steps)?;
    delete(steps, marked).await?;
    let cx = &mut *steps.cx;
    let deleted = Vec::from_iter(cx.state.removal().deleted.iter().cloned()).join(", ");
    let is_gone = |id| steps.connection.directory().get(id).is_none_or(|it| it.is_removed());
    if !deleted.is_empty() {
        let note = format!("Removed the cluster from Rancher: {deleted}.");
        events.push(cx.registration.event(EventReason::Unregistered, note));
    } else if cx.registration.id().is_some_and(is_gone) {
        let note = "Rancher no longer has an entry of the cluster.";
        events.push(cx.registration.event(EventReason::Unregistered, note));
    }
    Ok(events)
}

/// The entries that bear the mark, once no other can still turn up.
fn marked_ids(steps: &mut RancherSteps<'_, '_>) -> Result<Vec<String>, Stop> {
    let mut until = steps.search().create_pending_until;
    let cx = &mut *steps.cx;
    let may_have_asked = is_bound(cx) && cx.cluster.control_plane_initialized();
    if may_have_asked && !cx.registration.exists() && cx.state.removal().deleted.is_empty() {
        // The Registration may have held an earlier process's attempt to create the entry. Mostly it did not, so a
        // long period is not waited out.
        let latest = steps.connection.opened().min(deleted_at(cx));
        until = until.max(Some(latest + cx.period.min(CALL_DEADLINE)));
    }
    let search = Search { create_pending_until: until, ..steps.search() };
    let removal = search.removal(&steps.connection.directory());
    match removal {
        Removal::CreatePending => Err(steps.create_pending(until)),
        Removal::Nothing => Ok(Vec::new()),
        Removal::Delete(ids) => Ok(ids),
    }
}

/// Tries each of the entries, and then reports the first failure.
async fn delete(steps: &mut RancherSteps<'_, '_>, ids: Vec<String>) -> Result<(), Stop> {
    let mut failed = None;
    for id in ids {
        if !steps.cx.pass.may_write(ENTRY_KIND, "delete", &id)? {
            continue;
        }
        match steps.call(steps.connection.client.delete(&id)).await {
            Ok(()) => {
                tracing::info!("deleted entry {id} in Rancher");
                steps.connection.record_removal(&id);
                steps.cx.state.removal().deleted.insert(id);
            }
            Err(error) => failed = failed.or(Some((id, error))),
        }
    }
    let Some((id, error)) = failed else { return Ok(()) };
    Err(Reason::UnregisterFailed.stop(format!(
        "Entry {id} cannot be deleted: {error}. Check Rancher and the user's rights, or set the RancherServer's \
         deletionPolicy to Orphan."
    )))
}

/// The workload cluster is going away, so a proof that cannot be read there is not tried again.
async fn try_adoption(
    steps: &mut RancherSteps<'_, '_>,
    adopter: &Adopter,
) -> Result<Attempt, Stop> {
    if let Some(attempt) = steps.cx.state.removal().adoption {
        return Ok(attempt);
    }
    let adopted = async {
        if !adopt::is_possible(steps, adopter)? {
            return Ok(None);
        }
        let reached = steps.reach().await?;
        adopt::adopt(steps, adopter, &reached.workload).await
    };
    let attempt = match adopted.await {
        Ok(Some(adopted)) => {
            steps.cx.pass.event(steps.cx.registration.event(EventReason::Adopted, adopted.note()));
            Attempt::Finished
        }
        Ok(None) => Attempt::Finished,
        // Rancher's outages are waited out, as for any deletion.
        Err(Stop::Step(Reason::ServerNotReady, message)) if is_bound(steps.cx) => {
            return Err(Reason::UnregisterFailed.stop(message));
        }
        Err(Stop::Step(reason, _)) => Attempt::Failed(reason),
        Err(stop) => return Err(stop),
    };
    Ok(*steps.cx.state.removal().adoption.insert(attempt))
}
