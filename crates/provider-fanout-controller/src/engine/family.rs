//! One parent's children in one namespace: placing them, repairing them and taking them back.

use std::pin::pin;
use std::time::Duration;

use flotilla_controller_kit::object::{has_finalizer, metadata_of, text};
use flotilla_controller_kit::{ApiError, Failure, Key, Metadata, Pass, Write, drift};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::fault::{CONFLICT, Faults, refusal};
use super::ownership::{Managers, has_lost_mapping, surplus};
use super::shelf::{Found, Shelf};

/// On a child whose values the server defaults or respells, so that they cannot be compared: what was last applied.
pub const DIGEST: &str = "fanout.flotilla.dev/applied-digest";
/// How long a namespace's pass may count towards `--concurrency`.
const SLOW: Duration = Duration::from_secs(5);

/// What a parent wants at one place.
#[derive(Clone, PartialEq)]
pub struct Child {
    /// The object, with a name. The engine adds the namespace and the owner.
    pub object: Value,
    /// JSON pointers at and below which nothing else may be set, by anybody.
    pub exact: &'static [&'static str],
}

impl From<Value> for Child {
    fn from(object: Value) -> Self {
        Self { object, exact: &[] }
    }
}

pub struct Family<'a> {
    pub pass: &'a Pass,
    pub owner: OwnerReference,
    pub managers: &'static Managers,
    /// The parent's namespace; none if it is cluster-scoped.
    pub home: Option<&'a str>,
    /// The children's namespace.
    pub namespace: &'a str,
}

/// Whether a parent was deleted with `--cascade=orphan`.
pub fn is_orphaning(parent: &ObjectMeta) -> bool {
    has_finalizer(parent, "orphan")
}

/// Runs one namespace's work, which gives up its place if it hangs, as it does behind a dead admission webhook.
pub async fn without_blocking<T>(pass: &Pass, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match tokio::time::timeout(SLOW, &mut work).await {
        Ok(result) => result,
        Err(_) => pass.patiently(work).await,
    }
}

impl Family<'_> {
    pub fn key(&self, name: &str) -> Key {
        Key::new(self.namespace, name)
    }

    /// The parent, as an Event names it.
    pub fn parent(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.owner.api_version.clone()),
            kind: Some(self.owner.kind.clone()),
            namespace: self.home.map(str::to_owned),
            name: Some(self.owner.name.clone()),
            uid: Some(self.owner.uid.clone()),
            ..ObjectReference::default()
        }
    }

    /// The child of this name, if there is one. Anybody else's object is a `Conflict`.
    pub async fn find(&self, shelf: &Shelf, name: &str) -> Result<Option<Value>, Failure> {
        let key = self.key(name);
        match shelf.find(self.pass, &key, &self.owner.uid).await? {
            Found::Absent => Ok(None),
            Found::Ours(live) => Ok(Some(live)),
            Found::Foreign => {
                let (kind, OwnerReference { kind: parent, name, .. }) =
                    (&shelf.kind.kind, &self.owner);
                let message = format!(
                    "{kind} {key} exists and does not belong to {parent} {name}; delete or rename one of them"
                );
                Err(Failure::stall(CONFLICT, message))
            }
        }
    }

    /// [`Family::find`], then [`Family::put`].
    pub async fn place(&self, shelf: &Shelf, child: impl Into<Child>) -> Result<Value, Failure> {
        let child = child.into();
        let live = self.find(shelf, text(&child.object, "/metadata/name")).await?;
        self.put(shelf, child, live).await
    }

    /// Makes the child as wanted, given what [`Family::find`] returned, and returns it as it then is.
    pub async fn put(
        &self,
        shelf: &Shelf,
        child: Child,
        live: Option<Value>,
    ) -> Result<Value, Failure> {
        let Child { object: mut wanted, exact } = child;
        wanted["metadata"]["namespace"] = self.namespace.into();
        wanted["metadata"]["ownerReferences"] = json!([self.owner]);
        let Some(live) = live else {
            return self.apply(shelf, &wanted, None).await.map_err(refusal);
        };
        let key = Key::of_json(&wanted);
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return Err(still_there(shelf, &key));
        }

        let shares_spec = exact.iter().any(|at| at.starts_with("/spec"));
        let inherits =
            |object: &Value| self.managers.has_inheritance(object) && !self.pass.kit().is_shadow();
        let (mut live, mut has_inherited, mut has_repaired) = (Some(live), false, false);
        let current = loop {
            let (before, refused) = match (self.apply(shelf, &wanted, live.clone()).await, live) {
                (Ok(current), _) if has_inherited || !inherits(&current) => break current,
                (Ok(current), _) => (current, None),
                (Err(error), Some(live)) if error.code() == Some(422) && !error.is_stale() => {
                    (live, Some(error))
                }
                (Err(error), _) => return Err(refusal(error)),
            };
            // Inheriting comes first, since an apply can remove what clashes once that is ours.
            live = match refused.filter(|_| has_inherited || !inherits(&before)) {
                Some(error) if has_repaired => return Err(refusal(error)),
                Some(error) => {
                    (has_repaired, has_inherited) = (true, false);
                    self.repair(shelf, &wanted, &before, error).await?
                }
                None => {
                    has_inherited = true;
                    Some(self.inherit(shelf, &before, shares_spec).await?)
                }
            };
        };
        let unwanted = surplus(&wanted, &current, exact);
        if unwanted.is_empty() {
            return Ok(current);
        }
        self.send(Write::json_patch(&shelf.kind, &key, unwanted), &metadata_of(&current)).await
    }

    /// Applies on a difference. If one remains, the server has respelled something, and a digest stands in for
    /// comparing values from then on.
    async fn apply(
        &self,
        shelf: &Shelf,
        wanted: &Value,
        live: Option<Value>,
    ) -> Result<Value, ApiError> {
        let has_digest =
            live.as_ref().is_some_and(|live| live["metadata"]["annotations"][DIGEST].is_string());
        let differs = |live: &Value| drift::differs(wanted, live, self.managers.own);
        let ensure = async |live: Option<Value>, with_digest: bool| {
            let mut write = Write::apply(&shelf.kind, wanted.clone()).manager(self.managers.own);
            if with_digest {
                write = write.digest_in(DIGEST);
            }
            if let Some(live) = &live {
                write = write.if_unchanged(&metadata_of(live));
                if has_lost_mapping(wanted, live, self.managers) {
                    return self.pass.write(write).await;
                }
            }
            let written = self.pass.ensure(write, live.as_ref()).await?.written();
            Ok(written.or(live).unwrap_or_default())
        };
        // A digest would let a Secret's data be guessed.
        let may_digest = shelf.kind.kind != "Secret";
        match live {
            Some(live) if has_digest && may_digest => ensure(Some(live), true).await,
            Some(live) if !differs(&live) && !has_lost_mapping(wanted, &live, self.managers) => {
                Ok(live)
            }
            live => match ensure(live, false).await? {
                current if may_digest && !self.pass.kit().is_shadow() && differs(&current) => {
                    ensure(Some(current), true).await
                }
                current => Ok(current),
            },
        }
    }

    /// Moves fields to our manager, which could otherwise never remove them.
    async fn inherit(
        &self,
        shelf: &Shelf,
        current: &Value,
        shares_spec: bool,
    ) -> Result<Value, Failure> {
        let key = Key::of_json(current);
        // Caches keep only some managers' entries.
        let whole: Value = self.pass.kit().api().get(&shelf.kind, &key).await?.unwrap_or_default();
        let entries = self.managers.inherit(&whole, shares_spec);
        let patch =
            vec![json!({"op": "replace", "path": "/metadata/managedFields", "value": entries})];
        self.send(Write::json_patch(&shelf.kind, &key, patch), &metadata_of(current)).await
    }

    /// Merges `patch` into a child's metadata.
    pub async fn amend(&self, shelf: &Shelf, live: &Value, patch: Value) -> Result<Value, Failure> {
        let write = Write::merge(&shelf.kind, &Key::of_json(live), json!({"metadata": patch}));
        self.send(write, &metadata_of(live)).await
    }

    /// The names of the children on a shelf.
    pub fn names(&self, shelf: &Shelf) -> Result<Vec<String>, Failure> {
        let keys = shelf.children(self.pass, &self.owner.uid, Some(self.namespace))?;
        Ok(keys.into_iter().map(|key| key.name).collect())
    }

    /// Deletes the child of this name, if it is one and is not on its way out already.
    pub async fn remove(&self, shelf: &Shelf, name: &str) -> Result<(), Failure> {
        let key = self.key(name);
        let Some(Metadata { metadata }) = shelf.heads.get(self.pass, &key)? else { return Ok(()) };
        let mut owners = metadata.owner_references.iter().flatten();
        let is_ours =
            owners.any(|owner| owner.controller == Some(true) && owner.uid == self.owner.uid);
        if is_ours && metadata.deletion_timestamp.is_none() {
            self.send(Write::delete_unchanged(&shelf.kind, &metadata), &metadata).await?;
        }
        Ok(())
    }

    /// Deletes the children on a shelf that `keep` does not accept.
    pub async fn sweep(&self, shelf: &Shelf, keep: impl Fn(&str) -> bool, faults: &mut Faults) {
        let kind = &shelf.kind.kind;
        let names = faults.note(kind, &self.key(""), self.names(shelf)).unwrap_or_default();
        for name in names.iter().filter(|name| !keep(name)) {
            faults.note(kind, &self.key(name), self.remove(shelf, name).await);
        }
    }

    /// Deletes all children, and succeeds once they are gone.
    pub async fn dissolve(&self, shelves: &[&Shelf]) -> Result<(), Failure> {
        let mut faults = Faults::default();
        for shelf in shelves {
            self.sweep(shelf, |_| false, &mut faults).await;
        }
        faults.verdict(self.pass)?;
        for shelf in shelves {
            if let Some(name) = self.names(shelf)?.first() {
                return Err(awaiting_deletion(shelf, &self.key(name)));
            }
        }
        Ok(())
    }

    /// Writes to an object only if it is still as `meta` shows it, and so still ours.
    pub(super) async fn send(&self, write: Write, meta: &ObjectMeta) -> Result<Value, Failure> {
        self.pass.write(write.manager(self.managers.own).if_unchanged(meta)).await.map_err(refusal)
    }
}

pub(super) fn still_there(shelf: &Shelf, key: &Key) -> Failure {
    Failure::stale(format!(
        "{} {key} is being deleted, and will be made again once its finalizers let it go",
        shelf.kind.kind
    ))
}

/// The state of a deleted parent that has this child left.
pub(super) fn awaiting_deletion(shelf: &Shelf, key: &Key) -> Failure {
    Failure::wait(
        "Deleting",
        format!("Waiting for {} {key} to go; check its finalizers", shelf.kind.kind),
    )
}
