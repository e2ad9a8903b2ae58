//! What is read from the management cluster, and how little of it is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api_types::capi::{self, Cluster};
use flotilla_api_types::rancher::{
    NAME_ANNOTATION, ObjectRef, RancherRegistration, RancherServer, SERVER_ANNOTATION,
};
use flotilla_controller_kit::object::{PAUSED, RECONCILE_AT};
use flotilla_controller_kit::{Cache, Key, Kind, Kit, Metadata, OnDemand, Pass, Unreadable, Watch};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use serde::Deserialize;
use serde_json::Value;

/// Where Verrazzano recorded the ID of each cluster's entry.
const VERRAZZANO_NAMESPACE: &str = "verrazzano-capi";
/// The annotations of a Cluster that a pass depends on.
const ANNOTATIONS: [&str; 5] =
    [SERVER_ANNOTATION, NAME_ANNOTATION, capi::PAUSED_ANNOTATION, PAUSED, RECONCILE_AT];

/// The values of a Secret.
#[derive(Deserialize)]
pub struct SecretData {
    #[serde(default)]
    data: BTreeMap<String, Option<ByteString>>,
}

impl SecretData {
    /// The value of a key, unless it is missing or empty.
    pub fn value(&self, key: &str) -> Option<&[u8]> {
        Some(self.data.get(key)?.as_ref()?.0.as_slice()).filter(|value| !value.is_empty())
    }
}

/// The caches.
#[derive(Clone)]
pub struct Inputs {
    pub clusters: Cache<Cluster>,
    pub servers: Cache<RancherServer>,
    pub registrations: Cache<RancherRegistration>,
    pub namespaces: Cache<Metadata>,
    secrets: OnDemand<SecretData>,
}

fn clusters() -> Watch {
    let kind =
        |version| Kind::namespaced(&format!("{}/{version}", capi::GROUP), "Cluster", "clusters");
    let fallbacks = capi::VERSIONS[1..].iter().copied().map(kind);
    fallbacks
        .fold(Watch::new(kind(capi::VERSIONS[0])), Watch::or)
        .shape(Cluster::trim_status)
        .keep(&[
            "/apiVersion",
            "/metadata/annotations",
            "/metadata/deletionTimestamp",
            "/metadata/finalizers",
            "/metadata/labels",
            "/spec/paused",
            "/status",
        ])
        .shape(|cluster| {
            if let Some(Value::Object(annotations)) = cluster.pointer_mut("/metadata/annotations") {
                annotations.retain(|key, _| ANNOTATIONS.contains(&key.as_str()));
            }
        })
}

impl Inputs {
    pub fn watch(kit: &Kit) -> Self {
        Self {
            clusters: kit.watch(clusters()),
            servers: kit.watch(Watch::of::<RancherServer>()),
            registrations: kit.watch(Watch::of::<RancherRegistration>()),
            namespaces: kit
                .watch(Watch::of::<Namespace>().metadata_only().keep(&["/metadata/labels"])),
            secrets: OnDemand::new(&kit.watch::<()>(Watch::of::<Secret>().revisions_only())),
        }
    }

    /// One Secret. Outside `--watch-namespace` it is watched by its name.
    pub async fn secret(
        &self,
        pass: &Pass,
        key: &Key,
    ) -> Result<Option<Arc<SecretData>>, Unreadable> {
        if pass.kit().watches_namespace(&key.namespace) {
            return self.secrets.get(pass, key).await;
        }
        let named = pass.watch("secret", Watch::of::<Secret>().named(key).keep(&["/data"])).await;
        Ok(named.get(pass, key)?.map(Arc::new))
    }

    /// The ID that Verrazzano recorded for the Clusters of this name.
    pub async fn verrazzano_record(
        &self,
        pass: &Pass,
        name: &str,
    ) -> Result<Option<String>, Unreadable> {
        // Where Verrazzano never ran, no right to read its Secrets is needed.
        if !self.namespaces.contains(pass, &Key::cluster(VERRAZZANO_NAMESPACE))? {
            return Ok(None);
        }
        let record = self
            .secret(pass, &Key::new(VERRAZZANO_NAMESPACE, format!("{name}-cluster-status")))
            .await?;
        Ok(record.and_then(|record| {
            Some(str::from_utf8(record.value("clusterId")?).ok()?.trim().to_owned())
        }))
    }

    /// Whether a Deployment exists and has a ready replica.
    pub async fn has_ready_replica(
        &self,
        pass: &Pass,
        deployment: &ObjectRef,
    ) -> Result<bool, Unreadable> {
        let key = Key::new(&deployment.namespace, &deployment.name);
        let watch = Watch::of::<Deployment>().named(&key).keep(&["/status/readyReplicas"]);
        let found: Option<Deployment> = pass.watch("awaited", watch).await.get(pass, &key)?;
        Ok(found.and_then(|found| found.status?.ready_replicas).is_some_and(|ready| ready > 0))
    }
}
