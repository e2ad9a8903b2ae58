//! Taking over a Deployment without restarting its server, which would lose the zones in its emptyDir.

use flotilla_controller_kit::object::sha256_hex;
use serde_json::{Value, json};

use super::names::{CONFIG_HASH, HELD_AT};
use crate::engine::{Child, Managers, is_applied_by};

/// The change to a Deployment's metadata that keeps it from being held, if it has yet to be taken over.
pub fn forgo(live: &Value) -> Option<Value> {
    let is_new_to_us = !is_applied_by(live, &Managers::BINDY)
        && live["metadata"]["annotations"][HELD_AT].is_null();
    is_new_to_us.then(|| json!({"annotations": {HELD_AT: "key-renewed"}}))
}

/// The Deployment to apply, and whether it keeps the live pod template in place of ours.
pub fn plan(mut wanted: Value, live: Option<&Value>) -> (Child, bool) {
    let hash = |wanted: &Value| sha256_hex(wanted["spec"]["template"].to_string());
    let held = live.filter(|live| {
        live["spec"]["template"]["metadata"]["annotations"][CONFIG_HASH].is_null()
            && match live["metadata"]["annotations"][HELD_AT].as_str() {
                Some(noted) => noted == hash(&wanted),
                // Our first apply notes the hash, so after that its absence is an edit too.
                None => !is_applied_by(live, &Managers::BINDY),
            }
    });
    if let Some(live) = held {
        wanted["metadata"]["annotations"] = json!({HELD_AT: hash(&wanted)});
        wanted["spec"]["template"] = live["spec"]["template"].clone();
        wanted["spec"].as_object_mut().map(|spec| spec.remove("strategy"));
    }
    (
        Child { object: wanted, exact: &["/metadata/annotations/fanout.flotilla.dev~1held-at"] },
        held.is_some(),
    )
}
