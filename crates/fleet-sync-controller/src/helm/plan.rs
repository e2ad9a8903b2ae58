//! What Helm has to do for one chart.

use serde::Deserialize;
use serde_json::Value;

use crate::names::FLEET_NAMESPACE as NAMESPACE;
use crate::policy::{Gates, Version};

/// One of Fleet's two charts. Its release has the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chart {
    Crds,
    Fleet,
}

impl Chart {
    pub fn name(self) -> &'static str {
        match self {
            Self::Crds => "fleet-crd",
            Self::Fleet => "fleet",
        }
    }

    /// Its name in the repository.
    pub fn reference(self) -> String {
        format!("fleet/{}", self.name())
    }
}

/// A row of `helm list` or `helm search repo`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Row {
    pub name: String,
    pub namespace: String,
    pub app_version: String,
    /// The chart's name and version, joined by `-`.
    pub chart: String,
    pub status: String,
}

impl Row {
    pub fn namespace(&self) -> &str {
        if self.namespace.is_empty() { NAMESPACE } else { &self.namespace }
    }

    fn chart_version(&self) -> &str {
        self.chart.strip_prefix(&format!("{}-", self.name)).unwrap_or(&self.app_version)
    }

    /// Whether a run of Helm is at work on the release, or died while it was.
    pub fn is_busy(&self) -> bool {
        self.status.starts_with("pending") || self.status == "uninstalling"
    }
}

/// The chart's release, preferring the one in [`NAMESPACE`].
pub fn release(releases: &[Row], chart: Chart) -> Option<&Row> {
    let named =
        releases.iter().filter(|row| row.name == chart.name() && row.status != "uninstalled");
    named.min_by_key(|row| row.namespace != NAMESPACE)
}

/// What the config asks of Helm.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub version: Version,
    pub gates: Gates,
    pub bootstrap: bool,
}

impl Wanted {
    fn env(&self) -> [(&'static str, bool); 2] {
        [(Gates::OCI_STORAGE, self.gates.oci_storage), (Gates::HELM_OPS, self.gates.helm_ops)]
    }

    fn is_in(&self, values: &Value) -> bool {
        let has = |(name, on): (&str, bool)| {
            let value = extra_env(values)
                .iter()
                .rfind(|entry| entry["name"] == name)
                .map(|entry| &entry["value"]);
            value.is_some_and(|value| *value == on.to_string().as_str())
        };
        values["bootstrap"]["enabled"] == self.bootstrap && self.env().into_iter().all(has)
    }

    fn arguments(&self, values: &Value) -> Vec<String> {
        let mut all = vec!["--set".to_owned(), format!("bootstrap.enabled={}", self.bootstrap)];
        for (place, (name, on)) in self.env().into_iter().enumerate() {
            all.extend(["--set-string".to_owned(), format!("extraEnv[{place}].name={name}")]);
            all.extend(["--set-string".to_owned(), format!("extraEnv[{place}].value={on}")]);
        }
        // Helm replaces a list whole, even under --reuse-values, so the release's other entries are given again.
        let others = extra_env(values)
            .iter()
            .filter(|entry| self.env().iter().all(|(name, _)| entry["name"] != *name));
        for (place, entry) in (self.env().len()..).zip(others) {
            all.extend(["--set-json".to_owned(), format!("extraEnv[{place}]={entry}")]);
        }
        all
    }
}

fn extra_env(values: &Value) -> &[Value] {
    values["extraEnv"].as_array().map_or(&[], Vec::as_slice)
}

/// A version less its leading `v`.
pub fn bare(version: &str) -> &str {
    version.strip_prefix('v').unwrap_or(version)
}

/// The outcome for one chart.
#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    /// Helm's arguments, unless the release is right.
    pub arguments: Option<Vec<String>>,
    /// The version that is installed afterwards.
    pub version: String,
}

/// Compares a release, and the `values` that it was given, with what is wanted and what the repository offers.
pub fn plan(
    chart: Chart,
    wanted: &Wanted,
    release: Option<&Row>,
    values: &Value,
    offered: &Row,
) -> Plan {
    let at_target = release.filter(|release| match &wanted.version {
        Version::Pinned(pin) => {
            [release.app_version.as_str(), release.chart_version()].map(bare).contains(&bare(pin))
        }
        Version::Latest { follow } => {
            !follow || bare(&release.app_version) == bare(&offered.app_version)
        }
    });
    let (pin, version) = match (&wanted.version, at_target) {
        (Version::Pinned(pin), Some(release)) => (Some(pin.as_str()), release.app_version.as_str()),
        (Version::Pinned(pin), None) => (Some(pin.as_str()), bare(pin)),
        (Version::Latest { .. }, Some(release)) => {
            (Some(release.chart_version()), release.app_version.as_str())
        }
        (Version::Latest { .. }, None) => (None, offered.app_version.as_str()),
    };
    let version = version.to_owned();
    let values_right = chart == Chart::Crds || wanted.is_in(values);
    if values_right && at_target.is_some_and(|release| release.status != "failed") {
        return Plan { arguments: None, version };
    }
    let (verb, reference) =
        (if release.is_some() { "upgrade" } else { "install" }, chart.reference());
    let mut words = vec![
        verb,
        chart.name(),
        &reference,
        "--create-namespace",
        "--namespace",
        NAMESPACE,
        "--wait",
    ];
    words.extend(release.map(|_| "--reuse-values"));
    words.extend(pin.into_iter().flat_map(|pin| ["--version", pin]));
    let mut arguments: Vec<String> = words.into_iter().map(String::from).collect();
    if chart == Chart::Fleet {
        arguments.extend(wanted.arguments(values));
    }
    Plan { arguments: Some(arguments), version }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn row(version: &str, status: &str) -> Row {
        let chart = format!("fleet-{version}");
        Row {
            name: "fleet".into(),
            app_version: version.into(),
            chart,
            status: status.into(),
            ..Row::default()
        }
    }

    fn values(helm_ops: &str) -> Value {
        let env = json!([{"name": Gates::HELM_OPS, "value": helm_ops}, {"name": Gates::OCI_STORAGE, "value": "true"}]);
        json!({"bootstrap": {"enabled": false}, "extraEnv": env})
    }

    fn wanted(version: Version) -> Wanted {
        Wanted { version, gates: Gates { oci_storage: true, helm_ops: false }, bootstrap: false }
    }

    #[test]
    fn a_release_is_touched_only_when_it_differs() {
        let (follow, stay) =
            (|| Version::Latest { follow: true }, || Version::Latest { follow: false });
        let pin = |version: &str| Version::Pinned(version.into());
        let deployed = |version| Some(row(version, "deployed"));
        for (version, release, gate, expected) in [
            (stay(), None, "false", "install -> 2"),
            (pin("v1"), None, "false", "install v1 -> 1"),
            (pin("v1"), deployed("1"), "false", "-> 1"),
            (pin("v1"), deployed("2"), "false", "upgrade v1 -> 1"),
            (follow(), deployed("2"), "false", "-> 2"),
            (follow(), deployed("1"), "false", "upgrade -> 2"),
            (stay(), deployed("1"), "false", "-> 1"),
            (stay(), deployed("1"), "true", "upgrade 1 -> 1"),
            (stay(), Some(row("1", "failed")), "false", "upgrade 1 -> 1"),
        ] {
            let plan = plan(
                Chart::Fleet,
                &wanted(version),
                release.as_ref(),
                &values(gate),
                &row("2", ""),
            );
            let arguments = plan.arguments.unwrap_or_default();
            let pinned = arguments.iter().skip_while(|word| *word != "--version").nth(1);
            let mut summary: Vec<&str> =
                arguments.first().into_iter().chain(pinned).map(String::as_str).collect();
            summary.extend(["->", &plan.version]);
            assert_eq!(summary.join(" "), expected);
        }
    }

    #[test]
    fn an_upgrade_gives_each_gate_its_value_and_keeps_other_variables() {
        let values = json!({"extraEnv": [{"name": "A", "value": "x,y"}]});
        let wanted = wanted(Version::Pinned("2".into()));
        let plan = plan(Chart::Fleet, &wanted, Some(&row("1", "deployed")), &values, &row("2", ""));
        assert_eq!(
            plan.arguments.unwrap().join(" "),
            "upgrade fleet fleet/fleet --create-namespace --namespace cattle-fleet-system --wait --reuse-values \
             --version 2 --set bootstrap.enabled=false \
             --set-string extraEnv[0].name=EXPERIMENTAL_OCI_STORAGE --set-string extraEnv[0].value=true \
             --set-string extraEnv[1].name=EXPERIMENTAL_HELM_OPS --set-string extraEnv[1].value=false \
             --set-json extraEnv[2]={\"name\":\"A\",\"value\":\"x,y\"}"
        );
    }
}
