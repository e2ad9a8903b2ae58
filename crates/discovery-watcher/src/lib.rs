//! Mirrors the clusters of an OpenShift Cluster Manager account as DiscoveredClusters, marks those that the hub
//! manages, and imports them on request. No outage can empty the inventory.

mod args;
mod caches;
mod cluster;
mod install;
mod inventory;
mod ocm;
mod profile;
mod webhook;

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use flotilla_controller_kit::{Key, Kit, Loop, Next, Pass, Program, Select, SetupError};
use prometheus_client::metrics::gauge::Gauge;

use self::args::Args;
use self::caches::Caches;
use self::inventory::{Accounts, Inventory};

const NAME: &str = "discovery-watcher";
/// The longest wait between two tries.
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// The first pass over a large account asks OCM about every ROSA cluster, four at a time.
const LONGEST_PASS: Duration = Duration::from_secs(2 * 3600);

/// Reads the command line and runs the controller until it is told to stop.
pub fn run() -> ExitCode {
    Program::new(install::install)
        .crds(flotilla_api_types::discovery::crds)
        .default("leader-election-lease-duration", "137s")
        .default("leader-election-renew-deadline", "107s")
        .default("leader-election-retry-period", "26s")
        .ignore_flags("--zap-")
        .parse::<Args>()
        .run(set_up)
}

fn set_up(kit: &Kit, args: Args) -> Result<(), SetupError> {
    webhook::start(kit, &args.webhook)?;
    let (caches, accounts) = (Caches::watch(kit), Rc::new(Accounts::new(kit.signal())));
    if args.publish_cluster_profiles {
        profile::start(kit, &caches);
    }
    count_configs(kit, &caches, accounts.clone());

    let inventory = Inventory::new(caches.clone(), accounts.clone(), args.inventory)?;
    Loop::new("discoveryconfig").deadline(LONGEST_PASS).ignore_own_writes().reconcile(
        kit,
        &caches.configs,
        inventory,
    );
    Loop::new("discoveredcluster")
        .each(&caches.clusters)
        .max_backoff(MAX_BACKOFF)
        .run(kit, async move |pass: &Pass| cluster::reconcile(pass, &caches, &accounts).await);
    Ok(())
}

/// Keeps the gauge of configs, and drops what is remembered of those that are gone.
fn count_configs(kit: &Kit, caches: &Caches, accounts: Rc<Accounts>) {
    let (gauge, configs) = (Gauge::<i64>::default(), caches.configs.clone());
    kit.register(
        "discovery_config_total",
        "DiscoveryConfigs in all watched namespaces",
        gauge.clone(),
    );
    let census = Loop::new("census")
        .key(Key::cluster("configs"))
        .on_every_replica()
        .coalesce(Duration::from_millis(50));
    census.run(kit, async move |pass: &Pass| {
        let keys = configs.keys(pass, Select::All)?;
        gauge.set(keys.len().try_into().unwrap_or(i64::MAX));
        accounts.retain(&keys);
        Ok(Next::Idle)
    });
}
