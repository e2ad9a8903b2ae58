//! What the controller watches: instances, templates, autoscalers, and each kind that a template holds.

mod jobs;
mod orphaning;
mod revisions;
mod templates;

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use flotilla_api_types::cosmo;
use flotilla_controller_kit::{Cache, Index, Key, Kind, Kit, Pass, Unreadable, Watch};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde::Deserialize;
use serde_json::{Value, json};

use self::jobs::SeenJobs;
use self::orphaning::Orphaning;
pub use self::revisions::{REVISION_OF, Revisions, StoredRevision};
pub use self::templates::{TemplateHead, Templates};
use crate::model::{Instance, Metadata, Scope};
use crate::object::{ExpiringJob, Identity, JOB, Live, Located, items, shadow, text};
use crate::restore_state::RestoreState;
use crate::revision::TemplateId;

/// Instances by the objects that they hold, or held before a restore.
const BY_OBJECT: Index<Located> = Index::new("object");
/// Instances by the template that they name.
pub const BY_TEMPLATE: Index<TemplateId> = Index::new("template");
/// Autoscalers by the object that they scale.
const BY_TARGET: Index<Identity> = Index::new("target");

/// The most bytes of variables, values and overrides that the cache holds for one instance.
const MAX_CACHED_VALUES: usize = 64 << 10;
/// How long a pass waits for a new cache. Then it ends and is requeued, so that a start holds few builds at once.
const FIRST_LIST_WAIT: Duration = Duration::from_millis(100);

pub struct Caches {
    pub templates: Templates,
    instances: [Cache<Instance>; 2],
    autoscalers: Cache<()>,
    pub orphaning: Orphaning,
    /// The watch of Jobs owns this, so it never outlives the watch that keeps it current.
    seen_jobs: RefCell<Weak<SeenJobs>>,
}

/// An object as its kind's cache holds it.
#[derive(Deserialize)]
pub struct CachedChild {
    metadata: Metadata,
    live: Live,
}

impl From<CachedChild> for Live {
    fn from(cached: CachedChild) -> Self {
        Self { revision: cached.metadata.resource_version, ..cached.live }
    }
}

impl Caches {
    pub fn watch(kit: &Kit) -> Self {
        let orphaning = Orphaning::default();
        let instances = Scope::BOTH.map(|scope| {
            let in_shard = kit.shard_test();
            let watch =
                orphaning.observe(kit.leave_out_other_shards(Watch::new(scope.instances())));
            // Another shard's instance is read only as a rival, or as a member of a rollout.
            let watch = watch.shape(move |instance| {
                trim_instance(instance, if in_shard(instance) { MAX_CACHED_VALUES } else { 0 });
            });
            let named = move |it: &Value| vec![template_of(scope, &it["spec"]["template"])];
            kit.watch(watch.index_as(BY_OBJECT, held_objects).index_by(BY_TEMPLATE, named))
        });
        let autoscalers = Watch::of::<HorizontalPodAutoscaler>()
            .keep(&["/spec/scaleTargetRef"])
            .index_by(BY_TARGET, scale_target);
        Self {
            templates: Templates::watch(kit),
            instances,
            autoscalers: kit.watch(autoscalers),
            orphaning,
            seen_jobs: RefCell::default(),
        }
    }

    pub fn instances(&self, scope: Scope) -> &Cache<Instance> {
        &self.instances[scope as usize]
    }

    /// The other instances that list the object. The pass runs again when one lets go of it.
    pub fn rivals(&self, pass: &Pass, id: &Located) -> Result<Vec<Instance>, Unreadable> {
        let mut rivals = Vec::new();
        for cache in &self.instances {
            let keys = match cache.by(BY_OBJECT, id).keys(pass) {
                Err(error) if error.is_not_served() => continue,
                keys => keys?,
            };
            for key in keys.iter().filter(|key| *key != pass.key()) {
                rivals.extend(cache.get(pass, key)?);
            }
        }
        Ok(rivals)
    }

    /// Whether a HorizontalPodAutoscaler targets the object.
    pub fn is_autoscaled(&self, pass: &Pass, id: &Identity) -> Result<bool, Unreadable> {
        match self.autoscalers.by(BY_TARGET, id).any(pass) {
            Err(error) if error.is_not_served() => Ok(false),
            answer => answer,
        }
    }

    /// The objects of a kind that bear the instance label. All instances share the watch.
    pub fn children(&self, pass: &Pass, kind: &Kind) -> Cache<CachedChild> {
        let keeps_whole = pass.kit().is_shadow();
        let seen_jobs = ((kind.group(), &*kind.kind) == JOB).then(|| self.seen_jobs());
        let summarize = move |object: &mut Value| {
            let live = Live::of(object);
            if let Some((seen, job)) = seen_jobs.as_ref().zip(live.job) {
                seen.record(&live.uid, job);
            }
            if keeps_whole {
                shadow::trim(object);
            } else {
                *object = json!({});
            }
            object["live"] = json!(live);
        };
        let labelled = cosmo::INSTANCE_LABEL.parse().unwrap_or_default();
        let watch = Watch::new(kind.clone()).labels(labelled).verbatim().managers(|_| true);
        let watch = self.leave_out_children(pass.kit(), watch);
        pass.watch_now("children", watch.shape(summarize))
    }

    /// Leaves out the objects whose label names another shard's instance.
    fn leave_out_children(&self, kit: &Kit, children: Watch) -> Watch {
        fn label(object: &Value) -> &str {
            text(&object["metadata"]["labels"][cosmo::INSTANCE_LABEL])
        }
        let children = kit.follow_shard(children, self.instances(Scope::Namespaced), |object| {
            Some(Key::new(text(&object["metadata"]["namespace"]), label(object)))
        });
        kit.follow_shard(children, self.instances(Scope::Cluster), |object| {
            Some(Key::cluster(label(object)))
        })
    }

    /// An object as the cache has it. One that is not there may still exist, without the label.
    pub async fn child(
        &self,
        pass: &Pass,
        kind: &Kind,
        key: &Key,
    ) -> Result<Option<Live>, Unreadable> {
        let cache = self.children(pass, kind);
        let _ = tokio::time::timeout(FIRST_LIST_WAIT, cache.settled()).await;
        Ok(cache.get(pass, key)?.map(Live::from))
    }

    /// The last state in which the watch showed the Job with this UID, even if it is gone now.
    pub fn last_seen_job(&self, uid: &str) -> Option<ExpiringJob> {
        self.seen_jobs.borrow().upgrade()?.get(uid)
    }

    fn seen_jobs(&self) -> Arc<SeenJobs> {
        let seen = self.seen_jobs.borrow().upgrade().unwrap_or_default();
        self.seen_jobs.replace(Arc::downgrade(&seen));
        seen
    }
}

/// The template that the `spec.template` of an instance of this scope names.
pub fn template_of(scope: Scope, reference: &Value) -> TemplateId {
    let is_cluster = reference["kind"] == Scope::Cluster.template_kind();
    let scope = if is_cluster { Scope::Cluster } else { scope };
    TemplateId { scope, name: text(&reference["name"]).into() }
}

/// Drops what a tenant can make large: others' annotations, and values that are better fetched for each build.
fn trim_instance(instance: &mut Value, max_values: usize) {
    if let Some(Value::Object(annotations)) = instance.pointer_mut("/metadata/annotations") {
        annotations
            .retain(|key, _| key.starts_with("flotilla.dev/") || key.starts_with(cosmo::GROUP));
    }
    let Some(Value::Object(spec)) = instance.get_mut("spec") else { return };
    let large = ["vars", "values", "override"];
    let size: usize = large.iter().filter_map(|name| spec.get(*name)).map(size).sum();
    if size > max_values {
        spec.retain(|name, _| !large.contains(&name.as_str()));
        instance["lacksValues"] = true.into();
    }
}

/// About as many bytes as the value has in JSON.
fn size(value: &Value) -> usize {
    8 + match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + size(value)).sum(),
        _ => text(value).len() + items(value).iter().map(size).sum::<usize>(),
    }
}

pub fn held_objects(instance: Instance) -> Vec<Located> {
    let state = RestoreState::of(&instance);
    let entries = instance.status.last_applied.iter();
    let held = entries.map(|entry| Identity::of_reference(&entry.object));
    let inherited = state.inherited(&instance).map(|object| Identity::of_reference(&object));
    let cluster = instance.cluster();
    held.chain(inherited).map(|id| id.in_cluster(cluster.clone())).collect()
}

pub fn scale_target(autoscaler: &Value) -> Vec<Identity> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    vec![Identity::new(
        text(&target["apiVersion"]),
        text(&target["kind"]),
        text(&autoscaler["metadata"]["namespace"]),
        text(&target["name"]),
    )]
}
