//! Makes the writes that have passed their dry runs, each recorded before it is made.

use std::time::Duration;

use flotilla_controller_kit::{Failure, Metadata, Write};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Action, State, Step, Sync, order, progressing};
use crate::health::Health;
use crate::live::Live;
use crate::object::{CRD, text};
use crate::order::Stage;
use crate::refusal;

/// How long a pass waits for its CRDs to be served before it leaves that to a later one.
const CRD_PATIENCE: Duration = Duration::from_secs(5);
const CRD_POLL: Duration = Duration::from_millis(50);

impl Step {
    fn is_due(&self) -> bool {
        matches!(self.state, State::Due(_))
    }
}

impl Sync<'_> {
    /// Writes up to the first object that can now be checked, and tells whether it wrote anything.
    pub(super) async fn write_all(&mut self) -> Result<bool, Failure> {
        self.record().await?;
        let (before, mut has_waited) = (self.written.len(), false);
        for at in 0..self.steps.len() {
            let step = &self.steps[at];
            if matches!(step.state, State::Done | State::Leaving) {
                continue;
            }
            if !has_waited && Stage::of(&step.desired.id) > Stage::Definitions {
                self.await_definitions(self.written.len() > before).await?;
                has_waited = true;
            }
            match &self.steps[at].state {
                State::Deferred { on, .. } if matches!(self.steps[*on].state, State::Done) => break,
                State::Deferred { .. } => {}
                _ => self.write(at).await?,
            }
        }
        Ok(self.written.len() > before)
    }

    /// Stores what must survive a crash in the writes to come: their entries, and the defaults in them.
    async fn record(&mut self) -> Result<(), Failure> {
        let mut is_news = self.status.defaulted_vars != self.defaulted;
        self.status.defaulted_vars.clone_from(&self.defaulted);
        if !self.steps.iter().any(Step::is_due) {
            return Ok(());
        }
        let mut adds_owner = false;
        for (at, step) in self.steps.iter().enumerate() {
            let (id, State::Due(action)) = (&step.desired.id, &step.state) else { continue };
            let updated = step.live.as_ref().filter(|_| matches!(action, Action::Update { .. }));
            adds_owner |= !step.terms.kept && updated.is_some_and(|live| live.controller.is_none());
            if updated.is_none_or(|live| self.inventory.uid(id) != live.uid) {
                self.inventory.announce(id, step.desired.api_version(), order(at));
                is_news = true;
            }
        }
        // Deleting an instance with `--cascade=orphan` takes its references off, perhaps before the cache shows why.
        if adds_owner && !self.pass.kit().is_shadow() {
            let current: Option<Metadata> =
                self.pass.kit().api().get(self.status.kind(), self.pass.key()).await?;
            let meta = current.map(|current| current.metadata).unwrap_or_default();
            if meta.uid != self.status.metadata().uid || meta.deletion_timestamp.is_some() {
                return Err(Failure::stale("the instance is being deleted"));
            }
        }
        if is_news {
            self.inventory.store(self.status);
            self.status.save(self.pass).await?;
        }
        match self.status.metadata().deletion_timestamp {
            Some(_) => Err(Failure::stale("the instance is being deleted")),
            None => Ok(()),
        }
    }

    async fn write(&mut self, at: usize) -> Result<(), Failure> {
        let State::Due(action) = std::mem::replace(&mut self.steps[at].state, State::Leaving)
        else {
            return Ok(());
        };
        let step = &self.steps[at];
        let (id, old) = (&step.desired.id, step.live.clone().unwrap_or_default());
        let send = |write| self.children.send(&step.kind, write);
        let create =
            || send(step.apply(step.desired.body(self.instance, step.terms, None)).only_create());
        let (stored, how) = match action {
            Action::Create => (create().await?, "created"),
            Action::Update { body, tidy, exact } => {
                let mut revision = old.revision.clone();
                if let Some(patch) = tidy {
                    let tidied = send(
                        Write::merge(&step.kind, &id.key(), patch)
                            .uid(&old.uid)
                            .at_revision(&revision),
                    )
                    .await?;
                    revision = text(&tidied["metadata"]["resourceVersion"]).into();
                }
                let write = step.apply(body).uid(&old.uid);
                (
                    send(if exact { write.at_revision(&revision) } else { write }).await?,
                    "is not desired state, synced",
                )
            }
            Action::Recreate => {
                let delete =
                    Write::delete(&step.kind, &id.key(), &old.uid).at_revision(&old.revision);
                if send(delete).await? != Value::Null {
                    self.written.push(format!("{} {} deleted, to be recreated", id.kind, id.name));
                    return Ok(());
                }
                (create().await?, "created")
            }
        };
        self.written.push(format!("{} {} {how}", id.kind, id.name));
        self.confirm(at, Live::of(&stored));
        Ok(())
    }

    /// Waits until the template's CRDs are established and their kinds served; at length only if `are_new`.
    async fn await_definitions(&mut self, are_new: bool) -> Result<(), Failure> {
        if self.pass.kit().is_shadow() {
            return Ok(());
        }
        let (pass, until) =
            (self.pass, Instant::now() + if are_new { CRD_PATIENCE } else { Duration::ZERO });
        for step in self
            .steps
            .iter_mut()
            .filter(|step| step.desired.id.group_kind() == CRD && matches!(step.state, State::Done))
        {
            let (cache, key) = (self.children.cache(&step.kind), step.desired.id.key());
            let health =
                || cache.get(pass, &key).ok().flatten().map(|cached| Live::from(cached).health);
            let _ = pass
                .patiently(timeout_at(until, cache.until(|| health() == Some(Health::Healthy))))
                .await;
            match (health(), &mut step.live) {
                (Some(Health::Healthy), Some(live)) => live.health = Health::Healthy,
                _ => return Err(progressing(step, "it is not established")),
            }
        }
        for step in self.steps.iter_mut().filter(|step| !step.served) {
            while !step.served && Instant::now() < until {
                match pass.resolve(&step.kind.api_version, &step.kind.kind).await {
                    Ok(kind) => (step.kind, step.served) = (kind, true),
                    Err(error) if error.is_not_served() => pass.patiently(sleep(CRD_POLL)).await,
                    Err(error) => return Err(refusal::unreadable(error)),
                }
            }
        }
        Ok(())
    }
}
