//! Deals with a deleted Cluster's entry, and then lets the Cluster go.

use std::time::Duration;

use flotilla_api_types::rancher::{DeletionPolicy, FINALIZER, RancherServer};
use flotilla_controller_kit::object::has_finalizer;
use flotilla_controller_kit::{Event, Key, Write};
use jiff::Timestamp;

use super::visit::Visit;
use super::{Run, ambiguous};
use crate::CALL_DEADLINE;
use crate::plan::{self, Binding, Removal, Search};
use crate::reason::{Reason, Stop};

/// What became of a deleted Cluster's entry.
#[derive(Clone)]
pub enum Farewell {
    Unregistered,
    /// It stays in Rancher, for this cause.
    Orphaned(String),
}

impl Run<'_> {
    /// For a Cluster that is held by our finalizer or by Verrazzano's.
    pub async fn remove(&mut self) -> Result<(), Stop> {
        let is_bound = has_finalizer(&self.cluster.metadata, FINALIZER);
        let binding = self.binding()?;
        match binding {
            Binding::Selected(_) => {}
            _ if is_bound => {}
            Binding::Ambiguous(_) => return Err(ambiguous(&binding)),
            _ => return Ok(()),
        }
        let server =
            binding.server().map(|name| self.inputs.servers.get(self.pass, &Key::cluster(name)));
        let server = server.transpose()?.flatten();
        let cause = match &server {
            None => Some("its RancherServer does not exist"),
            Some(server) if server.spec.deletion_policy == DeletionPolicy::Orphan => {
                Some("the deletion policy is Orphan")
            }
            Some(server) if self.time_left(server).is_some_and(|left| left.is_zero()) => {
                Some("the deletion timeout has passed")
            }
            Some(server) => {
                self.time_left(server).into_iter().for_each(|left| self.pass.again_after(left));
                self.visit(server, Reason::UnregisterFailed)?.unregister(is_bound).await?;
                None
            }
        };
        if let Some(server) = server.filter(|_| cause.is_some() && !is_bound) {
            self.adopt_orphan(&server).await?;
        }
        let farewell = cause
            .map(|cause| Farewell::Orphaned(cause.into()))
            .or_else(|| self.memo.farewell.clone());
        self.release(farewell).await
    }

    /// The try at adoption for an entry that stays either way, so that no fault may hold the Cluster.
    async fn adopt_orphan(&mut self, server: &RancherServer) -> Result<(), Stop> {
        let tried = match self.visit(server, Reason::ServerNotReady) {
            Ok(mut visit) => visit.try_adoption().await,
            Err(stop) => Err(stop),
        };
        match tried {
            Err(Stop::Pending) => Err(Stop::Pending),
            Err(Stop::Other(failure)) if !self.pass.should_report(&failure) => Err(failure.into()),
            _ => Ok(()),
        }
    }

    fn deleted_at(&self) -> Timestamp {
        self.cluster.metadata.deletion_timestamp.as_ref().map_or_else(Timestamp::now, |time| time.0)
    }

    /// How much of the deletion timeout is left, if there is one.
    fn time_left(&self, server: &RancherServer) -> Option<Duration> {
        let deadline = self.deleted_at().checked_add(server.spec.deletion_timeout()?).ok()?;
        Some(Timestamp::now().duration_until(deadline).try_into().unwrap_or_default())
    }

    async fn release(&mut self, farewell: Option<Farewell>) -> Result<(), Stop> {
        let entry = self
            .report
            .id()
            .map_or("Any entry of the cluster".to_owned(), |id| format!("Entry {id}"));
        self.report.discard().await?;
        // Cluster API changes a Cluster all the time while it deletes it, so the patch starts from the newest copy.
        let newest = self.inputs.clusters.get(self.pass, self.pass.key())?;
        if let Some(cluster) = newest.filter(|newest| newest.uid() == self.cluster.uid()) {
            let kind = self.inputs.clusters.kind(self.pass)?;
            let release =
                Write::merge(&kind, self.pass.key(), plan::release_patch(&cluster.metadata));
            self.pass.write(release.if_unchanged(&cluster.metadata)).await?;
        }
        let regarding = self.report.regarding();
        match farewell {
            Some(Farewell::Unregistered) => self.pass.event(Event::normal(
                regarding,
                "Unregistered",
                "Rancher no longer has an entry of the cluster.",
            )),
            Some(Farewell::Orphaned(cause)) => {
                let note = format!(
                    "{entry} stays in Rancher, because {cause}. Remove it there if it is not wanted."
                );
                self.pass.event(Event::warning(regarding, "Orphaned", note));
            }
            None => {}
        }
        Ok(())
    }
}

impl Visit<'_, '_> {
    /// Deletes every entry that bears the mark.
    async fn unregister(&mut self, is_bound: bool) -> Result<(), Stop> {
        self.need_fresh_listing()?;
        if !is_bound {
            self.try_adoption().await?;
            self.need_fresh_listing()?;
        }
        let mut doubt_until = self.doubt_until();
        let may_have_asked = is_bound && self.run.cluster.control_plane_initialized();
        if may_have_asked && !self.run.report.exists() && self.run.memo.farewell.is_none() {
            // The Registration may have held an earlier process's attempt to create the entry. Mostly it did not,
            // so a long period is not waited out.
            let latest = self.link.opened().min(self.run.deleted_at());
            doubt_until = doubt_until.max(Some(latest + self.run.period.min(CALL_DEADLINE)));
        }
        let removal = Search { doubt_until, ..self.search() }.removal(&self.link.directory());
        let ids = match removal {
            Removal::InDoubt => return Err(self.in_doubt(doubt_until)),
            Removal::Nothing if self.run.report.id().is_none() => return Ok(()),
            Removal::Nothing => Vec::new(),
            Removal::Delete(ids) => ids,
        };
        let mut failed = None;
        for id in ids {
            if self.run.pass.may_write("RancherCluster", "delete", &id)? {
                match self.call(self.link.client.delete(&id)).await {
                    Ok(()) => self.link.learn_removed(&id),
                    Err(error) => failed = failed.or(Some((id, error))),
                }
            }
        }
        if let Some((id, error)) = failed {
            return Err(Reason::UnregisterFailed.stop(format!(
                "Entry {id} cannot be deleted: {error}. Check Rancher and the user's rights, or set the \
                 RancherServer's deletionPolicy to Orphan."
            )));
        }
        self.run.memo.attempted = None;
        self.run.memo.farewell = Some(Farewell::Unregistered);
        Ok(())
    }

    /// The workload cluster is going away, so an adoption that fails is not tried again.
    async fn try_adoption(&mut self) -> Result<(), Stop> {
        if self.run.memo.adoption_tried {
            return Ok(());
        }
        if let Some(candidate) = self.adoption_candidate().await? {
            let adopted = match self.reach().await {
                Ok(reached) => self.adopt(&reached.workload).await,
                Err(stop) => Err(stop),
            };
            match adopted {
                Ok(Some(entry)) => {
                    let note =
                        format!("Adopted entry {} ({}) from Verrazzano.", entry.id, entry.name);
                    self.run.pass.event(Event::normal(
                        self.run.report.regarding(),
                        "Adopted",
                        note,
                    ));
                }
                Ok(None) => {}
                Err(Stop::Step(reason, _)) => {
                    let cause = format!(
                        "Verrazzano's entry {} could not be adopted ({})",
                        candidate.id,
                        reason.name()
                    );
                    self.run.memo.farewell = Some(Farewell::Orphaned(cause));
                }
                Err(stop) => return Err(stop),
            }
        }
        self.run.memo.adoption_tried = true;
        Ok(())
    }
}
