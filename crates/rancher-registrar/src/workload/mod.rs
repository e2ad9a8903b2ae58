//! A workload cluster. Its address comes from a tenant, so every reply is bounded in time and size.

mod kubeconfig;
mod manifest;
mod transport;

use http::Method;
use k8s_openapi::ByteString;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::kubeconfig::Rejection;
pub use self::manifest::{Agent, Manifest, Object};
pub use self::transport::Error;
use self::transport::{Transport, path};
use crate::rancher::Labels;

pub const AGENT_NAMESPACE: &str = "cattle-system";
pub const AGENT: &str = "cattle-cluster-agent";
/// Verrazzano's network policies recognise a namespace by this label, whose value is the namespace's name.
const NAMESPACE_LABEL: &str = "verrazzano.io/namespace";

/// The kinds in Rancher's manifests as `(apiVersion, kind, plural, namespaced)`. Others are looked up.
const KNOWN: [(&str, &str, &str, bool); 7] = [
    ("v1", "Namespace", "namespaces", false),
    ("v1", "Secret", "secrets", true),
    ("v1", "Service", "services", true),
    ("v1", "ServiceAccount", "serviceaccounts", true),
    ("apps/v1", "Deployment", "deployments", true),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", false),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", false),
];

/// A connection to one workload cluster, which lasts for one pass.
pub struct Workload {
    transport: Transport,
}

/// The state of the agent's Namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AgentNamespace {
    pub terminating: bool,
    pub labelled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: Labels,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    metadata: Metadata,
    data: SecretData,
}

#[derive(Default, Deserialize)]
struct SecretData {
    token: Option<ByteString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    metadata: Metadata,
    status: JobStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    conditions: Vec<flotilla_api_types::condition::Condition>,
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Workload {
    /// A connection by the fields of `kubeconfig` that are safe to use. Nothing is sent yet.
    pub fn new(kubeconfig: &[u8]) -> Result<Self, Rejection> {
        Ok(Self { transport: Transport::new(kubeconfig::vet(kubeconfig)?)? })
    }

    /// The live agent.
    pub async fn agent(&self) -> Result<Option<Agent>, Error> {
        self.transport
            .get(&path("apps/v1", &["namespaces", AGENT_NAMESPACE, "deployments", AGENT]))
            .await
    }

    pub async fn namespace(&self) -> Result<Option<AgentNamespace>, Error> {
        let namespace = self.transport.get(&path("v1", &["namespaces", AGENT_NAMESPACE])).await?;
        Ok(namespace.map(|Namespace { metadata }| AgentNamespace {
            terminating: metadata.deletion_timestamp.is_some(),
            labelled: metadata
                .labels
                .get(NAMESPACE_LABEL)
                .is_some_and(|value| value == AGENT_NAMESPACE),
        }))
    }

    /// The name of a Job that is still removing an earlier agent.
    pub async fn unfinished_cleanup(&self) -> Result<Option<String>, Error> {
        let unfinished = |job: &Job| {
            let ended = job
                .status
                .conditions
                .iter()
                .any(|c| c.is_true() && matches!(c.type_.as_str(), "Complete" | "Failed"));
            job.metadata.name.starts_with("cattle-cleanup-") && !ended
        };
        let job = self
            .transport
            .find(&path("batch/v1", &["namespaces", "default", "jobs"]), &unfinished)
            .await?;
        Ok(job.map(|job| crate::secret::quote(&job.metadata.name, &[])))
    }

    /// Whether an agent here was given one of `tokens`.
    pub async fn holds_any(&self, tokens: &[SecretString]) -> Result<bool, Error> {
        let proves = |secret: &Secret| {
            let held = secret
                .data
                .token
                .as_ref()
                .map(|token| token.0.as_slice())
                .filter(|token| !token.is_empty());
            secret.metadata.name.starts_with("cattle-credentials-")
                && tokens.iter().any(|token| held == Some(token.expose_secret().as_bytes()))
        };
        Ok(self
            .transport
            .find(&path("v1", &["namespaces", AGENT_NAMESPACE, "secrets"]), &proves)
            .await?
            .is_some())
    }

    /// Adds Verrazzano's label to the agent's Namespace. A merge patch, since an apply under the same manager
    /// would drop the labels that the manifest set.
    pub async fn label_namespace(&self, exists: bool) -> Result<(), Error> {
        let metadata =
            json!({"name": AGENT_NAMESPACE, "labels": {NAMESPACE_LABEL: AGENT_NAMESPACE}});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let (method, content_type, path) = if exists {
            (
                Method::PATCH,
                "application/merge-patch+json",
                path("v1", &["namespaces", AGENT_NAMESPACE]),
            )
        } else {
            (Method::POST, "application/json", path("v1", &["namespaces"]))
        };
        self.transport
            .write(
                method,
                &format!("{path}?fieldManager={}", crate::NAME),
                content_type,
                &body,
                &[],
            )
            .await
    }

    /// Applies one object server-side, taking over its fields. `token` is kept out of any error.
    pub async fn apply(&self, object: &Object, token: &SecretString) -> Result<(), Error> {
        let (plural, namespaced) = self.resource(object).await?;
        let mut body = object.body.clone();
        let path = if namespaced {
            let namespace = object.namespace.as_deref().unwrap_or("default");
            path(&object.api_version, &["namespaces", namespace, &plural, &object.name])
        } else {
            // Rancher gives one ClusterRoleBinding a namespace.
            if let Value::Object(metadata) = &mut body["metadata"] {
                metadata.remove("namespace");
            }
            path(&object.api_version, &[&plural, &object.name])
        };
        let mut secrets = vec![token.expose_secret()];
        if object.kind == "Secret" {
            let values = ["data", "stringData"]
                .into_iter()
                .filter_map(|key| object.body[key].as_object())
                .flatten();
            secrets.extend(values.filter_map(|(_, value)| value.as_str()));
        }
        let path = format!("{path}?fieldManager={}&force=true", crate::NAME);
        self.transport
            .write(Method::PATCH, &path, "application/apply-patch+yaml", &body, &secrets)
            .await
    }

    async fn resource(&self, object: &Object) -> Result<(String, bool), Error> {
        let known = KNOWN
            .iter()
            .find(|(version, kind, ..)| *version == object.api_version && *kind == object.kind);
        if let Some((.., plural, namespaced)) = known {
            return Ok(((*plural).to_owned(), *namespaced));
        }
        let served: Option<Resources> = self.transport.get(&path(&object.api_version, &[])).await?;
        let mut resources = served.into_iter().flat_map(|served| served.resources);
        let found =
            resources.find(|resource| resource.kind == object.kind && !resource.name.contains('/'));
        found.map(|resource| (resource.name, resource.namespaced)).ok_or(Error::NotServed)
    }
}
