//! From built objects to live ones: scope, ownership, dry run, apply, prune, health.
//!
//! A round checks every object before it writes any. There is a further round only for objects that could not be
//! checked until something else of the same template existed.

mod apply;
mod check;
mod place;
mod prune;

use std::collections::BTreeMap;

use flotilla_api_types::cosmo::InstanceStatus;
use flotilla_controller_kit::{Done, Event, Failure, Kind, Pass, StatusOf};
use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Value;

use crate::children::Children;
use crate::controller::{Context, reason};
use crate::desired::{Desired, Terms};
use crate::health::Health;
use crate::inventory::Inventory;
use crate::live::Live;
use crate::model::Instance;

/// One rendered object on its way.
struct Step {
    desired: Desired,
    kind: Kind,
    /// The step with the CRD of its kind, if the template has it.
    definition: Option<usize>,
    served: bool,
    live: Option<Live>,
    terms: Terms,
    state: State,
}

enum State {
    Unchecked,
    /// It cannot be checked until the step `on` is done.
    Deferred {
        on: usize,
        failure: Failure,
    },
    /// The write has passed its dry run.
    Due(Action),
    /// It is to be recreated once the old object has gone.
    Leaving,
    Done,
}

enum Action {
    Create,
    /// `tidy` is a merge patch for what an apply cannot remove. With `exact`, the object must still be as it was read.
    Update {
        body: Value,
        tidy: Option<Value>,
        exact: bool,
    },
    Recreate,
}

/// One pass over one instance's objects.
pub struct Sync<'a> {
    context: &'a Context,
    pass: &'a Pass,
    children: Children<'a>,
    instance: &'a Instance,
    template_revision: &'a str,
    status: &'a mut StatusOf<InstanceStatus>,
    /// The defaults that the build used. They are pinned once the server has accepted the objects.
    defaulted: BTreeMap<String, String>,
    inventory: Inventory,
    /// In the order of applying.
    steps: Vec<Step>,
    /// What has been written, for the Event.
    written: Vec<String>,
}

impl<'a> Sync<'a> {
    pub fn new(
        context: &'a Context,
        children: Children<'a>,
        instance: &'a Instance,
        template_revision: &'a str,
        status: &'a mut StatusOf<InstanceStatus>,
        defaulted: BTreeMap<String, String>,
    ) -> Self {
        let (pass, inventory) = (children.pass, Inventory::of(status));
        Self {
            context,
            pass,
            children,
            instance,
            template_revision,
            status,
            defaulted,
            inventory,
            steps: Vec::new(),
            written: Vec::new(),
        }
    }

    /// However it ends, the status then holds the inventory.
    pub async fn run(mut self, objects: Vec<Value>) -> Result<Done, Failure> {
        let applied = self.apply_all(objects).await;
        if !self.written.is_empty() {
            self.pass.event(Event::normal(
                self.regarding(),
                reason::SYNCED,
                self.written.join("; "),
            ));
        }
        let pruned = match applied {
            Ok(()) => self.prune().await,
            failed => failed,
        };
        self.inventory.store(self.status);
        pruned.and_then(|()| self.health())
    }

    async fn apply_all(&mut self, objects: Vec<Value>) -> Result<(), Failure> {
        self.steps = place::steps(self.pass, self.instance, objects).await?;
        let ids = self.steps.iter().map(|step| &step.desired.id);
        let new = ids.filter(|id| self.inventory.uid(id).is_empty()).cloned().collect();
        let _claim = self.context.holders.claim(self.pass, new).await;
        loop {
            self.check_all().await?;
            let has_written = self.write_all().await?;
            let deferred = self.steps.iter().find_map(|step| match &step.state {
                State::Deferred { failure, .. } => Some(failure),
                _ => None,
            });
            match deferred {
                Some(failure) if !has_written => return Err(failure.clone()),
                Some(_) => {}
                None => break,
            }
        }
        match self.steps.iter().find(|step| matches!(step.state, State::Leaving)) {
            Some(step) => Err(progressing(step, "it is being deleted, and will then be recreated")),
            None => Ok(()),
        }
    }

    fn regarding(&self) -> ObjectReference {
        self.status.kind().reference(self.status.metadata())
    }

    fn digest(&self, step: &Step, live: &Live) -> String {
        step.desired.digest(self.instance, self.template_revision, step.terms, live)
    }

    /// Records that `live` is the step's object as rendered.
    fn confirm(&mut self, at: usize, live: Live) {
        let digest = self.digest(&self.steps[at], &live);
        let step = &mut self.steps[at];
        self.inventory.confirm(
            &step.desired.id,
            step.desired.api_version(),
            order(at),
            &live,
            digest,
        );
        (step.live, step.state) = (Some(live), State::Done);
    }

    fn health(&self) -> Result<Done, Failure> {
        let mut waiting = None;
        for step in &self.steps {
            match step.live.as_ref().map(|live| &live.health) {
                Some(Health::Unhealthy(why)) => {
                    return Err(Failure::stall(
                        reason::UNHEALTHY,
                        format!("{} is unhealthy: {why}", step.desired.id),
                    ));
                }
                Some(Health::Progressing(why)) if waiting.is_none() => {
                    waiting = Some(progressing(step, why))
                }
                _ => {}
            }
        }
        waiting.map_or_else(
            || Ok(Done::ready(reason::SYNCED, "All objects are applied and healthy")),
            Err,
        )
    }
}

fn progressing(step: &Step, why: &str) -> Failure {
    Failure::wait(reason::PROGRESSING, format!("Waiting for {}: {why}", step.desired.id))
}

/// A step's place as the inventory records it.
fn order(at: usize) -> i64 {
    i64::try_from(at + 1).unwrap_or(i64::MAX)
}
