//! The loop that gives each ClusterClass its ClusterGroup.

use flotilla_api_types::capi::ClusterClass;
use flotilla_controller_kit::object::{is_paused, metadata_of};
use flotilla_controller_kit::{Failure, Key, Kind, Next, Pass};
use serde_json::{Value, json};

use crate::names::{self, MANAGER};
use crate::output;
use crate::world::{World, or_nothing};

pub async fn reconcile(world: &World, pass: &Pass) -> Result<Next, Failure> {
    let Some(class) = or_nothing(world.classes.get(pass, pass.key()))? else {
        return Ok(Next::Forget);
    };
    if !pass.kit().in_shard(&class.metadata) || is_paused(&class.metadata) {
        return Ok(Next::Idle);
    }
    let kind = world.classes.kind(pass)?;
    let result = serve(world, pass, &kind, &class).await;
    pass.count_object(&kind.kind, result.is_ok().into());
    result.inspect_err(|failure| output::warn(pass, kind.reference(&class.metadata), failure))?;
    Ok(Next::Idle)
}

async fn serve(
    world: &World,
    pass: &Pass,
    kind: &Kind,
    class: &ClusterClass,
) -> Result<(), Failure> {
    if class.metadata.deletion_timestamp.is_some() {
        return output::release(pass, kind, &class.metadata).await;
    }
    let Some(writing) = world.policy(pass)?.classes else { return Ok(()) };
    let key = pass.key();
    names::check_class(key)?;
    let live = world.groups.get(pass, key)?;
    if let Some(meta) = live.as_ref().map(metadata_of) {
        if !names::has_class_labels(&meta, key) {
            return Err(foreign_group(key));
        }
        if !writing.patch || meta.deletion_timestamp.is_some() {
            return Ok(());
        }
    }
    let mut wanted = group(key, key, Some(class));
    if writing.owned {
        wanted["metadata"]["ownerReferences"] = json!([class.owner_reference()]);
    }
    output::ensure(pass, &names::groups(), MANAGER, wanted, live).await.map(drop)
}

/// The group at `key` that selects the Clusters of the class at `class`, with the labels of `found` if given.
pub fn group(key: &Key, class: &Key, found: Option<&ClusterClass>) -> Value {
    let mut labels = found.and_then(|class| class.metadata.labels.clone()).unwrap_or_default();
    labels.extend(names::class_labels(class));
    json!({
        "metadata": {"namespace": key.namespace, "name": key.name, "labels": labels},
        "spec": {"selector": {"matchLabels": names::class_labels(class)}},
    })
}

pub fn foreign_group(key: &Key) -> Failure {
    output::conflict("ClusterGroup", key, "it lacks the labels that name this class")
}
