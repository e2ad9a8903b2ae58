//! What is read from the management cluster, and how little of it is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api_types::capi::{self, Cluster};
use flotilla_api_types::rancher::{GROUP, ObjectRef, RancherRegistration};
use flotilla_api_types::rancher_server::RancherServer;
use flotilla_controller_kit::object::{PAUSED, RECONCILE_AT, text};
use flotilla_controller_kit::workload::{self, Kubeconfigs};
use flotilla_controller_kit::{
    Cache, Index, Key, Kit, Metadata, OnDemand, Pass, Unreadable, Watch,
};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use serde::Deserialize;
use serde_json::Value;

use crate::names::VERRAZZANO_NAMESPACE;

const BY_UID: Index<str> = Index::new("uid");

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
pub struct Caches {
    pub clusters: Cache<Cluster>,
    pub servers: Cache<RancherServer>,
    pub registrations: Cache<RancherRegistration>,
    pub namespaces: Cache<Metadata>,
    pub kubeconfigs: Kubeconfigs,
    secrets: OnDemand<SecretData>,
}

fn is_read(annotation: &str) -> bool {
    [capi::PAUSED_ANNOTATION, capi::RANCHER_OWNER_ANNOTATION, PAUSED, RECONCILE_AT]
        .contains(&annotation)
        || annotation.split_once('/').is_some_and(|(prefix, _)| prefix == GROUP)
}

fn clusters() -> Watch {
    workload::clusters()
        .keep(&[
            "/apiVersion",
            "/metadata/annotations",
            "/metadata/deletionTimestamp",
            "/metadata/finalizers",
            "/metadata/labels",
            "/metadata/ownerReferences",
            "/spec/paused",
            "/status",
        ])
        .shape(|cluster| {
            if let Some(Value::Object(annotations)) = cluster.pointer_mut("/metadata/annotations") {
                annotations.retain(|key, _| is_read(key));
            }
        })
        .index_by(BY_UID, |cluster: &Value| vec![text(cluster, "/metadata/uid").to_owned()])
}

impl Caches {
    pub fn watch(kit: &Kit) -> Self {
        // Of another shard's Cluster only the UID is read, to tell whose mark an entry bears.
        let clusters =
            kit.watch(kit.leave_out_other_shards(kit.keep_of_other_shards(clusters(), &[])));
        let secrets = kit.follow_shard(Watch::of::<Secret>().revisions_only(), &clusters, |it| {
            workload::cluster_of_kubeconfig(&Key::of_json(it))
        });
        let secret_revisions = kit.watch::<()>(secrets);
        let registrations = kit.follow_shard(Watch::of::<RancherRegistration>(), &clusters, |it| {
            Some(Key::of_json(it))
        });
        Self {
            clusters,
            servers: kit.watch(Watch::of::<RancherServer>()),
            registrations: kit.watch(registrations),
            namespaces: kit
                .watch(Watch::of::<Namespace>().metadata_only().keep(&["/metadata/labels"])),
            secrets: OnDemand::new(&secret_revisions),
            kubeconfigs: Kubeconfigs::new(&secret_revisions),
        }
    }

    /// Whether a Cluster has this UID, in any shard and be it undecodable.
    pub fn has_cluster(&self, pass: &Pass, uid: &str) -> Result<bool, Unreadable> {
        for key in self.clusters.undecodable(pass)? {
            let meta = self.clusters.metadata(pass, &key)?;
            if meta.is_some_and(|meta| meta.uid.as_deref() == Some(uid)) {
                return Ok(true);
            }
        }
        self.clusters.by(BY_UID, uid).any(pass)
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
