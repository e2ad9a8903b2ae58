//! The FleetAddonConfig, checked and with its defaults filled in. A part that cannot be acted on is left out.

use flotilla_api_types::fleet::{ClusterSpec, EnvVar, Toleration};
use flotilla_api_types::fleet_addon_config::{
    ClassSettings, ClusterSettings, FleetAddonConfigSpec, FleetSettings, Naming, Reference,
};
use flotilla_controller_kit::selector::is_dns_label;
use flotilla_controller_kit::{Failure, Key, Selector};

use crate::names::INVALID_CONFIG;

/// A field of the config that cannot be acted on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field} is not usable: {why}")]
pub struct Invalid {
    field: &'static str,
    why: String,
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::stall(INVALID_CONFIG, invalid.to_string())
    }
}

fn invalid(field: &'static str, why: impl ToString) -> Invalid {
    Invalid { field, why: why.to_string() }
}

/// What is made for classes and Clusters. The default makes nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub classes: Option<Writing>,
    pub clusters: Option<ClusterPolicy>,
    pub problems: Vec<Invalid>,
}

/// How one family of objects is written.
#[derive(Clone, Copy, Debug)]
pub struct Writing {
    /// Existing objects are updated.
    pub patch: bool,
    /// Objects are owned by what they were made for.
    pub owned: bool,
}

impl Writing {
    fn new(patch: Option<bool>, owned: Option<bool>) -> Self {
        Self { patch: patch == Some(true), owned: owned == Some(true) }
    }
}

/// Which Clusters are registered, and how.
#[derive(Clone, Debug)]
pub struct ClusterPolicy {
    pub writing: Writing,
    /// An invalid selector is left out, and selects nothing.
    pub selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub share: bool,
    pub naming: Naming,
    pub agent_initiated: bool,
    /// The part of a Fleet Cluster's spec that is the same for all.
    pub agent: ClusterSpec,
}

impl Policy {
    /// What holds when there is no FleetAddonConfig and none is required.
    pub fn unconfigured() -> Self {
        let on = Some(true);
        Self::new(FleetAddonConfigSpec {
            cluster_class: Some(ClassSettings { patch_resource: on, set_owner_references: on }),
            cluster: Some(ClusterSettings {
                patch_resource: on,
                set_owner_references: on,
                apply_class_group: on,
                host_network: on,
                ..ClusterSettings::default()
            }),
            ..FleetAddonConfigSpec::default()
        })
    }

    pub fn new(spec: FleetAddonConfigSpec) -> Self {
        let mut problems = Vec::new();
        let classes = spec
            .cluster_class
            .map(|class| Writing::new(class.patch_resource, class.set_owner_references));
        let clusters =
            spec.cluster.and_then(|settings| ClusterPolicy::new(settings, &mut problems));
        Self { classes, clusters, problems }
    }
}

impl ClusterPolicy {
    fn new(settings: ClusterSettings, problems: &mut Vec<Invalid>) -> Option<Self> {
        let mut checked = |field, given| {
            Selector::new(given).map_err(|why| problems.push(invalid(field, why))).ok()
        };
        let selector = checked("cluster.selector", &settings.selector);
        let namespace_selector = checked("cluster.namespaceSelector", &settings.namespace_selector);
        let agent_namespace =
            settings.agent_namespace.unwrap_or_else(|| "fleet-addon-agent".to_owned());
        // Fleet reads an empty one as its own default.
        if !agent_namespace.is_empty() && !is_dns_label(&agent_namespace) {
            problems
                .push(invalid("cluster.agentNamespace", "it cannot be the name of a namespace"));
            return None;
        }
        Some(Self {
            writing: Writing::new(settings.patch_resource, settings.set_owner_references),
            selector,
            namespace_selector,
            share: settings.apply_class_group == Some(true),
            naming: settings.naming.unwrap_or_default(),
            agent_initiated: settings.agent_initiated == Some(true),
            agent: ClusterSpec {
                agent_namespace: Some(agent_namespace),
                agent_tolerations: Some(
                    settings.agent_tolerations.unwrap_or_else(default_tolerations),
                ),
                host_network: settings.host_network,
                agent_env_vars: settings.agent_env_vars.map(with_defaults),
                ..ClusterSpec::default()
            },
        })
    }
}

/// Spells out what Fleet's CRD would fill in, so that the stored list equals the wanted one.
fn with_defaults(mut variables: Vec<EnvVar>) -> Vec<EnvVar> {
    for source in variables.iter_mut().filter_map(|variable| variable.value_from.as_mut()) {
        for reference in source.config_map_key_ref.iter_mut().chain(&mut source.secret_key_ref) {
            reference.name.get_or_insert_default();
        }
        if let Some(file) = &mut source.file_key_ref {
            file.optional.get_or_insert(false);
        }
    }
    variables
}

/// The agent has to start before a CNI or cloud provider does, since it may be what installs them.
fn default_tolerations() -> Vec<Toleration> {
    let toleration = |key: &str, value: Option<&str>| Toleration {
        key: Some(key.to_owned()),
        operator: Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned()),
        value: value.map(str::to_owned),
        effect: Some("NoSchedule".to_owned()),
        toleration_seconds: None,
    };
    vec![
        toleration("node.kubernetes.io/not-ready", None),
        toleration("node.cluster.x-k8s.io/uninitialized", None),
        toleration("node.cloudprovider.kubernetes.io/uninitialized", Some("true")),
    ]
}

/// Fleet's feature gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gates {
    pub oci_storage: bool,
    pub helm_ops: bool,
}

impl Gates {
    pub const OCI_STORAGE: &str = "EXPERIMENTAL_OCI_STORAGE";
    pub const HELM_OPS: &str = "EXPERIMENTAL_HELM_OPS";

    pub fn new(spec: &FleetAddonConfigSpec) -> Self {
        let given = spec.config.as_ref().and_then(|config| config.feature_gates.as_ref());
        Self {
            oci_storage: given.is_none_or(|gates| gates.experimental_oci_storage),
            helm_ops: given.is_none_or(|gates| gates.experimental_helm_ops),
        }
    }
}

/// The ConfigMap with Fleet's chart values, if the gates go there and not to Helm.
pub fn values_config_map(spec: &FleetAddonConfigSpec) -> Option<Result<Key, Invalid>> {
    const FIELD: &str = "config.featureGates.configMap.ref";
    let reference =
        spec.config.as_ref()?.feature_gates.as_ref()?.config_map.as_ref()?.reference.as_ref()?;
    Some(match Holder::new(FIELD, reference) {
        Ok(Holder::ConfigMap(key)) => Ok(key),
        Ok(Holder::Secret(_)) => Err(invalid(FIELD, "it must name a ConfigMap")),
        Err(error) => Err(error),
    })
}

/// An object that holds data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    ConfigMap(Key),
    Secret(Key),
}

impl Holder {
    fn new(field: &'static str, reference: &Reference) -> Result<Self, Invalid> {
        let Reference { api_version, kind, namespace, name, .. } = reference;
        let in_name =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
        let is_name = name.len() <= 253
            && name.chars().all(in_name)
            && name.starts_with(char::is_alphanumeric);
        if !is_dns_label(namespace) || !is_name {
            return Err(invalid(field, "it needs a valid namespace and name"));
        }
        match (api_version.as_str(), kind.as_str()) {
            ("" | "v1", "" | "ConfigMap") => Ok(Self::ConfigMap(Key::new(namespace, name))),
            ("" | "v1", "Secret") => Ok(Self::Secret(Key::new(namespace, name))),
            _ => Err(invalid(
                field,
                format!("it cannot name kind {kind:?} of apiVersion {api_version:?}"),
            )),
        }
    }
}

/// Where agents are told to find the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    Local,
    Custom { url: Option<String>, ca: Option<Holder> },
}

impl Server {
    /// Nothing, if Fleet's settings are to stay as they are.
    pub fn new(settings: Option<&FleetSettings>) -> Result<Option<Self>, Invalid> {
        let Some(server) = settings.and_then(|settings| settings.server.as_ref()) else {
            return Ok(None);
        };
        let Some(custom) = &server.custom else {
            return Ok((server.infer_local == Some(true)).then_some(Self::Local));
        };
        let holder =
            |reference| Holder::new("config.server.custom.apiServerCaConfigRef", reference);
        let (url, ca) = (
            custom.api_server_url.clone(),
            custom.api_server_ca_config_ref.as_ref().map(holder).transpose()?,
        );
        Ok((url.is_some() || ca.is_some()).then_some(Self::Custom { url, ca }))
    }
}

/// Which version of Fleet Helm installs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Pinned(String),
    Latest { follow: bool },
}

impl Version {
    /// Nothing, if Fleet is not to be installed.
    pub fn new(spec: &FleetAddonConfigSpec) -> Result<Option<Self>, Invalid> {
        let Some(install) = &spec.install else { return Ok(None) };
        match &install.version {
            // Helm would take an empty one for the latest.
            Some(version) if version.trim().is_empty() => {
                Err(invalid("install.version", "it is empty"))
            }
            Some(version) => Ok(Some(Self::Pinned(version.clone()))),
            None => Ok(Some(Self::Latest { follow: install.follow_latest == Some(true) })),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(spec: Value) -> FleetAddonConfigSpec {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn switches_are_off_in_a_config_and_on_without_one() {
        let switches = |policy: Policy| {
            let (classes, clusters) = (policy.classes.unwrap(), policy.clusters.unwrap());
            let Writing { patch, owned } = clusters.writing;
            (
                [classes.patch, classes.owned, patch, owned, clusters.share],
                clusters.agent.host_network,
            )
        };
        let bare =
            spec(json!({"clusterClass": {}, "cluster": {"selector": {}, "namespaceSelector": {}}}));
        assert_eq!(switches(Policy::new(bare)), ([false; 5], None));
        assert_eq!(switches(Policy::unconfigured()), ([true; 5], Some(true)));
    }

    #[test]
    fn an_invalid_selector_leaves_the_other_at_work() {
        let bad = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
        let policy =
            Policy::new(spec(json!({"cluster": {"selector": bad, "namespaceSelector": {}}})));
        assert!(policy.problems[0].to_string().starts_with("spec.cluster.selector is not usable"));
        let clusters = policy.clusters.unwrap();
        assert!(clusters.selector.is_none() && clusters.namespace_selector.is_some());
    }

    #[test]
    fn a_reference_must_name_one_config_map_or_secret() {
        let holder =
            |reference: Value| Holder::new("f", &serde_json::from_value(reference).unwrap());
        assert_eq!(
            holder(json!({"namespace": "a", "name": "b.c"})),
            Ok(Holder::ConfigMap(Key::new("a", "b.c")))
        );
        for bad in [
            json!({"name": "b"}),
            json!({"namespace": "a"}),
            json!({"namespace": "a", "name": "b,metadata.name!=c"}),
            json!({"namespace": "a", "name": "b", "kind": "Pod"}),
            json!({"namespace": "a", "name": "b", "kind": "Secret", "apiVersion": "example.com/v1"}),
        ] {
            assert!(holder(bad.clone()).is_err(), "{bad}");
        }
    }
}
