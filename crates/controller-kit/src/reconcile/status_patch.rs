//! Finding the patch that a status needs.

use serde_json::{Map, Value, json};

use crate::base::hash;

/// A list of more items than this is held as its hash.
const LONG_LIST: usize = 16;

/// A status with a hash in place of each long list but `conditions`.
///
/// A merge patch replaces a list whole, so it is enough to know whether one has changed. As a `Value`, a list of
/// objects takes ten times the memory of its text, and each pass that waits for a write would hold it.
#[derive(Debug, PartialEq)]
pub(super) struct Abridged(Value);

impl Abridged {
    pub fn new(mut status: Value) -> Self {
        abridge(&mut status);
        Self(status)
    }

    pub fn conditions(&self) -> &Value {
        &self.0["conditions"]
    }

    /// The merge patch that turns this status into `wanted` and removes only what is in `known`.
    pub fn patch_to(&self, wanted: &Value, known: &Self) -> Option<Value> {
        difference(&self.0, &known.0, wanted)
    }
}

fn abridge(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let others = fields.iter_mut().filter(|(name, _)| *name != "conditions");
            others.for_each(|(_, value)| abridge(value));
        }
        Value::Array(items) if items.len() > LONG_LIST => *value = json!([hash(items)]),
        _ => {}
    }
}

fn difference(stored: &Value, known: &Value, wanted: &Value) -> Option<Value> {
    let Value::Object(fields) = wanted else {
        let as_stored = without_nulls(wanted);
        let is_same = as_stored == *stored || Abridged::new(as_stored).0 == *stored;
        return (!is_same).then(|| wanted.clone());
    };
    let mut patch = Map::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        if let Some(change) = difference(&stored[name], &known[name], value) {
            patch.insert(name.clone(), change);
        }
    }
    for name in known.as_object().into_iter().flat_map(Map::keys) {
        if wanted[name].is_null() && !stored[name].is_null() {
            patch.insert(name.clone(), Value::Null);
        }
    }
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// The value as the server stores it.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(_, value)| !value.is_null());
            kept.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(stored: &Value, known: &Value, wanted: &Value) -> Option<Value> {
        Abridged::new(stored.clone()).patch_to(wanted, &Abridged::new(known.clone()))
    }

    #[test]
    fn a_patch_leaves_unknown_fields_and_drops_known_ones() {
        let stored =
            json!({"zones": ["z"], "gone": 1, "map": {"a": 1, "b": 2}, "list": [{"a": 1}]});
        let known = json!({"gone": 1, "map": {"a": 1, "b": 2}, "list": [{"a": 1}], "count": 0});
        let wanted =
            json!({"gone": null, "map": {"a": 1}, "list": [{"a": 1, "b": null}], "count": 0});
        let found = patch(&stored, &known, &wanted).unwrap();
        assert_eq!(found, json!({"gone": null, "map": {"b": null}, "count": 0}));

        let mut patched = stored;
        json_patch::merge(&mut patched, &found);
        assert_eq!(patch(&patched, &wanted, &wanted), None);
    }

    #[test]
    fn a_list_of_any_length_is_sent_whole_if_it_has_changed_and_only_then() {
        for name in ["records", "conditions"] {
            for length in [1, LONG_LIST, LONG_LIST + 1, 500] {
                let list = Value::from_iter((0..length).map(|n| json!({"n": n, "unset": null})));
                let mut wanted = json!({name: list, "inner": {name: list}});
                let stored = without_nulls(&wanted);
                assert_eq!(patch(&stored, &stored, &wanted), None);

                wanted["inner"][name][length - 1]["n"] = "edited".into();
                let expected = json!({"inner": wanted["inner"]});
                assert_eq!(patch(&stored, &stored, &wanted), Some(expected));
                let emptied = json!({"inner": {name: []}});
                let expected = json!({name: null, "inner": {name: []}});
                assert_eq!(patch(&stored, &stored, &emptied), Some(expected));
            }
        }
    }

    #[test]
    fn long_lists_shrink_but_conditions_stay_readable() {
        let list = Value::from_iter(0..500);
        let abridged = Abridged::new(json!({"conditions": list, "records": list}));
        assert_eq!(*abridged.conditions(), list);
        assert!(abridged.0["records"].to_string().len() < 30);
    }
}
