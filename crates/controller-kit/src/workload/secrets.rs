//! The Secrets in which Cluster API keeps its Clusters' kubeconfigs.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use crate::base::{Key, Kind};
use crate::cache::Unreadable;
use crate::client::{Api, ApiError};
use crate::reconcile::{Cache, OnDemand, Pass};

/// The largest kubeconfig that stays in memory between passes. Real ones have under 10 KiB.
const KEPT: usize = 16 << 10;

/// The Secret that holds the kubeconfig of the Cluster with this key.
pub fn kubeconfig_key(cluster: &Key) -> Key {
    Key::new(&cluster.namespace, format!("{}-kubeconfig", cluster.name))
}

/// The key of the Cluster whose kubeconfig a Secret with this key would hold.
pub fn cluster_of_kubeconfig(secret: &Key) -> Option<Key> {
    Some(Key::new(&secret.namespace, secret.name.strip_suffix("-kubeconfig")?))
}

#[derive(Deserialize)]
struct KubeconfigSecret {
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    value: Option<ByteString>,
}

impl KubeconfigSecret {
    fn kubeconfig(self) -> Option<Vec<u8>> {
        self.data.value.map(|value| value.0).filter(|value| !value.is_empty())
    }
}

/// What is kept of such a Secret. Tenants write these, so a large one is fetched for each use.
#[derive(Deserialize)]
#[serde(from = "KubeconfigSecret")]
enum Kept {
    Small(Option<Vec<u8>>),
    Large,
}

impl From<KubeconfigSecret> for Kept {
    fn from(secret: KubeconfigSecret) -> Self {
        match secret.kubeconfig() {
            Some(value) if value.len() > KEPT => Self::Large,
            value => Self::Small(value),
        }
    }
}

/// The kubeconfigs that are in use, each fetched once for each revision of its Secret.
#[derive(Clone)]
pub struct Kubeconfigs(OnDemand<Kept>);

impl Kubeconfigs {
    /// `revisions` is a cache of Secrets that wakes at [every change](crate::Watch::every_change).
    pub fn new<M>(revisions: &Cache<M>) -> Self {
        Self(OnDemand::new(revisions))
    }

    /// The kubeconfig in a Secret, unchecked. The pass runs again when that Secret comes, changes or goes.
    pub async fn get(&self, pass: &Pass, secret: &Key) -> Result<Option<Vec<u8>>, Unreadable> {
        Ok(match self.0.get(pass, secret).await?.as_deref() {
            None => None,
            Some(Kept::Small(value)) => value.clone(),
            Some(Kept::Large) => Self::fetch(pass.kit().api(), secret).await?,
        })
    }

    /// The kubeconfig in a Secret, unchecked, as the server has it.
    pub async fn fetch(api: &Api, secret: &Key) -> Result<Option<Vec<u8>>, ApiError> {
        let found = api.get::<KubeconfigSecret>(&Kind::of::<Secret>(), secret).await?;
        Ok(found.and_then(KubeconfigSecret::kubeconfig))
    }
}
