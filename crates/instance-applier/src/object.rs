//! What makes an object the one it is, and the annotations that steer its handling.

use std::fmt;

use flotilla_api_types::cosmo::{self, ObjectRef};
use flotilla_controller_kit::Key;
pub use flotilla_controller_kit::object::group_of as group;
use serde_json::Value;

/// Names an object in whichever version it is served.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    /// Empty if it has none.
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group(api_version).into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        Self::new(text(&object["apiVersion"]), text(&object["kind"]), namespace, name)
    }

    pub fn of_reference(reference: &ObjectRef) -> Self {
        Self::new(&reference.api_version, &reference.kind, &reference.namespace, &reference.name)
    }

    /// Its group and kind, to match on.
    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == SECRET
    }

    /// Its place within its kind.
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// What an index files it under.
    pub fn filing(&self) -> String {
        format!("{}/{}/{}/{}", self.group, self.kind, self.namespace, self.name)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

pub const SECRET: (&str, &str) = ("", "Secret");
pub const NAMESPACE: (&str, &str) = ("", "Namespace");
pub const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// A string field, or the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, or the empty list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// The annotations that say "keep", each with the value that does.
pub const KEEP: [(&str, &str); 2] =
    [(cosmo::DELETE_POLICY, "keep"), (cosmo::PRUNE_DISABLED, "true")];

/// Whether the object's own annotations say that it is never to be deleted.
pub fn is_kept(object: &Value) -> bool {
    KEEP.iter().any(|(key, value)| annotation(object, key) == *value)
}

/// The first bytes of a SHA-256, in hex.
pub fn short_hash(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("{:032x}", hash.as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes))
}
