//! The ValidatingWebhookConfiguration that sends reviews to us.

use flotilla_api_types::discovery::GROUP;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use url::Host;

use super::{CONFIGURATION, PATH, SERVICE};
use crate::ocm::endpoints::BaseUrl;

/// Has OpenShift's service CA fill in `caBundle`.
const INJECT_ANNOTATION: &str = "service.beta.openshift.io/inject-cabundle";

/// How the API server reaches the webhook.
pub enum Route {
    /// Through its Service in this namespace.
    Service(String),
    Url(BaseUrl),
}

impl Route {
    /// The names that a certificate needs. The API server checks the first.
    pub fn hosts(&self) -> Vec<String> {
        match self {
            Self::Service(namespace) => ["svc", "svc.cluster.local"]
                .map(|domain| format!("{SERVICE}.{namespace}.{domain}"))
                .into(),
            Self::Url(base) => match base.url().host() {
                Some(Host::Ipv6(address)) => vec![address.to_string()],
                host => host.iter().map(Host::to_string).collect(),
            },
        }
    }

    fn client_config(&self) -> Value {
        match self {
            Self::Service(namespace) => {
                json!({"service": {"name": SERVICE, "namespace": namespace, "path": format!("/{PATH}"), "port": 443}})
            }
            Self::Url(base) => json!({"url": base.join([PATH]).as_str()}),
        }
    }
}

/// The merge patch that makes `live` right, unless it is; `live` is null if there is none. Without `authorities`,
/// `caBundle` is somebody else's to set. Fields that we have no opinion on, such as selectors, stay.
pub fn patch(live: &Value, route: &Route, authorities: Option<&[u8]>) -> Option<Value> {
    let stored = live["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|webhook| webhook["name"] == CONFIGURATION);
    let mut webhook = stored.cloned().unwrap_or_else(|| json!({"name": CONFIGURATION}));
    let mut client = route.client_config();
    if let Some(bundle) = authorities
        .map(|pem| json!(ByteString(pem.to_vec())))
        .or_else(|| webhook["clientConfig"].get("caBundle").cloned())
    {
        client["caBundle"] = bundle;
    }
    webhook["clientConfig"] = client;
    webhook["admissionReviewVersions"] = json!(["v1"]);
    webhook["failurePolicy"] = "Fail".into();
    webhook["sideEffects"] = "None".into();
    webhook["rules"] = json!([{
        "apiGroups": [GROUP],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["discoveredclusters"],
        "scope": "*",
    }]);
    let (webhooks, inject) = (json!([webhook]), json!(authorities.is_none().then_some("true")));
    let is_right = live["webhooks"] == webhooks
        && live["metadata"]["annotations"][INJECT_ANNOTATION] == inject;
    let annotations = if live.is_null() && inject.is_null() {
        json!({})
    } else {
        json!({INJECT_ANNOTATION: inject})
    };
    (!is_right).then(|| json!({"metadata": {"name": CONFIGURATION, "annotations": annotations}, "webhooks": webhooks}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_is_ours_or_left_alone_and_the_annotation_says_which() {
        let route = Route::Service("hub".into());
        let mut live = patch(&Value::Null, &route, Some(b"ours")).unwrap();
        live["webhooks"][0]["namespaceSelector"] = json!({"matchLabels": {"a": "b"}});
        assert_eq!(live["webhooks"][0]["clientConfig"]["service"]["namespace"], "hub");
        assert_eq!(patch(&live, &route, Some(b"ours")), None);

        let injected = patch(&live, &route, None).unwrap();
        assert_eq!(injected["webhooks"], live["webhooks"]);
        assert_eq!(injected["metadata"]["annotations"], json!({INJECT_ANNOTATION: "true"}));
        assert_eq!(patch(&injected, &route, None), None);
        assert_eq!(
            patch(&injected, &route, Some(b"ours")).unwrap()["metadata"]["annotations"],
            json!({INJECT_ANNOTATION: null})
        );
    }
}
