//! Puts Fleet's settings into the ConfigMaps that hold them. Each object is watched by name, while a config names it.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_controller_kit::{Failure, Key, Kind, Pass, Select, Selector, Watch, Write};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::edit::{self, ServerConfig, ShapeError};
use super::endpoint;
use crate::names::{FLEET_NAMESPACE, SETTINGS_FAILED};
use crate::output;
use crate::policy::{Gates, Holder, Server};

const CA_KEY: &str = "ca.crt";

/// Sets the API server's address and CA, both or neither: agents could not use one without the other.
pub async fn server(pass: &Pass, server: &Server) -> Result<(), Failure> {
    let entry = Entry::read(pass, &Key::new(FLEET_NAMESPACE, "fleet-controller"), "config").await?;
    let config = ServerConfig::parse(&entry.text).map_err(|error| entry.misshapen(&error))?;
    let (url, holder) = match server {
        Server::Custom { url, ca } => (url.clone(), ca.clone()),
        Server::Local => {
            let url = local_url(pass, config.url().as_deref()).await?;
            (Some(url), Some(Holder::ConfigMap(Key::new("default", "kube-root-ca.crt"))))
        }
    };
    let ca = match holder {
        Some(holder) => Some(BASE64_STANDARD.encode(ca(pass, &holder).await?)),
        None => None,
    };
    entry.store(pass, config.edit(url.as_deref(), ca.as_deref())).await
}

pub async fn gates(pass: &Pass, key: &Key, gates: Gates) -> Result<(), Failure> {
    let entry = Entry::read(pass, key, "fleet").await?;
    entry.store(pass, edit::gates(&entry.text, gates)).await
}

fn failed(cause: impl Into<Failure>) -> Failure {
    cause.into().because(SETTINGS_FAILED)
}

/// One key of somebody else's ConfigMap.
struct Entry {
    map: ConfigMap,
    name: &'static str,
    text: String,
}

impl Entry {
    async fn read(pass: &Pass, key: &Key, name: &'static str) -> Result<Self, Failure> {
        let mut map = config_map(pass, key).await?;
        let text = map.data.take().and_then(|mut data| data.remove(name)).unwrap_or_default();
        Ok(Self { map, name, text })
    }

    fn misshapen(&self, error: &ShapeError) -> Failure {
        let key = Key::of(&self.map.metadata);
        Failure::stall(
            SETTINGS_FAILED,
            format!("key {} of ConfigMap {key} {error}, and is left as it is", self.name),
        )
    }

    async fn store(
        &self,
        pass: &Pass,
        edited: Result<Option<String>, ShapeError>,
    ) -> Result<(), Failure> {
        let Some(text) = edited.map_err(|error| self.misshapen(&error))? else { return Ok(()) };
        let (kind, meta) = (Kind::of::<ConfigMap>(), &self.map.metadata);
        if self.map.immutable == Some(true) {
            let key = Key::of(meta);
            return Err(Failure::stall(
                SETTINGS_FAILED,
                format!("ConfigMap {key} is immutable; replace it with one that is not"),
            ));
        }
        let write = Write::merge(&kind, &Key::of(meta), json!({"data": {self.name: text}}));
        pass.write(write.if_unchanged(meta)).await.map_err(failed)?;
        output::tell(pass, &kind, meta, "Updated");
        Ok(())
    }
}

async fn named<K: DeserializeOwned>(
    pass: &Pass,
    kind: Kind,
    key: &Key,
    kept: &'static [&str],
) -> Result<K, Failure> {
    let missing = Failure::wait(SETTINGS_FAILED, format!("{} {key} does not exist", kind.kind));
    let cache = pass.watch("settings", Watch::new(kind).named(key).keep(kept)).await;
    cache.get(pass, key).map_err(failed)?.ok_or(missing)
}

async fn config_map(pass: &Pass, key: &Key) -> Result<ConfigMap, Failure> {
    const KEPT: &[&str] = &[
        "/apiVersion",
        "/kind",
        "/immutable",
        "/data/config",
        "/data/fleet",
        "/data/ca.crt",
        "/binaryData/ca.crt",
    ];
    named(pass, Kind::of::<ConfigMap>(), key, KEPT).await
}

async fn ca(pass: &Pass, holder: &Holder) -> Result<Vec<u8>, Failure> {
    let (kind, key, text, binary) = match holder {
        Holder::ConfigMap(key) => {
            let map = config_map(pass, key).await?;
            ("ConfigMap", key, map.data, map.binary_data)
        }
        Holder::Secret(key) => {
            let secret: Secret =
                named(pass, Kind::of::<Secret>(), key, &["/apiVersion", "/kind", "/data/ca.crt"])
                    .await?;
            ("Secret", key, None, secret.data)
        }
    };
    let found = text.and_then(|mut data| data.remove(CA_KEY)).map(String::into_bytes);
    let found = found
        .or_else(|| Some(binary?.remove(CA_KEY)?.0))
        .filter(|pem| !pem.trim_ascii().is_empty());
    found.ok_or_else(|| {
        Failure::stall(SETTINGS_FAILED, format!("{kind} {key} has nothing under the key {CA_KEY}"))
    })
}

async fn local_url(pass: &Pass, current: Option<&str>) -> Result<String, Failure> {
    let match_labels =
        Some([("kubernetes.io/service-name".to_owned(), "kubernetes".to_owned())].into());
    let of_service = Selector::new(&LabelSelector { match_labels, ..LabelSelector::default() })
        .map_err(|error| Failure::stall(SETTINGS_FAILED, error.to_string()))?;
    let cache = pass
        .watch("settings", Watch::of::<EndpointSlice>().namespace("default").labels(of_service))
        .await;
    let slices: Vec<EndpointSlice> = cache.list(pass, Select::All).map_err(failed)?;
    endpoint::choose(&slices, current).ok_or_else(|| {
        Failure::wait(SETTINGS_FAILED, "Service default/kubernetes has no ready endpoint")
    })
}
