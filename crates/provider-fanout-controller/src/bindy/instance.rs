//! Bind9Instance: what it inherits, whether it may be touched, and its status.

use std::rc::Rc;

use flotilla_api_types::bindy::{
    Bind9Cluster, Bind9Instance, Bind9InstanceStatus, ClusterReference, INSTANCE_FINALIZER,
};
use flotilla_api_types::condition::{self, Condition, READY};
use flotilla_controller_kit::object::annotation;
use flotilla_controller_kit::{Done, Failure, Key, Kind, Pass, Reconciler, StatusOf};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::children::{Placed, Work};
use super::cluster::will_change;
use super::inherit::Layers;
use super::names::{ACCEPT_ZONE_LOSS, HELD_AT};
use super::server::Server;
use super::settings::Settings;
use super::volumes::Cache as CacheVolume;
use super::{Bindy, drop_child_conditions, family, pod, verdict};
use crate::engine::{Family, Faults, Tally, is_applied_by, is_orphaning, without_blocking};

const CLUSTER_NOT_FOUND: &str = "ClusterNotFound";

pub struct Instances(pub Rc<Bindy>);

impl Reconciler for Instances {
    type Object = Bind9Instance;
    type Status = Bind9InstanceStatus;
    const FINALIZER: Option<&'static str> = Some(INSTANCE_FINALIZER);

    async fn reconcile(
        &self,
        pass: &Pass,
        instance: &Bind9Instance,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure> {
        self.0.skip_if_terminating(pass)?;
        let family = family(pass, status);
        let cluster = match self.cluster(&family, &instance.spec.cluster_ref, status) {
            Err(failure) if failure.is_transient() => return Err(failure),
            cluster => cluster,
        };
        let parent = cluster.as_ref().ok().and_then(Option::as_ref);
        let layers = Layers::of(&instance.spec, parent.map(|cluster| &cluster.spec));
        report_inheritance(status, instance, parent, layers);
        if !status.zones.is_empty()
            && annotation(&instance.metadata, ACCEPT_ZONE_LOSS) != Some("true")
        {
            let message = format!(
                "bindy has loaded zones into this server, and nothing would load them again after a restart; it is \
                 left untouched until it is annotated {ACCEPT_ZONE_LOSS}=true"
            );
            return Err(Failure::stall("ZonesUnmanaged", message).announced());
        }
        cluster.as_ref().map_err(Failure::clone)?;
        if let Some(cluster) = parent
            && self.is_too_early(&family, instance, cluster).await?
        {
            let message = format!(
                "The server is taken over once Bind9Cluster {} and this instance are as their owners want them",
                family.key(&instance.spec.cluster_ref)
            );
            return Err(if_it_lasts(pass, status, Failure::wait("Progressing", message)));
        }

        let settings = Settings::resolve(&pass.key().name, layers)?;
        let server = Server::new(&instance.metadata, &settings);
        let replicas = instance.spec.replicas.unwrap_or(1);
        let mut work = Work { bindy: &self.0, family, server, faults: Faults::default() };
        let placed = without_blocking(pass, Box::pin(work.place(replicas, status))).await;

        let remark = remark(placed.as_ref(), &settings);
        let ready = placed
            .as_ref()
            .and_then(|placed| placed.deployment["status"]["readyReplicas"].as_i64());
        let tally = Tally {
            ready: ready.and_then(|ready| ready.try_into().ok()).unwrap_or(0),
            total: replicas,
        };
        if let Some(placed) = placed.filter(|_| tally.ready < tally.total) {
            work.explain_volumes(&placed.deployment);
        }
        verdict(pass, &work.faults).map_err(|mut failure| {
            failure.message += &remark;
            failure
        })?;
        tally.outcome(
            "pods",
            &remark,
            Done::not_ready("NoChildren", format!("No pods are asked for{remark}")),
        )
    }

    async fn cleanup(
        &self,
        pass: &Pass,
        instance: &Bind9Instance,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<(), Failure> {
        if is_orphaning(&instance.metadata) {
            return Ok(());
        }
        let Bindy { services, deployments, config_maps, secrets, .. } = &*self.0;
        family(pass, status).dissolve(&[services, deployments, config_maps, secrets]).await
    }

    fn in_shard(&self, pass: &Pass, meta: &ObjectMeta) -> Result<bool, Failure> {
        self.0.serves(pass, meta)
    }
}

impl Instances {
    fn cluster(
        &self,
        family: &Family<'_>,
        name: &str,
        status: &StatusOf<Bind9InstanceStatus>,
    ) -> Result<Option<Bind9Cluster>, Failure> {
        let (pass, key) = (family.pass, family.key(name));
        if name.is_empty() {
            return Ok(None);
        }
        if let Some(cluster) = self.0.clusters.heads.get_as(pass, &key)? {
            return Ok(Some(cluster));
        }
        let missing = format!("Bind9Cluster {key} does not exist");
        if !self.0.copies.providers().contains(pass, &Key::cluster(name))? {
            let message = format!(
                "{missing}; create it or a ClusterBind9Provider of that name, or change spec.clusterRef"
            );
            return Err(Failure::stall(CLUSTER_NOT_FOUND, message).announced());
        }
        let message = format!("{missing} yet; see the status of ClusterBind9Provider {name}");
        Err(if_it_lasts(pass, status, Failure::wait(CLUSTER_NOT_FOUND, message)))
    }

    /// Whether the server has yet to be taken over, and its settings are about to be put right. bindy lets copies and
    /// generated instances drift; to take over first would make their repair restart the server.
    async fn is_too_early(
        &self,
        family: &Family<'_>,
        instance: &Bind9Instance,
        cluster: &Bind9Cluster,
    ) -> Result<bool, Failure> {
        let live = family.find(&self.0.deployments, &family.owner.name).await.ok().flatten();
        if live.is_none_or(|live| is_applied_by(&live, family.managers)) {
            return Ok(false);
        }
        let provider =
            self.0.providers.get(family.pass, &Key::cluster(&instance.spec.cluster_ref))?;
        Ok(will_change(cluster, instance)
            || provider.is_some_and(|provider| provider.will_change(cluster)))
    }
}

/// Keeps quiet for some seconds about what a parent's pass is about to mend. Saying so would cost each instance a write.
fn if_it_lasts(pass: &Pass, status: &StatusOf<Bind9InstanceStatus>, failure: Failure) -> Failure {
    let early = Failure::stale(&failure.message);
    let is_reported =
        status.stored_condition(READY).is_some_and(|ready| ready.reason == failure.reason);
    if is_reported || pass.should_report(&early) { failure } else { early }
}

fn report_inheritance(
    status: &mut Bind9InstanceStatus,
    instance: &Bind9Instance,
    cluster: Option<&Bind9Cluster>,
    layers: Layers<'_>,
) {
    let kind = Kind::of::<Bind9Cluster>();
    status.observed_parent_generation = cluster.and_then(|cluster| cluster.metadata.generation);
    status.cluster_ref = cluster.map(|_| ClusterReference {
        api_version: kind.api_version,
        kind: kind.kind,
        name: instance.spec.cluster_ref.clone(),
        namespace: instance.metadata.namespace.clone(),
    });
    let (all, reason, message) = match layers.ignored().join(", ") {
        none if none.is_empty() => {
            (true, "AllHonoured", "Every field that is set is acted on".to_owned())
        }
        fields => (false, "FieldsIgnored", format!("Stored, but not acted on: {fields}")),
    };
    drop_child_conditions(&mut status.conditions);
    let honoured = Condition::new("FieldsHonoured", all, reason, message);
    condition::set(
        &mut status.conditions,
        honoured,
        instance.metadata.generation,
        Timestamp::now(),
    );
}

/// What `Ready` says besides its count.
fn remark(placed: Option<&Placed>, settings: &Settings) -> String {
    let mut remark = String::new();
    if placed.is_some_and(|placed| placed.is_held) {
        remark += &format!(
            ". The pod template is held as it was taken over, until the wanted one changes or you edit the Deployment's \
             annotation {HELD_AT}"
        );
    }
    let is_fleeting = |volume: &Value| volume["name"] == "cache" && volume["emptyDir"].is_object();
    let by_settings = matches!(settings.cache, CacheVolume::EmptyDir(_));
    if placed.map_or(by_settings, |placed| pod::volumes_of(&placed.deployment).any(is_fleeting)) {
        remark += ". Added zones are kept in an emptyDir, so a restart or key rotation erases them; see spec.storage";
    }
    remark
}
