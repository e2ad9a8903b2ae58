//! Writes an entry's labels.

use flotilla_controller_kit::RemoteRepair;

use super::steps::{RancherSteps, call_failed};
use crate::cluster::plan;
use crate::error::Stop;
use crate::rancher::{Entry, Error, Labels};

/// Keeps the copied labels equal to the Cluster's, and brings `entry` up to date. It needs no listing, since the
/// entry's own mark decides, and Rancher answers a GET from its store and not from a cache.
pub async fn copy(steps: &mut RancherSteps<'_, '_>, entry: &mut Entry) -> Result<(), Stop> {
    let (pass, cluster, server) = (steps.cx.pass, steps.cx.cluster, steps.server);
    let copied = |entry: &Entry| plan::entry::relabelled(entry, &cluster.metadata, server);
    let Some(wanted) = copied(entry) else { return Ok(()) };
    let key =
        plan::entry::changed_label(&entry.labels.to_map(), &wanted).cloned().unwrap_or_default();
    let values: Vec<_> = server.copy_labels.iter().map(|key| wanted.get(key)).collect();
    let object = format!("Entry {} in Rancher", entry.id);
    let repair = RemoteRepair::of_field(
        steps.cx.registration.regarding(),
        &object,
        &format!("label {key}"),
        values,
    );
    if !pass.may_repair(&repair) {
        return Ok(());
    }
    *entry = match steps.call(steps.connection.client.entry(&entry.id)).await {
        Ok(current) if current.belongs_to(steps.uid()) => current,
        Err(error) if !error.is_not_found() => return Err(failed(&entry.id, &error)),
        // Only a listing may show that the entry is lost, and it wakes whoever has gained it.
        lost => {
            steps.need_fresh_listing()?;
            return Err(
                lost.map_or_else(|error| failed(&entry.id, &error), |_| steps.await_listing())
            );
        }
    };
    if let Some(written) = write(steps, entry, copied(entry)).await? {
        pass.repaired(&repair);
        *entry = written;
    }
    Ok(())
}

/// Gives an entry the labels that `wanted` makes of it, if any, and then returns it.
pub async fn set(
    steps: &mut RancherSteps<'_, '_>,
    id: &str,
    wanted: impl Fn(&Entry) -> Option<Labels>,
) -> Result<Option<Entry>, Stop> {
    steps.need_fresh_listing()?;
    let current = steps.call(steps.connection.client.entry(id)).await;
    let current = current.map_err(|error| failed(id, &error))?;
    write(steps, &current, wanted(&current)).await
}

/// A PUT replaces the name and all labels and takes no precondition, so `current` must have just been read.
async fn write(
    steps: &mut RancherSteps<'_, '_>,
    current: &Entry,
    labels: Option<Labels>,
) -> Result<Option<Entry>, Stop> {
    let (connection, id) = (steps.connection.clone(), &current.id);
    let Some(labels) = labels else {
        connection.record_reply(current.clone(), None);
        return Ok(None);
    };
    steps.begin_write_after_read("update", &format!("the labels of {id}"))?;
    let written = steps.call(connection.client.relabel(current, &labels)).await;
    let written = written.map_err(|error| failed(id, &error))?;
    for key in current.labels.to_map().keys().filter(|key| !labels.contains_key(*key)) {
        tracing::info!("removed label {key} from entry {id} in Rancher");
    }
    connection.record_reply(written.clone(), None);
    Ok(Some(written))
}

fn failed(id: &str, error: &Error) -> Stop {
    call_failed(&format!("label entry {id}"), error)
}
