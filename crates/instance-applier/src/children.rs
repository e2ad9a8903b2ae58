//! Reading and writing an instance's objects.

use std::pin::pin;
use std::time::Duration;

use flotilla_api_types::cosmo;
use flotilla_controller_kit::selector::is_dns_label;
use flotilla_controller_kit::{
    ApiError, Cache, Failure, Key, Kind, Kit, Pass, Select, Unreadable, Watch, Write,
};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::controller::reason;
use crate::live::Live;
use crate::model::{Instance, Scope};
use crate::object::{Identity, text};
use crate::{refusal, shadow};

/// A write that takes longer, as behind a slow admission webhook, stops holding up other instances.
const SLOW: Duration = Duration::from_secs(2);
/// How long a pass waits for a new cache. Then it ends and is woken later, so that a start holds few builds at once.
const FILLING: Duration = Duration::from_millis(100);

/// One pass's way to the objects. Reads are the controller's own; writes are made as the instance's account.
pub struct Children<'a> {
    pub pass: &'a Pass,
    user: Option<String>,
}

/// An object as its kind's cache holds it.
#[derive(Deserialize)]
pub struct Cached {
    metadata: Revision,
    live: Live,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Revision {
    resource_version: String,
}

impl From<Cached> for Live {
    fn from(cached: Cached) -> Self {
        Self { revision: cached.metadata.resource_version, ..cached.live }
    }
}

pub fn is_account_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|c| is_edge(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// The user to impersonate for an instance, if any.
fn user(instance: &Instance, default: Option<&str>) -> Result<Option<String>, String> {
    let name = instance.spec.common.service_account_name.as_str();
    let (namespace, name) = match instance.scope() {
        Scope::Namespaced if name.is_empty() => {
            (&instance.metadata.namespace, default.unwrap_or_default())
        }
        Scope::Namespaced => (&instance.metadata.namespace, name),
        Scope::Cluster if name.is_empty() != instance.spec.service_account_namespace.is_empty() => {
            return Err(
                "give both spec.serviceAccountName and spec.serviceAccountNamespace, or neither"
                    .into(),
            );
        }
        Scope::Cluster => (&instance.spec.service_account_namespace, name),
    };
    if name.is_empty() {
        Ok(None)
    } else if !is_account_name(name) {
        Err(format!("spec.serviceAccountName {name:?} cannot be the name of a ServiceAccount"))
    } else if !is_dns_label(namespace) {
        Err(format!("spec.serviceAccountNamespace {namespace:?} cannot be the name of a namespace"))
    } else {
        Ok(Some(format!("system:serviceaccount:{namespace}:{name}")))
    }
}

impl<'a> Children<'a> {
    pub fn new(
        pass: &'a Pass,
        instance: &Instance,
        default_account: Option<&str>,
    ) -> Result<Self, Failure> {
        let user = user(instance, default_account)
            .map_err(|problem| Failure::stall(reason::SYNC_FAILED, problem))?;
        Ok(Self { pass, user })
    }

    /// The objects of a kind that bear the instance label. All instances share the watch.
    pub fn cache(&self, kind: &Kind) -> Cache<Cached> {
        let keeps_whole = self.pass.kit().is_shadow();
        let labelled = cosmo::INSTANCE_LABEL.parse().unwrap_or_default();
        let watch = Watch::new(kind.clone()).labels(labelled).verbatim().managers(|_| true).shape(
            move |object| {
                let live = json!(Live::of(object));
                if keeps_whole {
                    shadow::trim(object);
                } else {
                    *object = json!({});
                }
                object["live"] = live;
            },
        );
        self.pass.watch_now("children", watch)
    }

    /// An object as the cache has it. One that is not there may still exist, without the label.
    pub async fn cached(&self, kind: &Kind, key: &Key) -> Result<Option<Live>, Unreadable> {
        let cache = self.cache(kind);
        let _ = tokio::time::timeout(FILLING, cache.settled()).await;
        Ok(cache.get(self.pass, key)?.map(Live::from))
    }

    /// An object as the server has it.
    pub async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Option<Value>, Failure> {
        self.pass.kit().api().get(kind, key).await.map_err(|error| {
            if error.is_not_found() {
                self.pass.doubt(kind);
                return Failure::stale(error.to_string());
            }
            refusal::of_own_call(error, kind)
        })
    }

    pub async fn write(&self, write: Write) -> Result<Value, ApiError> {
        let mut sending = pin!(self.pass.write(write.as_user(self.user.as_deref())));
        match tokio::time::timeout(SLOW, &mut sending).await {
            Ok(reply) => reply,
            Err(_) => self.pass.patiently(sending).await,
        }
    }

    /// What to report for a write that failed.
    pub fn failure(&self, error: ApiError, kind: &Kind) -> Failure {
        if self.user.is_some() { error.into() } else { refusal::of_own_call(error, kind) }
    }

    /// [`write`](Self::write), with its failure ready to report.
    pub async fn send(&self, kind: &Kind, write: Write) -> Result<Value, Failure> {
        self.write(write).await.map_err(|error| self.failure(error, kind))
    }
}

/// What HorizontalPodAutoscalers target.
pub struct Autoscalers(Cache<()>);

impl Autoscalers {
    const TARGET: &str = "target";

    pub fn watch(kit: &Kit) -> Self {
        let watch = Watch::of::<HorizontalPodAutoscaler>().keep(&["/spec/scaleTargetRef"]).index(
            Self::TARGET,
            |scaler| {
                let (target, namespace) =
                    (&scaler["spec"]["scaleTargetRef"], text(&scaler["metadata"]["namespace"]));
                let id = Identity::new(
                    text(&target["apiVersion"]),
                    text(&target["kind"]),
                    namespace,
                    text(&target["name"]),
                );
                vec![id.filing()]
            },
        );
        Self(kit.watch(watch))
    }

    pub fn target(&self, pass: &Pass, id: &Identity) -> Result<bool, Failure> {
        match self.0.any(pass, Select::Index(Self::TARGET, &id.filing())) {
            Err(Unreadable::NotServed { .. }) => Ok(false),
            answer => answer.map_err(refusal::unreadable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::tests::instance;

    #[test]
    fn an_account_is_always_one_of_a_known_namespace() {
        let account = |namespace: &str, spec: Value| {
            let mut instance = instance(spec);
            instance.metadata.namespace = namespace.into();
            user(&instance, Some("fallback")).map(Option::unwrap_or_default)
        };
        let both = json!({"serviceAccountName": "a", "serviceAccountNamespace": "other"});
        assert_eq!(account("ns", json!({})).unwrap(), "system:serviceaccount:ns:fallback");
        assert_eq!(account("ns", both.clone()).unwrap(), "system:serviceaccount:ns:a");
        assert_eq!(account("", both).unwrap(), "system:serviceaccount:other:a");
        assert_eq!(account("", json!({})).unwrap(), "");
        assert!(account("", json!({"serviceAccountName": "a"})).unwrap_err().contains("both"));
        assert!(account("", json!({"serviceAccountNamespace": "a"})).unwrap_err().contains("both"));
        assert!(
            account("ns", json!({"serviceAccountName": "other:a"}))
                .unwrap_err()
                .contains("cannot be")
        );
    }
}
