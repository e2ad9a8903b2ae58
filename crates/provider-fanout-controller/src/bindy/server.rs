//! An instance's children, as they follow from its settings. The pod is in [`super::pod`].

use std::collections::BTreeMap;

use flotilla_api_types::bindy::Verbatim;
use flotilla_controller_kit::object::{label, sha256_hex};
use k8s_openapi::api::core::v1::ServiceSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::names::{self, COMPONENT, CONFIG_HASH, MANAGED_BY, PART_OF, ROLE, SERVICE_ACCOUNT};
use super::pod;
use super::settings::Settings;
use super::volumes::Cache;
use crate::named::conf::{self, DNS_PORT, NAMED_CONF, OPTIONS_FILE, RNDC_CONF};

/// Files by name.
pub type Files = BTreeMap<&'static str, String>;

pub struct Server<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    labels: Value,
}

impl<'a> Server<'a> {
    pub fn new(meta: &'a ObjectMeta, settings: &'a Settings) -> Self {
        let name = meta.name.as_deref().unwrap_or_default();
        let mut labels = json!({
            "app": "bind9",
            "instance": name,
            "app.kubernetes.io/name": "bind9",
            "app.kubernetes.io/instance": name,
            "app.kubernetes.io/managed-by": label(meta, MANAGED_BY).unwrap_or("Bind9Instance"),
            COMPONENT: "dns-server",
            PART_OF: "bindy",
        });
        if let Some(role) = label(meta, ROLE) {
            labels[ROLE] = role.into();
        }
        Self { name, settings, labels }
    }

    /// The name and labels of a child.
    pub fn metadata(&self, name: &str) -> Value {
        json!({"name": name, "labels": self.labels})
    }

    /// The generated files, for a key of this name.
    pub fn files(&self, key: &str) -> Files {
        let conf = &self.settings.conf;
        [
            (NAMED_CONF, conf.named_conf(key)),
            (OPTIONS_FILE, conf.options()),
            (RNDC_CONF, conf::rndc_conf(key)),
        ]
        .into()
    }

    pub fn config_map(&self, files: &Files) -> Value {
        json!({"metadata": self.metadata(&names::config_map(self.name)), "data": files})
    }

    /// The claim, if it is ours to create.
    pub fn claim(&self) -> Option<Value> {
        let Cache::Claim { name, spec: Some(spec) } = &self.settings.cache else { return None };
        Some(json!({"metadata": self.metadata(name), "spec": spec}))
    }

    /// A selector cannot be changed, and replacing the Deployment would stop the server.
    fn selector(&self, live: Option<&Value>) -> Value {
        live.map_or_else(
            || json!({"matchLabels": self.labels}),
            |live| live["spec"]["selector"].clone(),
        )
    }

    /// The Service, given the Deployment that is there.
    pub fn service(&self, deployment: Option<&Value>) -> Value {
        let port = |name, protocol| json!({"name": name, "port": 53, "targetPort": DNS_PORT, "protocol": protocol});
        let mut ports = vec![port("dns-tcp", "TCP"), port("dns-udp", "UDP")];
        let mut spec = json!({"type": "ClusterIP"});
        if let Some(sidecar) = &self.settings.sidecar {
            ports.push(json!({"name": "http", "port": 80, "targetPort": pod::api_port(sidecar), "protocol": "TCP"}));
            lay_over(&mut spec, &mut ports, sidecar.service_spec.as_ref());
        }
        lay_over(&mut spec, &mut ports, self.settings.service.spec.as_ref());
        spec["ports"] = ports.into();
        spec["selector"] = match self.selector(deployment)["matchLabels"].take() {
            Value::Null => self.labels.clone(),
            labels => labels,
        };
        let mut metadata = self.metadata(self.name);
        if let Some(annotations) = &self.settings.service.annotations {
            metadata["annotations"] = json!(annotations);
        }
        json!({"metadata": metadata, "spec": spec})
    }

    /// The Deployment, given every file that the pod mounts, the key included, and the controller's namespace.
    pub fn deployment(
        &self,
        replicas: i32,
        mounted: &Files,
        our_namespace: &str,
        live: Option<&Value>,
    ) -> Value {
        let selector = self.selector(live);
        let mut labels = self.labels.clone();
        if selector["matchLabels"].is_object() {
            json_patch::merge(&mut labels, &selector["matchLabels"]);
        }
        let template = json!({
            "metadata": {"labels": labels, "annotations": {CONFIG_HASH: sha256_hex(json!(mounted).to_string())}},
            "spec": pod::spec(self.name, self.settings, our_namespace),
        });
        let mut spec = json!({"replicas": replicas, "selector": selector, "template": template});
        if matches!(self.settings.cache, Cache::Claim { .. }) {
            // The null takes away what the server filled in for a rolling update.
            spec["strategy"] = json!({"type": "Recreate", "rollingUpdate": null});
        }
        json!({"metadata": self.metadata(self.name), "spec": spec})
    }
}

/// The account that all servers of a namespace share.
pub fn account() -> Value {
    let labels =
        json!({"app.kubernetes.io/name": "bind9", COMPONENT: "dns-server", PART_OF: "bindy"});
    json!({"metadata": {"name": SERVICE_ACCOUNT, "labels": labels}})
}

fn lay_over(spec: &mut Value, ports: &mut Vec<Value>, overlay: Option<&Verbatim<ServiceSpec>>) {
    let mut overlay = overlay.map(|overlay| overlay.fields.clone()).unwrap_or_default();
    for port in overlay.remove("ports").iter().filter_map(Value::as_array).flatten() {
        let place =
            ports.iter().position(|other| other["name"] == port["name"]).unwrap_or_else(|| {
                ports.push(json!({"protocol": "TCP"}));
                ports.len() - 1
            });
        json_patch::merge(&mut ports[place], port);
    }
    json_patch::merge(spec, &overlay.into());
}
