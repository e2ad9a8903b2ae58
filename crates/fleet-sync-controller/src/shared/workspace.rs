//! The loop that keeps the workspace annotation on the namespaces of synced Clusters.

use flotilla_controller_kit::object::text;
use flotilla_controller_kit::{Failure, Kind, Next, Pass, Write, drift};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use crate::names::{NAMESPACE_MANAGER, WORKSPACE_ANNOTATION};
use crate::world::{Shared, World};

pub async fn reconcile(world: &World, pass: &Pass) -> Result<Next, Failure> {
    let shared = Shared::Workspace(pass.key().name.clone());
    let Some(live) = world.namespaces.get(pass, pass.key())? else {
        world.followed.borrow_mut().remove(&shared);
        return Ok(Next::Forget);
    };
    super::conclude(world, pass, &shared, true, serve(world, pass, &shared, &live).await)
}

/// Whether a namespace has an annotation of ours that no Cluster needs.
pub fn is_surplus(world: &World, pass: &Pass, namespace: &Value) -> Result<bool, Failure> {
    let held = &drift::fields_of(namespace, NAMESPACE_MANAGER)["f:metadata"]["f:annotations"];
    let shared = Shared::Workspace(text(namespace, "/metadata/name").to_owned());
    Ok(!held[format!("f:{WORKSPACE_ANNOTATION}")].is_null()
        && world.ties(pass).is_needless(&shared)?)
}

async fn serve(world: &World, pass: &Pass, shared: &Shared, live: &Value) -> Result<(), Failure> {
    // Applied without the annotation, it stays if somebody else has set it too.
    let mut wanted = json!({"metadata": {"name": pass.key().name}});
    if is_surplus(world, pass, live)? {
        if !super::may_remove(world, pass, shared, |_| true).await? {
            return Ok(());
        }
    } else {
        if live["metadata"]["annotations"][WORKSPACE_ANNOTATION] == "true" {
            return Ok(());
        }
        let Some(policy) = world.policy(pass)?.clusters else { return Ok(()) };
        if world.first_member(pass, &policy, shared)?.is_none() {
            return Ok(());
        }
        wanted["metadata"]["annotations"] = json!({WORKSPACE_ANNOTATION: "true"});
    }
    let write = Write::apply(&Kind::of::<Namespace>(), wanted).manager(NAMESPACE_MANAGER);
    pass.write(write.uid(text(live, "/metadata/uid"))).await?;
    Ok(())
}
