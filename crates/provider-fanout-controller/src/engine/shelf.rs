//! Finding the objects of one kind: children whole, and other people's by their metadata alone.

use flotilla_controller_kit::object::text;
use flotilla_controller_kit::{
    Cache, Key, Kind, Metadata, OnDemand, Pass, Select, Selector, Unreadable, Watch,
};
use serde_json::{Value, json};

use super::ownership::{controller_of, is_child, matters_to_us};

const BY_OWNER: &str = "owner";
const BY_OWNER_AND_NAMESPACE: &str = "owner-in";
const COMPONENT: &str = "app.kubernetes.io/component";

/// The caches of one kind.
#[derive(Clone)]
pub struct Shelf {
    pub kind: Kind,
    /// Every object, with its owners.
    pub heads: Cache<Metadata>,
    bodies: Cache<Value>,
    /// Where `bodies` goes by a label: the children that lack it.
    strays: Option<OnDemand<Value>>,
}

impl PartialEq for Shelf {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

/// Adds what a [`Shelf`] needs to a watch: the field managers that the engine asks about, and indexes by owner.
pub fn with_owners(watch: Watch) -> Watch {
    let owner = |object: &Value| {
        let owner = controller_of(object).filter(|_| is_child(object));
        owner.map(|owner| text(owner, "/uid").to_owned())
    };
    watch
        .managers(matters_to_us)
        .index(BY_OWNER, move |object| owner(object).into_iter().collect())
        .index(BY_OWNER_AND_NAMESPACE, move |object| {
            let namespace = text(object, "/metadata/namespace");
            owner(object).map(|uid| format!("{uid}/{namespace}")).into_iter().collect()
        })
}

/// A shape that keeps only the identity of an object that none of our kinds owns, and no child's status.
pub fn strip_foreign(object: &mut Value) {
    if !is_child(object) {
        *object = json!({});
    } else if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
}

/// A watch of every object's revision, with the owners of children and the component label of bindy's objects.
pub(super) fn heads(kind: &Kind) -> Watch {
    with_owners(Watch::new(kind.clone())).metadata_only().every_change().shape(|object| {
        let metadata = &object["metadata"];
        let labels = &metadata["labels"];
        *object = if is_child(object) {
            let (owners, deleted) = (&metadata["ownerReferences"], &metadata["deletionTimestamp"]);
            json!({"metadata": {"ownerReferences": owners, "deletionTimestamp": deleted}})
        } else if labels[COMPONENT].is_string() && metadata["ownerReferences"].is_null() {
            json!({"metadata": {"labels": {COMPONENT: labels[COMPONENT]}}})
        } else {
            json!({})
        };
    })
}

/// What is at a child's place.
pub(super) enum Found {
    Absent,
    Ours(Value),
    Foreign,
}

impl Shelf {
    /// A shelf on one cache of all objects, whose watch went through [`with_owners`].
    pub fn whole<K>(kind: Kind, cache: &Cache<K>) -> Self {
        Self { kind, heads: cache.cast(), bodies: cache.cast(), strays: None }
    }

    /// The watch of the children that bear a label, for [`Shelf::labelled`].
    pub fn watch_of_labelled(kind: &Kind, labels: Selector) -> Watch {
        Watch::new(kind.clone()).labels(labels).managers(matters_to_us).shape(strip_foreign)
    }

    /// A shelf that never receives the content of objects without our label.
    pub fn labelled(kind: Kind, heads: Cache<Metadata>, bodies: Cache<Value>) -> Self {
        Self { kind, strays: Some(OnDemand::new(&heads)), heads, bodies }
    }

    /// [`Shelf::labelled`] for a kind that a spec names. It fails unless the kind can be read.
    pub async fn open(
        pass: &Pass,
        kind: Kind,
        known_heads: Option<Cache<Metadata>>,
        labels: Selector,
    ) -> Result<Self, Unreadable> {
        let heads = match known_heads {
            Some(heads) => heads,
            None => pass.watch("heads", heads(&kind)).await,
        };
        heads.kind(pass)?;
        let bodies = pass.watch("children", Self::watch_of_labelled(&kind, labels)).await;
        bodies.kind(pass)?;
        Ok(Self::labelled(kind, heads, bodies))
    }

    /// An owner's children, in one namespace or in all.
    pub fn children(
        &self,
        pass: &Pass,
        owner: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Key>, Unreadable> {
        match namespace {
            None => self.heads.keys(pass, Select::Index(BY_OWNER, owner)),
            Some(namespace) => self
                .heads
                .keys(pass, Select::Index(BY_OWNER_AND_NAMESPACE, &format!("{owner}/{namespace}"))),
        }
    }

    pub(super) async fn find(
        &self,
        pass: &Pass,
        key: &Key,
        owner: &str,
    ) -> Result<Found, Unreadable> {
        let is_ours =
            |object: &Value| controller_of(object).is_some_and(|found| found["uid"] == owner);
        let mut object = self.bodies.get(pass, key)?;
        if let (None, Some(strays)) = (&object, &self.strays) {
            object = self.heads.get_as(pass, key)?;
            if object.as_ref().is_some_and(is_ours) {
                object = strays.get(pass, key).await?.map(|whole| Value::clone(&whole));
            }
        }
        Ok(match object {
            None => Found::Absent,
            Some(object) if is_ours(&object) => Found::Ours(object),
            Some(_) => Found::Foreign,
        })
    }
}
