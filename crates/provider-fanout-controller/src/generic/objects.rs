//! What a provider places: its templates, checked, with their kinds and the data of their sources.

use std::collections::BTreeSet;

use flotilla_api_types::fanout::{CopyFrom, PROVIDER_LABEL, PlacedObject};
use flotilla_controller_kit::object::{group_of, text};
use flotilla_controller_kit::selector::is_dns_label;
use flotilla_controller_kit::{Failure, Key, Kind, Pass, secret};
use serde_json::{Value, json};

use super::invalid;
use crate::engine::{
    Blueprint, Body, Commons, Content, DIGEST, Faults, INVALID_SPEC, Item, SOURCE_NOT_FOUND, Shelf,
    UNWANTED_SINCE,
};
use crate::named::quoted;

const VARIABLE: &str = "$(FANOUT_NAMESPACE)";
const TOKEN: &str = "kubernetes.io/service-account-token";
const MOST_OBJECTS: usize = 256;
/// Annotations that a controller keeps up to date. One that came along in a pasted template would be fought over.
const RUNNING_NOTES: [&str; 3] = [UNWANTED_SINCE, DIGEST, "deployment.kubernetes.io/revision"];

/// One entry of `spec.objects`, checked as far as can be without the API server.
#[derive(PartialEq)]
pub struct Template {
    field: String,
    object: Value,
    copy_from: Option<CopyFrom>,
}

impl Template {
    pub fn parse_all(objects: &[PlacedObject], provider: &str) -> Result<Vec<Self>, Failure> {
        if objects.len() > MOST_OBJECTS {
            return Err(invalid("spec.objects", format_args!("more than {MOST_OBJECTS} entries")));
        }
        let (mut templates, mut seen) = (Vec::new(), BTreeSet::new());
        for (i, placed) in objects.iter().enumerate() {
            let template = Self::parse(format!("spec.objects[{i}]"), placed, provider)?;
            let (kind, name) = (template.kind(), template.name());
            if !seen.insert([group_of(template.api_version()), kind, name].map(str::to_owned)) {
                return Err(invalid(
                    &template.field,
                    format_args!("an earlier entry is {kind} {} too", quoted(name)),
                ));
            }
            templates.push(template);
        }
        Ok(templates)
    }

    fn parse(field: String, placed: &PlacedObject, provider: &str) -> Result<Self, Failure> {
        let mut object = Value::from(placed.template.clone());
        let at = |part: &str| format!("{field}.template.{part}");
        for part in ["apiVersion", "kind", "metadata.name"] {
            if text(&object, &format!("/{}", part.replace('.', "/"))).is_empty() {
                return Err(invalid(&at(part), "is required, and must be a string"));
            }
        }
        let name = text(&object, "/metadata/name");
        if matches!(name, "." | "..") || name.contains(['/', '%']) {
            return Err(invalid(
                &at("metadata.name"),
                format_args!("{} cannot name an object", quoted(name)),
            ));
        }
        let mut given = object["metadata"].take();
        if let Some(annotations) = given["annotations"].as_object_mut() {
            annotations.retain(|key, _| !RUNNING_NOTES.contains(&key.as_str()));
        }
        if !given["namespace"].is_null() && given["namespace"] != "" {
            return Err(invalid(
                &at("metadata.namespace"),
                "must not be set; consumers decide where it goes",
            ));
        }
        // The rest of the metadata is the server's or the engine's, as in a template pasted from `kubectl get`.
        object["metadata"] = json!({"name": given["name"]});
        for part in ["labels", "annotations", "finalizers"]
            .into_iter()
            .filter(|part| !given[part].is_null())
        {
            let holds_text = match &given[part] {
                Value::Object(entries) => {
                    part != "finalizers" && entries.values().all(Value::is_string)
                }
                Value::Array(items) => part == "finalizers" && items.iter().all(Value::is_string),
                _ => false,
            };
            if !holds_text {
                return Err(invalid(
                    &at(&format!("metadata.{part}")),
                    "must hold only strings; put values in quotes",
                ));
            }
            object["metadata"][part] = given[part].clone();
        }
        object["metadata"]["labels"][PROVIDER_LABEL] = provider.into();
        object.as_object_mut().map(|fields| fields.remove("status"));

        let template = Self { field, object, copy_from: placed.copy_from.clone() };
        if template.is_secret() {
            let checked = secret::normalize(&mut template.object.clone());
            checked.map_err(|why| invalid(&format!("{}.template", template.field), why))?;
        }
        template.check_source()?;
        Ok(template)
    }

    fn check_source(&self) -> Result<(), Failure> {
        let Some(source) = &self.copy_from else { return Ok(()) };
        let why = if self.api_version() != "v1" || !["Secret", "ConfigMap"].contains(&self.kind()) {
            "is only for a Secret or a ConfigMap"
        } else if !is_dns_label(&source.namespace) || source.name.is_empty() {
            "needs the source's namespace and name"
        } else if self.object["type"] == TOKEN {
            "a service-account token is never copied"
        } else if ["data", "binaryData"]
            .iter()
            .any(|part| !self.object[part].is_null() && !self.object[part].is_object())
        {
            "the template's data must be a mapping"
        } else {
            return Ok(());
        };
        Err(invalid(&format!("{}.copyFrom", self.field), why))
    }

    fn api_version(&self) -> &str {
        text(&self.object, "/apiVersion")
    }

    fn kind(&self) -> &str {
        text(&self.object, "/kind")
    }

    fn name(&self) -> &str {
        text(&self.object, "/metadata/name")
    }

    fn is_secret(&self) -> bool {
        (self.api_version(), self.kind()) == ("v1", "Secret")
    }

    fn source(&self) -> Option<Key> {
        self.copy_from.as_ref().map(|source| Key::new(&source.namespace, &source.name))
    }

    /// What a copy takes from the source.
    fn select(&self, source: &Key, found: Option<&Content>) -> Result<Content, Failure> {
        let (field, kind) = (format!("{}.copyFrom", self.field), self.kind());
        let missing = |what: String| {
            Failure::stall(SOURCE_NOT_FOUND, format!("{field}: {kind} {source} {what}"))
        };
        let mut content = found.cloned().ok_or_else(|| missing("does not exist".into()))?;
        if content.type_.as_deref() == Some(TOKEN) {
            return Err(invalid(
                &field,
                format_args!("Secret {source} is a service-account token, which is never copied"),
            ));
        }
        let keys = self.copy_from.as_ref().map_or(&[][..], |source| &source.keys);
        if let Some(key) = keys
            .iter()
            .find(|key| !content.data.contains_key(*key) && !content.binary_data.contains_key(*key))
        {
            return Err(missing(format!("has no key {}", quoted(key))));
        }
        if !keys.is_empty() {
            content.data.retain(|key, _| keys.contains(key));
            content.binary_data.retain(|key, _| keys.contains(key));
            content.type_ = content.type_.map(|_| "Opaque".to_owned());
        }
        Ok(content)
    }

    /// The object for one namespace. The variable is replaced in the template alone, never in copied data.
    fn render(&self, namespace: &str, copied: Option<&Content>) -> Value {
        let mut object = self.object.clone();
        substitute(&mut object, namespace);
        if self.is_secret() {
            // It passed when it was parsed, and `data` that holds the variable is not base64.
            let _ = secret::normalize(&mut object);
        }
        let Some(copied) = copied else { return object };
        for (part, other, entries) in
            [("data", "binaryData", &copied.data), ("binaryData", "data", &copied.binary_data)]
        {
            for (key, value) in entries {
                object[part][key] = value.as_str().into();
                object
                    .get_mut(other)
                    .and_then(Value::as_object_mut)
                    .map(|entries| entries.remove(key));
            }
        }
        if let Some(type_) = copied.type_.as_deref().filter(|_| object["type"].is_null()) {
            object["type"] = type_.into();
        }
        object
    }
}

fn substitute(value: &mut Value, namespace: &str) {
    match value {
        Value::String(text) if text.contains(VARIABLE) => *text = text.replace(VARIABLE, namespace),
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, namespace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| substitute(field, namespace)),
        _ => {}
    }
}

/// The shelf for a provider's children of one kind.
pub async fn shelf(pass: &Pass, commons: &Commons, kind: Kind) -> Result<Shelf, Failure> {
    let heads = commons.store(&kind.api_version, &kind.kind).map(|store| store.heads.clone());
    Ok(Shelf::open(pass, kind, heads, PROVIDER_LABEL.parse().unwrap_or_default()).await?)
}

/// A provider's objects, ready to be placed.
#[derive(PartialEq)]
pub struct Objects {
    objects: Vec<Object>,
    is_complete: bool,
}

#[derive(PartialEq)]
struct Object {
    template: Template,
    shelf: Shelf,
    input: Input,
}

#[derive(PartialEq)]
enum Input {
    TemplateAlone,
    Copied(Content),
    Missing,
}

impl Objects {
    /// Resolves kinds and reads sources. An object that lacks either is noted in `faults`, and the others go ahead.
    pub async fn gather(
        pass: &Pass,
        commons: &Commons,
        templates: Vec<Template>,
        faults: &mut Faults,
    ) -> Result<Self, Failure> {
        let (mut objects, mut is_complete) = (Vec::new(), true);
        for template in templates {
            let place = Key::cluster(template.name());
            let shelf = match Self::shelf_of(pass, commons, &template).await {
                Err(failure) if failure.reason == INVALID_SPEC => return Err(failure),
                opened => faults.note(template.kind(), &place, opened),
            };
            let Some(shelf) = shelf else {
                is_complete = false;
                continue;
            };
            let store = commons.store(template.api_version(), template.kind());
            let input = match template.source().zip(store) {
                None => Input::TemplateAlone,
                Some((source, store)) => {
                    let found = store.content(pass, &source).await.map_err(Failure::from);
                    match found.and_then(|found| template.select(&source, found.as_deref())) {
                        Err(failure) if failure.reason == INVALID_SPEC => return Err(failure),
                        selected => faults
                            .note(template.kind(), &source, selected)
                            .map_or(Input::Missing, Input::Copied),
                    }
                }
            };
            objects.push(Object { template, shelf, input });
        }
        Ok(Self { objects, is_complete })
    }

    async fn shelf_of(
        pass: &Pass,
        commons: &Commons,
        template: &Template,
    ) -> Result<Shelf, Failure> {
        let kind = pass.resolve(template.api_version(), template.kind()).await?;
        if !kind.namespaced {
            return Err(invalid(
                &format!("{}.template", template.field),
                format_args!("{} is cluster-scoped", kind.kind),
            ));
        }
        shelf(pass, commons, kind).await
    }

    /// One shelf for each kind.
    pub fn shelves(&self) -> Vec<Shelf> {
        let mut seen = BTreeSet::new();
        self.objects
            .iter()
            .map(|object| &object.shelf)
            .filter(|shelf| seen.insert(shelf.kind.resource()))
            .cloned()
            .collect()
    }
}

impl Blueprint for Objects {
    fn is_complete(&self) -> bool {
        self.is_complete
    }

    fn items(&self, namespace: &str) -> Vec<Item<'_>> {
        let mut items = Vec::<Item>::new();
        let lacks = |items: &[Item], shelf: &Shelf, name: &str| {
            !items.iter().any(|item| {
                item.name == name && item.shelf.kind.resource() == shelf.kind.resource()
            })
        };
        for Object { template, shelf, input } in &self.objects {
            let name = template.name().replace(VARIABLE, namespace);
            let body = match input {
                _ if template
                    .source()
                    .is_some_and(|source| source == Key::new(namespace, &name)) =>
                {
                    Body::Source
                }
                Input::TemplateAlone => Body::Wanted(template.render(namespace, None).into()),
                Input::Copied(content) => {
                    Body::Wanted(template.render(namespace, Some(content)).into())
                }
                Input::Missing => Body::Unknown,
            };
            // Two names may come out alike in one namespace, and would overwrite each other for ever.
            if lacks(&items, shelf, &name) {
                items.push(Item { shelf, name, body });
            }
        }
        // A source may be something that the provider once placed, and would then be swept away.
        for Object { template, shelf, .. } in &self.objects {
            if let Some(source) = &template.copy_from
                && source.namespace == namespace
                && lacks(&items, shelf, &source.name)
            {
                items.push(Item { shelf, name: source.name.clone(), body: Body::Source });
            }
        }
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(objects: Value) -> Result<Vec<Template>, Failure> {
        Template::parse_all(&serde_json::from_value::<Vec<_>>(objects).unwrap(), "p")
    }

    fn with(kind: &str, more: Value) -> Value {
        let mut placed =
            json!({"template": {"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}}});
        json_patch::merge(&mut placed, &more);
        placed
    }

    #[test]
    fn a_bad_template_is_named() {
        let source = json!({"namespace": "n", "name": "s"});
        for (kind, more, field) in [
            ("", json!({}), "template.kind"),
            ("Secret", json!({"template": {"metadata": 1}}), "template.metadata.name"),
            (
                "Secret",
                json!({"template": {"metadata": {"name": "n/a"}}}),
                "template.metadata.name",
            ),
            (
                "Secret",
                json!({"template": {"metadata": {"namespace": "n"}}}),
                "template.metadata.namespace",
            ),
            (
                "Secret",
                json!({"template": {"metadata": {"labels": {"a": 1}}}}),
                "template.metadata.labels",
            ),
            (
                "Secret",
                json!({"template": {"metadata": {"labels": ["a"]}}}),
                "template.metadata.labels",
            ),
            ("Secret", json!({"template": {"data": {"a": "hunter2!"}}}), "template"),
            ("Secret", json!({"template": {"type": TOKEN}, "copyFrom": source}), "copyFrom"),
            ("ConfigMap", json!({"template": {"data": []}, "copyFrom": source}), "copyFrom"),
            ("Service", json!({"copyFrom": source}), "copyFrom"),
        ] {
            let message = parse(json!([with(kind, more)])).err().unwrap().message;
            assert!(
                message.starts_with(&format!("spec.objects[0].{field}: "))
                    && !message.contains("hunter2"),
                "{message}"
            );
        }
        let twice = parse(json!([
            with("Secret", json!({})),
            with("ConfigMap", json!({})),
            with("Secret", json!({}))
        ]));
        assert!(twice.err().unwrap().message.starts_with("spec.objects[2]: "));
    }

    #[test]
    fn the_variable_is_replaced_in_the_template_and_not_in_copied_data() {
        let more = json!({"template": {"data": {"own": "in $(FANOUT_NAMESPACE)"}, "status": {}}});
        let template = parse(json!([with("ConfigMap", more)])).unwrap().remove(0);
        let copied =
            Content { data: [("copied".into(), VARIABLE.into())].into(), ..Content::default() };
        let object = template.render("team", Some(&copied));
        assert_eq!(object["data"], json!({"own": "in team", "copied": VARIABLE}));
        assert_eq!(object["metadata"], json!({"name": "a", "labels": {PROVIDER_LABEL: "p"}}));
        assert!(object.get("status").is_none());
    }
}
