//! The Fleet objects that a Cluster calls for.

use flotilla_api_types::capi::Cluster;
use flotilla_api_types::fleet::{ClusterSpec, KUBECONFIG_SUFFIX};
use flotilla_controller_kit::Key;
use ring::error::Unspecified;
use ring::rand::SystemRandom;
use serde_json::{Map, Value, json};

use crate::names::{self, MANAGER};
use crate::policy::ClusterPolicy;

/// How deep an object in the template values may nest. The Fleet Cluster around it has to stay readable.
const MAX_DEPTH: usize = 100;
const CLIENT_ID_LENGTH: usize = 64;

/// How a cluster's agent gets registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Fleet installs it, with the Cluster's kubeconfig.
    Kubeconfig,
    AgentInitiated {
        client_id: String,
    },
}

impl Mode {
    /// An existing Fleet Cluster's own mode, else the config's.
    pub fn of(policy: &ClusterPolicy, live: Option<&Value>) -> Result<Self, Unspecified> {
        let client_id = match live {
            Some(live) => held_client_id(live).map(str::to_owned),
            None => policy.agent_initiated.then(draw_client_id).transpose()?,
        };
        Ok(client_id.map_or(Self::Kubeconfig, |client_id| Self::AgentInitiated { client_id }))
    }
}

/// Fleet gives the other clusters a `clientID` too, so its presence says nothing.
fn held_client_id(live: &Value) -> Option<&str> {
    let mut entries = live["metadata"]["managedFields"].as_array()?.iter();
    let is_held = entries.any(|entry| {
        entry["manager"] == MANAGER && !entry["fieldsV1"]["f:spec"]["f:clientID"].is_null()
    });
    live["spec"]["clientID"].as_str().filter(|_| is_held)
}

fn draw_client_id() -> Result<String, Unspecified> {
    let mut id = String::new();
    while id.len() < CLIENT_ID_LENGTH {
        let random: [u8; 256] = ring::rand::generate(&SystemRandom::new())?.expose();
        id.extend(random.into_iter().filter(u8::is_ascii_alphanumeric).map(char::from));
    }
    id.truncate(CLIENT_ID_LENGTH);
    Ok(id)
}

/// What is known of one object of the template values.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The Cluster refers to none.
    NoReference,
    Read(Value),
    /// It could not be read, for this reason.
    Unreadable(String),
}

impl Source {
    /// An object, less the parts that change without anybody asking.
    pub fn of(mut object: Value) -> Self {
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
            metadata.remove("resourceVersion");
        }
        if depth(&object) > MAX_DEPTH {
            return Self::Unreadable(format!("the object nests deeper than {MAX_DEPTH} levels"));
        }
        Self::Read(object)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The three objects of the template values.
pub struct Sources {
    pub cluster: Source,
    pub control_plane: Source,
    pub infrastructure: Source,
}

impl Sources {
    const KEYS: [&str; 3] = ["Cluster", "ControlPlane", "InfrastructureCluster"];

    /// A line for each key that cannot be brought up to date.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        let sources =
            Self::KEYS.into_iter().zip([&self.cluster, &self.control_plane, &self.infrastructure]);
        sources.filter_map(|(key, source)| match source {
            Source::Unreadable(why) => {
                Some(format!("templateValues.{key} is left as it is: {why}"))
            }
            _ => None,
        })
    }

    /// The template values. A key that could not be read keeps what it has in the live Fleet Cluster.
    pub fn values(self, live: Option<&Value>) -> Map<String, Value> {
        let sources =
            Self::KEYS.into_iter().zip([self.cluster, self.control_plane, self.infrastructure]);
        let value = |(key, source): (&str, Source)| {
            let value = match source {
                Source::NoReference => return None,
                Source::Read(object) => object,
                Source::Unreadable(_) => live?["spec"]["templateValues"].get(key)?.clone(),
            };
            Some((key.to_owned(), value))
        };
        sources.filter_map(value).collect()
    }
}

pub fn fleet_cluster(
    policy: &ClusterPolicy,
    cluster: &Cluster,
    key: &Key,
    mode: Mode,
    values: Map<String, Value>,
) -> Value {
    let mut spec = policy.agent.clone();
    match mode {
        Mode::Kubeconfig => {
            spec.kube_config_secret = Some(format!("{}{KUBECONFIG_SUFFIX}", cluster.name()))
        }
        Mode::AgentInitiated { client_id } => spec.client_id = Some(client_id),
    }
    let mut labels = cluster.metadata.labels.clone().unwrap_or_default();
    if let Some(class) = cluster.class() {
        labels.extend(names::class_labels(&Key::new(class.namespace, class.name)));
    }
    let mut metadata = metadata(policy, cluster, key);
    metadata["labels"] = json!(labels);
    metadata["annotations"] = json!(cluster.metadata.annotations.clone().unwrap_or_default());
    json!({"metadata": metadata, "spec": ClusterSpec { template_values: Some(values), ..spec }})
}

pub fn token(policy: &ClusterPolicy, cluster: &Cluster, key: &Key) -> Value {
    json!({"metadata": metadata(policy, cluster, key), "spec": {"ttl": "1h"}})
}

fn metadata(policy: &ClusterPolicy, cluster: &Cluster, key: &Key) -> Value {
    let mut metadata = json!({"namespace": key.namespace, "name": key.name});
    if policy.writing.owned {
        metadata["ownerReferences"] = json!([cluster.owner_reference()]);
    }
    metadata
}

#[cfg(test)]
mod tests {
    use flotilla_api_types::fleet;
    use flotilla_api_types::fleet_addon_config::Naming;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde::Deserialize;

    use super::*;
    use crate::policy::Policy;

    fn policy() -> ClusterPolicy {
        Policy::unconfigured().clusters.unwrap()
    }

    #[test]
    fn each_key_of_the_values_stands_alone() {
        let unreadable = || Source::Unreadable("why".into());
        let sources = |control_plane| Sources {
            cluster: Source::of(
                json!({"metadata": {"resourceVersion": "1", "managedFields": [], "uid": "u"}, "status": {}}),
            ),
            control_plane,
            infrastructure: unreadable(),
        };
        let cluster = json!({"metadata": {"uid": "u"}});
        let live = json!({"spec": {"templateValues": {"Cluster": 1, "ControlPlane": 2, "InfrastructureCluster": 3}}});
        assert_eq!(sources(unreadable()).gaps().count(), 2);
        assert_eq!(json!(sources(unreadable()).values(None)), json!({"Cluster": cluster}));
        assert_eq!(
            json!(sources(Source::NoReference).values(Some(&live))),
            json!({"Cluster": cluster, "InfrastructureCluster": 3})
        );
    }

    #[test]
    fn an_object_may_nest_only_so_deep() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({"a": inner}));
        assert!(matches!(Source::of(nested(MAX_DEPTH)), Source::Read(_)));
        assert!(matches!(Source::of(nested(MAX_DEPTH + 1)), Source::Unreadable(_)));
    }

    #[test]
    fn the_holder_of_the_client_id_decides_the_mode() {
        let live = |manager: &str| {
            let entry = json!({"manager": manager, "fieldsV1": {"f:spec": {"f:clientID": {}}}});
            json!({"metadata": {"managedFields": [entry]}, "spec": {"clientID": "id"}})
        };
        let agent_initiated = ClusterPolicy { agent_initiated: true, ..policy() };
        assert_eq!(
            Mode::of(&agent_initiated, Some(&live("fleetcontroller"))),
            Ok(Mode::Kubeconfig)
        );
        assert_eq!(
            Mode::of(&policy(), Some(&live(MANAGER))),
            Ok(Mode::AgentInitiated { client_id: "id".into() })
        );
        assert_ne!(Mode::of(&agent_initiated, None), Mode::of(&agent_initiated, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        /// Otherwise a Cluster would be refused by Fleet, blocked by its own Fleet Cluster, or registered twice.
        #[test]
        fn a_fleet_cluster_has_a_usable_name_and_belongs_to_its_cluster(
            name in "[a-z0-9][a-z0-9.-]{0,90}",
            prefix in ".{0,8}",
            suffix in ".{0,8}",
            owned: bool,
            agent_initiated: bool,
        ) {
            let mut policy = ClusterPolicy { agent_initiated, ..policy() };
            policy.writing.owned = owned;
            let key = Key::new("team", Naming { prefix: Some(prefix), suffix: Some(suffix) }.apply(&name));
            let object = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "metadata": {"namespace": "team", "name": name}});
            let cluster = Cluster::deserialize(&object).unwrap();
            let sources = Sources { cluster: Source::of(object), control_plane: Source::NoReference, infrastructure: Source::NoReference };
            let made = fleet_cluster(&policy, &cluster, &key, Mode::of(&policy, None).unwrap(), sources.values(None));
            prop_assert!(fleet::is_dns_label(&key.name));
            prop_assert_eq!(fleet::belongs_to(&made), Some(name.as_str()));
        }
    }
}
