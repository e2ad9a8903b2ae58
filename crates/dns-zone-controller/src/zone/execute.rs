//! One pass for a DNSZone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use flotilla_api_types::bindy::zone::{DnsZoneStatus, FINALIZER, MANAGED};
use flotilla_controller_kit::object::{PAUSED, has_finalizer, is_paused};
use flotilla_controller_kit::{
    Done, Failure, Key, LoopHandle, Next, OrAbsent, Pass, Reason as KitReason, StatusOf, Write,
};
use serde_json::json;

use super::observe::observe;
use super::plan::{Observed, Plan, Site, Standing, goals, plan};
use super::status::{
    Memory, announce_removals, conclude, held_instances, set_holdings, write_status,
};
use super::summary::{Summary, summarize};
use crate::caches::Caches;
use crate::dns::serial;
use crate::names;
use crate::state::{FirstCopy, Mode, Placement, State, Topic, copy_key};

pub struct ZoneReconciler {
    caches: Rc<Caches>,
    state: Rc<State>,
    contents: LoopHandle,
    copies: LoopHandle,
    memories: RefCell<HashMap<Key, Memory>>,
}

impl ZoneReconciler {
    pub fn new(
        caches: Rc<Caches>,
        state: Rc<State>,
        contents: LoopHandle,
        copies: LoopHandle,
    ) -> Self {
        Self { caches, state, contents, copies, memories: RefCell::default() }
    }

    pub async fn reconcile(&self, pass: &Pass) -> Result<Next, Failure> {
        let (key, zones) = (pass.key(), &self.caches.zones);
        let meta = match zones.metadata(pass, key).or_absent().map_err(Failure::from) {
            Ok(meta) => meta,
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => {
                // The zone's own cache is failing, so its status has to come from the server.
                if let Some(zone) = pass.kit().api().get(&names::zones(), key).await? {
                    let mut status = StatusOf::of(&names::zones(), &zone)?;
                    self.report_unreadable(pass, &mut status, failure.clone()).await?;
                }
                return Err(failure);
            }
        };
        let Some(meta) = meta else {
            self.memories.borrow_mut().remove(key);
            self.wake_copies(key, self.state.forget(key));
            self.contents.enqueue(key);
            return Ok(Next::Forget);
        };
        let known = self.memories.borrow().get(key).cloned().filter(|known| known.uid == meta.uid);
        let mut memory = known.unwrap_or_else(|| Memory::new(meta.uid));
        let result = self.serve(pass, &mut memory).await;
        self.memories.borrow_mut().insert(key.clone(), memory);
        result.map(|()| Next::Idle)
    }

    async fn serve(&self, pass: &Pass, memory: &mut Memory) -> Result<(), Failure> {
        let (key, zones) = (pass.key(), &self.caches.zones);
        self.state.listen(pass, Topic::Progress(key));
        let Some(mut status) = StatusOf::<DnsZoneStatus>::load(zones, pass, key)? else {
            return Ok(());
        };
        let in_shard = pass.kit().in_shard(status.metadata());
        if in_shard && pass.kit().options().watch_label_selector.is_some() {
            self.caches.keep_records(&key.namespace)?;
        }
        let observed = zones.get(pass, key).and_then(|zone| {
            zone.map(|zone| observe(pass, &self.caches, &self.state, zone)).transpose()
        });
        let observed = match observed.map_err(Failure::from) {
            Ok(Some(observed)) => observed,
            Ok(None) => return Ok(()),
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => return self.report_unreadable(pass, &mut status, failure).await,
        };
        let plan = plan(&observed, in_shard, pass.kit().is_shadow());
        let summary = self.hand_out(&observed, &plan, &status, memory);

        let meta = &observed.zone.metadata;
        let is_deleted = meta.deletion_timestamp.is_some();
        match (plan.placement.mode, &observed.spec) {
            (Mode::Elsewhere, _) => return Ok(()),
            _ if is_deleted && !has_finalizer(meta, FINALIZER) => return Ok(()),
            (Mode::Frozen, spec) => {
                let result = match spec {
                    Err(fault) if !is_paused(meta) => Err(fault.clone().into()),
                    _ => {
                        let message = format!("Remove the annotation {PAUSED} to resume");
                        Ok(Done::unknown(KitReason::Paused, message))
                    }
                };
                set_holdings(&mut status, &observed.claimant, &summary.left);
                conclude(pass, &mut status, result).await?;
                announce_removals(pass, &status, &plan, &summary.left);
                return Ok(());
            }
            (Mode::Served, _) => {}
        }
        if is_deleted && summary.status.bind9_instances.is_empty() {
            pass.write(Write::remove_finalizer(&names::zones(), meta, FINALIZER)).await?;
            announce_removals(pass, &status, &plan, &summary.left);
            return Ok(());
        }
        if !has_finalizer(meta, FINALIZER) {
            let write = Write::add_finalizer(&names::zones(), meta, FINALIZER);
            status.follow(&pass.write(write.bookkeeping()).await?);
        }
        let unreadable = self.state.zones().get(key).and_then(|zone| zone.content_failure.clone());
        let failure = match open_instances(pass, &plan).await {
            Err(failure) if !pass.should_report(&failure) => return Err(failure),
            opened => unreadable.or(opened.err()),
        };
        write_status(pass, meta, &mut status, &plan, summary, failure.clone(), memory).await?;
        failure.filter(Failure::is_retried).map_or(Ok(()), Err)
    }

    /// Passes the plan on to the other loops, and sums up what they have reported.
    fn hand_out(
        &self,
        observed: &Observed,
        plan: &Plan<'_>,
        stored: &DnsZoneStatus,
        memory: &mut Memory,
    ) -> Summary {
        let key = &observed.claimant.key;
        // A copy that was found speaks for this zone until its status alone does, which is once no rival holds the name.
        for site in plan.sites_that(&[Standing::Held]) {
            if let Some(name) = &plan.name
                && site.found_owner.as_ref() == Some(key)
                && !observed.rivals.iter().any(|rival| rival.holds(name, &site.key))
            {
                self.state.set_found_owner(&names::as_labelled(&site.key), name, None);
            }
        }
        let before = self.state.zones().get(key).cloned().unwrap_or_default();
        let is_same_name =
            !observed.claimant.held.is_empty() || plan.name == observed.claimant.held_name;
        let remembered = before.first_copy.serial.filter(|_| !before.copies.is_empty());
        let served =
            serial::latest(stored.serial.into_iter().chain(remembered)).filter(|_| is_same_name);
        let leads = memory.leads.as_ref().unwrap_or(&stored.leads);
        let mut goals = goals(observed, plan, &before, leads, served);
        let (first_copy, assignments) =
            (goals.first_copy.clone(), std::mem::take(&mut goals.assignments));
        let sites = plan.sites_that(&[Standing::Granted, Standing::Held]);
        let is_assigned = |pod: &Key| assignments.iter().any(|given| given.pod.key == *pod);
        let is_waiting = plan.placement.mode == Mode::Served
            && sites.flat_map(Site::open_pods).any(|pod| !is_assigned(&pod.key));
        let changed =
            self.state.place(key, plan.placement.clone(), first_copy, assignments, is_waiting);
        self.wake_copies(key, changed);
        if self.state.set_input(key, plan.input.clone()) {
            self.contents.enqueue(key);
        }
        let summary = summarize(observed, plan, &goals, &self.state.zones()[key], stored);
        memory.leads = Some(summary.status.leads.clone());
        summary
    }

    /// Stops all work on a zone whose inputs cannot be read, and says so.
    async fn report_unreadable(
        &self,
        pass: &Pass,
        status: &mut StatusOf<DnsZoneStatus>,
        failure: Failure,
    ) -> Result<(), Failure> {
        let key = pass.key();
        let in_shard = pass.kit().in_shard(status.metadata());
        let known = self.state.zones().get(key).map(|zone| zone.placement.clone());
        let placement = Placement {
            mode: if in_shard { Mode::Frozen } else { Mode::Elsewhere },
            instances: held_instances(status).iter().map(names::as_labelled).collect(),
            ..known.unwrap_or_default()
        };
        self.wake_copies(
            key,
            self.state.place(key, placement, FirstCopy::default(), Vec::new(), false),
        );
        if in_shard { conclude(pass, status, Err(failure)).await } else { Ok(()) }
    }

    fn wake_copies(&self, zone: &Key, pods: Vec<Key>) {
        for pod in pods {
            self.copies.enqueue(&copy_key(zone, &pod));
        }
    }
}

/// Annotates the instances that the zone holds, which has provider-fanout-controller open their pods to us.
async fn open_instances(pass: &Pass, plan: &Plan<'_>) -> Result<(), Failure> {
    let mut outcome = Ok(());
    let instances = plan.sites_that(&[Standing::Held]).filter_map(|site| site.instance.as_ref());
    for instance in instances.filter(|instance| !instance.is_managed()) {
        let patch = json!({"metadata": {"annotations": {MANAGED: "true"}}});
        let write = Write::merge(&names::instances(), &instance.key(), patch);
        match pass.write(write.uid(instance.metadata.uid.as_deref().unwrap_or_default())).await {
            Err(error) if !error.is_held_back() && !error.is_absent() => {
                outcome = Err(error.into())
            }
            _ => {}
        }
    }
    outcome.and(pass.field_conflict().map_or(Ok(()), Err))
}
