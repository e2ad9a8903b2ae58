//! Deals with a deleted Cluster's entry, and then lets the Cluster go.

use std::time::Duration;

use flotilla_api_types::rancher::{DeletionPolicy, FINALIZER, RancherServer};
use flotilla_controller_kit::object::has_finalizer;
use flotilla_controller_kit::{Event, Key, Write};
use jiff::Timestamp;

use super::visit::Visit;
use super::{Run, ambiguous};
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
        let cause = match server.transpose()?.flatten() {
            None => Some("its RancherServer does not exist"),
            Some(server) if server.spec.deletion_policy == DeletionPolicy::Orphan => {
                Some("the deletion policy is Orphan")
            }
            Some(server) if self.time_left(&server).is_some_and(|left| left.is_zero()) => {
                Some("the deletion timeout has passed")
            }
            Some(server) => {
                self.time_left(&server).into_iter().for_each(|left| self.pass.again_after(left));
                self.visit(&server, Reason::UnregisterFailed)?.unregister(is_bound).await?;
                None
            }
        };
        let farewell = cause
            .map(|cause| Farewell::Orphaned(cause.into()))
            .or_else(|| self.memo.farewell.clone());
        self.release(farewell).await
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
        if !is_bound && !self.run.memo.adoption_tried {
            self.try_adoption().await?;
            self.need_fresh_listing()?;
        }
        let mut doubt_until = self.doubt_until();
        if is_bound && !self.run.report.exists() && self.run.memo.farewell.is_none() {
            // The Registration may have held an earlier process's attempt to create the entry.
            doubt_until = doubt_until
                .max(Some(self.link.opened().min(self.run.deleted_at()) + self.run.period));
        }
        let removal = Search { doubt_until, ..self.search() }.removal(&self.link.directory());
        let ids = match removal {
            Removal::InDoubt => return Err(self.in_doubt(doubt_until)),
            Removal::Nothing if self.run.report.id().is_none() => return Ok(()),
            Removal::Nothing => Vec::new(),
            Removal::Delete(ids) => ids,
        };
        for id in ids {
            if self.run.pass.may_write("RancherCluster", "delete", &id)? {
                self.call(self.link.client.delete(&id)).await.map_err(|error| {
                    Reason::UnregisterFailed.stop(format!(
                        "Entry {id} cannot be deleted: {error}. Check Rancher and the user's rights, or set the \
                         RancherServer's deletionPolicy to Orphan."
                    ))
                })?;
                self.link.learn_removed(&id);
            }
        }
        self.run.memo.attempted = None;
        self.run.memo.farewell = Some(Farewell::Unregistered);
        Ok(())
    }

    /// The workload cluster is going away, so an adoption that fails is not tried again.
    async fn try_adoption(&mut self) -> Result<(), Stop> {
        if let Some(candidate) = self.adoption_candidate().await? {
            let adopted = match self.reach().await {
                Ok(reached) => self.adopt(&reached.workload).await,
                Err(stop) => Err(stop),
            };
            match adopted {
                Ok(Some(entry)) => {
                    let note = format!(
                        "Adopted entry {} from Verrazzano, in order to remove it.",
                        entry.id
                    );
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
