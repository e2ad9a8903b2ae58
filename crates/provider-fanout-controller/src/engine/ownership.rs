//! Who owns an object, and who holds its fields.

use flotilla_api_types::{bindy, fanout};
use flotilla_controller_kit::drift;
use flotilla_controller_kit::object::{group_of, text};
use serde_json::{Map, Value, json};

/// Makes the rare change that an apply cannot. What it holds then moves to the front's own manager.
pub(super) const REPAIRER: &str = "provider-fanout-repair";

/// The field managers of one front.
#[derive(Debug, PartialEq, Eq)]
pub struct Managers {
    pub own: &'static str,
    /// Those that created children before we took them over.
    former: &'static [&'static str],
}

impl Managers {
    /// bindy mostly names no manager and sends no user agent, which the API server records as `unknown`.
    pub const BINDY: Self =
        Self { own: "bindy-controller", former: &["unknown", "bindy-controller"] };
    pub const GENERIC: Self = Self { own: crate::NAME, former: &[] };

    /// Anybody's client may be `unknown`. The entry that is meant is the one that made the object a child.
    fn inherits(&self, entry: &Value) -> bool {
        let manager = text(entry, "/manager");
        let made_it = self.former.contains(&manager) && holds_owner(&entry["fieldsV1"]);
        entry["operation"] == "Update"
            && entry["subresource"].is_null()
            && (made_it || manager == REPAIRER)
    }

    /// Whether some of the object's fields have yet to move to our manager.
    pub(super) fn has_inheritance(&self, object: &Value) -> bool {
        entries(object).any(|entry| self.inherits(entry))
    }

    /// The object's `managedFields` once they have moved. Finalizers stay behind, and so does the spec if users
    /// share it with us.
    pub(super) fn inherit(&self, object: &Value, shares_spec: bool) -> Vec<Value> {
        let mut moved = drift::fields_of(object, self.own).clone();
        let is_ours = |entry: &Value| {
            entry["manager"] == self.own
                && entry["operation"] == "Apply"
                && entry["subresource"].is_null()
        };
        let mut kept = Vec::new();
        for mut entry in entries(object).filter(|entry| !is_ours(entry)).cloned() {
            if self.inherits(&entry) {
                let mut fields = entry["fieldsV1"].take();
                let mut left = Map::new();
                let metadata = fields.get_mut("f:metadata");
                if let Some(finalizers) =
                    metadata.and_then(|metadata| take(metadata, "f:finalizers"))
                {
                    left.insert("f:metadata".into(), json!({"f:finalizers": finalizers}));
                }
                if shares_spec && entry["manager"] != REPAIRER {
                    left.extend(take(&mut fields, "f:spec").map(|spec| ("f:spec".into(), spec)));
                }
                json_patch::merge(&mut moved, &fields);
                if left.is_empty() {
                    continue;
                }
                entry["fieldsV1"] = left.into();
            }
            kept.push(entry);
        }
        kept.push(json!({
            "manager": self.own,
            "operation": "Apply",
            "apiVersion": object["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": moved,
        }));
        kept
    }
}

fn take(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.remove(name)
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn holds_owner(fields: &Value) -> bool {
    fields["f:metadata"]["f:ownerReferences"].is_object()
}

/// The managers whose entries caches keep.
pub(super) fn matters_to_us(manager: &str) -> bool {
    [Managers::BINDY.own, Managers::GENERIC.own, REPAIRER].contains(&manager)
        || Managers::BINDY.former.contains(&manager)
}

/// Whether the engine has ever applied this child.
pub fn is_applied_by(object: &Value, managers: &Managers) -> bool {
    holds_owner(drift::fields_of(object, managers.own))
}

/// Whether somebody has taken a wanted mapping from us and added to it. That only happens to a mapping which the
/// server replaces whole, such as a selector, where an added entry is an edit and not a field of their own.
pub(super) fn has_lost_mapping(wanted: &Value, live: &Value, managers: &Managers) -> bool {
    fn walk(wanted: &Value, live: &Value, held: &Value) -> bool {
        let fields = wanted.as_object().into_iter().flatten();
        let mut mappings = fields.filter(|(name, value)| value.is_object() && *name != "metadata");
        held.as_object().is_some_and(|members| !members.is_empty())
            && mappings.any(|(name, wanted)| match &held[format!("f:{name}")] {
                Value::Null => live[name].is_object() && live[name] != *wanted,
                held => walk(wanted, &live[name], held),
            })
    }
    walk(wanted, live, drift::fields_of(live, managers.own))
}

/// An object's controlling owner reference.
pub fn controller_of(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"]
        .as_array()?
        .iter()
        .find(|owner| owner["controller"] == true)
}

/// Whether an object of one of our kinds controls this one.
pub(super) fn is_child(object: &Value) -> bool {
    let is_ours =
        |owner| [bindy::GROUP, fanout::GROUP].contains(&group_of(text(owner, "/apiVersion")));
    controller_of(object).is_some_and(is_ours)
}

/// The JSON patch that removes whatever `live` has at or below these pointers and `wanted` lacks.
pub(super) fn surplus(wanted: &Value, live: &Value, pointers: &[&str]) -> Vec<Value> {
    fn walk(path: &str, wanted: Option<&Value>, live: &Value, patch: &mut Vec<Value>) {
        match (wanted, live) {
            (_, Value::Null) => {}
            (None, _) => patch.push(json!({"op": "remove", "path": path})),
            (Some(wanted), Value::Object(fields)) => {
                for (name, live) in fields {
                    let step = name.replace('~', "~0").replace('/', "~1");
                    walk(&format!("{path}/{step}"), wanted.get(name), live, patch);
                }
            }
            _ => {}
        }
    }
    let mut patch = Vec::new();
    for pointer in pointers {
        walk(
            pointer,
            wanted.pointer(pointer),
            live.pointer(pointer).unwrap_or(&Value::Null),
            &mut patch,
        );
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    #[test]
    fn fields_move_once_and_finalizers_stay_behind() {
        let metadata =
            json!({"f:ownerReferences": {}, "f:labels": {"f:a": {}}, "f:finalizers": {}});
        let mut object = json!({"apiVersion": "v1", "metadata": {"managedFields": [
            entry("unknown", "Update", json!({"f:metadata": metadata, "f:spec": {"f:x": {}}})),
            entry("bindy-controller", "Apply", json!({"f:spec": {"f:y": {}}})),
            entry("kubectl", "Update", json!({"f:spec": {"f:z": {}}})),
        ]}});
        assert!(Managers::BINDY.has_inheritance(&object));
        assert!(!Managers::GENERIC.has_inheritance(&object));

        let shared = Managers::BINDY.inherit(&object, true);
        assert_eq!(shared[0]["fieldsV1"]["f:spec"], json!({"f:x": {}}));

        object["metadata"]["managedFields"] = Managers::BINDY.inherit(&object, false).into();
        let fields: Vec<_> = entries(&object).map(|entry| &entry["fieldsV1"]).collect();
        assert_eq!(fields[0], &json!({"f:metadata": {"f:finalizers": {}}}));
        assert_eq!(fields[1], &json!({"f:spec": {"f:z": {}}}));
        assert_eq!(fields[2]["f:spec"], json!({"f:x": {}, "f:y": {}}));
        assert!(is_applied_by(&object, &Managers::BINDY));
        assert!(!Managers::BINDY.has_inheritance(&object));
    }

    #[test]
    fn a_repair_adds_to_what_we_hold() {
        let object = json!({"metadata": {"managedFields": [
            entry("bindy-controller", "Apply", json!({"f:metadata": {"f:ownerReferences": {}}})),
            entry(REPAIRER, "Update", json!({"f:spec": {"f:x": {}}})),
        ]}});
        let entries = Managers::BINDY.inherit(&object, true);
        let both = json!({"f:metadata": {"f:ownerReferences": {}}, "f:spec": {"f:x": {}}});
        assert_eq!((entries.len(), &entries[0]["fieldsV1"]), (1, &both));
    }

    #[test]
    fn surplus_is_sought_only_where_asked() {
        let wanted = json!({"spec": {"a": {"b": 1}, "list": [1]}});
        let live =
            json!({"spec": {"a": {"b": 2, "c/d": 3}, "list": [1, 2], "e": null}, "other": 1});
        assert_eq!(
            surplus(&wanted, &live, &["/spec", "/absent"]),
            [json!({"op": "remove", "path": "/spec/a/c~1d"})]
        );
    }
}
