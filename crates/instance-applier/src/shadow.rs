//! Shadow mode may send no dry run, so it judges from the cached object whether an apply would change it.

use serde_json::{Map, Value};

use crate::fields::{self, Managers};
use crate::object::{Identity, items};

/// Cuts a live object down to what a diff against the rendered one needs.
pub fn trim(object: &mut Value) {
    let ours = Managers::of(object).ours.clone();
    object["metadata"]["managedFields"] = Value::Array(vec![ours]);
    fields::set(object, &["status".into()], None);
    if Identity::of(object).is_secret() {
        // Its data is compared by its hash.
        fields::set(object, &["data".into()], None);
        fields::set(
            object,
            &["metadata", "annotations", flotilla_controller_kit::object::LAST_APPLIED]
                .map(String::from),
            None,
        );
    }
}

/// Whether applying `body` would change `live`, a Secret's data aside. It allows for the server's defaults and its
/// spelling of quantities, and knows nothing of admission.
pub fn would_change(body: &Value, live: &Value) -> bool {
    let (mut body, mut held) = (body.clone(), Managers::of(live).held(&[]).clone());
    let skipped = if Identity::of(&body).is_secret() {
        &["status", "data", "stringData"][..]
    } else {
        &["status"]
    };
    for name in skipped {
        fields::set(&mut body, &[(*name).into()], None);
        fields::set(&mut held, &[format!("f:{name}")], None);
    }
    differs(&body, live, &held)
}

fn differs(wanted: &Value, live: &Value, held: &Value) -> bool {
    let members = || held.as_object().into_iter().flat_map(Map::iter);
    match wanted {
        Value::Object(fields) => {
            let mut held_names = members().filter_map(|(member, _)| member.strip_prefix("f:"));
            held_names.any(|name| !fields.contains_key(name) && !is_zero(&live[name]))
                || fields
                    .iter()
                    .any(|(name, value)| differs(value, &live[name], &held[format!("f:{name}")]))
        }
        Value::Array(list) => {
            let ours: Vec<_> = members()
                .filter_map(|(member, inner)| Some((fields::item(items(live), member)?, inner)))
                .collect();
            if ours.is_empty() {
                list.len() != items(live).len()
                    || list
                        .iter()
                        .zip(items(live))
                        .any(|(item, live)| differs(item, live, &Value::Null))
            } else {
                let is_there = |item| ours.iter().any(|(at, held)| !differs(item, &live[at], held));
                list.len() != ours.len() || !list.iter().all(is_there)
            }
        }
        _ if live.is_null() => !is_zero(wanted),
        Value::Null => false,
        _ => wanted != live && !is_respelled(wanted, live),
    }
}

/// Whether the server leaves the value out of what it stores.
fn is_zero(value: &Value) -> bool {
    value.is_null()
        || value == false
        || value == 0
        || value == ""
        || value.as_object().is_some_and(Map::is_empty)
}

fn is_respelled(wanted: &Value, live: &Value) -> bool {
    let wanted = wanted.as_f64().or_else(|| quantity(wanted.as_str()?));
    wanted
        .zip(live.as_str().and_then(quantity))
        .is_some_and(|(a, b)| (a - b).abs() <= b.abs() * 1e-12)
}

fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (base, unit) = text[number.len()..]
        .strip_suffix('i')
        .map_or((1000f64, &text[number.len()..]), |unit| (1024.0, unit));
    let place = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .iter()
        .position(|known| *known == unit.replace('K', "k"))?;
    Some(number.parse::<f64>().ok()? * base.powi(i32::try_from(place).ok()? - 3))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_and_spellings_are_no_change() {
        let held = json!({"f:list": {"k:{\"name\":\"a\"}": {".": {}, "f:name": {}, "f:cpu": {}}}, "f:whole": {}});
        let live = json!({"list": [{"name": "other"}, {"name": "a", "cpu": "500m", "default": 1}], "whole": [{"size": "1536Mi", "default": 1}]});
        let whole = json!([{"size": "1.5Gi", "off": false}]);
        for (list, changes) in [
            (json!([{"name": "a", "cpu": 0.5}]), false),
            (json!([{"name": "a", "cpu": 1}]), true),
            (json!([{"name": "a"}]), true),
            (json!([]), true),
        ] {
            assert_eq!(
                differs(&json!({"list": list, "whole": whole}), &live, &held),
                changes,
                "{list}"
            );
        }
        assert!(differs(&json!({"list": [{"name": "a", "cpu": 0.5}]}), &live, &held));
    }
}
