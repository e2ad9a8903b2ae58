//! Whether a server-side apply would change an object, told from its cached state alone.

use serde_json::{Map, Value};

/// The `fieldsV1` of a manager's applies to the object itself; null if there is none.
pub fn fields_of<'a>(object: &'a Value, manager: &str) -> &'a Value {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut ours = entries.filter(|e| {
        e["manager"] == manager && e["operation"] == "Apply" && e["subresource"].is_null()
    });
    ours.next().map_or(&Value::Null, |entry| &entry["fieldsV1"])
}

/// Whether a wanted value differs from the live one, or the manager holds a field that is no longer wanted.
///
/// Fields that only others set do not count, nor does who holds a value that is right. Lists that the server
/// replaces whole must be equal, so `wanted` has to spell out the defaults of their items. A key that
/// somebody adds to an atomic mapping, such as a selector, looks like a field of theirs: compare those yourself.
pub fn differs(wanted: &Value, live: &Value, manager: &str) -> bool {
    let Some(fields) = wanted.as_object() else { return true };
    let mut compared =
        fields.iter().filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind"));
    let held = fields_of(live, manager);
    !(compared.all(|(name, value)| agrees(name, value, &live[name], field(held, name)))
        && wants_all(fields, live, held))
}

/// Whether the digest in an annotation is outdated, or the manager has lost a wanted field, as it does whenever
/// somebody changes or removes one. No other value is compared, so the server's defaults and spellings do not count.
pub fn differs_by_digest(wanted: &Value, live: &Value, manager: &str, annotation: &str) -> bool {
    let digest = |object: &'_ Value| object["metadata"]["annotations"][annotation].clone();
    let mut owned = wanted.clone();
    if let Some(fields) = owned.as_object_mut() {
        fields.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "status"));
    }
    if let Some(metadata) = owned.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| {
            matches!(name.as_str(), "labels" | "annotations" | "ownerReferences" | "finalizers")
        });
    }
    digest(wanted) != digest(live) || !holds(&owned, live, fields_of(live, manager), true)
}

fn field<'a>(held: &'a Value, name: &str) -> &'a Value {
    if held.is_null() { held } else { &held[format!("f:{name}")] }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

/// The members of a field set that name items of a list.
fn held_items(held: &Value) -> impl Iterator<Item = (Item, &Value)> {
    held.as_object().into_iter().flatten().filter_map(|(member, inner)| {
        let (how, which) = member.split_once(':').filter(|(how, _)| *how != "f")?;
        match (how, serde_json::from_str(which).ok()?) {
            ("k", Value::Object(keys)) => Some((Item::Keyed(keys), inner)),
            ("v", value) => Some((Item::Valued(value), inner)),
            _ => None,
        }
    })
}

enum Item {
    Keyed(Map<String, Value>),
    Valued(Value),
}

impl Item {
    /// The position of the item in a list. One that leaves a key to its default is the second choice.
    fn find(&self, list: &[Value]) -> Option<usize> {
        match self {
            Self::Keyed(keys) => {
                let fits = |item: &Value, lax: bool| {
                    keys.iter()
                        .all(|(name, key)| item[name] == *key || (lax && item[name].is_null()))
                };
                list.iter()
                    .position(|item| fits(item, false))
                    .or_else(|| list.iter().position(|item| fits(item, true)))
            }
            Self::Valued(value) => list.iter().position(|item| item == value),
        }
    }
}

fn wants_all(wanted: &Map<String, Value>, live: &Value, held: &Value) -> bool {
    let mut names = held
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .filter_map(|member| member.strip_prefix("f:"));
    names.all(|name| {
        wanted.contains_key(name)
            || is_empty(&live[name])
            || !holds_a_value(field(held, name), &live[name])
    })
}

/// False for a mapping that the manager once applied empty and that only others have filled.
fn holds_a_value(held: &Value, live: &Value) -> bool {
    !live.is_object()
        || held
            .as_object()
            .is_some_and(|members| members.is_empty() || members.keys().any(|member| member != "."))
}

fn agrees(name: &str, wanted: &Value, live: &Value, held: &Value) -> bool {
    let is_whole = held.as_object().is_some_and(Map::is_empty);
    match wanted {
        Value::Null => held.is_null() || is_empty(live),
        Value::Object(fields) if is_whole && !fields.is_empty() => equal(wanted, live),
        Value::Object(fields) => {
            // An empty mapping can mean something, as a selector does.
            let is_there = live.is_object()
                || (live.is_null()
                    && (!held.is_null() || matches!(name, "labels" | "annotations" | "data")));
            is_there
                && fields
                    .iter()
                    .all(|(name, value)| agrees(name, value, &live[name], field(held, name)))
                && wants_all(fields, live, held)
        }
        Value::Array(items)
            if held_items(held).next().is_some()
                || matches!(name, "ownerReferences" | "finalizers") =>
        {
            let present = live.as_array().map_or(&[][..], Vec::as_slice);
            let mut inner = vec![&Value::Null; items.len()];
            for (item, members) in held_items(held) {
                match item.find(items) {
                    Some(place) => inner[place] = members,
                    None if item.find(present).is_some() => return false,
                    None => {}
                }
            }
            items
                .iter()
                .zip(inner)
                .all(|(item, held)| present.iter().any(|found| agrees("", item, found, held)))
        }
        _ => equal(wanted, live),
    }
}

/// Equality as the server sees it: null is absent, and so is an empty list.
fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(x), Value::Object(y)) => {
            x.keys().chain(y.keys()).all(|name| equal(&a[name], &b[name]))
        }
        (Value::Array(x), Value::Array(y)) => {
            x.len() == y.len() && x.iter().zip(y).all(|(a, b)| equal(a, b))
        }
        (Value::Array(list), Value::Null) | (Value::Null, Value::Array(list)) => list.is_empty(),
        (Value::Number(x), Value::Number(y)) if x.is_f64() || y.is_f64() => {
            x.as_f64() == y.as_f64()
        }
        _ => a == b,
    }
}

fn holds(wanted: &Value, live: &Value, held: &Value, is_root: bool) -> bool {
    let Some(members) = held.as_object() else {
        // `emptyDir: {}`, `podSelector: {}` and `ingress: []` all mean something, and can be lost.
        return match wanted {
            Value::Object(_) => is_empty(wanted) && live.is_object() && is_empty(live),
            _ => wanted.is_null() || (is_empty(wanted) && is_empty(live)),
        };
    };
    match wanted {
        _ if members.is_empty() && !is_root => true,
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            let says_nothing = matches!(name.as_str(), "labels" | "annotations") && is_empty(value);
            says_nothing || holds(value, &live[name], field(held, name), false)
        }),
        Value::Array(items) => {
            let present = live.as_array().map_or(&[][..], Vec::as_slice);
            let found: Vec<_> = held_items(held)
                .filter_map(|(item, inner)| Some((item.find(items)?, item.find(present), inner)))
                .collect();
            items.iter().enumerate().all(|(place, item)| {
                found.iter().any(|(at, live_at, inner)| {
                    let live = live_at.map_or(&Value::Null, |at| &present[at]);
                    *at == place && holds(item, live, inner, false)
                })
            })
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(spec: Value, held: Value) -> Value {
        let entry = json!({"manager": "us", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:annotations": {"f:d": {}}}, "f:spec": held}});
        json!({"metadata": {"annotations": {"d": "1"}, "managedFields": [entry]}, "spec": spec})
    }

    fn wanted(spec: Value) -> Value {
        json!({"kind": "A", "metadata": {"annotations": {"d": "1"}}, "spec": spec})
    }

    #[test]
    fn values_and_leftovers_count_and_others_fields_do_not() {
        let port = |number: u32| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
        let ports = json!({"f:ports": {port(1): {".": {}, "f:port": {}}}});
        let served =
            json!({"ports": [{"port": 2, "protocol": "TCP"}, {"port": 1, "protocol": "TCP"}]});
        for (case, want, have, held, expected) in [
            ("equal", json!({"a": 1}), json!({"a": 1, "b": 2}), json!({"f:a": {}}), false),
            ("held by another", json!({"a": 1}), json!({"a": 1}), json!(null), false),
            ("edited", json!({"a": 1}), json!({"a": 2}), json!(null), true),
            (
                "left over",
                json!({"a": 1}),
                json!({"a": 1, "b": 2}),
                json!({"f:a": {}, "f:b": {}}),
                true,
            ),
            ("whole list grew", json!({"l": [1]}), json!({"l": [1, 2]}), json!(null), true),
            (
                "whole map shrank",
                json!({"m": {"a": 1}}),
                json!({"m": {"a": 1, "b": 2}}),
                json!({"f:m": {}}),
                true,
            ),
            ("empty selector lost", json!({"s": {}}), json!({}), json!(null), true),
            (
                "another's item",
                json!({"ports": [{"port": 1}]}),
                served.clone(),
                ports.clone(),
                false,
            ),
            ("item left over", json!({"ports": [{"port": 2}]}), served, ports, true),
        ] {
            assert_eq!(differs(&wanted(want), &live(have, held), "us"), expected, "{case}");
        }
    }

    #[test]
    fn by_digest_only_lost_fields_count() {
        let want = wanted(json!({"cpu": "0.5", "none": [], "ports": [{"port": 1, "name": "a"}]}));
        let item = r#"k:{"port":1,"protocol":"TCP"}"#;
        let check = |held| differs_by_digest(&want, &live(json!({"cpu": "500m"}), held), "us", "d");
        assert!(!check(
            json!({"f:cpu": {}, "f:ports": {item: {".": {}, "f:port": {}, "f:name": {}}}})
        ));
        assert!(check(json!({"f:cpu": {}, "f:ports": {item: {".": {}, "f:port": {}}}})));
        assert!(check(json!({"f:cpu": {}})));

        let lost = |want, have| {
            let live = live(json!({"a": 1, "b": have}), json!({"f:a": {}}));
            differs_by_digest(&wanted(json!({"a": 1, "b": want})), &live, "us", "d")
        };
        assert!(lost(json!({}), json!(null)) && lost(json!({}), json!({"c": 1})));
        assert!(lost(json!([]), json!([1])) && !lost(json!({}), json!({})));
    }
}
