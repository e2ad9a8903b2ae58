//! The one place that writes go through.

use serde_json::Value;

use super::{Verb, Write, drift, secret};
use crate::api::{ApiError, Cause};
use crate::metrics::labels;
use crate::object::text;
use crate::work::pass::Pass;
use crate::work::wake::{hash, unique};

/// What [`Pass::ensure`] did.
#[derive(Clone, Debug, PartialEq)]
pub enum Applied {
    /// It made this object.
    Created(Value),
    /// It changed the object to this.
    Updated(Value),
    /// The object was right.
    Unchanged,
}

impl Applied {
    /// The object as it was written, if it was.
    pub fn written(self) -> Option<Value> {
        match self {
            Self::Created(object) | Self::Updated(object) => Some(object),
            Self::Unchanged => None,
        }
    }
}

impl Pass {
    /// Sends a write and returns the object as the server then has it; null if a delete removed it. Caches show the
    /// result at once.
    ///
    /// In shadow mode the write is logged and counted, and the reply is a guess that enters no cache.
    pub async fn write(&self, write: Write) -> Result<Value, ApiError> {
        if self.kit.is_shadow() {
            return Ok(self.plan(&write));
        }
        let reply = self
            .send(&write)
            .await
            .map_err(|cause| secret::scrubbed(cause, &write).during(write.action()));
        let is_stored_here = write.api.is_none() && !write.dry_run;
        if let (true, Err(error)) = (is_stored_here, &reply) {
            self.note_failure(&write, error);
        }
        let is_delete = write.verb == Verb::Delete;
        let object = match reply {
            Ok(object) if is_delete && is_gone(&object, true) => Value::Null,
            Err(error) if is_delete && error.is_absent() => Value::Null,
            reply => reply?,
        };
        if is_stored_here {
            self.observe(&write, &object);
        }
        Ok(object)
    }

    /// Applies an object only if `live`, its cached state, differs from it; see [`drift`](crate::drift). The cache
    /// must keep the manager's `managedFields`.
    ///
    /// Without `live` it only creates, and with it it only changes that very object, so a stale cache never leads
    /// to a write on somebody else's.
    pub async fn ensure(&self, write: Write, live: Option<&Value>) -> Result<Applied, ApiError> {
        let manager = write.manager.clone().unwrap_or_else(|| self.kit.identity.manager.clone());
        let (wanted, digest) = (write.body.clone(), write.digest);
        let differs = |live: &Value| match digest {
            Some(annotation) => drift::differs_by_digest(&wanted, live, &manager, annotation),
            None => drift::differs(&wanted, live, &manager),
        };
        // If admission changes what we apply, the difference never goes away. One try at each revision is enough.
        let tried = |live: &Value| {
            hash((
                "applied",
                &wanted,
                &live["metadata"]["uid"],
                &live["metadata"]["resourceVersion"],
            ))
        };
        let written = match live {
            None => self.write(write.only_create()).await?,
            Some(live) if !differs(live) => return Ok(Applied::Unchanged),
            Some(live) if self.recalls(tried(live)) => {
                self.note(tried(live));
                return Ok(Applied::Unchanged);
            }
            Some(live) => self.write(write.uid(text(live, "/metadata/uid"))).await?,
        };
        if self.kit.is_shadow() {
            return Ok(if live.is_some() {
                Applied::Updated(written)
            } else {
                Applied::Created(written)
            });
        }
        if differs(&written) {
            self.note(tried(&written));
        }
        Ok(match live {
            None => Applied::Created(written),
            Some(live)
                if live["metadata"]["resourceVersion"]
                    == written["metadata"]["resourceVersion"] =>
            {
                Applied::Unchanged
            }
            Some(_) => Applied::Updated(written),
        })
    }

    /// Asks leave for a write to something that is no API server, and counts it. False means shadow mode: the write
    /// has been logged with `what`, which must hold no secret, and must not be made.
    pub fn may_write(&self, kind: &str, verb: &str, what: &str) -> Result<bool, ApiError> {
        if self.kit.is_shadow() {
            self.planned(kind, verb, what, "");
            return Ok(false);
        }
        self.admit(kind, verb).map_err(|cause| cause.during(format!("{verb} {kind}")))?;
        Ok(true)
    }

    fn admit(&self, kind: &str, verb: &str) -> Result<(), Cause> {
        if self.needs_lease && !self.kit.lease.is_held() {
            return Err(Cause::Unanswered("this replica no longer holds the Lease".into()));
        }
        self.kit.metrics.writes.get_or_create(&labels([("kind", kind), ("verb", verb)])).inc();
        Ok(())
    }

    async fn send(&self, write: &Write) -> Result<Value, Cause> {
        let (request, body) = write.request(&self.kit.identity.manager)?;
        self.admit(&write.kind.kind, if write.dry_run { "dry-run" } else { write.verb.as_str() })?;
        tracing::debug!(dry_run = write.dry_run, "{}", write.action());
        let api = write.api.as_ref().unwrap_or(self.kit.api());
        serde_json::from_slice(&api.call(request, body).await?).map_err(Cause::malformed)
    }

    fn observe(&self, write: &Write, object: &Value) {
        let caches = &self.kit.caches;
        let revision = if object.is_null() || is_gone(object, false) {
            let revision = unique();
            caches.removed(
                &write.kind,
                &write.key,
                write.uid.as_deref().unwrap_or(text(object, "/metadata/uid")),
                revision,
            );
            revision
        } else {
            caches.written(&write.kind, object);
            let Ok(revision) = text(object, "/metadata/resourceVersion").parse() else { return };
            revision
        };
        let mut record = self.record.lock();
        if write.bookkeeping { &mut record.bookkeeping } else { &mut record.written }
            .insert(revision);
    }
}

/// Whether the reply to a write says that the object is no longer stored.
fn is_gone(reply: &Value, after_delete: bool) -> bool {
    let metadata = &reply["metadata"];
    if metadata["deletionTimestamp"].is_null() {
        return after_delete;
    }
    metadata["deletionGracePeriodSeconds"] == 0
        && metadata["finalizers"].as_array().is_none_or(Vec::is_empty)
}
