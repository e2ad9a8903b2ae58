//! The `--helm-install` process: installs Fleet's two charts, and says in the config's status how that went.

mod command;
mod plan;
mod steps;

use std::cell::RefCell;
use std::time::Duration;

use flotilla_api_types::fleet_addon_config::FleetAddonConfig;
use flotilla_controller_kit::object::{RECONCILE_AT, annotation};
use flotilla_controller_kit::{Cache, Failure, Kit, Next, Pass, backoff, duration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use self::command::{Helm, RepoUrl};
use self::steps::Report;
use crate::diagnostics::Diagnostics;
use crate::status::{self, HELM_STEPS, INSTALLED};
use crate::world::or_nothing;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// More runs of helm than one pass makes.
const RUNS: u32 = 12;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct Args {
    /// The chart repository that --helm-install takes fleet-crd and fleet from
    #[arg(
        long,
        value_name = "URL",
        default_value = "https://rancher.github.io/fleet-helm-charts/"
    )]
    helm_repo_url: RepoUrl,
    /// How long one run of helm may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::positive)]
    helm_timeout: Duration,
    /// How often followLatest looks for a newer version
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::positive)]
    helm_check_interval: Duration,
}

pub fn start(kit: &Kit, diagnostics: &Diagnostics, args: Args) {
    let configs = kit.watch(status::watch());
    let looping = diagnostics
        .looping("helm")
        .each(&configs)
        .deadline(args.helm_timeout.saturating_mul(RUNS).saturating_add(LAST_RETRY));
    let installer = Installer { configs, args, last: RefCell::default() };
    looping.run(kit, async move |pass: &Pass| installer.reconcile(pass).await);
}

struct Installer {
    configs: Cache<FleetAddonConfig>,
    args: Args,
    /// Passes also run for status changes and resyncs, which are no reason to run helm.
    last: RefCell<Option<Attempt>>,
}

#[derive(Clone)]
struct Attempt {
    cause: Cause,
    report: Report,
    ended: Instant,
    /// How long until helm runs again by itself, if it does.
    pause: Option<Duration>,
    failures: u32,
}

impl Attempt {
    fn remaining(&self) -> Option<Duration> {
        self.pause.map(|pause| pause.saturating_sub(self.ended.elapsed()))
    }
}

/// What helm runs again for a change in.
#[derive(Clone, PartialEq, Eq)]
struct Cause {
    uid: Option<String>,
    generation: Option<i64>,
    reconcile_at: Option<String>,
}

impl Cause {
    fn of(meta: &ObjectMeta) -> Self {
        let reconcile_at = annotation(meta, RECONCILE_AT).map(str::to_owned);
        Self { uid: meta.uid.clone(), generation: meta.generation, reconcile_at }
    }
}

impl Installer {
    async fn reconcile(&self, pass: &Pass) -> Result<Next, Failure> {
        let Some(config) = or_nothing(self.configs.get(pass, pass.key()))? else {
            return Ok(Next::Forget);
        };
        let cause = Cause::of(&config.metadata);
        // Shadow mode counts a planned write only in the pass that plans it.
        let last = self.last.take().filter(|last| last.cause == cause && !pass.kit().is_shadow());
        let attempt = match last {
            Some(last) if last.remaining() != Some(Duration::ZERO) => last,
            last => {
                let helm = Helm::new(pass, &self.args);
                let Some(report) = steps::run(&helm, &config.spec).await else {
                    return Ok(Next::Idle);
                };
                self.attempt(cause, report, last.map_or(0, |last| last.failures))
            }
        };
        self.last.replace(Some(attempt.clone()));
        self.publish(pass, &attempt).await?;
        match (attempt.report.failure(), attempt.remaining()) {
            (Some(failure), Some(delay)) => Err(failure.clone().after(delay)),
            (Some(failure), None) => Err(failure.clone()),
            (None, delay) => Ok(delay.map_or(Next::Idle, Next::After)),
        }
    }

    fn attempt(&self, cause: Cause, report: Report, failures_before: u32) -> Attempt {
        let (failures, pause) = match report.failure() {
            Some(failure) => {
                let failures = failures_before.saturating_add(1);
                (failures, failure.is_retried().then(|| backoff(FIRST_RETRY, failures, LAST_RETRY)))
            }
            None => (0, report.follows_latest.then_some(self.args.helm_check_interval)),
        };
        Attempt { cause, report, ended: Instant::now(), pause, failures }
    }

    async fn publish(&self, pass: &Pass, attempt: &Attempt) -> Result<(), Failure> {
        // Read only now: the main process may have written while helm ran.
        let status = status::load(&self.configs, pass)?;
        let Some(mut status) =
            status.filter(|status| Cause::of(status.metadata()) == attempt.cause)
        else {
            return Ok(());
        };
        let Report { outcomes, version, .. } = &attempt.report;
        let bare = |version: &Option<String>| {
            version.as_deref().map(|version| plan::bare(version).to_owned())
        };
        if version.is_some() && bare(version) != bare(&status.installed_version) {
            status.installed_version.clone_from(version);
            // Its message may name the old version.
            status::record(&mut status.conditions, INSTALLED, None, None);
        }
        for (place, step) in HELM_STEPS.into_iter().enumerate() {
            status::record(
                &mut status.conditions,
                step,
                outcomes.get(place),
                attempt.cause.generation,
            );
        }
        status.save(pass).await
    }
}
