//! Keeping the objects of other shards' BIND servers out of a shard's memory.

use flotilla_controller_kit::object::metadata_of;
use flotilla_controller_kit::{Cache, Key, Kit, Metadata, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::engine::{ChildCache, ParentKind, controller, is_child_of_a};

/// Of another shard's instance that no cluster has generated, clusters and providers read no more of the spec than this.
const OF_OTHER_SHARDS: [&str; 2] = ["clusterRef", "role"];

/// Drops most of the spec of such instances.
pub fn trim_other_shards(kit: &Kit, instances: Watch) -> Watch {
    let in_shard = kit.shard_test();
    instances.shape(move |instance| {
        if !in_shard(instance)
            && !is_child_of_a(ParentKind::Bind9Cluster, instance)
            && let Some(Value::Object(spec)) = instance.get_mut("spec")
        {
            spec.retain(|name, _| OF_OTHER_SHARDS.contains(&name.as_str()));
        }
    })
}

/// The caches of the kinds that own an instance's children, from the nearest to the root.
#[derive(Clone)]
pub struct Owners([Cache<Metadata>; 3]);

impl Owners {
    pub fn new(instances: &ChildCache, clusters: &ChildCache, providers: &Cache<Metadata>) -> Self {
        Self([instances.heads.cast(), clusters.heads.cast(), providers.clone()])
    }

    /// Leaves out the children whose root owner is known to be another shard's.
    pub fn leave_out_children(&self, kit: &Kit, children: Watch) -> Watch {
        let shard = kit.options().watch_label_selector.clone().unwrap_or_default();
        let owners = self.clone();
        kit.leave_out(children, &self.0, move |child| {
            owners.root_of(&metadata_of(child)).is_some_and(|root| !shard.matches(&root))
        })
    }

    /// It is `None` for an object without such an owner, and if an owner cannot be read.
    fn root_of(&self, child: &ObjectMeta) -> Option<ObjectMeta> {
        let namespace = child.namespace.as_deref()?;
        let places = [
            (ParentKind::Bind9Instance, namespace),
            (ParentKind::Bind9Cluster, namespace),
            (ParentKind::ClusterBind9Provider, ""),
        ];
        let mut root = None;
        for ((kind, namespace), cache) in places.into_iter().zip(&self.0) {
            let owner = controller(root.as_ref().unwrap_or(child));
            if let Some(owner) = owner.filter(|owner| owner.kind == kind.as_str()) {
                root = Some(cache.metadata(None, &Key::new(namespace, &owner.name)).ok()??);
            }
        }
        root
    }
}
