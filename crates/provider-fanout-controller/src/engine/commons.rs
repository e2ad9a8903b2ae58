//! The caches that both fronts read: namespaces, and everybody's Secrets and ConfigMaps without their data.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_controller_kit::{Cache, Key, Kind, Kit, Metadata, OnDemand, Pass, Unreadable, Watch};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::shelf::heads;

#[derive(Clone)]
pub struct Commons {
    namespaces: Cache<Metadata>,
    pub secrets: Store,
    pub config_maps: Store,
}

/// Secrets or ConfigMaps. Data is fetched only for those that a spec names.
#[derive(Clone)]
pub struct Store {
    pub kind: Kind,
    pub heads: Cache<Metadata>,
    contents: OnDemand<Content>,
}

/// What a Secret or ConfigMap holds, as the API spells it. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    #[serde(rename = "type")]
    pub type_: Option<String>,
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, String>,
}

/// Whether a namespace can take objects.
pub enum Standing {
    Open(Box<ObjectMeta>),
    /// It is being deleted, or `--watch-namespace` leaves it out.
    Skipped,
    Missing,
}

impl Commons {
    pub fn start(kit: &Kit) -> Self {
        let store = |kind: Kind| {
            let heads = kit.watch(heads(&kind));
            Store { kind, contents: OnDemand::new(&heads), heads }
        };
        let namespaces = Watch::of::<Namespace>().metadata_only();
        Self {
            namespaces: kit
                .watch(namespaces.keep(&["/metadata/labels", "/metadata/deletionTimestamp"])),
            secrets: store(Kind::of::<Secret>()),
            config_maps: store(Kind::of::<ConfigMap>()),
        }
    }

    pub fn standing(&self, pass: &Pass, namespace: &str) -> Result<Standing, Unreadable> {
        if !pass.kit().watches_namespace(namespace) {
            return Ok(Standing::Skipped);
        }
        Ok(match self.namespaces.get(pass, &Key::cluster(namespace))? {
            None => Standing::Missing,
            Some(Metadata { metadata }) if metadata.deletion_timestamp.is_some() => {
                Standing::Skipped
            }
            Some(Metadata { metadata }) => Standing::Open(Box::new(metadata)),
        })
    }

    pub fn is_open(&self, pass: &Pass, namespace: &str) -> Result<bool, Unreadable> {
        Ok(matches!(self.standing(pass, namespace)?, Standing::Open(_)))
    }

    /// The store of Secrets or of ConfigMaps, if `kind` is one of these.
    pub fn store(&self, api_version: &str, kind: &str) -> Option<&Store> {
        let stores = [&self.secrets, &self.config_maps];
        stores
            .into_iter()
            .find(|store| store.kind.api_version == api_version && store.kind.kind == kind)
    }
}

impl Store {
    /// One object's data. The pass runs again when the object comes, changes or goes.
    pub async fn content(
        &self,
        pass: &Pass,
        key: &Key,
    ) -> Result<Option<Arc<Content>>, Unreadable> {
        if pass.kit().watches_namespace(&key.namespace) {
            return self.contents.get(pass, key).await;
        }
        let watch =
            Watch::new(self.kind.clone()).named(key).keep(&["/type", "/data", "/binaryData"]);
        Ok(pass.watch::<Content>("source", watch).await.get(pass, key)?.map(Arc::new))
    }
}
