//! Writing an object only when it differs, and the Events that tell of it.

use std::time::Duration;

use flotilla_api_types::fleet_addon_config::FINALIZER;
use flotilla_controller_kit::object::{has_finalizer, metadata_of};
use flotilla_controller_kit::{Applied, Event, Failure, Key, Kind, Pass, Write, drift};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::names::{NAME_CONFLICT, SYNC_FAILED};

/// Selectors, which mean something else as soon as anybody adds to them.
const SELECTORS: [&str; 3] = ["/spec/selector", "/bundleSelector", "/namespaceSelector"];
const TEMPLATE_VALUES: &str = "/spec/templateValues";

/// Creates `wanted`, or applies it if `live` differs, and raises the Event. Returns the object if it was written.
pub async fn ensure(
    pass: &Pass,
    kind: &Kind,
    manager: &str,
    wanted: Value,
    live: Option<Value>,
) -> Result<Option<Value>, Failure> {
    let live = live.map(|live| comparable(live, &wanted, manager));
    let write = Write::apply(kind, wanted.clone()).manager(manager);
    let applied = pass.ensure(write, live.as_ref()).await;
    let (reason, written) = match applied {
        Ok(Applied::Unchanged) => return Ok(None),
        Ok(Applied::Created(written)) => ("Created", written),
        Ok(Applied::Updated(written)) => {
            // The server stores a mapping that an apply has emptied as null, and as empty only at the next apply.
            if inexact(&written, &wanted, manager).next().is_some() {
                pass.again_after(Duration::ZERO);
            }
            ("Updated", written)
        }
        Err(error) if error.is_namespace_terminating() => {
            return Err(Failure::wait(SYNC_FAILED, error.to_string()));
        }
        Err(error) => return Err(error.into()),
    };
    tell(pass, kind, &metadata_of(&written), reason);
    Ok(Some(written))
}

/// Raises `Created` or `Updated` on an object.
pub fn tell(pass: &Pass, kind: &Kind, meta: &ObjectMeta, reason: &str) {
    let note = format!("{reason} {} {}", kind.kind, Key::of(meta));
    pass.event(Event::normal(kind.reference(meta), reason, note));
}

/// `live` as the kit's comparison has to see it: owners are alike if their UIDs are, and a selector or template value
/// that is not exactly right is missing.
fn comparable(mut live: Value, wanted: &Value, manager: &str) -> Value {
    let wanted_owners = wanted["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    for owner in wanted_owners {
        let owners = live.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        if let Some(same) =
            owners.and_then(|all| all.iter_mut().find(|it| it["uid"] == owner["uid"]))
        {
            same.clone_from(owner);
        }
    }
    for pointer in Vec::from_iter(inexact(&live, wanted, manager)) {
        live.pointer_mut(pointer).map(Value::take);
    }
    live
}

/// The pointers to the selectors and template values that are there, but not exactly as wanted.
fn inexact(live: &Value, wanted: &Value, manager: &str) -> impl Iterator<Item = &'static str> {
    let held = &drift::fields_of(live, manager)["f:spec"]["f:templateValues"];
    SELECTORS.into_iter().chain([TEMPLATE_VALUES]).filter(move |pointer| {
        match (wanted.pointer(pointer), live.pointer(pointer)) {
            (Some(wanted), Some(found)) if *pointer == TEMPLATE_VALUES => {
                !mirrors(wanted, found, held)
            }
            (Some(wanted), Some(found)) => wanted != found,
            _ => false,
        }
    })
}

/// Whether free-form data is all there, and the manager, whose fields are `held`, has left nothing else in it.
fn mirrors(wanted: &Value, live: &Value, held: &Value) -> bool {
    let (Value::Object(fields), Value::Object(present)) = (wanted, live) else {
        return wanted == live;
    };
    let held_at = |name: &String| &held[format!("f:{name}")];
    fields.iter().all(|(name, value)| mirrors(value, &live[name], held_at(name)))
        && present.keys().all(|name| fields.contains_key(name) || held_at(name).is_null())
}

/// Removes the finalizer, if the object has it, and returns what is left of the object. Gone counts as done.
pub async fn drop_finalizer(
    pass: &Pass,
    kind: &Kind,
    meta: &ObjectMeta,
) -> Result<Option<Value>, Failure> {
    if !has_finalizer(meta, FINALIZER) {
        return Ok(None);
    }
    match pass.write(Write::remove_finalizer(kind, meta, FINALIZER)).await {
        Err(error) if error.is_absent() => Ok(None),
        written => Ok(Some(written?)),
    }
}

/// Lets the deletion of a Cluster or class go ahead.
pub async fn release(pass: &Pass, kind: &Kind, meta: &ObjectMeta) -> Result<(), Failure> {
    if drop_finalizer(pass, kind, meta).await?.is_some() {
        let note = format!("Released {} {} for deletion", kind.kind, Key::of(meta));
        pass.event(Event::normal(kind.reference(meta), "DeleteRequested", note));
    }
    Ok(())
}

/// An object that is in the way. `why` says what shows that it is somebody else's.
pub fn conflict(kind: &str, key: &Key, why: &str) -> Failure {
    Failure::stall(
        NAME_CONFLICT,
        format!("{kind} {key} is in the way and is left alone: {why}; rename or delete it"),
    )
}

/// Whether users should hear of a failure. Waiting for an API or for another loop is not one that they should.
pub fn is_alarming(pass: &Pass, failure: &Failure) -> bool {
    pass.should_report(failure) && (failure.is_retried() || failure.is_stalled())
}

/// Raises a warning for a failure, once for as long as its cause lasts.
pub fn warn(pass: &Pass, regarding: ObjectReference, failure: &Failure) {
    if is_alarming(pass, failure) {
        let reason = if failure.reason == NAME_CONFLICT { NAME_CONFLICT } else { SYNC_FAILED };
        pass.event(Event::warning(regarding, reason, &failure.message).once());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differs(wanted: &Value, mut live: Value, held: Value) -> bool {
        live["metadata"]["managedFields"] =
            json!([{"manager": "us", "operation": "Apply", "fieldsV1": held}]);
        drift::differs(wanted, &comparable(live, wanted, "us"), "us")
    }

    #[test]
    fn template_values_are_followed_exactly_and_others_additions_stay() {
        let object = |values: Value| json!({"spec": {"templateValues": values}});
        let held = json!({"f:spec": {"f:templateValues": {"f:finalizers": {}, "f:empty": {}}}});
        let live = json!({"finalizers": ["a", "b"], "empty": {}, "theirs": 1});
        for (wanted, expected) in [
            (json!({"finalizers": ["a", "b"], "empty": {}}), false),
            (json!({"finalizers": ["a"], "empty": {}}), true),
            (json!({"finalizers": ["b", "a"], "empty": {}}), true),
            (json!({"finalizers": ["a", "b"]}), true),
            (json!({"finalizers": ["a", "b"], "empty": {}, "list": []}), true),
        ] {
            assert_eq!(
                differs(&object(wanted.clone()), object(live.clone()), held.clone()),
                expected,
                "{wanted}"
            );
        }
    }

    #[test]
    fn a_narrowed_selector_differs() {
        let narrowed = json!({"bundleSelector": {"matchLabels": {"a": "b"}}});
        assert!(differs(&json!({"bundleSelector": {}}), narrowed, json!({})));
    }

    #[test]
    fn owners_are_compared_by_uid() {
        let owned = |version: &str, uid: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "uid": uid}]}});
        assert!(!differs(&owned("new", "1"), owned("old", "1"), json!({})));
        assert!(differs(&owned("new", "1"), owned("new", "2"), json!({})));
    }
}
