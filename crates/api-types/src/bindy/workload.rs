//! The fields that end up in the Deployment and the Service.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, EnvVar, ResourceRequirements, ServiceSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Verbatim;

/// The server's container image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// A whole image reference. If set, `version` is not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// `Always`, `IfNotPresent` (if unset) or `Never`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    /// Names of pull secrets in the instance's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<String>>,
}

/// Changes to an instance's Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceConfig {
    /// Annotations for the Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// Laid over the generated Service spec. Ports are matched by name; the selector is never changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Verbatim<ServiceSpec>>,
}

/// The bindcar sidecar, an HTTP API in front of `rndc`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar {
    /// Its image; bindcar v0.7.2 if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// `Always`, `IfNotPresent` (if unset) or `Never`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    /// Its requests and limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Verbatim<ResourceRequirements>>,
    /// The port that it listens on; 8080 if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i32>,
    /// Laid over the generated Service spec, before the role's `service.spec`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_spec: Option<Verbatim<ServiceSpec>>,
    /// More environment variables. They override the generated ones by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_vars: Option<Vec<Verbatim<EnvVar>>>,
    /// Its `RUST_LOG`; `info` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
}

/// What backs `/var/cache/bind`, where BIND keeps added zones and signing keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// Which of the two other fields is used.
    #[serde(default)]
    pub storage_type: StorageType,
    /// Settings of the emptyDir.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_dir: Option<Verbatim<EmptyDirVolumeSource>>,
    /// The claim to use or create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim: Option<Claim>,
}

/// The kind of volume behind `/var/cache/bind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StorageType {
    /// Erased with the pod.
    #[default]
    EmptyDir,
    /// Outlives the pod and the instance.
    PersistentVolumeClaim,
}

/// A claim. One that is created has no owner and is never deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The claim, whose name must start with `bindy-`; `<instance>-data` if unset. It is created if it is missing
    /// and `size` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,
    /// The storage class of a created claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// The size of a created claim, such as `1Gi`. Required without `claimName`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// The access modes of a created claim; `ReadWriteOnce` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_modes: Option<Vec<String>>,
}
