//! Deletes what has left the template.

use std::collections::HashSet;

use flotilla_api_types::cosmo::ObjectRef;
use flotilla_controller_kit::{Event, Failure, Kind, Write};

use super::Sync;
use crate::controller::reason;
use crate::desired::without_owner;
use crate::live::{Keep, Live};
use crate::object::Identity;
use crate::{ownership, refusal};

impl Sync<'_> {
    /// An entry that cannot be dealt with stays, and does not hold up the others.
    pub(super) async fn prune(&mut self) -> Result<(), Failure> {
        let rendered: HashSet<_> = self.steps.iter().map(|step| &step.desired.id).collect();
        let applied: HashSet<_> =
            self.steps.iter().filter_map(|step| Some(step.live.as_ref()?.uid.as_str())).collect();
        let mut outcome = Ok(());
        for (id, entry) in self.inventory.leftovers(|id| rendered.contains(id)) {
            // One object may be served in two groups.
            let released = if applied.contains(entry.uid.as_str()) {
                Ok(())
            } else {
                self.release(&id, &entry).await
            };
            match released {
                Ok(()) => self.inventory.remove(&id),
                Err(failure) => outcome = outcome.and(Err(failure.because(reason::GC_FAILED))),
            }
        }
        outcome
    }

    /// Makes sure that the entry can be dropped.
    async fn release(&self, id: &Identity, entry: &ObjectRef) -> Result<(), Failure> {
        let Some(kind) = self.served_kind(id, entry).await? else { return Ok(()) };
        let key = id.key();
        if key.name.is_empty() || (kind.namespaced && key.namespace.is_empty()) {
            return Ok(());
        }
        // Not from the cache: it lacks an object that has lost its label, and may not yet show that one is to be kept.
        let Some(whole) = self.children.fetch(&kind, &key).await? else { return Ok(()) };
        let live = Live::of(&whole);
        if !ownership::records(self.instance, entry, &live)
            || self.context.holders.of(self.pass, self.instance, id, Some(&live))?.is_some()
        {
            return Ok(());
        }
        if self.instance.keeps_all() || live.keep != Keep::No {
            let me = &self.instance.metadata.uid;
            if live.controller.as_ref().is_some_and(|owner| owner.uid == *me) {
                let write = Write::merge(&kind, &key, without_owner(&whole, me));
                self.children.send(&kind, write.uid(&live.uid).at_revision(&live.revision)).await?;
            }
        } else if !live.terminating {
            self.children
                .send(&kind, Write::delete(&kind, &key, &live.uid).at_revision(&live.revision))
                .await?;
            let note = format!(
                "deleted unmanaged object: kind={} name={} namespace={}",
                id.kind, id.name, id.namespace
            );
            self.pass.event(Event::normal(self.regarding(), reason::GC, note));
        }
        Ok(())
    }

    /// The entry's kind in its own version if that is served, else in any.
    async fn served_kind(&self, id: &Identity, entry: &ObjectRef) -> Result<Option<Kind>, Failure> {
        match self.pass.resolve(&entry.api_version, &id.kind).await {
            Err(error) if error.is_not_served() => Ok(self
                .pass
                .resolve_versions(&id.group, &id.kind)
                .await
                .map_err(refusal::unreadable)?
                .into_iter()
                .next()),
            kind => kind.map(Some).map_err(refusal::unreadable),
        }
    }
}
