//! What a cache watches, and what it keeps of each object.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use futures::future::BoxFuture;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::index::{Index, IndexKey};
use crate::base::{Key, Kind, LAST_APPLIED, Selector, hash, text};

type Shape = Arc<dyn Fn(&mut Value) + Send + Sync>;
type Test = Arc<dyn Fn(&Value) -> bool + Send + Sync>;
type Wait = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;
type Indexer = Arc<dyn Fn(&Value) -> Vec<IndexKey> + Send + Sync>;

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
    /// An object that passes any of these is left out.
    pub(super) left_out: Vec<Test>,
    pub(super) relists_for_index: bool,
    /// What each list waits for.
    pub(super) before_list: Vec<Wait>,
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
            left_out: Vec::new(),
            relists_for_index: false,
            before_list: Vec::new(),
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
        self.shape(move |object| keep_only(object, pointers.iter()))
    }

    /// Adds an index, for [`Cache::by`](crate::Cache::by). `values` gets each object as it is stored.
    pub fn index_by<V: Hash + ?Sized + 'static, O: Borrow<V>>(
        mut self,
        index: Index<V>,
        values: impl Fn(&Value) -> Vec<O> + Send + Sync + 'static,
    ) -> Self {
        let keys =
            move |object: &Value| values(object).iter().map(|v| index.key(v.borrow())).collect();
        self.indexes.push((index.name(), Arc::new(keys)));
        self
    }

    /// [`index_by`](Self::index_by) for objects decoded as `T`. One that does not fit `T` has no value in the index.
    pub fn index_as<T: DeserializeOwned, V: Hash + ?Sized + 'static, O: Borrow<V>>(
        self,
        index: Index<V>,
        values: impl Fn(T) -> Vec<O> + Send + Sync + 'static,
    ) -> Self {
        self.index_by(index, move |object| T::deserialize(object).map(&values).unwrap_or_default())
    }

    /// Adds an index that is known by its name, for [`Select::Index`](crate::Select::Index).
    #[deprecated(note = "use `index_by` with an `Index`")]
    pub fn index(
        self,
        name: &'static str,
        values: impl Fn(&Value) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.index_by(Index::<str>::new(name), values)
    }

    /// Forgets the names of the objects that a shard [leaves out](crate::Kit::leave_out), which is most of their memory.
    /// A read of an index that misses one then costs a new list, in place of one request for each object.
    pub fn relist_for_index(self) -> Self {
        Self { relists_for_index: true, ..self }
    }

    pub(crate) fn leave_out(mut self, test: Test) -> Self {
        self.left_out.push(test);
        self
    }

    pub(crate) fn list_after(mut self, wait: Wait) -> Self {
        self.before_list.push(wait);
        self
    }

    /// The namespace and the name that all its objects have. Each is empty if they may have any.
    pub(super) fn place(&self) -> (&str, &str) {
        let namespace = match &self.scope {
            Scope::Namespace(namespace) if self.preferred().namespaced => namespace,
            _ => "",
        };
        (namespace, self.name.as_deref().unwrap_or_default())
    }

    pub(super) fn has_indexes(&self) -> bool {
        !self.indexes.is_empty()
    }

    pub(super) fn has_index(&self, name: &str) -> bool {
        self.indexes.iter().any(|(found, _)| *found == name)
    }

    pub(crate) fn preferred(&self) -> &Kind {
        &self.kinds[0]
    }

    /// Equal for watches that ask the server for the same objects.
    pub(super) fn identity(&self) -> u64 {
        hash((&self.kinds, &self.scope, self.metadata_only, &self.labels, &self.name))
    }

    /// The selectors that the server is asked to apply.
    pub(super) fn selectors(&self) -> ListParams {
        let escaped =
            |name: &str| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        ListParams {
            label_selector: (!self.labels.is_empty()).then(|| self.labels.to_string()),
            field_selector: self.name.as_deref().map(|n| format!("metadata.name={}", escaped(n))),
            ..ListParams::default()
        }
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

    /// The index keys of a trimmed object, sorted.
    pub(super) fn index_keys(&self, object: &Value) -> Box<[IndexKey]> {
        let mut keys: Vec<_> = self.indexes.iter().flat_map(|(_, keys)| keys(object)).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into()
    }
}

/// Cuts an object down to what these JSON pointers name.
pub(crate) fn keep_only<'a>(object: &mut Value, pointers: impl Iterator<Item = &'a &'a str>) {
    let mut kept = json!({});
    for pointer in pointers {
        let Some(found) = object.pointer_mut(pointer).map(Value::take) else { continue };
        let steps =
            pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        *steps.fold(&mut kept, |place, step| &mut place[step]) = found;
    }
    *object = kept;
}
