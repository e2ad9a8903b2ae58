//! Taking over a Deployment without restarting its server, which would lose the zones in its emptyDir.

use flotilla_controller_kit::object::sha256_hex;
use serde_json::{Value, json};

use super::names::{CONFIG_HASH, HELD_AT};
use crate::engine::{Child, Managers, is_applied_by};

/// The Deployment to apply, and whether it keeps the live pod template in place of ours.
pub fn plan(mut wanted: Value, live: Option<&Value>) -> (Child, bool) {
    let template = |deployment: &Value| deployment["spec"]["template"].clone();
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
        wanted["spec"]["template"] = template(live);
    }
    (
        Child { object: wanted, exact: &["/metadata/annotations/fanout.flotilla.dev~1held-at"] },
        held.is_some(),
    )
}
