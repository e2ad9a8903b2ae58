//! Works out what each object needs, and has the server try it. Nothing is changed here.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use flotilla_api_types::condition::READY;
use flotilla_api_types::cosmo;
use flotilla_controller_kit::{ApiError, Failure, Write, backoff};
use serde_json::Value;

use super::{Action, State, Step, Sync, order, progressing};
use crate::controller::reason;
use crate::desired::{Terms, without_owner};
use crate::live::{Keep, Live};
use crate::ownership::Holders;
use crate::{refusal, shadow};

/// The longest between two looks at a held object that no watch shows.
const POLL: Duration = Duration::from_secs(10);

impl Step {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Unchecked | State::Deferred { .. })
    }

    pub(super) fn apply(&self, body: Value) -> Write {
        Write::apply(&self.kind, body)
    }
}

impl Sync<'_> {
    pub(super) async fn check_all(&mut self) -> Result<(), Failure> {
        // A dry run also tells whether an object exists, which saves a read. It is not worth it for one that
        // is likely to be held.
        let was_held = self
            .status
            .stored_condition(READY)
            .is_some_and(|ready| ready.reason == reason::OWNERSHIP_CONFLICT);
        let reads_first = was_held || self.pass.kit().is_shadow();
        // New caches fill side by side.
        let kinds: HashSet<_> =
            self.steps.iter().filter(|step| step.served).map(|step| &step.kind).collect();
        kinds.into_iter().for_each(|kind| drop(self.children.cache(kind)));
        for at in 0..self.steps.len() {
            let step = &self.steps[at];
            if !step.is_open() || !step.served {
                continue;
            }
            // Discovery lags behind a CRD that has just been deleted, and a cache behind one that is back.
            if step
                .definition
                .is_some_and(|crd| self.steps[crd].live.is_none() && !self.pass.kit().is_shadow())
            {
                self.steps[at].served = false;
                continue;
            }
            match self.children.cached(&step.kind, &step.desired.id.key()).await {
                Ok(cached) => {
                    let is_watched = cached.is_some();
                    self.observe(at, cached, is_watched)?;
                    if !is_watched && reads_first {
                        self.fetch(at).await?;
                    }
                }
                Err(error) if error.is_not_served() && step.definition.is_some() => {
                    self.steps[at].served = false
                }
                Err(error) => return Err(refusal::unreadable(error)),
            }
        }
        if self.steps.iter().any(|step| step.is_open() && step.live.is_some()) {
            let delay = self.context.pace.delay(&self.instance.metadata.uid, Instant::now());
            if !delay.is_zero() {
                self.pass.patiently(tokio::time::sleep(delay)).await;
            }
        }
        for at in 0..self.steps.len() {
            let was_deferred = matches!(self.steps[at].state, State::Deferred { .. });
            if self.steps[at].is_open() {
                // Admission and discovery learn of a new object a moment after it is stored.
                let is_early = |failure: &Failure| {
                    was_deferred && !failure.is_transient() && failure.reason == reason::SYNC_FAILED
                };
                let checked = self.check(at).await;
                checked.map_err(|failure| {
                    if is_early(&failure) { Failure::stale(failure.message) } else { failure }
                })?;
            }
        }
        Ok(())
    }

    /// Takes note of the live object. It fails if that is held, and ends the step if it is as last recorded.
    fn observe(&mut self, at: usize, live: Option<Live>, is_watched: bool) -> Result<(), Failure> {
        let desired = &self.steps[at].desired;
        if let Some(holder) =
            self.context.holders.of(self.pass, self.instance, &desired.id, live.as_ref())?
        {
            return Err(self.conflict(at, &holder, is_watched || live.is_none()));
        }
        let competes = live.as_ref().is_some_and(|live| desired.competes_for_replicas(live));
        let autoscaled = competes && self.context.autoscalers.target(self.pass, &desired.id)?;
        let terms = desired.terms(self.instance, live.as_ref(), autoscaled);
        (self.steps[at].live, self.steps[at].terms) = (live, terms);

        let step = &self.steps[at];
        let known = step.live.as_ref().zip(self.inventory.get(&step.desired.id));
        if known.is_some_and(|(live, entry)| {
            entry.object.uid == live.uid && entry.digest == self.digest(step, live)
        }) {
            self.inventory.reorder(&step.desired.id, order(at));
            self.steps[at].state = State::Done;
        }
        Ok(())
    }

    /// Reads the whole object from the server, and observes it.
    async fn fetch(&mut self, at: usize) -> Result<Option<Value>, Failure> {
        let step = &self.steps[at];
        let whole = self.children.fetch(&step.kind, &step.desired.id.key()).await?;
        self.observe(at, whole.as_ref().map(Live::of), false)?;
        Ok(whole)
    }

    fn conflict(&mut self, at: usize, holder: &str, is_watched: bool) -> Failure {
        let id = &self.steps[at].desired.id;
        self.inventory.remove(id);
        let message = format!(
            "{id} is held by {holder}; rename the object, or wait until the holder lets go of it"
        );
        if is_watched {
            return Failure::stall(reason::OWNERSHIP_CONFLICT, message);
        }
        let delay = backoff(Duration::from_millis(250), self.pass.failures() + 1, POLL);
        Failure::retry(reason::OWNERSHIP_CONFLICT, message).stalled().after(delay)
    }

    async fn check(&mut self, at: usize) -> Result<(), Failure> {
        let step = &self.steps[at];
        if self.pass.kit().is_shadow() && step.live.is_none() {
            self.steps[at].state = State::Due(Action::Create);
            return Ok(());
        }
        if let Some(on) = step.definition.filter(|_| !step.served) {
            let failure =
                progressing(&self.steps[on], &format!("{} is not served yet", step.kind.kind));
            self.steps[at].state = State::Deferred { on, failure };
            return Ok(());
        }
        let mut whole = None;
        if step.live.is_none() {
            let create =
                step.apply(step.desired.body(self.instance, step.terms, None)).only_create();
            let Err(error) = self.children.write(create.dry_run()).await else {
                self.steps[at].state = State::Due(Action::Create);
                return Ok(());
            };
            if !error.is_outage() {
                whole = self.fetch(at).await?;
            }
            if whole.is_none() {
                return self.defer_or_fail(at, error);
            }
        }
        self.check_update(at, whole).await
    }

    async fn check_update(&mut self, at: usize, mut whole: Option<Value>) -> Result<(), Failure> {
        let step = &self.steps[at];
        if whole.is_none()
            && (step.desired.shares_fields(step.terms) || self.stuck_owner(step).is_some())
        {
            whole = self.fetch(at).await?;
        }
        let step = &self.steps[at];
        let id = &step.desired.id;
        let live = step
            .live
            .clone()
            .ok_or_else(|| Failure::stale(format!("{id} has just been deleted")))?;
        if !step.is_open() {
            return Ok(());
        }
        let adopts = self.inventory.uid(id) != live.uid;
        if adopts
            && let Some(holder) = Holders::on_server(self.pass, self.instance, id, &live).await?
        {
            return Err(self.conflict(at, &holder, false));
        }

        let body = step.desired.body(self.instance, step.terms, whole.as_ref());
        let stuck = self.stuck_owner(step).zip(whole.as_ref());
        let mut tidy = stuck.map(|(uid, whole)| without_owner(whole, uid));
        for key in step.desired.dropped_keys(&live) {
            tidy.get_or_insert_default()["data"][key] = Value::Null;
        }
        let changes = if self.pass.kit().is_shadow() {
            let cached =
                || self.children.cache(&step.kind).get_as(self.pass, &id.key()).ok().flatten();
            let before = whole.clone().or_else(cached);
            !step.desired.data_matches(&live)
                || before.is_none_or(|before| shadow::would_change(&body, &before))
        } else {
            // An object cannot have a second controller while the first is still on it.
            let terms = Terms { kept: step.terms.kept || stuck.is_some(), ..step.terms };
            let trial = step.apply(step.desired.body(self.instance, terms, whole.as_ref()));
            match self.children.write(trial.uid(&live.uid).dry_run()).await {
                Ok(after) => live.differs_from(&Live::of(&after)),
                Err(error) if refusal::is_immutability(&error) => {
                    return self.check_recreation(at, error).await;
                }
                Err(error) => return self.defer_or_fail(at, error),
            }
        };
        if changes || tidy.is_some() {
            let exact = adopts || whole.is_some();
            self.steps[at].state = State::Due(Action::Update { body, tidy, exact });
        } else {
            self.confirm(at, live);
        }
        Ok(())
    }

    /// The UID of an instance that must stop controlling the object, and that an apply would leave on it.
    fn stuck_owner<'s>(&self, step: &'s Step) -> Option<&'s str> {
        let owner = step.live.as_ref()?.controller.as_ref()?;
        let must_go = step.terms.kept || owner.uid != self.instance.metadata.uid;
        (must_go && !owner.releasable).then_some(&owner.uid)
    }

    async fn check_recreation(&mut self, at: usize, error: ApiError) -> Result<(), Failure> {
        let mut refused = self.children.failure(error, &self.steps[at].kind);
        if !self.steps[at].desired.may_be_recreated() {
            refused.message +=
                &format!("; to have it replaced, annotate it {}: recreate", cosmo::UPDATE_POLICY);
            return Err(refused);
        }
        self.fetch(at).await?;
        let step = &self.steps[at];
        let Some(live) = &step.live else { return Err(Failure::stale(refused.message)) };
        if step.terms.kept || live.keep != Keep::No {
            refused.message += "; it is kept, so it is not recreated";
            return Err(refused);
        }
        if live.terminating {
            self.steps[at].state = State::Leaving;
            return Ok(());
        }
        // The server checks a new object in full before it finds that the name is taken.
        let create = Write::create(&step.kind, step.desired.body(self.instance, step.terms, None));
        match self.children.write(create.dry_run()).await {
            Err(error) if error.code() != Some(409) => {
                return Err(self.children.failure(error, &step.kind));
            }
            _ => {
                self.children
                    .send(
                        &step.kind,
                        Write::delete(&step.kind, &step.desired.id.key(), &live.uid).dry_run(),
                    )
                    .await?
            }
        };
        self.steps[at].state = State::Due(Action::Recreate);
        Ok(())
    }

    /// A dry run that failed counts unless another object of the template will put it right.
    fn defer_or_fail(&mut self, at: usize, error: ApiError) -> Result<(), Failure> {
        let step = &self.steps[at];
        let new_schema = step
            .definition
            .filter(|on| matches!(self.steps[*on].state, State::Due(_)) && !error.is_outage());
        let is_awaited = |(other, missing): (usize, &Step)| {
            other != at
                && missing.live.is_none()
                && refusal::blames(&error, step.desired.object(), &missing.desired.id)
        };
        let on = new_schema.or_else(|| self.steps.iter().enumerate().position(is_awaited));
        let failure = self.children.failure(error, &step.kind);
        let Some(on) = on else { return Err(failure) };
        self.steps[at].state = State::Deferred { on, failure };
        Ok(())
    }
}
