//! A Cluster's RancherRegistration, and the Events that go with changes to it.

use flotilla_api_types::capi::Cluster;
use flotilla_api_types::condition::{self, Condition, READY};
use flotilla_api_types::rancher::{
    AGENT_APPLIED, Origin, REGISTERED, RancherRegistration, RancherRegistrationStatus,
};
use flotilla_controller_kit::{Done, Event, Failure, Kind, Pass, StatusOf, Write};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use crate::inputs::Inputs;
use crate::rancher::Entry;
use crate::reason::{Reason, Stop};

pub struct Report<'a> {
    pass: &'a Pass,
    regarding: ObjectReference,
    owner: OwnerReference,
    /// The status of the Cluster's own Registration.
    status: Option<StatusOf<RancherRegistrationStatus>>,
    /// The UID of a Registration of the same name that is not this Cluster's.
    leftover: Option<String>,
    misnamed: bool,
    /// Whether this pass created the Registration.
    just_created: bool,
    server: Option<String>,
    /// Sent once the status that they speak of is stored.
    events: Vec<Event>,
}

fn kind() -> Kind {
    Kind::of::<RancherRegistration>()
}

impl<'a> Report<'a> {
    pub fn load(pass: &'a Pass, inputs: &Inputs, cluster: &Cluster) -> Result<Self, Failure> {
        let stored = inputs.registrations.get(pass, pass.key())?;
        let is_own = |stored: &RancherRegistration| {
            stored
                .metadata
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.uid == cluster.uid())
        };
        let own = stored.as_ref().filter(|stored| is_own(stored));
        Ok(Self {
            pass,
            regarding: inputs.clusters.kind(pass)?.reference(&cluster.metadata),
            owner: OwnerReference { controller: Some(true), ..cluster.owner_reference() },
            status: if own.is_some() {
                StatusOf::load(&inputs.registrations, pass, pass.key())?
            } else {
                None
            },
            misnamed: own.is_some_and(|own| own.spec.cluster_name != cluster.name()),
            server: own.and_then(|own| own.status.as_ref()?.server_name.clone()),
            leftover: stored
                .filter(|stored| !is_own(stored))
                .and_then(|stored| stored.metadata.uid),
            just_created: false,
            events: Vec::new(),
        })
    }

    /// Makes sure that the Cluster has its Registration. What it says of another server no longer holds.
    pub async fn open(&mut self, server: Option<&str>) -> Result<(), Stop> {
        let key = self.pass.key();
        let spec = json!({"clusterName": key.name});
        match &mut self.status {
            Some(status) if self.misnamed => {
                let repair = Write::merge(&kind(), key, json!({"spec": spec}))
                    .if_unchanged(status.metadata());
                *status = StatusOf::of(&kind(), &self.pass.write(repair).await?)?;
            }
            Some(_) => {}
            None => {
                self.discard().await?;
                let metadata = json!({"namespace": key.namespace, "name": key.name, "ownerReferences": [self.owner]});
                let created = self
                    .pass
                    .write(Write::create(&kind(), json!({"metadata": metadata, "spec": spec})))
                    .await?;
                self.status = Some(StatusOf::of(&kind(), &created)?);
                self.just_created = true;
            }
        }
        if let Some(status) = self
            .status
            .as_mut()
            .filter(|status| status.server_name.as_deref().is_some_and(|old| Some(old) != server))
        {
            let conditions = status
                .conditions
                .iter()
                .filter(|condition| condition.type_ == READY)
                .cloned()
                .collect();
            **status =
                RancherRegistrationStatus { conditions, ..RancherRegistrationStatus::default() };
        }
        self.server = server.map(str::to_owned);
        Ok(())
    }

    /// Deletes the Registration of the Cluster's name, if there is one.
    pub async fn discard(&mut self) -> Result<(), Stop> {
        let own = self.status.as_ref().and_then(|status| status.metadata().uid.as_ref());
        if let Some(uid) = own.or(self.leftover.as_ref()) {
            self.pass.write(Write::delete(&kind(), self.pass.key(), uid)).await?;
        }
        (self.status, self.leftover) = (None, None);
        Ok(())
    }

    pub fn exists(&self) -> bool {
        self.status.is_some()
    }

    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The recorded ID.
    pub fn id(&self) -> Option<&str> {
        self.status.as_ref()?.cluster_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn attempted(&self) -> Option<Timestamp> {
        self.status.as_ref()?.create_attempted_at.as_deref()?.parse().ok()
    }

    pub fn set_attempted(&mut self, time: Option<Timestamp>) {
        if let Some(status) = &mut self.status {
            status.create_attempted_at = time.map(|time| format!("{time:.6}"));
        }
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        condition::find(&self.status.as_ref()?.conditions, type_)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(Condition::is_true)
    }

    pub fn set(&mut self, new: Condition) {
        if let Some(status) = &mut self.status {
            let generation = status.metadata().generation;
            condition::set(&mut status.conditions, new, generation, Timestamp::now());
        }
    }

    /// Records the entry that is ours. `origin` counts only if that is another than the recorded one.
    pub fn record(&mut self, entry: &Entry, origin: Option<Origin>) {
        let Entry { id, name, .. } = entry;
        let is_new = self.id() != Some(id);
        let lacked_one = self.condition(READY).is_some_and(|ready| {
            [Reason::NameConflict, Reason::AgentConflict, Reason::RemovedInRancher]
                .iter()
                .any(|reason| reason.name() == ready.reason)
        }) && !self.holds(REGISTERED);
        if let Some(status) = &mut self.status {
            if is_new {
                condition::remove(&mut status.conditions, AGENT_APPLIED);
                status.origin = origin;
            }
            (status.cluster_id, status.rancher_name) = (Some(id.clone()), Some(name.clone()));
        }
        self.set(Condition::new(
            REGISTERED,
            true,
            "Registered",
            format!("Entry {id} in Rancher bears the Cluster's mark."),
        ));
        match origin.filter(|_| is_new) {
            Some(Origin::Created) => {
                self.note("Registered", format!("Created entry {id} ({name}) in Rancher."))
            }
            Some(Origin::Adopted) => {
                self.note("Adopted", format!("Adopted entry {id} ({name}) from Verrazzano."))
            }
            None if lacked_one => {
                self.note("Registered", format!("Entry {id} ({name}) was handed over in Rancher."))
            }
            None => {}
        }
    }

    /// As [`record`](Self::record), for an entry that was found by its mark. A rebuilt Registration finds no news.
    pub fn record_found(&mut self, entry: &Entry, origin: Option<Origin>) {
        self.record(entry, origin);
        if self.just_created {
            self.events.clear();
        }
    }

    /// Raises a normal Event when the status is next stored.
    pub fn note(&mut self, reason: &str, note: String) {
        self.events.push(Event::normal(self.regarding(), reason, note));
    }

    /// The Cluster, as an Event names it.
    pub fn regarding(&self) -> ObjectReference {
        self.regarding.clone()
    }

    /// Stores the status now.
    pub async fn save(&mut self) -> Result<(), Failure> {
        self.complete();
        if let Some(status) = &mut self.status {
            status.save(self.pass).await?;
        }
        self.events.drain(..).for_each(|event| self.pass.event(event));
        Ok(())
    }

    /// Ends a pass that has nothing to say about `Ready`. A Registration that is still blank stays so.
    pub async fn postpone(&mut self) -> Result<(), Failure> {
        if self
            .status
            .as_ref()
            .is_some_and(|status| **status != RancherRegistrationStatus::default())
        {
            self.save().await?;
        }
        self.count();
        Ok(())
    }

    /// Stores the result of the pass. A failure that is `announced` gets an Event when it is news.
    pub async fn conclude(
        &mut self,
        result: &Result<Done, Failure>,
        announced: bool,
    ) -> Result<(), Failure> {
        let failure = result.as_ref().err().filter(|_| announced);
        let warning = failure
            .map(|failure| Event::warning(self.regarding(), &failure.reason, &failure.message));
        self.complete();
        if let Some(status) = &mut self.status {
            let said = |status: &StatusOf<RancherRegistrationStatus>| {
                status.stored_condition(READY).map(|ready| (ready.reason, ready.message))
            };
            let before = said(status);
            status.conclude(self.pass, result).await?;
            self.events.extend(warning.filter(|_| said(status) != before));
        } else {
            self.events.extend(warning.map(Event::once));
        }
        self.events.drain(..).for_each(|event| self.pass.event(event));
        self.count();
        Ok(())
    }

    /// Adds what every stored status has.
    fn complete(&mut self) {
        for (type_, message) in [
            (REGISTERED, "No entry in Rancher is known yet."),
            (AGENT_APPLIED, "The agent has not been applied yet."),
        ] {
            if self.condition(type_).is_none() {
                self.set(Condition::new(type_, false, "Pending", message));
            }
        }
        if let Some(status) = &mut self.status {
            status.server_name.clone_from(&self.server);
        }
    }

    fn count(&self) {
        if let Some(status) = &self.status {
            self.pass.count_object(
                &kind().kind,
                status.stored_condition(READY).unwrap_or_default().status,
            );
        }
    }
}
