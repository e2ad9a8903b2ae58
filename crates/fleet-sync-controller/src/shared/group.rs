//! The loop for the group that a namespace's Clusters of one class share, and own together.

use std::collections::BTreeSet;

use flotilla_api_types::capi;
use flotilla_controller_kit::object::{group_of, is_paused, metadata_of, text};
use flotilla_controller_kit::{Failure, Key, Next, Pass, Unreadable, Write, drift};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use crate::class;
use crate::names::{self, MANAGER};
use crate::output;
use crate::policy::ClusterPolicy;
use crate::world::{Member, Shared, World, or_nothing};

/// How many field managers of former owners a group collects before they are swept out.
const MAX_FORMER_MANAGERS: usize = 16;

pub async fn reconcile(world: &World, pass: &Pass) -> Result<Next, Failure> {
    let live = or_nothing(world.groups.get(pass, pass.key()))?;
    let (shared, exists) = (Shared::Group(pass.key().clone()), live.is_some());
    super::conclude(world, pass, &shared, exists, serve(world, pass, &shared, live).await)
}

/// What of a shared group no Cluster needs.
pub enum Surplus {
    Whole,
    /// The owners with these UIDs.
    Owners(BTreeSet<String>),
}

impl Surplus {
    pub fn involves(&self, uid: &str) -> bool {
        match self {
            Self::Whole => true,
            Self::Owners(uids) => uids.contains(uid),
        }
    }
}

fn is_cluster(owner: &&OwnerReference) -> bool {
    owner.kind == "Cluster" && group_of(&owner.api_version) == capi::GROUP
}

pub fn surplus(world: &World, pass: &Pass, group: &Value) -> Result<Option<Surplus>, Unreadable> {
    let meta = metadata_of(group);
    let key = Key::of(&meta);
    let is_shared = names::class_of_shared_group(&key)
        .is_some_and(|class| names::has_class_labels(&meta, &class));
    if !is_shared || meta.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let (ties, shared) = (world.ties(pass), Shared::Group(key));
    if ties.is_needless(&shared)? {
        return Ok(Some(Surplus::Whole));
    }
    let mut left = BTreeSet::new();
    for owner in meta.owner_references.iter().flatten().filter(is_cluster) {
        if ties.has_left(&shared, owner)? {
            left.insert(owner.uid.clone());
        }
    }
    Ok((!left.is_empty()).then_some(Surplus::Owners(left)))
}

async fn serve(
    world: &World,
    pass: &Pass,
    shared: &Shared,
    mut live: Option<Value>,
) -> Result<(), Failure> {
    let key = pass.key();
    if let Some(group) = &mut live {
        if let Some(written) =
            output::drop_finalizer(pass, &names::groups(), &metadata_of(group)).await?
        {
            *group = written;
        }
        let mut surplus = surplus(world, pass, group)?;
        if let Some(found) = &surplus
            && !super::may_remove(world, pass, shared, |it| found.involves(it.uid())).await?
        {
            surplus = None;
        }
        match surplus {
            Some(Surplus::Whole) => {
                pass.write(Write::delete(&names::groups(), key, text(group, "/metadata/uid")))
                    .await?;
                return Ok(());
            }
            Some(Surplus::Owners(left)) => *group = dismiss(pass, group, &left).await?,
            None => {}
        }
    }
    let Some(class) = names::class_of_shared_group(key) else { return Ok(()) };
    let Some(policy) = world.policy(pass)?.clusters.filter(|policy| policy.share) else {
        return Ok(());
    };
    if world.first_member(pass, &policy, shared)?.is_none() {
        return Ok(());
    }
    names::check_class(&class)?;
    world.groups.kind(pass)?;
    match live.as_ref().map(metadata_of) {
        Some(meta) if !names::has_class_labels(&meta, &class) => Err(class::foreign_group(key)),
        Some(meta) if meta.deletion_timestamp.is_some() => Ok(()),
        _ => sync(world, pass, &policy, &class, live).await,
    }
}

/// Removes owners by a patch. Leaving them out of an apply would not do, since other managers may hold them too.
async fn dismiss(pass: &Pass, group: &Value, left: &BTreeSet<String>) -> Result<Value, Failure> {
    let (kind, meta) = (names::groups(), metadata_of(group));
    let kept: Vec<_> =
        meta.owner_references.iter().flatten().filter(|owner| !left.contains(&owner.uid)).collect();
    let patch = json!({"metadata": {"ownerReferences": kept}});
    let written = pass.write(Write::merge(&kind, pass.key(), patch).if_unchanged(&meta)).await?;
    let removals = former_managers(&written);
    if removals.len() < MAX_FORMER_MANAGERS {
        return Ok(written);
    }
    Ok(pass
        .write(Write::json_patch(&kind, pass.key(), removals).if_unchanged(&metadata_of(&written)))
        .await?)
}

/// The operations that remove the `managedFields` entries of Clusters that no longer own the group. The server keeps
/// them for good, and they would grow the group past its size limit as Clusters come and go.
fn former_managers(group: &Value) -> Vec<Value> {
    let entries = group["metadata"]["managedFields"].as_array().map_or(&[][..], Vec::as_slice);
    let is_former = |entry: &Value| {
        let owners = entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].as_object();
        names::is_member_manager(text(entry, "/manager"))
            && owners.is_none_or(|owners| !owners.keys().any(|member| member.starts_with("k:")))
    };
    let places = entries.iter().enumerate().rev().filter(|(_, entry)| is_former(entry));
    places.map(|(place, _)| json!({"op": "remove", "path": format!("/metadata/managedFields/{place}")})).collect()
}

async fn sync(
    world: &World,
    pass: &Pass,
    policy: &ClusterPolicy,
    class: &Key,
    mut live: Option<Value>,
) -> Result<(), Failure> {
    let (kind, key) = (names::groups(), pass.key());
    let found = world
        .classes
        .get(pass, class)
        .or_else(|error| if error.is_not_served() { Ok(None) } else { Err(error) });
    let read = found.as_ref().ok().and_then(Option::as_ref);
    let mut labelled = class::group(key, class, read);
    // The class's labels come with the creation, since without patchResource they could not follow it.
    if live.is_none() && labelled != class::group(key, class, None) {
        live = output::ensure(pass, &kind, MANAGER, labelled.clone(), None).await?;
    }

    let owners =
        live.as_ref().and_then(|group| metadata_of(group).owner_references).unwrap_or_default();
    let joined: BTreeSet<&String> =
        owners.iter().filter(is_cluster).map(|owner| &owner.name).collect();
    let holders = world.ties(pass).holders(&Shared::Group(key.clone()))?;
    for holder in holders.iter().filter(|holder| !joined.contains(&holder.name)) {
        if let Some(member) = world.member(pass, policy, holder)? {
            live = join(pass, class, &member, live).await?;
        }
    }

    let is_class_paused = found?.is_some_and(|class| is_paused(&class.metadata));
    let Some(live) = live.filter(|_| policy.writing.patch && !is_class_paused) else {
        return Ok(());
    };
    // CAAPF applied the owners under this manager too. Leaving out one that it alone holds would remove that owner.
    let held = &drift::fields_of(&live, MANAGER)["f:metadata"]["f:ownerReferences"];
    let is_held =
        |owner: &&OwnerReference| !held[format!("k:{}", json!({"uid": owner.uid}))].is_null();
    let held: Vec<_> = owners.iter().filter(is_held).collect();
    if !held.is_empty() {
        labelled["metadata"]["ownerReferences"] = json!(held);
    }
    output::ensure(pass, &kind, MANAGER, labelled, Some(live)).await.map(drop)
}

/// Makes a Cluster an owner, creating the group if need be, and returns the group.
async fn join(
    pass: &Pass,
    class: &Key,
    member: &Member,
    live: Option<Value>,
) -> Result<Option<Value>, Failure> {
    let mut wanted = class::group(pass.key(), class, None);
    wanted["metadata"]["ownerReferences"] = json!([member.cluster.owner_reference()]);
    let Some(live) = live else {
        return output::ensure(pass, &names::groups(), &member.manager, wanted, None).await;
    };
    // Putting an edited selector right is an update, which patchResource decides on.
    if wanted["spec"]["selector"] != live["spec"]["selector"] {
        wanted = json!({"metadata": wanted["metadata"].take()});
    }
    let write = Write::apply(&names::groups(), wanted).manager(&member.manager);
    Ok(Some(pass.write(write.uid(text(&live, "/metadata/uid"))).await?))
}
