//! What the Clusters of a namespace share. Each thing is made for a member, and goes when no Cluster needs it.

pub mod group;
pub mod mapping;
pub mod workspace;

use std::time::Duration;

use flotilla_api_types::capi::Cluster;
use flotilla_controller_kit::{Failure, Key, Next, Pass, Select, Unreadable};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::value::RawValue;

use crate::names::SYNC_FAILED;
use crate::output;
use crate::world::{BY_NAME, BY_OWNER, Shared, World, or_nothing};

/// A namespace with more Clusters than this is too dear to list, and its cache is trusted.
const MAX_LISTED: usize = 500;
const RECHECK: Duration = Duration::from_secs(5);

/// Whether the loops here still have to clean up after a Cluster that is being deleted.
pub fn awaits_clean_up(
    world: &World,
    pass: &Pass,
    meta: &ObjectMeta,
    cluster: Option<&Cluster>,
) -> Result<bool, Failure> {
    let (namespace, uid) = (Key::of(meta).namespace, meta.uid.as_deref().unwrap_or_default());
    let mut groups = or_nothing(world.groups.keys(pass, Select::Index(BY_OWNER, uid)))?;
    for shared in cluster.map(Shared::of).unwrap_or_default() {
        if let Shared::Group(key) = shared {
            groups.push(key);
        }
    }
    for key in groups {
        if let Some(live) = or_nothing(world.groups.get(pass, &key))?
            && group::surplus(world, pass, &live)?.is_some_and(|surplus| surplus.involves(uid))
        {
            return Ok(true);
        }
    }
    for key in or_nothing(world.mappings.keys(pass, Select::Index(BY_NAME, &namespace)))? {
        if let Some(live) = world.mappings.get(pass, &key)?
            && mapping::is_surplus(world, pass, &live)?
        {
            return Ok(true);
        }
    }
    let live = world.namespaces.get(pass, &Key::cluster(namespace))?;
    live.map_or(Ok(false), |live| workspace::is_surplus(world, pass, &live))
}

/// Whether this process is to remove what its cache shows as surplus. `matters` tells which Clusters count.
///
/// It asks the server first if the object may be the work of another shard or a former leader, for a Cluster that
/// the cache has yet to hear of.
async fn may_remove(
    world: &World,
    pass: &Pass,
    shared: &Shared,
    matters: impl Fn(&Cluster) -> bool,
) -> Result<bool, Failure> {
    let (kit, namespace) = (pass.kit(), shared.namespace());
    let is_sharded = kit.options().watch_label_selector.is_some();
    if any_leaving(world, pass, shared, &matters)? {
        // A Cluster's release waits for the whole namespace's clean-up, so a shard with one to release does it all.
        let all = Shared::Workspace(namespace.to_owned());
        return Ok(any_leaving(world, pass, &all, |it| kit.in_shard(&it.metadata))?);
    }
    if (!is_sharded && world.followed.borrow().contains(shared))
        || world.clusters.count(None, Select::Namespace(namespace))? > MAX_LISTED
    {
        return Ok(true);
    }
    let listed: Vec<Box<RawValue>> =
        kit.api().list(&world.clusters.kind(pass)?, namespace, "").await?;
    let mut clusters =
        listed.iter().filter_map(|raw| serde_json::from_str::<Cluster>(raw.get()).ok());
    if clusters.any(|it| !it.is_deleting() && matters(&it) && Shared::of(&it).contains(shared)) {
        // The watch may never show that Cluster, if it is gone again by the next list.
        return Err(Failure::wait(SYNC_FAILED, "the cache of Clusters is behind").after(RECHECK));
    }
    Ok(true)
}

/// Whether a Cluster that `fits` and holds something is being deleted.
fn any_leaving(
    world: &World,
    pass: &Pass,
    shared: &Shared,
    fits: impl Fn(&Cluster) -> bool,
) -> Result<bool, Unreadable> {
    Ok(world.ties(pass).holders(shared)?.iter().any(|key| {
        let cached = world.clusters.get(pass, key).ok().flatten();
        cached.is_some_and(|cluster| cluster.is_deleting() && fits(&cluster))
    }))
}

/// Ends a pass. A failure is told on each Cluster that it holds up.
fn conclude(
    world: &World,
    pass: &Pass,
    shared: &Shared,
    exists: bool,
    result: Result<(), Failure>,
) -> Result<Next, Failure> {
    if let Err(failure) = result {
        if output::is_alarming(pass, &failure) {
            // The first failure is the one to report.
            let _ = blame(world, pass, shared, &failure);
        }
        return Err(failure);
    }
    if world.ties(pass).is_needed(shared).unwrap_or(false) {
        world.followed.borrow_mut().insert(shared.clone());
    } else {
        world.followed.borrow_mut().remove(shared);
    }
    let is_gone = !exists && or_nothing(world.ties(pass).holders(shared))?.is_empty();
    Ok(if is_gone { Next::Forget } else { Next::Idle })
}

fn blame(world: &World, pass: &Pass, shared: &Shared, failure: &Failure) -> Result<(), Failure> {
    let kind = world.clusters.kind(pass)?;
    let policy = world.policy(pass).unwrap_or_default().clusters;
    for key in world.ties(pass).holders(shared)? {
        let Some(cluster) = world.clusters.get(pass, &key)? else { continue };
        let is_held_up = match &policy {
            _ if cluster.is_deleting() => {
                failure.is_retried() && pass.kit().in_shard(&cluster.metadata)
            }
            Some(policy) => world.member(pass, policy, &key)?.is_some(),
            None => false,
        };
        if is_held_up {
            output::warn(pass, kind.reference(&cluster.metadata), failure);
        }
    }
    Ok(())
}
