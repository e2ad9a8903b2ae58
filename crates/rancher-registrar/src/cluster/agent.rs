//! Puts an entry's agent into the workload cluster.

use std::time::{Duration, Instant};

use flotilla_api_types::condition::Condition;
use flotilla_api_types::rancher::AGENT_APPLIED;
use secrecy::{ExposeSecret, SecretString};

use super::visit::{Reached, Visit, unreachable};
use crate::rancher::{self, Entry};
use crate::reason::{Reason, Stop};
use crate::secret;
use crate::workload::{self, AGENT_NAMESPACE, Agent, AgentNamespace, Manifest, Workload};

/// How long Rancher gets to list a token that it is about to add by itself, before another is created.
const TOKEN_GRACE: Duration = Duration::from_secs(2);
/// The pauses between looks for such a token within one pass.
const TOKEN_PAUSES: [Duration; 2] = [Duration::from_millis(120), Duration::from_millis(250)];

fn unavailable(cause: impl std::fmt::Display) -> Stop {
    Reason::ManifestUnavailable.stop(format!(
        "There is no agent manifest to apply: {cause}. If this lasts, check Rancher, its server-url setting and any proxy \
         in front of it."
    ))
}

fn apply_failed(what: &str, error: &workload::Error) -> Stop {
    Reason::ApplyFailed.stop(format!(
        "Cannot write {what} in the workload cluster: {error}. Check the kubeconfig's rights and the cluster's admission policies."
    ))
}

impl Visit<'_, '_> {
    /// Applies the manifest unless the agent is connected or in place, and tells whether it is connected.
    pub async fn provide_agent(&mut self, entry: &Entry, reached: &Reached) -> Result<bool, Stop> {
        let Reached { workload, agent } = reached;
        if !entry.is_connected() && agent.is_some() && self.run.report.holds(AGENT_APPLIED) {
            return Ok(false);
        }
        let connected =
            entry.is_connected() || self.has_connected(&entry.id, agent.is_some()).await?;
        if !connected && self.run.report.holds(AGENT_APPLIED) {
            // Stored first, so that a manifest which is cut off midway is applied again in whole.
            self.run.report.set(Condition::new(
                AGENT_APPLIED,
                false,
                "AgentMissing",
                "The agent's Deployment is gone.",
            ));
            self.run.report.save().await?;
        }
        let mut namespace = self.call(workload.namespace()).await.map_err(unreachable)?;
        if namespace.is_some_and(|namespace| namespace.terminating) {
            return Err(Reason::WaitingForCleanup.stop(format!(
                "Namespace {AGENT_NAMESPACE} in the workload cluster is being deleted. If this lasts, check its finalizers."
            )));
        }
        if !connected {
            self.apply_manifest(&entry.id, workload, agent.as_ref()).await?;
            namespace.get_or_insert(AgentNamespace::default());
        }
        if !namespace.is_some_and(|namespace| namespace.labelled) {
            let what = format!("Namespace {AGENT_NAMESPACE}");
            self.may_write("Namespace", "patch", &what)?;
            self.call(workload.label_namespace(namespace.is_some()))
                .await
                .map_err(|error| apply_failed(&what, &error))?;
        }
        let message = format!("The workload cluster has the agent of entry {}.", entry.id);
        self.run.report.set(Condition::new(AGENT_APPLIED, true, "Applied", message));
        if !connected {
            self.run
                .report
                .note("AgentApplied", format!("Applied the agent manifest of entry {}.", entry.id));
        }
        Ok(connected)
    }

    /// The listing may be a period old. Since then the agent may have connected, or the entry changed hands.
    async fn has_connected(&mut self, id: &str, has_agent: bool) -> Result<bool, Stop> {
        let is_new = self.link.directory().is_unlisted(id);
        if is_new && !has_agent {
            return Ok(false);
        }
        match self.call(self.link.client.entry(id)).await {
            Ok(entry) if entry.belongs_to(self.uid()) => {
                let connected = entry.is_connected();
                self.link.learn(entry, None);
                Ok(connected)
            }
            Err(error) if !error.is_not_found() => {
                Err(unavailable(format!("entry {id} cannot be read: {error}")))
            }
            // Its creator may not see it yet.
            Err(_) if is_new => Ok(false),
            _ => {
                self.need_fresh_listing()?;
                Err(unavailable(format!("entry {id} is listed but no longer ours")))
            }
        }
    }

    async fn apply_manifest(
        &mut self,
        id: &str,
        workload: &Workload,
        live: Option<&Agent>,
    ) -> Result<(), Stop> {
        if let Some(job) = self.call(workload.unfinished_cleanup()).await.map_err(unreachable)? {
            return Err(Reason::WaitingForCleanup.stop(format!(
                "Job default/{job} in the workload cluster is still removing an earlier agent. If it is stuck, delete it."
            )));
        }
        let token = self.token(id).await?;
        let body = self.call(self.link.client.manifest(id, &token)).await;
        let body = body.map_err(|error| unavailable(format!("the download failed: {error}")))?;
        let manifest = Manifest::parse(&body)
            .map_err(|flaw| unavailable(format!("the download is no manifest, since {flaw}")))?;
        if let Some(theirs) =
            live.and_then(Agent::server).filter(|theirs| Some(*theirs) != manifest.agent.server())
        {
            return Err(Reason::AgentConflict.stop(format!(
                "The workload cluster's agent belongs to another Rancher, at {}. Remove the cluster from that Rancher first.",
                secret::quote(theirs, &[])
            )));
        }
        for object in &manifest.objects {
            let what = secret::quote(
                &format!("{} {}", object.kind, object.name),
                &[token.expose_secret()],
            );
            if self.run.pass.may_write(&object.kind, "apply", &what)? {
                self.apply(workload.apply(object, &token))
                    .await
                    .map_err(|error| apply_failed(&what, &error))?;
            }
        }
        Ok(())
    }

    /// A registration token that has a value. One is created only if none is listed or about to be.
    async fn token(&mut self, id: &str) -> Result<SecretString, Stop> {
        let mut pauses = TOKEN_PAUSES.into_iter();
        loop {
            let listed = self.call(self.link.client.tokens(id)).await;
            let listed = listed.map_err(|error| {
                unavailable(format!("the registration tokens cannot be listed: {error}"))
            })?;
            if let Some(token) = listed.iter().find(|token| !token.expose_secret().is_empty()) {
                return Ok(token.clone());
            }
            let is_due =
                self.run.memo.token_due_since.is_some_and(|since| since.elapsed() < TOKEN_GRACE);
            if listed.is_empty() && !is_due {
                self.may_write("ClusterRegistrationToken", "create", id)?;
                let created = self.call(self.link.client.create_token(id)).await;
                if !created.as_ref().is_err_and(rancher::Error::is_refusal) {
                    self.run.memo.token_due_since = Some(Instant::now());
                }
                created.map_err(|error| {
                    unavailable(format!("no registration token can be created: {error}"))
                })?;
            }
            match pauses.next().filter(|_| is_due || listed.is_empty()) {
                Some(pause) => self.call(tokio::time::sleep(pause)).await,
                None => {
                    return Err(unavailable(
                        "Rancher has not given a registration token its value yet",
                    ));
                }
            }
        }
    }
}
