//! Gives a living Cluster its entry: found by the mark, else adopted, else created.

use std::time::Instant;

use flotilla_api_types::condition::Condition;
use flotilla_api_types::rancher::{AGENT_APPLIED, MARK_LABEL, NAME_ANNOTATION, Origin, REGISTERED};
use flotilla_controller_kit::{Done, Failure};
use jiff::Timestamp;

use super::visit::{Reached, Visit, unreachable};
use crate::plan::{self, Found};
use crate::rancher::{self, Entry, Labels, NewEntry};
use crate::reason::{Reason, Stop};
use crate::workload::Workload;
use crate::{CALL_DEADLINE, secret};

/// The stop for a call that failed, other than the one that creates an entry.
pub fn call_failed(action: &str, error: &rancher::Error) -> Stop {
    if error.is_refusal() {
        Reason::Rejected.stop(format!(
            "Rancher refused to {action}: {error}. Check the request and the Rancher user's rights."
        ))
    } else {
        Reason::ServerNotReady
            .stop(format!("Rancher failed to {action}: {error}. Check that Rancher is well."))
    }
}

fn name_conflict(name: &str) -> Stop {
    Reason::NameConflict.stop(format!(
        "Another entry in Rancher is named \"{}\". Choose a name with the Cluster's annotation {NAME_ANNOTATION}. If that \
         entry is this cluster, give it the label {MARK_LABEL} with the Cluster's UID.",
        secret::quote(name, &[])
    ))
}

impl Visit<'_, '_> {
    pub async fn register(&mut self) -> Result<Done, Stop> {
        if self.run.memo.forced {
            self.need_fresh_listing()?;
            self.run.memo.forced = false;
        }
        let found = self.search().find(&self.link.directory());
        let (entry, reached) = match found {
            Found::Ours(entry) => {
                let origin = self.origin_of(&entry).await?;
                self.run.report.record_found(&entry, origin);
                (entry, None)
            }
            Found::InDoubt => return Err(self.await_entry()),
            Found::Removed => return Err(self.removed()?),
            Found::Nothing => {
                let reached = self.reach().await?;
                let (entry, origin) = match self.adopt(&reached.workload).await? {
                    Some(entry) => (entry, Origin::Adopted),
                    None => (self.create(&reached).await?, Origin::Created),
                };
                self.run.report.record(&entry, Some(origin));
                self.run.report.save().await?;
                (entry, Some(reached))
            }
        };
        (self.run.memo.name_taken, self.run.memo.attempted) = (false, None);

        // Trouble with labels must not keep the agent away, nor the other way round.
        let copied = self.copy_labels(&entry).await;
        let mut connected = entry.is_connected();
        if !connected || !self.run.report.holds(AGENT_APPLIED) {
            let reached = match reached {
                Some(reached) => reached,
                None => self.reach().await?,
            };
            connected = Box::pin(self.provide_agent(&entry, &reached)).await?;
        }
        copied?;
        if !connected {
            return Err(Reason::WaitingForAgent.stop(format!(
                "The agent has not connected to entry {}. If this lasts, read the log of Deployment \
                 cattle-system/cattle-cluster-agent in the workload cluster.",
                entry.id
            )));
        }
        Ok(Done::ready(
            "Connected",
            format!("The cluster is connected to Rancher as {}.", entry.id),
        ))
    }

    /// How a marked entry that is not recorded yet became ours, as far as that can still be told.
    async fn origin_of(&self, entry: &Entry) -> Result<Option<Origin>, Stop> {
        if self.run.report.id().is_some() {
            return Ok(None);
        }
        if self.run.report.attempted().is_some() || self.run.memo.name_taken {
            return Ok(Some(Origin::Created));
        }
        let record =
            self.run.inputs.verrazzano_record(self.run.pass, self.run.cluster.name()).await;
        match record.map_err(Failure::from) {
            Ok(record) => Ok((record.as_ref() == Some(&entry.id)).then_some(Origin::Adopted)),
            Err(failure) if !self.run.pass.should_report(&failure) => Err(failure.into()),
            // The mark is proof enough, so a record that cannot be read costs only the origin.
            Err(_) => Ok(None),
        }
    }

    fn await_entry(&mut self) -> Stop {
        let until = self.doubt_until();
        if let (None, Some(until)) = (self.run.report.id(), until) {
            // After a restart, a namesake must not take the name that this Cluster may be getting.
            self.link.claim(
                &name_claim(&plan::new_entry(&self.run.cluster.metadata, self.server)),
                self.uid(),
                until,
            );
        }
        self.in_doubt(until)
    }

    fn removed(&mut self) -> Result<Stop, Stop> {
        if self.run.report.holds(REGISTERED) {
            self.need_fresh_listing()?;
        }
        let (reason, id) = (
            Reason::RemovedInRancher,
            secret::quote(self.run.report.id().unwrap_or_default(), &[]),
        );
        let cause = format!("Entry {id} was removed in Rancher, or lost its label {MARK_LABEL}.");
        self.run.report.set(Condition::new(REGISTERED, false, reason.name(), &cause));
        Ok(reason.stop(format!(
            "{cause} Delete this RancherRegistration to register the cluster again."
        )))
    }

    /// The entry that Verrazzano's record names, if it may be adopted given a proof.
    pub async fn adoption_candidate(&self) -> Result<Option<Entry>, Stop> {
        let record =
            self.run.inputs.verrazzano_record(self.run.pass, self.run.cluster.name()).await?;
        Ok(record.and_then(|id| self.link.directory().get(&id).cloned()).filter(plan::adoptable))
    }

    /// Marks Verrazzano's entry, if the workload cluster proves that it is that entry's.
    pub async fn adopt(&mut self, workload: &Workload) -> Result<Option<Entry>, Stop> {
        let Some(Entry { id, .. }) = self.adoption_candidate().await? else { return Ok(None) };
        let tokens = self.call(self.link.client.tokens(&id)).await;
        let tokens = tokens.map_err(|error| {
            call_failed(&format!("list the tokens of entry {id}, to prove its adoption"), &error)
        })?;
        if !self.call(workload.holds_any(&tokens)).await.map_err(unreachable)? {
            return Ok(None);
        }
        self.need_fresh_listing()?;
        // Two Clusters can lead to one workload cluster.
        let claim = format!("id {id}");
        if !self.link.claim(&claim, self.uid(), Timestamp::now() + CALL_DEADLINE) {
            self.ask_for_listing();
            return Err(Stop::Pending);
        }
        let uid = self.uid();
        let marked = |entry: &Entry| {
            let mark = [(MARK_LABEL.to_owned(), uid.to_owned())];
            plan::adoptable(entry).then(|| entry.labels.clone().into_iter().chain(mark).collect())
        };
        let adopted = self.relabel(&id, marked).await?;
        self.link.release(&claim);
        Ok(Some(adopted).filter(|entry| entry.belongs_to(uid)))
    }

    async fn create(&mut self, reached: &Reached) -> Result<Entry, Stop> {
        let new = plan::new_entry(&self.run.cluster.metadata, self.server);
        let is_held = self.link.directory().named(&new.name).is_some();
        let runs_agent = reached.agent.is_some() && !self.server.allow_reimport;
        // A conflict is first reported from a fresh listing, in which the entry may turn out to be ours.
        if !((is_held || runs_agent) && self.run.memo.is_in_conflict()) {
            self.need_fresh_listing()?;
        }
        if std::mem::take(&mut self.run.memo.name_taken) || is_held {
            return Err(name_conflict(&new.name));
        }
        if runs_agent {
            return Err(Reason::AgentConflict.stop(format!(
                "The workload cluster already runs a Rancher agent, so it may be in Rancher under another name. Give that \
                 entry the label {MARK_LABEL} with the Cluster's UID, or remove the agent, or set spec.allowReimport on \
                 the RancherServer."
            )));
        }
        let (claim, now) = (name_claim(&new), Timestamp::now());
        if !self.link.claim(&claim, self.uid(), now + self.run.period + CALL_DEADLINE) {
            return Err(name_conflict(&new.name));
        }
        if let Err(stop) = self.announce_attempt(&new, now).await {
            self.forget_attempt(&claim);
            return Err(stop);
        }

        match self.call(self.link.client.create(&new)).await {
            Ok(entry) => {
                self.link.learn(entry.clone(), Some(Timestamp::now() + self.run.period));
                self.link.release(&claim);
                self.run.memo.token_due_since = Some(Instant::now());
                Ok(entry)
            }
            Err(error) if error.is_not_unique() => {
                self.forget_attempt(&claim);
                self.run.memo.name_taken = true;
                self.ask_for_listing();
                Err(Stop::Pending)
            }
            Err(error) if error.is_refusal() || matches!(error, rancher::Error::Login(_)) => {
                self.forget_attempt(&claim);
                Err(call_failed("create the entry", &error))
            }
            Err(error) => {
                tracing::warn!("it is not known whether Rancher created the entry: {error}");
                // A slow call may have used the period up, and the entry still needs its time to show.
                self.run.memo.attempted = Some(Timestamp::now());
                Err(self.await_entry())
            }
        }
    }

    /// Stores the time of the attempt, so that no crash can lead to a second entry.
    async fn announce_attempt(&mut self, new: &NewEntry, now: Timestamp) -> Result<(), Stop> {
        if !self.run.pass.kit().is_shadow() {
            self.run.report.set_attempted(Some(now));
            self.run.report.save().await?;
            self.run.memo.attempted = Some(now);
        }
        self.begin_write("create", &new.name)
    }

    fn forget_attempt(&mut self, claim: &str) {
        self.run.report.set_attempted(None);
        self.run.memo.attempted = None;
        self.link.release(claim);
    }

    async fn copy_labels(&mut self, entry: &Entry) -> Result<(), Stop> {
        let (cluster, server) = (self.run.cluster, self.server);
        let copied = |entry: &Entry| {
            plan::relabelled(entry, &cluster.metadata, server)
                .filter(|_| entry.belongs_to(cluster.uid()))
        };
        if copied(entry).is_some() {
            self.relabel(&entry.id, copied).await?;
        }
        Ok(())
    }

    /// Gives an entry the labels that `wanted` makes of it, if any. A PUT replaces the name and all labels, so it
    /// starts from the entry as it is this moment.
    async fn relabel(
        &mut self,
        id: &str,
        wanted: impl Fn(&Entry) -> Option<Labels>,
    ) -> Result<Entry, Stop> {
        self.need_fresh_listing()?;
        let failed = |error| call_failed(&format!("label entry {id}"), &error);
        let mut entry = self.call(self.link.client.entry(id)).await.map_err(failed)?;
        if let Some(labels) = wanted(&entry) {
            self.begin_write("update", &format!("the labels of {id}"))?;
            entry = self.call(self.link.client.relabel(&entry, &labels)).await.map_err(failed)?;
        }
        self.link.learn(entry.clone(), None);
        Ok(entry)
    }
}

fn name_claim(new: &NewEntry) -> String {
    format!("name {}", new.name.to_lowercase())
}
