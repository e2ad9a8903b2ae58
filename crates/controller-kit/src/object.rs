//! Naming kinds and objects.

use std::any::TypeId;
use std::fmt;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

/// On a primary object, `"true"` stops all writes but its status.
pub const PAUSED: &str = "flotilla.dev/paused";
/// On a primary object, a new value forces a pass.
pub const RECONCILE_AT: &str = "flotilla.dev/reconcile-at";
/// Where `kubectl apply` keeps a copy of the whole object, a Secret's data included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object's place within its kind, or the name of any other unit of work.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// A namespaced object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// A cluster-scoped object.
    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// The object with this metadata.
    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }

    /// The object in this JSON.
    pub fn of_json(object: &Value) -> Self {
        Self::new(text(object, "/metadata/namespace"), text(object, "/metadata/name"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// One version of one kind, with all that is needed to address it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// `group/version`, or `v1` for the core group.
    pub api_version: String,
    /// Such as `ConfigMap`.
    pub kind: String,
    /// Such as `configmaps`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

impl Kind {
    /// The kind of a type from k8s-openapi, or of one that derives `CustomResource`.
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        let namespaced =
            TypeId::of::<K::Scope>() == TypeId::of::<k8s_openapi::NamespaceResourceScope>();
        Self {
            namespaced,
            ..Self::namespaced(&K::api_version(&()), &K::kind(&()), &K::plural(&()))
        }
    }

    /// A kind whose objects live in namespaces.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced: true,
        }
    }

    /// A cluster-scoped kind.
    pub fn cluster(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { namespaced: false, ..Self::namespaced(api_version, kind, plural) }
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// `plural.group`, which is also the name of the kind's CRD.
    pub fn resource(&self) -> String {
        match self.group() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// A reference to an object of this kind, as an Event holds it.
    pub fn reference(&self, meta: &ObjectMeta) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// A plain owner reference to an object of this kind.
    pub fn owner(&self, meta: &ObjectMeta) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        }
    }

    /// An owner reference with `controller` and `blockOwnerDeletion` true.
    pub fn controller(&self, meta: &ObjectMeta) -> OwnerReference {
        OwnerReference {
            controller: Some(true),
            block_owner_deletion: Some(true),
            ..self.owner(meta)
        }
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.kind == "Secret" && self.group().is_empty()
    }

    /// The URL path of the objects in one namespace, or in all if that is empty.
    pub(crate) fn collection(&self, namespace: &str) -> String {
        let root = api_root(&self.api_version);
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/namespaces/{}/{}", escape(namespace), escape(&self.plural))
        } else {
            format!("{root}/{}", escape(&self.plural))
        }
    }

    /// The URL path of one object, if the key can name one.
    pub(crate) fn path(&self, key: &Key) -> Option<String> {
        let is_segment =
            |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['/', '%']);
        (is_segment(&key.name) && (!self.namespaced || is_segment(&key.namespace)))
            .then(|| format!("{}/{}", self.collection(&key.namespace), escape(&key.name)))
    }
}

/// The group of an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub(crate) fn api_root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

/// Any object, read for its metadata alone.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Metadata {
    /// What the cache kept of the metadata.
    pub metadata: ObjectMeta,
}

/// The string at a JSON pointer; empty if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The metadata of an object in JSON.
pub fn metadata_of(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

/// The value of an annotation.
pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The value of a label.
pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

/// Whether the object carries the finalizer.
pub fn has_finalizer(meta: &ObjectMeta, finalizer: &str) -> bool {
    meta.finalizers.iter().flatten().any(|held| held == finalizer)
}

/// Whether the object is annotated [`PAUSED`].
pub fn is_paused(meta: &ObjectMeta) -> bool {
    annotation(meta, PAUSED) == Some("true")
}

/// The SHA-256 of some bytes, in lower-case hex.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text, cut to at most `bytes` bytes with `...` at its end if it is longer.
pub fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Namespace};

    use super::*;

    #[test]
    fn a_name_stays_one_path_segment() {
        let maps = Kind::of::<ConfigMap>();
        assert_eq!(
            maps.path(&Key::new("a", "b?c")).unwrap(),
            "/api/v1/namespaces/a/configmaps/b%3Fc"
        );
        for (namespace, name) in [("a", ""), ("a", ".."), ("a", "b/status"), ("", "b"), ("..", "b")]
        {
            assert_eq!(maps.path(&Key::new(namespace, name)), None);
        }
        assert_eq!(
            Kind::of::<Namespace>().path(&Key::cluster("a")).unwrap(),
            "/api/v1/namespaces/a"
        );
    }

    #[test]
    fn shortening_respects_characters() {
        assert_eq!(shorten("ééééé", 8), "éé...");
        assert_eq!(shorten("éééé", 8), "éééé");
    }
}
