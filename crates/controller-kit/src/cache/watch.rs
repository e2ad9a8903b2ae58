//! What a cache watches, and what it keeps of each object.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::object::{Key, Kind, LAST_APPLIED, escape, text};
use crate::selector::Selector;
use crate::work::wake::hash;

type Shape = Arc<dyn Fn(&mut Value) + Send + Sync>;
type Indexer = Arc<dyn Fn(&Value) -> Vec<String> + Send + Sync>;

/// The description of a cache. Start it with [`Kit::watch`](crate::Kit::watch) or
/// [`Pass::watch`](crate::Pass::watch).
///
/// A change wakes readers only if it shows in what is kept, so keep no more than passes read.
#[derive(Clone)]
#[must_use]
pub struct Watch {
    /// Versions of one kind, the preferred one first. Never empty.
    pub(super) kinds: Vec<Kind>,
    pub(super) scope: Scope,
    pub(super) metadata_only: bool,
    pub(super) every_change: bool,
    labels: Selector,
    name: Option<String>,
    verbatim: bool,
    managers: Option<fn(&str) -> bool>,
    shapes: Vec<Shape>,
    indexes: Vec<(&'static str, Indexer)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    /// The namespaces of `--watch-namespace`.
    Configured,
    Everywhere,
    Namespace(String),
}

impl Watch {
    /// All objects of a kind in the watched namespaces, less `managedFields` and kubectl's last-applied annotation.
    pub fn new(kind: Kind) -> Self {
        Self {
            kinds: vec![kind],
            scope: Scope::Configured,
            metadata_only: false,
            every_change: false,
            labels: Selector::default(),
            name: None,
            verbatim: false,
            managers: None,
            shapes: Vec::new(),
            indexes: Vec::new(),
        }
    }

    /// [`Watch::new`] for the kind of a type.
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        Self::new(Kind::of::<K>())
    }

    /// Falls back to this version of the kind while those named before it are not served.
    pub fn or(mut self, kind: Kind) -> Self {
        self.kinds.push(kind);
        self
    }

    /// Asks the server for metadata alone.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Wakes readers at every new `resourceVersion`, even if nothing that is kept has changed.
    pub fn every_change(self) -> Self {
        Self { every_change: true, ..self }
    }

    /// Keeps only each object's identity and revision: the least that an [`OnDemand`](crate::OnDemand) needs.
    pub fn revisions_only(self) -> Self {
        self.metadata_only().every_change().keep(&[])
    }

    /// Only objects with these labels. An object that is not in such a cache may still exist.
    pub fn labels(self, labels: Selector) -> Self {
        Self { labels, ..self }
    }

    /// One object, whatever `--watch-namespace` says.
    pub fn named(self, key: &Key) -> Self {
        Self { name: Some(key.name.clone()), ..self.namespace(&key.namespace) }
    }

    /// One namespace, whatever `--watch-namespace` says.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { scope: Scope::Namespace(namespace.to_owned()), ..self }
    }

    /// Every namespace, whatever `--watch-namespace` says.
    pub fn everywhere(self) -> Self {
        Self { scope: Scope::Everywhere, ..self }
    }

    /// Keeps kubectl's last-applied annotation.
    pub fn verbatim(self) -> Self {
        Self { verbatim: true, ..self }
    }

    /// Keeps the `managedFields` entries of the managers that `keep` accepts, without their times.
    pub fn managers(self, keep: fn(&str) -> bool) -> Self {
        Self { managers: Some(keep), ..self }
    }

    /// Edits each object before it is stored. Whatever it does, the name, namespace, UID and `resourceVersion` are
    /// put back. Shapes run in the order given.
    pub fn shape(mut self, shape: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        self.shapes.push(Arc::new(shape));
        self
    }

    /// Keeps only what these JSON pointers name, such as `/metadata/labels`. They lead through mappings only.
    pub fn keep(self, pointers: &'static [&'static str]) -> Self {
        self.shape(move |object| {
            let mut kept = json!({});
            for pointer in pointers {
                let Some(found) = object.pointer_mut(pointer).map(Value::take) else { continue };
                let steps = pointer
                    .split('/')
                    .skip(1)
                    .map(|step| step.replace("~1", "/").replace("~0", "~"));
                *steps.fold(&mut kept, |place, step| &mut place[step]) = found;
            }
            *object = kept;
        })
    }

    /// Files each object, as it is stored, under the values that `values` gives, for
    /// [`Select::Index`](crate::Select::Index).
    pub fn index(
        mut self,
        name: &'static str,
        values: impl Fn(&Value) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.indexes.push((name, Arc::new(values)));
        self
    }

    pub(super) fn preferred(&self) -> &Kind {
        &self.kinds[0]
    }

    /// Equal for watches that ask the server for the same objects.
    pub(super) fn identity(&self) -> u64 {
        hash((&self.kinds, &self.scope, self.metadata_only, &self.labels, &self.name))
    }

    pub(super) fn query(&self) -> String {
        let mut query = String::new();
        if !self.labels.is_empty() {
            query += &format!("labelSelector={}&", escape(&self.labels.to_string()));
        }
        if let Some(name) = &self.name {
            let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            query += &format!("fieldSelector=metadata.name%3D{}&", escape(&name));
        }
        query
    }

    pub(super) fn selects(&self, object: &Value) -> bool {
        self.name.as_ref().is_none_or(|name| name == text(object, "/metadata/name"))
            && self.labels.matches_by(|key| object["metadata"]["labels"][key].as_str())
    }

    /// Cuts an object down to what is kept, less its `resourceVersion`.
    pub(super) fn trim(&self, kind: &Kind, object: &mut Value) {
        let Some(fields) = object.as_object_mut() else { return };
        if self.metadata_only {
            fields.retain(|name, _| name == "metadata");
        }
        // The items of a list of a built-in kind come without these.
        fields.insert("apiVersion".into(), kind.api_version.as_str().into());
        fields.insert("kind".into(), kind.kind.as_str().into());
        let identity =
            ["name", "namespace", "uid"].map(|name| (name, object["metadata"][name].clone()));
        if let Some(metadata) = object["metadata"].as_object_mut() {
            self.trim_metadata(metadata);
        }
        for shape in &self.shapes {
            shape(object);
        }
        if !object.is_object() {
            *object = json!({});
        }
        if !object["metadata"].is_object() {
            object["metadata"] = json!({});
        }
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("resourceVersion");
            let identity = identity.into_iter().filter(|(_, value)| !value.is_null());
            metadata.extend(identity.map(|(name, value)| (name.to_owned(), value)));
        }
    }

    fn trim_metadata(&self, metadata: &mut serde_json::Map<String, Value>) {
        if let (Some(Value::Array(mut entries)), Some(keep)) =
            (metadata.remove("managedFields"), self.managers)
        {
            entries.retain(|entry| keep(text(entry, "/manager")));
            for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
                entry.remove("time");
            }
            // The server orders entries by their times.
            entries.sort_by(|a, b| {
                let order = |entry| {
                    ["/manager", "/operation", "/subresource"].map(|field| text(entry, field))
                };
                order(a).cmp(&order(b))
            });
            metadata.insert("managedFields".into(), entries.into());
        }
        if !self.verbatim
            && let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
            && annotations.remove(LAST_APPLIED).is_some()
            && annotations.is_empty()
        {
            metadata.remove("annotations");
        }
    }

    /// The hashes of the index entries that a trimmed object is filed under, sorted.
    pub(super) fn filings(&self, object: &Value) -> Box<[u64]> {
        let of_index = |(name, values): &(&'static str, Indexer)| {
            values(object).iter().map(|value| filing(name, value)).collect::<Vec<_>>()
        };
        let mut filings: Vec<u64> = self.indexes.iter().flat_map(of_index).collect();
        filings.sort_unstable();
        filings.dedup();
        filings.into()
    }
}

pub(super) fn filing(index: &str, value: &str) -> u64 {
    hash((index, value))
}
