//! One go at the repository and both charts.

use flotilla_api_types::fleet_addon_config::FleetAddonConfigSpec;
use flotilla_controller_kit::Failure;
use serde_json::Value;

use super::command::Helm;
use super::plan::{self, Chart, Row, Wanted};
use crate::names::HELM_FAILED;
use crate::policy::{self, Gates, Version};
use crate::status::Outcome;

const LIST: [&str; 4] = ["list", "-A", "-o", "json"];

/// How a go went.
#[derive(Clone, Default)]
pub struct Report {
    /// One for each of [`HELM_STEPS`](crate::status::HELM_STEPS) that was reached.
    pub outcomes: Vec<Outcome>,
    /// The version of Fleet that is known to be installed.
    pub version: Option<String>,
    pub follows_latest: bool,
}

impl Report {
    pub fn failure(&self) -> Option<&Failure> {
        self.outcomes.last()?.as_ref().err()
    }

    /// Takes note of the next step, and gives what it yielded.
    fn step<T>(&mut self, achieved: &'static str, result: Result<T, Failure>) -> Option<T> {
        self.outcomes.push(result.as_ref().map(|_| achieved).map_err(Failure::clone));
        result.ok()
    }
}

/// Nothing, if the process is stopping: a run that was cut short says nothing about Fleet.
pub async fn run(helm: &Helm<'_>, spec: &FleetAddonConfigSpec) -> Option<Report> {
    let mut report = Report::default();
    if policy::values_config_map(spec).is_none() {
        take_steps(helm, spec, &mut report).await;
    }
    (!helm.was_interrupted()).then_some(report)
}

async fn take_steps(
    helm: &Helm<'_>,
    spec: &FleetAddonConfigSpec,
    report: &mut Report,
) -> Option<()> {
    report.step(
        "The chart repository is added",
        helm.run(&["repo", "add", "fleet", helm.repo_url()]).await,
    )?;
    report.step(
        "The chart repository's index is read",
        helm.run(&["repo", "update", "fleet"]).await,
    )?;
    let installed = match Version::new(spec).transpose()? {
        Ok(version) => {
            report.follows_latest = version == Version::Latest { follow: true };
            let bootstrap = spec.config.as_ref().and_then(|config| config.bootstrap_local_cluster)
                == Some(true);
            install(helm, &Wanted { version, gates: Gates::new(spec), bootstrap }).await
        }
        Err(invalid) => Err(invalid.into()),
    };
    report.version = Some(report.step("Both of Fleet's charts are installed", installed)?);
    Some(())
}

/// Returns the version of Fleet that is then installed.
async fn install(helm: &Helm<'_>, wanted: &Wanted) -> Result<String, Failure> {
    let releases: Vec<Row> = helm.read(&LIST).await?;
    let offers: Vec<Row> = helm.read(&["search", "repo", "fleet", "-o", "json"]).await?;
    install_chart(helm, Chart::Crds, wanted, &releases, &offers).await?;
    install_chart(helm, Chart::Fleet, wanted, &releases, &offers).await
}

async fn install_chart(
    helm: &Helm<'_>,
    chart: Chart,
    wanted: &Wanted,
    releases: &[Row],
    offers: &[Row],
) -> Result<String, Failure> {
    let (name, release) = (chart.name(), plan::release(releases, chart));
    let offered = offers.iter().find(|offer| offer.name == chart.reference());
    let offered = offered.ok_or_else(|| {
        Failure::retry(HELM_FAILED, format!("the chart repository has no chart {name}"))
    })?;
    let values = match release {
        Some(release) if release.is_busy() => {
            let Row { status, namespace, .. } = release;
            let remedy = "if no helm is at work on it, roll it back or uninstall it";
            return Err(Failure::retry(
                HELM_FAILED,
                format!("release {namespace}/{name} is {status}; {remedy}"),
            ));
        }
        Some(release) if chart == Chart::Fleet => {
            helm.read(&["get", "values", name, "--namespace", release.namespace(), "-o", "json"])
                .await?
        }
        _ => Value::Null,
    };
    let plan = plan::plan(chart, wanted, release, &values, offered);
    let Some(arguments) = &plan.arguments else { return Ok(plan.version) };
    helm.change(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    if chart == Chart::Crds || !matches!(wanted.version, Version::Pinned(_)) {
        return Ok(plan.version);
    }
    // A pin names a chart version or a range of them, which need not be the version of Fleet in it.
    let releases: Vec<Row> = helm.read(&LIST).await?;
    Ok(plan::release(&releases, chart).map_or(plan.version, |release| release.app_version.clone()))
}
