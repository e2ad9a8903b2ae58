//! An object's status: written only on a difference, and never over somebody else's change.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use flotilla_api_types::condition::{
    self, Condition, ConditionStatus, READY, RECONCILING, STALLED,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answer::{answer, awaited};
use super::cache::Cache;
use super::failure::{Class, Failure};
use super::pass::Pass;
use super::pruned_status::PrunedStatus;
use super::status_patch::Abridged;
use crate::base::{Key, Kind, metadata_of, shorten};
use crate::cache::Unreadable;
use crate::write::Write;

const MAX_MESSAGE: usize = 8192;

/// A pass that did all that there was to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    ready: Condition,
    pub(crate) again: Option<Duration>,
}

impl Done {
    /// `Ready` is True.
    pub fn ready(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { ready: Condition::new(READY, true, reason, message), again: None }
    }

    /// `Ready` is False, with neither `Reconciling` nor `Stalled`: nothing is wrong and nothing is under way.
    pub fn not_ready(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { ready: Condition::new(READY, false, reason, message), again: None }
    }

    /// `Ready` is Unknown, as while the object is suspended.
    pub fn unknown(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            ready: Condition::new(READY, ConditionStatus::Unknown, reason, message),
            again: None,
        }
    }

    /// Runs again after this long at the latest.
    #[must_use]
    pub fn again_after(self, delay: Duration) -> Self {
        Self { again: Some(delay), ..self }
    }
}

/// What the result of a pass makes of `Ready`.
pub(super) fn ready_of(result: &Result<Done, Failure>) -> Condition {
    match result {
        Ok(done) => done.ready.clone(),
        Err(failure) => Condition::new(READY, false, &failure.reason, &failure.message),
    }
}

impl Pass {
    /// Tells `kubectl flotilla reconcile --wait` how this pass ended, if it waits. `meta` is the object's as the pass
    /// read it before its work. [`StatusOf::conclude`] and a statusless loop do this by themselves.
    pub fn answer_request(&self, kind: &Kind, meta: &ObjectMeta, result: &Result<Done, Failure>) {
        if let Some(request) = awaited(meta).filter(|_| is_reported(self, result)) {
            answer(self, kind.reference(meta), &request, &ready_of(result));
        }
    }
}

/// Whether users hear of a result. They do not of a failure that is brief.
pub(super) fn is_reported(pass: &Pass, result: &Result<Done, Failure>) -> bool {
    result.as_ref().err().is_none_or(|failure| pass.should_report(failure))
}

/// Sets `Ready`, as the first condition, and `Reconciling` or `Stalled` from the result of a pass.
pub fn set_ready(
    conditions: &mut Vec<Condition>,
    result: &Result<Done, Failure>,
    generation: Option<i64>,
    now: jiff::Timestamp,
) {
    let mut ready = ready_of(result);
    let aside = result.as_ref().err().map(|it| if it.stalled { STALLED } else { RECONCILING });
    ready.message = shorten(&ready.message, MAX_MESSAGE);
    for type_ in [RECONCILING, STALLED] {
        if aside == Some(type_) {
            condition::set(
                conditions,
                Condition::new(type_, true, &ready.reason, &ready.message),
                generation,
                now,
            );
        } else {
            condition::remove(conditions, type_);
        }
    }
    condition::set(conditions, ready, generation, now);
    conditions.sort_by_key(|condition| condition.type_ != READY);
}

/// The status of one object. Change it as an `S`; saving sends what differs.
pub struct StatusOf<S> {
    wanted: S,
    object: Stored,
}

struct Stored {
    kind: Kind,
    meta: ObjectMeta,
    /// The status as the server has it.
    status: Abridged,
    /// The part of it that is ours to remove.
    known: Abridged,
    manager: Option<String>,
    is_repair: bool,
    /// The request that was awaited when the object was read. `meta` follows writes, and may show a later one.
    request: Option<String>,
}

#[derive(Deserialize)]
struct Parts {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl<S> Deref for StatusOf<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.wanted
    }
}

impl<S> DerefMut for StatusOf<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.wanted
    }
}

impl<S: Serialize + DeserializeOwned + Default> StatusOf<S> {
    /// The status of a cached object, if the object exists.
    pub fn load<K>(cache: &Cache<K>, pass: &Pass, key: &Key) -> Result<Option<Self>, Unreadable> {
        let Some(parts) = cache.get_as::<Parts>(pass, key)? else { return Ok(None) };
        Self::from_parts(cache.kind(pass)?, parts.metadata, parts.status).map(Some)
    }

    /// [`load`](Self::load) for an object that may nest too deeply to be decoded.
    pub(crate) fn load_shallow<K>(
        cache: &Cache<K>,
        pass: &Pass,
        key: &Key,
    ) -> Result<Option<Self>, Unreadable> {
        let Some(parts) = cache.get_shallow::<Parts>(Some(pass), key)? else { return Ok(None) };
        Self::from_parts(cache.kind(pass)?, parts.metadata, parts.status).map(Some)
    }

    /// [`load`](Self::load) from a cache that is failing.
    pub(super) fn last_known<K>(cache: &Cache<K>, key: &Key) -> Option<Self> {
        let (kind, parts) = cache.last_known::<Parts>(key)?;
        Self::from_parts(kind, parts.metadata, parts.status).ok()
    }

    /// The status of an object that a write or a read returned.
    pub fn of(kind: &Kind, object: &Value) -> Result<Self, Unreadable> {
        let mut status =
            Self::from_parts(kind.clone(), metadata_of(object), object["status"].clone())?;
        // A request that shows here may have come after the pass began.
        status.object.request = None;
        Ok(status)
    }

    fn from_parts(kind: Kind, meta: ObjectMeta, status: Value) -> Result<Self, Unreadable> {
        let wanted = Option::<S>::deserialize(&status)
            .map_err(|error| Unreadable::undecodable(&kind, &Key::of(&meta), &error))?
            .unwrap_or_default();
        Ok(Self {
            object: Stored {
                request: awaited(&meta),
                kind,
                meta,
                status: Abridged::new(status),
                known: Abridged::new(json!(wanted)),
                manager: None,
                is_repair: false,
            },
            wanted,
        })
    }
}

impl<S: Serialize> StatusOf<S> {
    /// The object's kind, in the version that it was read in.
    pub fn kind(&self) -> &Kind {
        &self.object.kind
    }

    /// The object's metadata.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.object.meta
    }

    /// Writes as this field manager, in place of the program's.
    pub fn set_manager(&mut self, manager: impl Into<String>) {
        self.object.manager = Some(manager.into());
    }

    /// Says that somebody else has changed a status that only this controller should write. The next save then
    /// counts as a repair, and is [held back](crate::ApiError::is_held_back) if that keeps happening.
    pub fn mark_as_repair(&mut self) {
        self.object.is_repair = true;
    }

    /// A condition as the server last had it.
    pub fn stored_condition(&self, type_: &str) -> Option<Condition> {
        let stored = Vec::<Condition>::deserialize(self.object.status.conditions());
        stored.ok()?.into_iter().find(|condition| condition.type_ == type_)
    }

    /// Takes note of a write that this pass made to the object itself, given its reply. It spares the next
    /// save a conflict.
    pub fn follow(&mut self, written: &Value) {
        self.object.follow(written);
    }

    /// Stores the status now if it differs, as is needed to record something before creating it.
    pub async fn save(&mut self, pass: &Pass) -> Result<(), Failure> {
        self.object.store(pass, json!(self.wanted)).await
    }

    /// Stores the status with `Ready` and `observedGeneration` set from the result of the pass, unless that is
    /// a failure not worth reporting. A [fight over an object](Pass::field_conflict) takes the place of a result
    /// that names no other fault. Call it last.
    pub async fn conclude(
        &mut self,
        pass: &Pass,
        result: &Result<Done, Failure>,
    ) -> Result<(), Failure> {
        if self.object.is_repair {
            // The repair itself is the only chance to tell of a fight over the status.
            pass.kit.writer.expect_repair(&pass.state, &self.object.write(Value::Null));
        }
        let result = &with_field_conflict(pass, result.clone());
        let mut wanted = json!(self.wanted);
        if let Some(fields) = wanted.as_object_mut().filter(|_| is_reported(pass, result)) {
            let generation = self.object.meta.generation;
            let mut conditions = fields
                .get("conditions")
                .and_then(|list| Vec::deserialize(list).ok())
                .unwrap_or_default();
            set_ready(&mut conditions, result, generation, jiff::Timestamp::now());
            fields.insert("conditions".into(), json!(conditions));
            fields.insert("observedGeneration".into(), json!(generation));
        } else if self.object.known == Abridged::new(wanted.clone()) {
            return Ok(());
        }
        let stored = self.object.store(pass, wanted).await;
        let outcome = stored.clone().and_then(|()| result.clone());
        if is_reported(pass, &outcome) {
            let (Stored { kind, meta, request, .. }, ready) = (&self.object, ready_of(&outcome));
            if let Some(request) = request {
                answer(pass, kind.reference(meta), request, &ready);
            }
            *pass.concluded.lock() = Some(Box::new(ready));
        }
        stored
    }
}

pub(super) fn with_field_conflict(
    pass: &Pass,
    result: Result<Done, Failure>,
) -> Result<Done, Failure> {
    match &result {
        Err(failure) if failure.class != Class::Wait || failure.stalled => return result,
        Err(Failure { after: Some(delay), .. }) | Ok(Done { again: Some(delay), .. }) => {
            pass.again_after(*delay);
        }
        _ => {}
    }
    pass.field_conflict().map_or(result, Err)
}

impl Stored {
    /// Takes the metadata of a later state of the object if its status is the same, and tells whether it is.
    fn follow(&mut self, later: &Value) -> bool {
        Abridged::new(later["status"].clone()) == self.status && self.take_metadata(later)
    }

    fn take_metadata(&mut self, later: &Value) -> bool {
        let meta = metadata_of(later);
        let is_same_object = meta.uid == self.meta.uid;
        if is_same_object {
            self.meta = ObjectMeta { generation: self.meta.generation, ..meta };
        }
        is_same_object
    }

    fn pruned<'a>(&'a self, pass: &'a Pass) -> PrunedStatus<'a> {
        PrunedStatus { pass, kind: &self.kind, meta: &self.meta }
    }

    fn write(&self, patch: Value) -> Write {
        let body = Value::from_iter([("status", patch)]);
        let mut write = Write::merge(&self.kind, &Key::of(&self.meta), body);
        if let Some(manager) = &self.manager {
            write = write.manager(manager);
        }
        if self.is_repair {
            write = write.repeats("status");
        }
        write.status().bookkeeping().if_unchanged(&self.meta)
    }

    async fn store(&mut self, pass: &Pass, wanted: Value) -> Result<(), Failure> {
        let Some(patch) = self.status.patch_to(&wanted, &self.known) else { return Ok(()) };
        let wanted = Abridged::new(wanted);
        let lacks_conditions = |status: &Abridged| {
            status.conditions().is_null() && wanted.conditions().get(0).is_some()
        };
        if lacks_conditions(&self.status) && self.pruned(pass).is_certain() {
            return Ok(());
        }
        let key = Key::of(&self.meta);
        let (mut write, mut tries) = (pass.as_allowed(self.write(patch)), 0);
        let mut written = loop {
            let error = match pass.kit.writer.write(&pass.state, &write).await {
                Ok(written) => break written,
                Err(error) if error.is_absent() => return Err(Failure::stale(error.to_string())),
                Err(error) => error,
            };
            tries += 1;
            if error.code() != Some(409) || tries == 3 {
                return Err(error.into());
            }
            // A change to the spec or metadata alone is no reason to lose what this pass has learnt.
            let live: Value = pass.kit().api().get(&self.kind, &key).await?.unwrap_or_default();
            if !self.follow(&live) {
                return Err(error.into());
            }
            write = write.if_unchanged(&self.meta);
        };
        self.status = Abridged::new(written.get_mut("status").map(Value::take).unwrap_or_default());
        if lacks_conditions(&self.status) && !pass.kit().is_shadow() {
            self.pruned(pass).note();
        }
        (self.known, self.is_repair) = (wanted, false);
        self.take_metadata(&written);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_comes_first_with_at_most_one_companion() {
        let mut list = vec![Condition::new("Other", true, "A", "")];
        let mut types = |result| {
            set_ready(&mut list, &result, Some(1), jiff::Timestamp::UNIX_EPOCH);
            list.iter()
                .map(|c| format!("{}={}", c.type_, c.status.as_str()))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(types(Err(Failure::retry("A", "a"))), "Ready=False Other=True Reconciling=True");
        assert_eq!(types(Err(Failure::stall("B", "b"))), "Ready=False Other=True Stalled=True");
        assert_eq!(types(Ok(Done::ready("C", "c"))), "Ready=True Other=True");
    }
}
