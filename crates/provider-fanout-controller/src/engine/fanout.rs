//! A cluster-scoped parent's children in many namespaces.
//!
//! The provider's own pass decides which namespace is to have what, and writes nothing but status. Each namespace
//! then has a pass of its own, with its own watches and backoff, so that none holds up another.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use flotilla_controller_kit::object::{is_paused, metadata_of};
use flotilla_controller_kit::{
    Cache, Failure, Key, Kind, Kit, Loop, LoopHandle, Metadata, Next, Pass, Signal, Watch,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::family::{Child, Family, awaiting_deletion, without_blocking};
use super::fault::{CONFLICT, Faults, quietly};
use super::ledger::{Demand, Ledger};
use super::ownership::Managers;
use super::shelf::Shelf;

/// On a child that is waiting out the removal delay: when that began.
pub const UNWANTED_SINCE: &str = "fanout.flotilla.dev/unwanted-since";
/// How long a status waits for pending namespaces, and how much longer for each namespace that there is.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_millis(5));
/// Nothing that we watch tells when a quota, a role or a webhook has been put right.
pub const MAX_BACKOFF: Duration = Duration::from_secs(20);

/// What a provider wants in any namespace that is to have its objects.
pub trait Blueprint: PartialEq + 'static {
    /// The items for one namespace.
    fn items(&self, namespace: &str) -> Vec<Item<'_>>;

    /// False if some items could not be made out. A child that matches no item may then be one of those, and stays.
    fn is_complete(&self) -> bool {
        true
    }
}

/// One object of a [`Blueprint`].
pub struct Item<'a> {
    pub shelf: &'a Shelf,
    pub name: String,
    pub body: Body,
}

pub enum Body {
    Wanted(Child),
    /// An input is missing: what exists stays as it is.
    Unknown,
    /// It is the very source of the other namespaces' copies, and is never written or deleted.
    Source,
}

/// All that a namespace's pass works from.
#[derive(PartialEq)]
struct Plan<B> {
    owner: OwnerReference,
    generation: Option<i64>,
    /// Every kind of which there may be children.
    shelves: Vec<Shelf>,
    /// None once the provider is being deleted.
    blueprint: Option<B>,
}

/// The namespaces' passes for one kind of provider.
pub struct Fanout<B> {
    shared: Rc<Shared<B>>,
    passes: LoopHandle,
}

struct Shared<B> {
    kind: Kind,
    managers: &'static Managers,
    providers: Cache<Metadata>,
    ledger: RefCell<Ledger<Plan<B>>>,
    outcomes: Signal,
}

impl<B: Blueprint> Fanout<B> {
    /// How long a provider's own pass gathers changes, so that its status is not rewritten for each child.
    pub const COALESCE: Duration = Duration::from_millis(200);

    pub fn start(kit: &Kit, name: &'static str, kind: Kind, managers: &'static Managers) -> Self {
        let providers = kit.watch(Watch::new(kind.clone()).metadata_only());
        let shared = Rc::new(Shared {
            kind,
            managers,
            providers,
            ledger: RefCell::default(),
            outcomes: kit.signal(),
        });
        let worker = shared.clone();
        let passes = Loop::new(name)
            .max_backoff(MAX_BACKOFF)
            .run(kit, async move |pass: &Pass| worker.serve(pass).await);
        Self { shared, passes }
    }

    /// The providers' metadata. Unlike a whole provider, it does not change with the status.
    pub fn providers(&self) -> &Cache<Metadata> {
        &self.shared.providers
    }

    /// The namespaces in which a provider has children.
    pub fn occupied(
        &self,
        pass: &Pass,
        provider: &ObjectMeta,
        shelves: &[Shelf],
    ) -> Result<BTreeSet<String>, Failure> {
        let mut namespaces = BTreeSet::new();
        for shelf in shelves {
            let children =
                shelf.children(pass, provider.uid.as_deref().unwrap_or_default(), None)?;
            namespaces.extend(children.into_iter().map(|key| key.namespace));
        }
        Ok(namespaces)
    }

    /// Hands each namespace its demand, and adds what came of them to `faults`.
    ///
    /// While namespaces are pending it fails quietly. If that lasts, it succeeds with the failure to report in place
    /// of readiness.
    pub fn direct(
        &self,
        pass: &Pass,
        provider: &ObjectMeta,
        (shelves, blueprint): (Vec<Shelf>, Option<B>),
        demands: BTreeMap<String, Demand>,
        faults: &mut Faults,
    ) -> Result<Option<Failure>, Failure> {
        let (shared, name) = (&self.shared, &pass.key().name);
        let owner = shared.kind.controller(provider);
        let plan = Plan { owner, generation: provider.generation, shelves, blueprint };
        let patience = PATIENCE.0 + PATIENCE.1 * u32::try_from(demands.len()).unwrap_or(u32::MAX);
        let balance = shared.ledger.borrow_mut().order(name, plan, demands);
        for namespace in balance.due {
            self.passes.enqueue(&Key::new(namespace, name));
        }
        shared.outcomes.listen(pass, name);
        faults.extend(&balance.faults);
        match patience.checked_sub(balance.waited) {
            _ if balance.pending == 0 => Ok(None),
            Some(left) => {
                pass.again_after(left);
                Err(quietly("namespaces"))
            }
            None => Ok(Some(Failure::wait(
                "Progressing",
                "Some namespaces have yet to be brought up to date",
            ))),
        }
    }

    /// Takes a deleted provider's children back, or lets them go, and succeeds once it has none.
    pub fn withdraw(
        &self,
        pass: &Pass,
        provider: &ObjectMeta,
        shelves: &[Shelf],
        demand: Demand,
        faults: &mut Faults,
    ) -> Result<(), Failure> {
        let demands = self
            .occupied(pass, provider, shelves)?
            .into_iter()
            .map(|namespace| (namespace, demand));
        let behind =
            self.direct(pass, provider, (shelves.to_vec(), None), demands.collect(), faults)?;
        faults.verdict(pass)?;
        for shelf in shelves {
            if let Some(key) =
                shelf.children(pass, provider.uid.as_deref().unwrap_or_default(), None)?.first()
            {
                return Err(awaiting_deletion(shelf, key));
            }
        }
        behind.map_or(Ok(()), Err)
    }
}

impl<B: Blueprint> Shared<B> {
    async fn serve(&self, pass: &Pass) -> Result<Next, Failure> {
        let Key { namespace, name } = pass.key();
        let provider = self.providers.get(pass, &Key::cluster(name))?;
        let Some(order) = self.ledger.borrow().get(name, namespace) else {
            return Ok(Next::Forget);
        };
        let Some(Metadata { metadata }) = provider else {
            self.ledger.borrow_mut().forget(name, namespace);
            return Ok(Next::Forget);
        };
        let (plan, demand) = (&*order.0, order.1);
        let is_current = metadata.uid.as_ref() == Some(&plan.owner.uid)
            && metadata.generation == plan.generation;
        if !is_current || is_paused(&metadata) || !pass.kit().in_shard(&metadata) {
            return Ok(Next::Idle);
        }

        self.ledger.borrow_mut().begin(name, namespace);
        let family = Family {
            pass,
            owner: plan.owner.clone(),
            managers: self.managers,
            home: None,
            namespace,
        };
        let faults = without_blocking(pass, fulfil(&family, plan, demand)).await;
        let outcome = faults.settled(pass).ok().map(|()| faults.reported());
        if self.ledger.borrow_mut().finish(name, namespace, &order, outcome) {
            self.outcomes.notify(name);
        }
        faults.verdict(pass).map(|()| Next::Idle)
    }
}

async fn fulfil<B: Blueprint>(family: &Family<'_>, plan: &Plan<B>, demand: Demand) -> Faults {
    let mut faults = Faults::default();
    let mut kept = BTreeSet::new();
    if demand == Demand::Keep {
        return faults;
    }
    for item in plan.blueprint.iter().flat_map(|blueprint| blueprint.items(family.namespace)) {
        let (kind, key) = (&item.shelf.kind, family.key(&item.name));
        let done = match (&item.body, demand) {
            (Body::Source, _) => Ok(()),
            (_, Demand::Place) => place(family, item).await,
            (_, Demand::Release(delay)) => linger(family, item, delay).await,
            _ => continue,
        };
        faults.note(&kind.kind, &key, done);
        kept.insert((kind.resource(), key.name));
    }
    let sweeps = demand == Demand::Remove || plan.blueprint.as_ref().is_some_and(B::is_complete);
    for shelf in &plan.shelves {
        if let Demand::Orphan(label) = demand {
            faults.note(&shelf.kind.kind, &family.key(""), orphan(family, shelf, label).await);
        } else if sweeps {
            family
                .sweep(
                    shelf,
                    |name| kept.contains(&(shelf.kind.resource(), name.to_owned())),
                    &mut faults,
                )
                .await;
        }
    }
    faults
}

async fn place(family: &Family<'_>, Item { shelf, name, body }: Item<'_>) -> Result<(), Failure> {
    let mut live = family.find(shelf, &name).await?;
    if let Some(unwanted) =
        live.as_ref().filter(|live| live["metadata"]["annotations"][UNWANTED_SINCE].is_string())
    {
        live = Some(
            family.amend(shelf, unwanted, json!({"annotations": {UNWANTED_SINCE: null}})).await?,
        );
    }
    if let Body::Wanted(child) = body {
        family.put(shelf, child, live).await?;
    }
    Ok(())
}

/// Removes a child once its time is up. Until then it follows the spec, but is not made again.
async fn linger(
    family: &Family<'_>,
    Item { shelf, name, body }: Item<'_>,
    delay: Duration,
) -> Result<(), Failure> {
    let found = family
        .find(shelf, &name)
        .await
        .or_else(|failure| if failure.reason == CONFLICT { Ok(None) } else { Err(failure) });
    let Some(mut live) = found?.filter(|live| live["metadata"]["deletionTimestamp"].is_null())
    else {
        return Ok(());
    };
    let now = Timestamp::now();
    let stamp = live["metadata"]["annotations"][UNWANTED_SINCE]
        .as_str()
        .and_then(|text| text.parse::<Timestamp>().ok());
    let waited = Duration::try_from(now.duration_since(stamp.unwrap_or(now))).unwrap_or_default();
    if waited >= delay {
        return family.remove(shelf, &name).await;
    }
    family.pass.again_after(delay - waited);
    if stamp.is_none() {
        live = family
            .amend(shelf, &live, json!({"annotations": {UNWANTED_SINCE: format!("{now:.3}")}}))
            .await?;
    }
    if let Body::Wanted(mut child) = body {
        // If the child has to be replaced, its successor must not start the delay afresh.
        let since = &live["metadata"]["annotations"][UNWANTED_SINCE];
        json_patch::merge(
            &mut child.object,
            &json!({"metadata": {"annotations": {UNWANTED_SINCE: since}}}),
        );
        family.put(shelf, child, Some(live)).await?;
    }
    Ok(())
}

async fn orphan(family: &Family<'_>, shelf: &Shelf, label: &str) -> Result<(), Failure> {
    for name in family.names(shelf)? {
        let Some(live): Option<Value> = family.find(shelf, &name).await? else { continue };
        let mut owners = metadata_of(&live).owner_references.unwrap_or_default();
        owners.retain(|owner| owner.uid != family.owner.uid);
        family
            .amend(shelf, &live, json!({"ownerReferences": owners, "labels": {label: null}}))
            .await?;
    }
    Ok(())
}
