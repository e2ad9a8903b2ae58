//! The fields of a live object that are ours, read from its `managedFields`, and the fields that we share.

use flotilla_api_types::cosmo;
use json_patch::jsonptr::Pointer;
use serde_json::{Map, Value};

use crate::object::{SECRET, annotation, group, items, text};

/// The steps of a JSON pointer.
pub type Path = Vec<String>;

pub const REPLICAS: [&str; 2] = ["spec", "replicas"];

/// The longest `ignore-fields` annotation.
const LONGEST_LIST: usize = 8 << 10;

/// Who set which fields of one object.
pub struct Managers<'a> {
    /// Our entry; null if we never applied the object.
    pub ours: &'a Value,
    others: Vec<&'a Value>,
}

impl<'a> Managers<'a> {
    pub fn of(object: &'a Value) -> Self {
        let is_ours = |entry: &&Value| {
            entry["manager"] == cosmo::FIELD_MANAGER
                && entry["operation"] == "Apply"
                && entry["subresource"].is_null()
        };
        let (ours, others): (Vec<_>, Vec<_>) =
            items(&object["metadata"]["managedFields"]).iter().partition(is_ours);
        let others = others.into_iter().map(|entry| &entry["fieldsV1"]).collect();
        Self { ours: ours.first().unwrap_or(&&Value::Null), others }
    }

    /// The part of our field set below a path of field names.
    pub fn held(&self, path: &[&str]) -> &'a Value {
        below(&self.ours["fieldsV1"], path)
    }

    pub fn held_by_us_alone(&self, path: &[&str]) -> bool {
        !self.held(path).is_null() && self.others.iter().all(|set| below(set, path).is_null())
    }

    pub fn held_by_others_alone(&self, path: &[&str]) -> bool {
        self.held(path).is_null() && self.others.iter().any(|set| !below(set, path).is_null())
    }

    /// Whether leaving the reference to this owner out of an apply would remove it.
    pub fn can_release_owner(&self, uid: &str) -> bool {
        const OWNERS: [&str; 2] = ["metadata", "ownerReferences"];
        let member = format!("k:{}", serde_json::json!({"uid": uid}));
        let holds = |set: &Value| !below(set, &OWNERS)[&member].is_null();
        holds(&self.ours["fieldsV1"]) && !self.others.iter().copied().any(holds)
    }

    /// Our fields and their values, less those at or below an `ignored` path. What the server or another manager
    /// adds to the object does not show in it.
    pub fn project(&self, object: &Value, ignored: &[Path]) -> Value {
        let ignored: Vec<_> = ignored.iter().map(Vec::as_slice).collect();
        let set = self.ours["fieldsV1"].as_object();
        set.and_then(|set| members(set, object, &self.others, &ignored)).unwrap_or_default()
    }
}

fn below<'a>(set: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(set, |set, name| &set[format!("f:{name}")])
}

fn members(
    set: &Map<String, Value>,
    value: &Value,
    others: &[&Value],
    ignored: &[&[String]],
) -> Option<Value> {
    let mut found = Vec::new();
    for (member, inner) in set {
        let (place, step, value) = match member.split_once(':') {
            Some(("f", name)) => (0, name.to_owned(), &value[name]),
            _ => match item(items(value), member) {
                Some(place) => (place, place.to_string(), &value[place]),
                None => continue,
            },
        };
        let ignored: Vec<_> = ignored
            .iter()
            .filter_map(|path| path.strip_prefix(std::slice::from_ref(&step)))
            .collect();
        if ignored.iter().any(|rest| rest.is_empty()) {
            continue;
        }
        let others: Vec<_> = others.iter().filter_map(|set| set.get(member)).collect();
        let shown = match inner.as_object().filter(|inner| inner.keys().any(|member| member != "."))
        {
            Some(inner) => members(inner, value, &others, &ignored),
            None => Some(leaf(value, &others, &ignored)),
        };
        found.extend(shown.map(|shown| (place, Value::Array(vec![member.as_str().into(), shown]))));
    }
    // The order of our items in a list counts; where others' items stand between them does not.
    found.sort_by_key(|(place, _)| *place);
    (!found.is_empty()).then(|| found.into_iter().map(|(_, shown)| shown).collect())
}

/// Where the item that a field set names by keys, by value or by index stands in a list.
pub fn item(list: &[Value], member: &str) -> Option<usize> {
    let (how, which) = member.split_once(':').filter(|(how, _)| *how != "f")?;
    let which: Value = serde_json::from_str(which).ok()?;
    match (how, &which) {
        ("k", Value::Object(keys)) => {
            list.iter().position(|item| keys.iter().all(|(name, key)| item[name] == *key))
        }
        ("v", _) => list.iter().position(|item| *item == which),
        _ => usize::try_from(which.as_u64()?).ok(),
    }
}

/// A value that we hold whole. If we applied it empty, as in `resources: {}`, others may have filled it since.
fn leaf(value: &Value, others: &[&Value], ignored: &[&[String]]) -> Value {
    let mut theirs = others
        .iter()
        .filter_map(|set| set.as_object())
        .flat_map(Map::keys)
        .filter(|member| *member != ".");
    let mut value = value.clone();
    for path in ignored {
        set(&mut value, path, None);
    }
    match &mut value {
        Value::Object(fields) => {
            for name in theirs.filter_map(|member| member.strip_prefix("f:")) {
                fields.remove(name);
            }
            if fields.is_empty() { Value::Null } else { value }
        }
        Value::Array(list) if list.is_empty() || theirs.next().is_some() => Value::Null,
        _ => value,
    }
}

/// The paths that an object's `ignore-fields` annotation lists.
pub fn ignored(object: &Value) -> Result<Vec<Path>, String> {
    const OURS: [&[&str]; 6] = [
        &["apiVersion"],
        &["kind"],
        &["metadata", "name"],
        &["metadata", "namespace"],
        &["metadata", "ownerReferences"],
        &["metadata", "labels", cosmo::INSTANCE_LABEL],
    ];
    let is_secret = (group(text(&object["apiVersion"])), text(&object["kind"])) == SECRET;
    let path = |pointer: &str| {
        let invalid = |why: &str| format!("annotation {}: {pointer:?} {why}", cosmo::IGNORE_FIELDS);
        let parsed = Pointer::parse(pointer)
            .map_err(|_| invalid("is not a JSON pointer such as /spec/replicas"))?;
        let mut path: Path = parsed.tokens().map(|token| token.decoded().into_owned()).collect();
        if OURS.iter().any(|ours| ours.iter().zip(&path).all(|(a, b)| a == b)) {
            return Err(invalid("covers a field that the controller needs; list single fields"));
        }
        if let Some(first) = path.first_mut().filter(|first| is_secret && *first == "stringData") {
            *first = "data".into();
        }
        Ok(path)
    };
    let list = annotation(object, cosmo::IGNORE_FIELDS);
    if list.len() > LONGEST_LIST {
        return Err(format!(
            "annotation {} is longer than {LONGEST_LIST} bytes",
            cosmo::IGNORE_FIELDS
        ));
    }
    list.split(',').map(str::trim).filter(|pointer| !pointer.is_empty()).map(path).collect()
}

/// Whether a field is at or below one of the paths.
pub fn covers(paths: &[Path], field: &[&str]) -> bool {
    paths.iter().any(|path| path.iter().zip(field).all(|(a, b)| a == b))
}

/// Gives `desired` the live value at a path, or no value if there is none.
pub fn carry(desired: &mut Value, live: &Value, path: &[String]) {
    let (mut ours, mut theirs) = (&*desired, Some(live));
    for step in path {
        (ours, theirs) = match (ours, step.parse::<usize>()) {
            // An item with a name is found by it: something may have been put in front of it.
            (Value::Array(list), Ok(index)) => {
                let item = list.get(index).unwrap_or(&Value::Null);
                let named = |list| items(list).iter().find(|other| other["name"] == item["name"]);
                let found = theirs.and_then(|list| {
                    if item["name"].is_string() { named(list) } else { list.get(index) }
                });
                if found.is_none() {
                    // The item is new, so this is its creation.
                    return;
                }
                (item, found)
            }
            _ => (&ours[step], theirs.and_then(|value| value.get(step))),
        };
    }
    set(desired, path, theirs.cloned());
}

/// Sets or removes the value at a path. Mappings on the way are made as needed; lists keep their length.
pub fn set(target: &mut Value, path: &[String], new: Option<Value>) {
    let Some((step, rest)) = path.split_first() else {
        *target = new.unwrap_or_default();
        return;
    };
    match target {
        Value::Array(list) => {
            if let Some(item) = step.parse().ok().and_then(|index: usize| list.get_mut(index)) {
                set(item, rest, new);
            }
        }
        Value::Object(fields)
            if new.is_none() && (rest.is_empty() || !fields.contains_key(step)) =>
        {
            fields.remove(step);
        }
        Value::Null if new.is_none() => {}
        Value::Object(_) | Value::Null => set(&mut target[step], rest, new),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn projected(spec: Value, theirs: Value, ignored: &[Path]) -> Value {
        let item = json!({".": {}, "f:name": {}, "f:image": {}, "f:resources": {}});
        let ours = json!({"f:spec": {"f:containers": {"k:{\"name\":\"a\"}": item, "k:{\"name\":\"b\"}": item}}});
        let managers = json!([
            {"manager": cosmo::FIELD_MANAGER, "operation": "Apply", "fieldsV1": ours},
            {"manager": "other", "operation": "Update", "fieldsV1": {"f:spec": {"f:containers": theirs}}},
        ]);
        let object = json!({"metadata": {"managedFields": managers}, "spec": {"containers": spec}});
        Managers::of(&object).project(&object, ignored)
    }

    #[test]
    fn a_projection_shows_our_values_and_their_order_and_nothing_else() {
        let (a, b) = (
            json!({"name": "a", "image": "1", "resources": {}}),
            json!({"name": "b", "image": "1"}),
        );
        let base = projected(json!([a, b]), json!({}), &[]);
        let filled =
            json!({"name": "a", "image": "1", "tty": true, "resources": {"limits": {"cpu": "1"}}});
        let theirs = json!({"k:{\"name\":\"a\"}": {"f:resources": {"f:limits": {"f:cpu": {}}}}});
        assert_eq!(projected(json!([{"name": "sidecar"}, filled, b]), theirs, &[]), base);
        assert_ne!(projected(json!([b, a]), json!({}), &[]), base);

        let edited = json!([{"name": "a", "image": "2"}, b]);
        assert_ne!(projected(edited.clone(), json!({}), &[]), base);
        let image = [["spec", "containers", "0", "image"].map(String::from).to_vec()];
        assert_eq!(
            projected(edited, json!({}), &image),
            projected(json!([a, b]), json!({}), &image)
        );
    }

    #[test]
    fn live_values_are_carried_and_items_are_found_by_name() {
        let pointers = "/list/0/image, /list/1/image,/gone,/new/a~1b";
        let mut desired = json!({"metadata": {"annotations": {cosmo::IGNORE_FIELDS: pointers}}, "gone": 1,
                                 "list": [{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]});
        let live = json!({"list": [{"name": "sidecar", "image": "x"}, {"name": "a", "image": "2"}], "new": {"a/b": 3}});
        for path in ignored(&desired).unwrap() {
            carry(&mut desired, &live, &path);
        }
        desired.as_object_mut().unwrap().remove("metadata");
        let list = json!([{"name": "a", "image": "2"}, {"name": "b", "image": "1"}]);
        assert_eq!(desired, json!({"list": list, "new": {"a/b": 3}}));
    }

    #[test]
    fn bad_pointers_are_named() {
        for pointer in ["spec.replicas", "/a~2", "/metadata", "/metadata/ownerReferences/0"] {
            let object = json!({"metadata": {"annotations": {cosmo::IGNORE_FIELDS: pointer}}});
            assert!(ignored(&object).unwrap_err().contains(pointer));
        }
        let long = json!({"metadata": {"annotations": {cosmo::IGNORE_FIELDS: "/a,".repeat(3000)}}});
        assert!(ignored(&long).unwrap_err().contains("longer than"));
    }
}
