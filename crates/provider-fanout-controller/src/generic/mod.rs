//! ClusterProvider: any objects, in the namespaces that need them.

mod consumers;
mod objects;
mod path;
mod report;

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_api_types::fanout::{
    ClusterProvider, ClusterProviderSpec, ClusterProviderStatus, DeletionPolicy, FINALIZER,
    PROVIDER_LABEL, PlacedKind,
};
use flotilla_controller_kit::object::group_of;
use flotilla_controller_kit::{
    Done, Failure, Key, Kind, Kit, Loop, Pass, Reconciler, Selector, StatusOf, Watch,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use self::consumers::{Census, Rule};
use self::objects::{Objects, Template};
use crate::engine::{
    Commons, Demand, Fanout, Faults, INVALID_SPEC, KIND_NOT_FOUND, Managers, SYNC_FAILED, Shelf,
    Standing, is_orphaning,
};

pub fn start(kit: &Kit, commons: Commons) {
    let kind = Kind::of::<ClusterProvider>();
    let fanout = Fanout::start(kit, "clusterprovider-namespace", kind.clone(), &Managers::GENERIC);
    Loop::new("clusterprovider").coalesce(Fanout::<Objects>::COALESCE).reconcile(
        kit,
        &kit.watch(Watch::new(kind)),
        Providers { commons, fanout },
    );
}

struct Providers {
    commons: Commons,
    fanout: Fanout<Objects>,
}

fn invalid(field: &str, why: impl std::fmt::Display) -> Failure {
    Failure::stall(INVALID_SPEC, format!("{field}: {why}"))
}

impl Reconciler for Providers {
    type Object = ClusterProvider;
    type Status = ClusterProviderStatus;
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    async fn reconcile(
        &self,
        pass: &Pass,
        provider: &ClusterProvider,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure> {
        let mut faults = Faults::default();
        let surveyed = self.survey(pass, provider, status, &mut faults).await;
        let surveyed = faults.note("", &Key::default(), surveyed);
        faults.settled(pass)?;
        let (census, behind) = surveyed.unzip();
        report::conclude(pass, status, census.as_ref(), &faults, behind.flatten())
    }

    async fn cleanup(
        &self,
        pass: &Pass,
        provider: &ClusterProvider,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<(), Failure> {
        let (mut shelves, mut faults) = (Vec::new(), Faults::default());
        self.add_recorded(pass, &status.kinds, &mut shelves, &mut faults).await;
        faults.settled(pass)?;
        let orphans = provider.spec.deletion_policy == DeletionPolicy::Orphan
            || is_orphaning(&provider.metadata);
        let demand = if orphans { Demand::Orphan(PROVIDER_LABEL) } else { Demand::Remove };
        let withdrawn =
            self.fanout.withdraw(pass, &provider.metadata, &shelves, demand, &mut faults);
        if withdrawn.as_ref().is_err_and(|failure| pass.should_report(failure)) {
            status.problems = report::problems(&faults);
        }
        withdrawn
    }
}

impl Providers {
    /// Works out what each namespace is to have, and hands that to the engine.
    async fn survey(
        &self,
        pass: &Pass,
        provider: &ClusterProvider,
        status: &mut StatusOf<ClusterProviderStatus>,
        faults: &mut Faults,
    ) -> Result<(Census, Option<Failure>), Failure> {
        let (meta, spec) = (&provider.metadata, &provider.spec);
        let allowed = allowed(spec)?;
        let rules = Rule::parse_all(&spec.consumers)?;
        let templates = Template::parse_all(&spec.objects, &pass.key().name)?;

        let mut census = Census::take(pass, &self.commons, meta, &rules, &allowed, faults).await?;
        let objects = Objects::gather(pass, &self.commons, templates, faults).await?;
        let mut shelves = objects.shelves();
        let wanted_kinds = shelves.len();
        let unreadable = self.add_recorded(pass, &status.kinds, &mut shelves, faults).await;
        faults.settled(pass)?;
        let demands = self.demands(pass, provider, &allowed, &shelves, &mut census, faults)?;

        // A child of a kind that is not on record could never be found again.
        let unrecorded = record(&shelves).into_iter().filter(|kind| !status.kinds.contains(kind));
        let unrecorded: Vec<_> = unrecorded.collect();
        if !unrecorded.is_empty() {
            status.kinds.extend(unrecorded);
            status.save(pass).await?;
        }

        let mut occupied = Vec::new();
        for (place, shelf) in shelves.iter().enumerate() {
            if place < wanted_kinds
                || !self.fanout.occupied(pass, meta, std::slice::from_ref(shelf))?.is_empty()
            {
                occupied.push(shelf.clone());
            }
        }
        let behind = self.fanout.direct(pass, meta, (shelves, Some(objects)), demands, faults)?;
        if behind.is_none() {
            status.kinds = [record(&occupied), unreadable].concat();
            status.kinds.sort_by(|a, b| (&a.api_version, &a.kind).cmp(&(&b.api_version, &b.kind)));
            status.kinds.dedup();
        }
        Ok((census, behind))
    }

    /// Adds a shelf for each recorded kind that has none and is still served, and returns those that cannot be read.
    async fn add_recorded(
        &self,
        pass: &Pass,
        recorded: &[PlacedKind],
        shelves: &mut Vec<Shelf>,
        faults: &mut Faults,
    ) -> Vec<PlacedKind> {
        let mut unreadable = Vec::new();
        for placed @ PlacedKind { api_version, kind } in recorded {
            let group = group_of(api_version);
            if shelves.iter().any(|shelf| shelf.kind.group() == group && shelf.kind.kind == *kind) {
                continue;
            }
            let opened = async {
                let served = match pass.resolve(api_version, kind).await {
                    Err(error) if error.is_not_served() => {
                        pass.resolve_versions(group, kind).await?.into_iter().next()
                    }
                    resolved => Some(resolved?),
                };
                let Some(kind) = served.filter(|kind| kind.namespaced) else { return Ok(None) };
                match objects::shelf(pass, &self.commons, kind.clone()).await {
                    Err(failure) if failure.reason == KIND_NOT_FOUND => {
                        pass.doubt(&kind);
                        Err(Failure::stale(failure.message).because(KIND_NOT_FOUND))
                    }
                    opened => opened.map(Some),
                }
            };
            match faults.note(kind, &Key::default(), opened.await) {
                Some(shelf) => shelves.extend(shelf),
                None => unreadable.push(placed.clone()),
            }
        }
        unreadable
    }

    fn demands(
        &self,
        pass: &Pass,
        provider: &ClusterProvider,
        allowed: &Selector,
        shelves: &[Shelf],
        census: &mut Census,
        faults: &mut Faults,
    ) -> Result<BTreeMap<String, Demand>, Failure> {
        let spec = &provider.spec;
        let fallback = spec
            .default_namespace
            .as_deref()
            .filter(|name| !name.is_empty() && census.targets.is_empty());
        if let Some(fallback) = fallback.filter(|_| census.is_whole) {
            match self.commons.standing(pass, fallback)? {
                Standing::Open(_) => drop(census.targets.insert(fallback.to_owned())),
                Standing::Skipped => {}
                Standing::Missing => {
                    let message =
                        format!("spec.defaultNamespace: the namespace {fallback} does not exist");
                    faults.add(
                        "Namespace",
                        &Key::new(fallback, fallback),
                        Failure::stall(SYNC_FAILED, message),
                    );
                }
            }
        }
        let mut demands: BTreeMap<_, _> =
            census.targets.iter().map(|name| (name.clone(), Demand::Place)).collect();
        for namespace in
            self.fanout.occupied(pass, &provider.metadata, shelves)?.difference(&census.targets)
        {
            let Standing::Open(meta) = self.commons.standing(pass, namespace)? else { continue };
            let demand = if fallback == Some(namespace) {
                Demand::Keep
            } else if !allowed.matches(&meta) {
                Demand::Remove
            } else if !census.is_sure_of(pass, namespace)? {
                Demand::Keep
            } else if spec.removal_delay_seconds == 0 {
                Demand::Remove
            } else {
                Demand::Release(Duration::from_secs(spec.removal_delay_seconds.into()))
            };
            demands.insert(namespace.clone(), demand);
        }
        Ok(demands)
    }
}

fn allowed(spec: &ClusterProviderSpec) -> Result<Selector, Failure> {
    let field = "spec.allowedNamespaces";
    let selector = LabelSelector::deserialize(&spec.allowed_namespaces.fields)
        .map_err(|why| invalid(field, why))?;
    Selector::new(&selector).map_err(|why| invalid(field, why))
}

fn record(shelves: &[Shelf]) -> Vec<PlacedKind> {
    let placed = |Shelf { kind, .. }: &Shelf| PlacedKind {
        api_version: kind.api_version.clone(),
        kind: kind.kind.clone(),
    };
    shelves.iter().map(placed).collect()
}
