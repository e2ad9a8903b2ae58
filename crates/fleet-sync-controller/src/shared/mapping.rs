//! The loop that lets bundles in a class's namespace reach the namespaces of its Clusters.

use flotilla_controller_kit::object::text;
use flotilla_controller_kit::{Failure, Key, Next, Pass, Write};
use serde_json::{Value, json};

use crate::names::{self, SYNC_FAILED};
use crate::output;
use crate::world::{Shared, World, or_nothing};

pub async fn reconcile(world: &World, pass: &Pass) -> Result<Next, Failure> {
    let shared = Shared::Mapping(pass.key().clone());
    let exists = or_nothing(world.mappings.contains(pass, pass.key()))?;
    super::conclude(world, pass, &shared, exists, serve(world, pass, &shared).await)
}

/// The cache keeps no other manager's entries.
fn is_ours(mapping: &Value) -> bool {
    mapping["metadata"]["managedFields"].as_array().is_some_and(|entries| !entries.is_empty())
}

fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether a mapping is one of ours that no Cluster needs.
pub fn is_surplus(world: &World, pass: &Pass, mapping: &Value) -> Result<bool, Failure> {
    let shared = Shared::Mapping(Key::of_json(mapping));
    Ok(is_ours(mapping) && !is_leaving(mapping) && world.ties(pass).is_needless(&shared)?)
}

async fn serve(world: &World, pass: &Pass, shared: &Shared) -> Result<(), Failure> {
    let key = pass.key();
    let live = world.mappings.get(pass, key);
    if let Ok(Some(live)) = &live
        && is_surplus(world, pass, live)?
    {
        if super::may_remove(world, pass, shared, |_| true).await? {
            pass.write(Write::delete(&names::mappings(), key, text(live, "/metadata/uid"))).await?;
        }
        return Ok(());
    }
    let Some(policy) = world.policy(pass)?.clusters.filter(|policy| policy.share) else {
        return Ok(());
    };
    let Some(member) = world.first_member(pass, &policy, shared)? else { return Ok(()) };
    let live = live?;
    match &live {
        Some(live) if !is_ours(live) => {
            return Err(output::conflict(
                "BundleNamespaceMapping",
                key,
                "this controller did not write it",
            ));
        }
        Some(live) if !policy.writing.patch || is_leaving(live) => return Ok(()),
        Some(_) => {}
        None => {
            if world
                .namespaces
                .get(pass, &Key::cluster(&key.namespace))?
                .as_ref()
                .is_none_or(is_leaving)
            {
                let why = "the class's namespace does not exist or is being deleted";
                return Err(Failure::stall(
                    SYNC_FAILED,
                    format!("cannot create BundleNamespaceMapping {key}: {why}"),
                ));
            }
        }
    }
    let wanted = json!({
        "metadata": {"namespace": key.namespace, "name": key.name},
        "bundleSelector": {},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": key.name}},
    });
    output::ensure(pass, &names::mappings(), &member.manager, wanted, live).await.map(drop)
}
