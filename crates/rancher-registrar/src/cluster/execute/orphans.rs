//! Tells of the entries that a Cluster leaves behind while it gets another.

use super::steps::RancherSteps;
use crate::cluster::observe;
use crate::cluster::plan::adoption::Holder;
use crate::cluster::plan::removal::{self, Cause};
use crate::error::{EventReason, Stop};
use crate::rancher::Entry;

/// Whether Rancher has this entry, and no Cluster here answers for it.
pub fn is_left_behind(steps: &RancherSteps<'_, '_>, id: &str) -> Result<bool, Stop> {
    let Some(entry) = steps.connection.directory().get(id).filter(|entry| !entry.is_removed())
    else {
        return Ok(false);
    };
    Ok(observe::holder(steps.cx.pass, steps.cx.caches, &entry)? != Holder::Present)
}

/// The entry that the Cluster had at its last server, unless the present one leads to the same Rancher.
pub fn announce_former(steps: &mut RancherSteps<'_, '_>) {
    if let Some(id) = steps.cx.state.former_entry_id.take()
        && !steps.connection.directory().get(&id).is_some_and(|it| it.belongs_to(steps.uid()))
    {
        announce(steps, &id, Cause::Rebound);
    }
}

/// The entry that the Cluster's annotations name, now that `entry` is the Cluster's.
pub fn announce_replaced(steps: &RancherSteps<'_, '_>, entry: &Entry) -> Result<(), Stop> {
    if let Some(record) = steps.cx.record.as_ref().filter(|record| record.id != entry.id)
        && is_left_behind(steps, &record.id)?
    {
        announce(steps, &record.id, Cause::Replaced);
    }
    Ok(())
}

fn announce(steps: &RancherSteps<'_, '_>, id: &str, cause: Cause) {
    let note = removal::orphaned(Some(id), cause);
    steps.cx.pass.event(steps.cx.registration.event(EventReason::Orphaned, note).once());
}
