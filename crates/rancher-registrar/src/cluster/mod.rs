//! A Cluster's pass: pause, selection and binding, and then the steps that need Rancher.

mod agent;
mod memo;
mod register;
mod remove;
mod report;
mod visit;

use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::capi::{self, Cluster};
use flotilla_api_types::rancher::{FINALIZER, RancherServer, SERVER_ANNOTATION};
use flotilla_controller_kit::object::{PAUSED, has_finalizer, is_paused};
use flotilla_controller_kit::{Done, Failure, Key, Next, Pass, Select, Write};

use self::memo::{Memo, Memos};
use self::report::Report;
use self::visit::Visit;
use crate::inputs::Inputs;
use crate::link::{Availability, Links, Ticket};
use crate::plan::{self, Binding, Candidate, VERRAZZANO_FINALIZER};
use crate::reason::{Reason, Stop};

/// The period of a Cluster that has no server.
const DEFAULT_PERIOD: Duration = Duration::from_secs(60);

/// What all passes share.
pub struct Registrar {
    inputs: Inputs,
    links: Rc<Links>,
    memos: Memos,
}

/// One pass over one Cluster.
struct Run<'a> {
    pass: &'a Pass,
    inputs: &'a Inputs,
    links: &'a Links,
    cluster: &'a Cluster,
    report: Report<'a>,
    memo: &'a mut Memo,
    period: Duration,
    /// The last pass's claim to a listing. It is good for this pass alone.
    ticket: Option<Ticket>,
}

impl Registrar {
    pub fn new(inputs: Inputs, links: Rc<Links>) -> Self {
        Self { inputs, links, memos: Memos::default() }
    }

    pub async fn reconcile(&self, pass: &Pass) -> Result<Next, Failure> {
        let found = match self.inputs.clusters.get(pass, pass.key()) {
            Err(error) if error.is_not_served() => None,
            found => found?,
        };
        let Some(cluster) = found.filter(|cluster| pass.kit().in_shard(&cluster.metadata)) else {
            self.memos.forget(pass.key());
            return Ok(Next::Forget);
        };
        let report = Report::load(pass, &self.inputs, &cluster)?;
        let mut memo = self.memos.take(pass.key(), &cluster);
        let (inputs, links) = (&self.inputs, &*self.links);
        let ticket = memo.ticket.take();
        let mut run = Run {
            ticket,
            pass,
            inputs,
            links,
            cluster: &cluster,
            report,
            memo: &mut memo,
            period: DEFAULT_PERIOD,
        };
        let result = run.steps().await;
        let next = run.conclude(result).await;
        self.memos.keep(pass.key(), memo);
        next
    }
}

impl<'a> Run<'a> {
    /// `None` means that there is no Registration to report in.
    async fn steps(&mut self) -> Result<Option<Done>, Stop> {
        let meta = &self.cluster.metadata;
        if self.cluster.is_paused() {
            let remedy = format!(
                "Clear spec.paused and the annotation {} to resume.",
                capi::PAUSED_ANNOTATION
            );
            return Ok(Some(Done::unknown("Paused", format!("The Cluster is paused. {remedy}"))));
        }
        if is_paused(meta) {
            return Ok(Some(Done::unknown(
                "Paused",
                format!("Remove the Cluster's annotation {PAUSED} to resume."),
            )));
        }
        if self.cluster.is_deleting() {
            if has_finalizer(meta, FINALIZER) || has_finalizer(meta, VERRAZZANO_FINALIZER) {
                Box::pin(self.remove()).await?;
            }
            return Ok(None);
        }

        let binding = self.binding()?;
        match &binding {
            Binding::Unselected => return self.report.discard().await.map(|()| None),
            Binding::Selected(name) => self.bind(name).await?,
            _ => {}
        }
        self.report.open(binding.server()).await?;
        let server = self.server(&binding)?;
        let mut visit = self.visit(&server, Reason::ServerNotReady)?;
        Box::pin(visit.register()).await.map(Some)
    }

    fn binding(&self) -> Result<Binding, Stop> {
        let meta = &self.cluster.metadata;
        let servers: Vec<_> = self.inputs.servers.each(self.pass, Select::All)?.collect();
        let mut candidates = Vec::new();
        for (key, server) in &servers {
            let selectors =
                server.as_ref().ok().and_then(|server| plan::selectors(&server.spec).ok());
            let matches = match selectors.filter(|selectors| selectors.cluster.matches(meta)) {
                Some(selectors) if !selectors.namespace.is_empty() => {
                    let namespace = self
                        .inputs
                        .namespaces
                        .get(self.pass, &Key::cluster(self.cluster.namespace()))?;
                    selectors.namespace.matches(&namespace.ok_or(Stop::Pending)?.metadata)
                }
                selectors => selectors.is_some(),
            };
            candidates.push(Candidate { name: &key.name, matches });
        }
        Ok(plan::binding(meta, self.report.server(), &candidates))
    }

    async fn bind(&self, server: &str) -> Result<(), Stop> {
        if let Some(patch) = plan::binding_patch(&self.cluster.metadata, server) {
            let kind = self.inputs.clusters.kind(self.pass)?;
            self.pass
                .write(
                    Write::merge(&kind, self.pass.key(), patch)
                        .if_unchanged(&self.cluster.metadata),
                )
                .await?;
        }
        Ok(())
    }

    /// The server of a living Cluster, if it may be used.
    fn server(&self, binding: &Binding) -> Result<RancherServer, Stop> {
        let Some(name) = binding.server() else { return Err(ambiguous(binding)) };
        let Some(server) = self.inputs.servers.get(self.pass, &Key::cluster(name))? else {
            return Err(Reason::ServerNotFound.stop(format!(
                "The Cluster is bound to RancherServer {name}, which does not exist. Create it, or name another in the \
                 annotation {SERVER_ANNOTATION}."
            )));
        };
        // A server whose selectors cannot be read is not Ready, which says more.
        if matches!(binding, Binding::Deselected(_)) && plan::selectors(&server.spec).is_ok() {
            return Err(Reason::NotSelected.stop(format!(
                "The Cluster is bound to RancherServer {name}, which no longer selects it. Any entry stays as it is. \
                 Restore the labels or the selectors."
            )));
        }
        Ok(server)
    }

    /// Goes on with Rancher if the server is Ready, and else stops with `reason`.
    fn visit<'v>(
        &'v mut self,
        server: &'v RancherServer,
        reason: Reason,
    ) -> Result<Visit<'v, 'a>, Stop> {
        self.period = server.spec.period();
        match self.links.availability(self.pass, &server.metadata, self.cluster.uid()) {
            Availability::Ready(link) => Ok(Visit::new(self, &server.spec, link)),
            Availability::Unknown => Err(Stop::Pending),
            Availability::NotReady(why) => {
                let name = server.metadata.name.as_deref().unwrap_or_default();
                Err(reason.stop(format!(
                    "RancherServer {name} is not Ready ({why}). Its own status says what to do."
                )))
            }
        }
    }

    async fn conclude(&mut self, result: Result<Option<Done>, Stop>) -> Result<Next, Failure> {
        let (failure, announced) = match result {
            Ok(done) => {
                self.memo.succeeded();
                if let Some(done) = done {
                    self.report.conclude(&Ok(done), false).await?;
                }
                return Ok(Next::Idle);
            }
            Err(Stop::Pending) => {
                return self.report.postpone().await.map(|()| Next::After(self.period));
            }
            Err(Stop::Other(failure)) if failure.is_transient() => (failure, false),
            Err(Stop::Other(failure)) => {
                (failure.after(self.memo.failed(None, self.period)), false)
            }
            Err(Stop::Step(reason, message)) => (
                reason.failure(message).after(self.memo.failed(Some(reason), self.period)),
                reason.is_announced(),
            ),
        };
        let is_repeat =
            !self.report.exists() && self.memo.warned.as_ref() == Some(&failure.message);
        self.report.conclude(&Err(failure.clone()), announced && !is_repeat).await?;
        if announced {
            self.memo.warned = Some(failure.message.clone());
        }
        Err(failure)
    }
}

fn ambiguous(binding: &Binding) -> Stop {
    let names =
        if let Binding::Ambiguous(names) = binding { names.join(", ") } else { String::new() };
    Reason::AmbiguousServer.stop(format!(
        "Several RancherServers select the Cluster: {names}. Narrow their selectors, or name one of them in the \
         annotation {SERVER_ANNOTATION}."
    ))
}
