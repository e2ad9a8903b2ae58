//! One cached object. It is held as packed JSON, a fraction of the size of a parsed tree, and decoded at each read.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::packed::Packed;
use super::store::Store;
use crate::object::{Key, Kind, text};
use crate::work::wake::{Revision, hash};

#[derive(Clone)]
pub(super) struct Entry {
    pub json: Packed,
    pub uid: u64,
    pub revision: Revision,
    /// Differs between two states of the object if its readers should run again.
    pub content: u64,
    pub filings: Box<[u64]>,
    /// False if only its identity could be read.
    pub whole: bool,
}

/// The part of an object that can be read however deep or odd the rest is.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Head {
    #[serde(default)]
    pub metadata: Identity,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        let field = |name| text(&object["metadata"], name).to_owned();
        Self {
            name: field("/name"),
            namespace: field("/namespace"),
            uid: field("/uid"),
            resource_version: field("/resourceVersion"),
        }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// Zero from a server whose revisions are not numbers; its caches then learn of writes from the watch alone.
    pub fn revision(&self) -> Revision {
        self.resource_version.parse().unwrap_or_default()
    }
}

impl Entry {
    /// From the JSON of a list or a watch.
    pub fn parse(store: &Store, kind: &Kind, identity: &Identity, raw: &[u8]) -> Self {
        match serde_json::from_slice(raw) {
            Ok(object) => Self::new(store, kind, identity, object),
            Err(_) => Self::stub(identity),
        }
    }

    pub fn new(store: &Store, kind: &Kind, identity: &Identity, mut object: Value) -> Self {
        let Store { watch, packer, .. } = store;
        let build = AssertUnwindSafe(|| {
            watch.trim(kind, &mut object);
            let content = hash((&object, watch.every_change.then_some(&identity.resource_version)));
            object["metadata"]["resourceVersion"] = identity.resource_version.as_str().into();
            Self {
                json: packer.pack(&serde_json::to_vec(&object).unwrap_or_default()),
                uid: hash(&identity.uid),
                revision: identity.revision(),
                content,
                filings: watch.filings(&object),
                whole: true,
            }
        });
        // Shapes and indexes are a controller's code, and one object must not end the watch.
        catch_unwind(build).unwrap_or_else(|_| Self::stub(identity))
    }

    fn stub(identity: &Identity) -> Self {
        Self {
            json: Packed::Plain(json!({"metadata": identity}).to_string().as_bytes().into()),
            uid: hash(&identity.uid),
            revision: identity.revision(),
            content: hash(&identity.resource_version),
            filings: Box::default(),
            whole: false,
        }
    }
}
