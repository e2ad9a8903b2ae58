//! The part of a pass that has a Ready server: fresh listings, remote calls and the way to the workload cluster.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::rancher::RancherServerSpec;
use flotilla_controller_kit::Key;
use jiff::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Run;
use crate::link::Link;
use crate::plan::Search;
use crate::reason::{Reason, Stop};
use crate::workload::{self, Agent, Workload};

/// How long a call keeps its pass among those that `--concurrency` counts. Giving the place up sooner would let a
/// busy process open a connection to every cluster at once.
const PATIENCE: Duration = Duration::from_millis(400);

/// The passes that may go on applying a manifest slowly beside those. Past that many the cause is a busy machine,
/// and starting more would only slow each and fill the memory.
static SLOW_APPLIES: Semaphore = Semaphore::const_new(32);

pub struct Visit<'v, 'a> {
    pub(super) run: &'v mut Run<'a>,
    pub server: &'v RancherServerSpec,
    pub link: Rc<Link>,
    /// Whether the listing at hand was asked for by the last pass, and this one has not written since.
    pub fresh: bool,
    slow_apply: Option<SemaphorePermit<'static>>,
}

/// A workload cluster that has answered, and the agent that it had.
pub struct Reached {
    pub workload: Workload,
    pub agent: Option<Agent>,
}

pub fn unreachable(error: workload::Error) -> Stop {
    Reason::WorkloadUnreachable.stop(format!(
        "The workload cluster cannot be read: {error}. Check that its API server is up and accepts the kubeconfig."
    ))
}

impl<'v, 'a> Visit<'v, 'a> {
    pub(super) fn new(run: &'v mut Run<'a>, server: &'v RancherServerSpec, link: Rc<Link>) -> Self {
        let honoured = run.ticket.take_if(|ticket| link.honours(*ticket)).is_some();
        Self { fresh: honoured || run.pass.kit().is_shadow(), run, server, link, slow_apply: None }
    }

    pub fn uid(&self) -> &'a str {
        self.run.cluster.uid()
    }

    /// Ends the pass until there is a fresh listing, unless there is one.
    pub fn need_fresh_listing(&mut self) -> Result<(), Stop> {
        if self.fresh {
            return Ok(());
        }
        self.ask_for_listing();
        Err(Stop::Pending)
    }

    pub fn ask_for_listing(&mut self) {
        self.run.memo.ticket = Some(self.link.request_listing(self.uid(), self.run.ticket));
    }

    /// Asks leave for a write to the Cluster's entry, which uses the fresh listing up. Shadow mode stops here.
    pub fn begin_write(&mut self, verb: &str, what: &str) -> Result<(), Stop> {
        self.need_fresh_listing()?;
        self.may_write("RancherCluster", verb, what)?;
        self.fresh = false;
        Ok(())
    }

    /// Asks leave for any remote write. Shadow mode stops here, since what follows rests on its outcome.
    pub fn may_write(&self, kind: &str, verb: &str, what: &str) -> Result<(), Stop> {
        if self.run.pass.may_write(kind, verb, what)? { Ok(()) } else { Err(Stop::Pending) }
    }

    /// Until when a listing may miss an entry that was asked for.
    pub fn doubt_until(&self) -> Option<Timestamp> {
        let attempted = self.run.report.attempted().max(self.run.memo.attempted)?;
        Some(attempted.checked_add(self.run.period).unwrap_or(Timestamp::MAX))
    }

    pub fn search(&self) -> Search<'_> {
        Search { uid: self.uid(), recorded: self.run.report.id(), doubt_until: self.doubt_until() }
    }

    /// Stops while it is not known whether Rancher has an entry. Each retry looks again.
    pub fn in_doubt(&mut self, until: Option<Timestamp>) -> Stop {
        if !self.fresh {
            self.ask_for_listing();
        }
        if let Some(left) =
            until.and_then(|until| Timestamp::now().duration_until(until).try_into().ok())
        {
            self.run.pass.again_after(left);
        }
        Reason::CreatePending.stop(
            "Rancher was asked to create the entry, and no listing shows it yet. Nothing needs doing: if it has not \
             shown within a period, it counts as absent.",
        )
    }

    /// Waits for a remote call without holding up other Clusters for long.
    pub async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        let patience = if self.run.memo.was_unreachable() { Duration::ZERO } else { PATIENCE };
        match tokio::time::timeout(patience, &mut call).await {
            Ok(result) => result,
            Err(_) => self.run.pass.patiently(call).await,
        }
    }

    /// As [`call`](Self::call), for one of the many writes of a manifest.
    pub async fn apply<T>(&mut self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        if self.slow_apply.is_none() {
            let leave = async {
                tokio::time::sleep(PATIENCE).await;
                SLOW_APPLIES.acquire().await.ok()
            };
            tokio::select! {
                result = &mut write => return result,
                permit = leave => self.slow_apply = permit,
            }
        }
        self.run.pass.patiently(write).await
    }

    /// Connects to the workload cluster and reads its agent.
    pub async fn reach(&self) -> Result<Reached, Stop> {
        let Run { pass, inputs, cluster, .. } = *self.run;
        if !cluster.control_plane_initialized() {
            return Err(Reason::WaitingForControlPlane.stop("Cluster API has not initialized the control plane yet. The Cluster's conditions show how far it is."));
        }
        let key = Key::new(cluster.namespace(), format!("{}-kubeconfig", cluster.name()));
        let secret = inputs.secret(pass, &key).await?;
        let Some(kubeconfig) = secret.as_ref().and_then(|secret| secret.value("value")) else {
            return Err(Reason::WaitingForKubeconfig.stop(format!(
                "Secret {key} does not exist or has no key value. The control plane provider writes it; check that provider."
            )));
        };
        let workload = Workload::new(kubeconfig).map_err(|rejection| {
            Reason::KubeconfigRejected.stop(format!(
                "The kubeconfig in Secret {key} is not used: {rejection}. Give it an https server, and an inline token \
                 or client certificate."
            ))
        })?;
        let agent = self.call(workload.agent()).await.map_err(unreachable)?;
        Ok(Reached { workload, agent })
    }
}
