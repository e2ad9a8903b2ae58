//! The loop of templates with `rollout`: store the revisions, give instances their turns, report.
//!
//! It writes no instance. Each moves in its own pass, and records that before it changes an object. So all that this
//! loop decides follows from the template and its instances, and a restart or another shard decides the same.

mod member;
mod observe;
mod plan;
mod revisions;
mod status;
mod turns;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::cosmo::rollout::Rollout;
use flotilla_controller_kit::{Done, Event, Failure, Key, Kit, Loop, Next, Pass};

use self::member::{Member, State};
use self::observe::Members;
use self::plan::Plan;
pub use self::plan::Stages;
use self::revisions::History;
use self::status::Reporter;
pub use self::turns::Turns;
use crate::caches::{Caches, TemplateHead};
use crate::error::Reason;
use crate::model::Scope;
use crate::object::short_hash;
use crate::revision::TemplateId;
use crate::template_check;

/// How long a pass gathers the changes of instances.
const COALESCE: Duration = Duration::from_millis(20);

pub fn start(kit: &Kit, caches: &Rc<Caches>, turns: &Rc<Turns>) {
    for (scope, name) in [(Scope::Namespaced, "rollout"), (Scope::Cluster, "clusterrollout")] {
        let rollouts = Rollouts {
            scope,
            caches: caches.clone(),
            turns: turns.clone(),
            memory: RefCell::default(),
        };
        let each = Loop::new(name).each(caches.templates.cache(scope)).coalesce(COALESCE);
        each.run(kit, async move |pass: &Pass| rollouts.pass(pass).await);
    }
}

struct Rollouts {
    scope: Scope,
    caches: Rc<Caches>,
    turns: Rc<Turns>,
    /// By the name of the template.
    memory: RefCell<HashMap<String, Memory>>,
}

#[derive(Default)]
struct Memory {
    members: Members,
    reporter: Reporter,
    /// The [order](Step::order) that the server last confirmed.
    confirmed: String,
}

impl Rollouts {
    async fn pass(&self, pass: &Pass) -> Result<Next, Failure> {
        let id = &TemplateId { scope: self.scope, name: pass.key().name.clone() };
        let head = self.caches.templates.find(pass, id)?;
        let memory = self.memory.borrow_mut().remove(&id.name);
        let Some((head, rollout)) = head.as_ref().and_then(|it| Some((it, it.rollout.as_ref()?)))
        else {
            self.turns.forget(id);
            // The garbage collector takes the revisions of a template that is gone.
            if let Some(head) = head.filter(|head| head.has_stale_status || memory.is_some()) {
                self.clean_up(pass, id, &head).await?;
            }
            return Ok(Next::Forget);
        };
        let mut memory = memory.unwrap_or_default();
        let result = self.roll_out(pass, id, head, rollout, &mut memory).await;
        self.memory.borrow_mut().insert(id.name.clone(), memory);
        result.map(|()| Next::Idle)
    }

    async fn roll_out(
        &self,
        pass: &Pass,
        id: &TemplateId,
        head: &TemplateHead,
        rollout: &Rollout,
        memory: &mut Memory,
    ) -> Result<(), Failure> {
        let members = memory.members.read(pass, &self.caches, id);
        let ready = match &members {
            Ok(members) => {
                let step = Step { pass, rollouts: self, id, head, members };
                step.take(rollout, &mut memory.confirmed).await
            }
            // A shard is fetching the others' instances, and no answer is right before it has them.
            Err(failure) if failure.is_transient() => return Err(failure.clone()),
            Err(failure) => Err(failure.clone()),
        };
        let fault = ready.as_ref().err().cloned();
        if let Some(fault) = &fault {
            // Instances wait for an answer before they repair anything, so they get one whatever has gone wrong.
            let given = self.turns.given(id, &head.revision);
            let is_under_way =
                members.as_ref().is_ok_and(|it| plan::is_under_way(&head.revision, it));
            self.turns.give(id, &head.revision, given, is_under_way);
            if !pass.should_report(fault) {
                return Err(fault.clone());
            }
        }
        let ready = ready.and_then(|ready| ready);
        let is_news =
            |failure: &&Failure| fault.is_some() || failure.has_reason(Reason::RolloutHalted);
        if let Some(failure) = ready.as_ref().err().filter(is_news) {
            let regarding = id.scope.templates().reference(&head.metadata.identity());
            pass.event(Event::warning(regarding, &failure.reason, &failure.message).once());
        }
        memory.reporter.report(pass, id, head, members.ok(), &ready).await?;
        fault.map_or(Ok(()), Err)
    }

    /// The status goes last, because after a crash it is what says that there is something to clean up.
    async fn clean_up(
        &self,
        pass: &Pass,
        id: &TemplateId,
        head: &TemplateHead,
    ) -> Result<(), Failure> {
        let history = History::read(pass, &self.caches.templates, id, head).await?;
        for revision in history.intact() {
            history.delete(revision).await?;
        }
        if head.has_stale_status {
            status::remove(pass, id, head).await?;
        }
        Ok(())
    }
}

/// One pass over a template whose instances could be read.
struct Step<'a> {
    pass: &'a Pass,
    rollouts: &'a Rollouts,
    id: &'a TemplateId,
    head: &'a TemplateHead,
    members: &'a [Member],
}

impl Step<'_> {
    /// The template's `Ready`, or the fault that keeps the loop from doing its work.
    async fn take(
        &self,
        rollout: &Rollout,
        confirmed: &mut String,
    ) -> Result<Result<Done, Failure>, Failure> {
        let Self { pass, id, head, members, .. } = *self;
        let (turns, newest) = (&self.rollouts.turns, &head.revision);
        let history = History::read(pass, &self.rollouts.caches.templates, id, head).await?;
        history.store(members).await?;
        let stages = Stages::new(rollout).map_err(|problem| {
            Failure::stall(Reason::InvalidRollout, format!("no instance moves, because {problem}"))
        })?;

        let given = turns.given(id, newest);
        let plan = Plan::new(&stages, newest, members, &given);
        let own =
            members.iter().filter(|it| plan.turns.contains(&it.key) && it.is_in_shard(pass.kit()));
        let (kept, mut new): (BTreeSet<Key>, _) =
            own.map(|member| member.key.clone()).partition(|key| given.contains(key));
        if let Some(wait) = turns.wait_for_restore(id, newest) {
            pass.again_after(wait);
            new.clear();
        }
        let mut unused = history.unused(members);

        // A process that is alone has all that was done in its caches. A shard's may lack what others have done.
        let is_shard = pass.kit().options().watch_label_selector.is_some();
        if is_shard && !(new.is_empty() && unused.is_empty()) {
            let order = self.order(&stages);
            if !observe::is_current(pass, id, head).await? {
                new.clear();
                unused.clear();
            } else if plan.has_stragglers || order != *confirmed || !unused.is_empty() {
                let listed = observe::listed(pass, id).await?;
                let allowed = Plan::new(&stages, newest, &listed, &given).turns;
                new.retain(|key| allowed.contains(key));
                let also_unused = history.unused(&listed);
                unused.retain(|it| also_unused.iter().any(|other| other.metadata == it.metadata));
                if listed == members {
                    *confirmed = order;
                } else {
                    pass.again_after(Duration::from_secs(1));
                }
            }
        }
        turns.give(id, newest, &kept | &new, plan::is_under_way(newest, members));

        if unused.is_empty() {
            history.adopt().await?;
        }
        for revision in unused {
            history.delete(revision).await?;
        }
        // With no instance to fail on it, such a template would count as rolled out.
        if members.is_empty()
            && let Some(problem) =
                template_check::problem(pass, &self.rollouts.caches.templates, id).await?
        {
            return Ok(Err(Failure::stall(Reason::BuildFailed, problem)));
        }
        Ok(status::ready(&stages, newest, members, &plan))
    }

    /// A hash of all that decides the order of turns. While it stays the same, instances only advance, and a cache
    /// that was once up to date is safe however far it falls behind.
    fn order(&self, stages: &Stages) -> String {
        let (meta, newest) = (&self.head.metadata, &self.head.revision);
        let places = self.members.iter().map(|member| {
            let is_straggler = member.is_behind(newest) && member.state != State::Ready;
            (&member.key, stages.is_first(member), is_straggler)
        });
        let places: Vec<_> = places.collect();
        short_hash(format!("{} {} {newest} {places:?}", meta.uid, meta.generation).as_bytes())
    }
}
