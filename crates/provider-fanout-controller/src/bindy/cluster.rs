//! Bind9Cluster: its generated instances, and the count of all that name it.

use std::collections::BTreeSet;
use std::rc::Rc;

use flotilla_api_types::bindy::{
    Bind9Cluster, Bind9ClusterSpec, Bind9ClusterStatus, Bind9Instance, Bind9InstanceSpec,
    Bind9InstanceStatus, CLUSTER_FINALIZER, INSTANCE_FINALIZER, Role,
};
use flotilla_api_types::condition::{self, READY};
use flotilla_controller_kit::object::label;
use flotilla_controller_kit::{Done, Failure, Metadata, Pass, Reconciler, Select, StatusOf, Write};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use super::names::{self, CLUSTER, COMPONENT, INSTANCE_INDEX, MANAGED_BY, PART_OF, ROLE};
use super::settings::check_cluster;
use super::{
    Bindy, MEMBERS, MOUNTS, drop_child_conditions, family, holds_zones, is_owned_by, of_instances,
    verdict,
};
use crate::engine::{Child, Family, Faults, Tally, is_orphaning, without_blocking};

/// The fields of a generated instance that are the cluster's even where it leaves them unset.
const HANDED_DOWN: &[&str] = &[
    "/spec/version",
    "/spec/image",
    "/spec/configMapRefs",
    "/spec/volumes",
    "/spec/volumeMounts",
    "/spec/bindcarConfig",
];

#[derive(Deserialize)]
struct Member {
    metadata: ObjectMeta,
    status: Option<Bind9InstanceStatus>,
}

pub struct Clusters(pub Rc<Bindy>);

impl Reconciler for Clusters {
    type Object = Bind9Cluster;
    type Status = Bind9ClusterStatus;
    const FINALIZER: Option<&'static str> = Some(CLUSTER_FINALIZER);

    async fn reconcile(
        &self,
        pass: &Pass,
        cluster: &Bind9Cluster,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure> {
        self.0.skip_if_terminating(pass)?;
        let (family, key) = (family(pass, status), pass.key());
        let mut faults = Faults::default();
        let checked = check_cluster(&key.name, &cluster.spec).map_err(Failure::from);
        if faults.note("", key, checked).is_some() {
            without_blocking(pass, self.generate(&family, &cluster.spec, &mut faults)).await;
            faults.note("ConfigMap", key, self.drop_shared_config(&family).await);
        }
        faults.settled(pass)?;

        let (mut tally, mut names) = (Tally::default(), Vec::new());
        let members = self.0.instances.heads.cast::<Member>();
        for (key, member) in members.each(pass, Select::Index(MEMBERS, &key.to_string()))? {
            let member = member.ok();
            if member.as_ref().is_none_or(|member| member.metadata.deletion_timestamp.is_none()) {
                let status = member.and_then(|member| member.status);
                tally.count(
                    status.is_some_and(|status| condition::is_true(&status.conditions, READY)),
                );
                names.push(key.name);
            }
        }
        drop_child_conditions(&mut status.conditions);
        (status.instance_count, status.ready_instances) = (Some(tally.total), Some(tally.ready));
        status.instances = names;
        verdict(pass, &faults)?;
        of_instances(tally)
    }

    async fn cleanup(
        &self,
        pass: &Pass,
        cluster: &Bind9Cluster,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<(), Failure> {
        if is_orphaning(&cluster.metadata) {
            return Ok(());
        }
        let family = family(pass, status);
        family.dissolve(&[&self.0.instances]).await?;
        self.drop_shared_config(&family).await
    }

    fn in_shard(&self, pass: &Pass, meta: &ObjectMeta) -> Result<bool, Failure> {
        self.0.serves(pass, meta)
    }
}

impl Clusters {
    /// An instance that holds zones is neither changed nor scaled away.
    async fn generate(&self, family: &Family<'_>, spec: &Bind9ClusterSpec, faults: &mut Faults) {
        let (shelf, cluster) = (&self.0.instances, family.pass.key());
        let Some(zoned) = faults.note("", cluster, self.0.zoned(family.pass, cluster)) else {
            return;
        };
        let mut kept: BTreeSet<String> = zoned.into_iter().map(|key| key.name).collect();
        for role in Role::ALL {
            for index in 0..spec.replicas(role) {
                let name = names::generated(&cluster.name, role, index);
                let placed = async {
                    let live = family.find(shelf, &name).await?;
                    if !live.as_ref().is_some_and(holds_zones) {
                        family
                            .put(shelf, generated(&cluster.name, spec, role, index), live)
                            .await?;
                    }
                    Ok(())
                };
                faults.note(&shelf.kind.kind, &family.key(&name), placed.await);
                kept.insert(name);
            }
        }
        family.sweep(shelf, |name| kept.contains(name), faults).await;
    }

    /// bindy gave a cluster's instances one ConfigMap with no owner. It goes once nothing mounts it.
    async fn drop_shared_config(&self, family: &Family<'_>) -> Result<(), Failure> {
        let (pass, maps) = (family.pass, &self.0.commons.config_maps);
        let key = family.key(&names::config_map(&family.owner.name));
        let Some(Metadata { metadata }) = maps.heads.get(pass, &key)? else { return Ok(()) };
        let is_shared = metadata.owner_references.is_none()
            && label(&metadata, COMPONENT) == Some("dns-cluster");
        if is_shared
            && !self.0.deployments.heads.any(pass, Select::Index(MOUNTS, &key.to_string()))?
        {
            pass.write(Write::delete_unchanged(&maps.kind, &metadata)).await?;
        }
        Ok(())
    }
}

fn generated(cluster: &str, spec: &Bind9ClusterSpec, role: Role, index: i32) -> Child {
    let mut labels = spec.role(role).and_then(|block| block.labels.clone()).unwrap_or_default();
    let ours = [
        (MANAGED_BY, "Bind9Cluster"),
        (CLUSTER, cluster),
        (ROLE, role.as_str()),
        (PART_OF, "bindy"),
    ];
    labels.extend(ours.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let metadata = json!({
        "name": names::generated(cluster, role, index),
        "labels": labels,
        "annotations": {INSTANCE_INDEX: index.to_string()},
        "finalizers": [INSTANCE_FINALIZER],
    });
    let spec = handed_down(cluster, spec, role, Bind9InstanceSpec::default());
    Child { object: json!({"metadata": metadata, "spec": spec}), exact: HANDED_DOWN }
}

/// A generated instance's spec, with the fields that users may set taken from `own`.
fn handed_down(
    cluster: &str,
    spec: &Bind9ClusterSpec,
    role: Role,
    own: Bind9InstanceSpec,
) -> Bind9InstanceSpec {
    Bind9InstanceSpec {
        cluster_ref: cluster.to_owned(),
        role,
        replicas: Some(1),
        version: spec.version.clone(),
        image: spec.image.clone(),
        config_map_refs: spec.config_map_refs.clone(),
        volumes: spec.volumes.clone(),
        volume_mounts: spec.volume_mounts.clone(),
        bindcar_config: spec.global.as_ref().and_then(|global| global.bindcar_config.clone()),
        ..own
    }
}

/// Whether the cluster generated this instance and is about to change something that shows in its pods.
pub fn will_change(cluster: &Bind9Cluster, instance: &Bind9Instance) -> bool {
    let (meta, own) = (&instance.metadata, &instance.spec);
    let is_as_generated = *own
        == handed_down(&own.cluster_ref, &cluster.spec, own.role, own.clone())
        && label(meta, MANAGED_BY) == Some("Bind9Cluster")
        && label(meta, ROLE) == Some(own.role.as_str());
    is_owned_by(meta, &cluster.metadata) && !is_as_generated
}
