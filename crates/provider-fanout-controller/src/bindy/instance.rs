//! Bind9Instance: a server's children, each placed as soon as all that it depends on is in order.

use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::bindy::{
    Bind9Cluster, Bind9Instance, Bind9InstanceStatus, ClusterReference, INSTANCE_FINALIZER,
};
use flotilla_api_types::condition::{self, Condition, READY};
use flotilla_controller_kit::object::annotation;
use flotilla_controller_kit::{
    Cache, Done, Event, Failure, Key, Kind, Pass, Reconciler, StatusOf, Write,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ring::rand::{self, SystemRandom};
use serde_json::Value;

use super::inherit::Layers;
use super::key::{GeneratedKey, KEY_NAME, decoded};
use super::names::{self, ACCEPT_ZONE_LOSS, HELD_AT};
use super::server::{self, Files, Server};
use super::settings::{KeyPolicy, KeySource, Settings, UserFile};
use super::volumes::Cache as CacheVolume;
use super::{Bindy, drop_child_conditions, family, hold, pod, verdict};
use crate::engine::{
    Family, Faults, SOURCE_NOT_FOUND, SYNC_FAILED, Tally, is_orphaning, refusal, without_blocking,
};
use crate::named::conf::KEY_FILE;
use crate::named::{Invalid, key_file};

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
        // A copy is usually a moment away, and saying so would cost each new instance a write.
        let early = Failure::stale(&missing);
        let is_reported =
            status.stored_condition(READY).is_some_and(|ready| ready.reason == CLUSTER_NOT_FOUND);
        if !is_reported && !pass.should_report(&early) {
            return Err(early);
        }
        Err(Failure::wait(
            CLUSTER_NOT_FOUND,
            format!("{missing} yet; see the status of ClusterBind9Provider {name}"),
        ))
    }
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

/// The key that the server is to use.
struct ControlKey {
    name: String,
    file: String,
}

struct Placed {
    deployment: Value,
    is_held: bool,
}

/// One pass over an instance's children.
struct Work<'a> {
    bindy: &'a Bindy,
    family: Family<'a>,
    server: Server<'a>,
    faults: Faults,
}

impl Work<'_> {
    fn note<T>(&mut self, result: Result<T, Failure>) -> Option<T> {
        self.faults.note("", self.family.pass.key(), result)
    }

    async fn place(&mut self, replicas: i32, status: &mut Bind9InstanceStatus) -> Option<Placed> {
        let (bindy, name, settings) = (self.bindy, self.server.name, self.server.settings);
        let account = self
            .create_if_missing(
                &bindy.accounts,
                Kind::of::<ServiceAccount>(),
                Some(server::account()),
            )
            .await;
        let claim = self
            .create_if_missing(
                &bindy.claims,
                Kind::of::<PersistentVolumeClaim>(),
                self.server.claim(),
            )
            .await;
        let (account, claim) = (self.note(account), self.note(claim));
        let mounted = self.place_files(status).await;

        let live = self.family.find(&bindy.deployments, name).await;
        let live = self.note(live);
        let service = self.server.service(live.as_ref().and_then(Option::as_ref));
        let service = self.family.place(&bindy.services, service).await;
        if let Some(service) = self.note(service) {
            let address =
                service["spec"]["clusterIP"].as_str().filter(|address| *address != "None");
            status.service_address = address.map(str::to_owned);
        }

        let (live, mounted, (), ()) = (live?, mounted?, account?, claim?);
        let wanted = self.server.deployment(
            replicas,
            &mounted,
            self.family.pass.kit().namespace(),
            live.as_ref(),
        );
        let (wanted, is_held) = hold::plan(wanted, live.as_ref());
        let deployment = self.family.put(&bindy.deployments, wanted, live).await;
        let deployment = self.note(deployment)?;

        let config_map = names::config_map(name);
        for (shelf, wanted) in [
            (&bindy.services, name),
            (&bindy.deployments, name),
            (&bindy.config_maps, &config_map),
            (&bindy.secrets, settings.key.secret()),
        ] {
            let keep = |name: &str| {
                name == wanted
                    || pod::mounted(&deployment, &shelf.kind.kind).any(|used| used == name)
            };
            self.family.sweep(shelf, keep, &mut self.faults).await;
        }
        Some(Placed { deployment, is_held })
    }

    /// Places the key and the ConfigMap, and returns all files that the pod mounts, if all are in order.
    async fn place_files(&mut self, status: &mut Bind9InstanceStatus) -> Option<Files> {
        let settings = self.server.settings;
        let mut users = Some(Files::new());
        for user in &settings.user_files {
            let text = self.user_file(user).await;
            users = self.note(text).zip(users).map(|(text, mut files)| {
                files.insert(user.file, text);
                files
            });
        }
        let key = match &settings.key {
            KeySource::Generated(policy) => self.generated_key(policy, status).await,
            KeySource::Given { secret, field } => {
                status.rndc_key_rotation = None;
                self.given_key(secret, field).await
            }
        };
        let key = self.note(key)?;
        let mut files = self.server.files(&key.name);
        let placed =
            self.family.place(&self.bindy.config_maps, self.server.config_map(&files)).await;
        self.note(placed)?;
        files.extend(users?);
        files.insert(KEY_FILE, key.file);
        Some(files)
    }

    async fn generated_key(
        &self,
        policy: &KeyPolicy,
        status: &mut Bind9InstanceStatus,
    ) -> Result<ControlKey, Failure> {
        let (family, shelf, now) = (&self.family, &self.bindy.secrets, Timestamp::now());
        let live = family.find(shelf, &policy.secret).await?;
        let fresh = rand::generate(&SystemRandom::new()).map_err(|_| {
            Failure::retry(SYNC_FAILED, "The system gives no random numbers to make a key from")
        })?;
        let key = GeneratedKey::plan(policy, live.as_ref(), now, fresh.expose());
        family.put(shelf, key.secret(self.server.metadata(&policy.secret)), live).await?;
        if let Some(why) = key.renewal {
            let note = format!(
                "Made a new key in Secret {}, since {why}; the server restarts",
                policy.secret
            );
            family.pass.event(Event::normal(family.parent(), "KeyRenewed", note));
        }
        if let Some(due) = key.due() {
            family
                .pass
                .again_after(Duration::try_from(due.duration_since(now)).unwrap_or_default());
        }
        status.rndc_key_rotation = key.rotation();
        Ok(ControlKey { name: KEY_NAME.to_owned(), file: key.file() })
    }

    async fn given_key(&self, secret: &str, field: &str) -> Result<ControlKey, Failure> {
        let key = self.family.key(secret);
        let content = self.bindy.commons.secrets.content(self.family.pass, &key).await?;
        let content =
            content.ok_or_else(|| not_found(field, format!("Secret {key} does not exist")))?;
        let entry = content.data.get(KEY_FILE);
        let entry = entry
            .ok_or_else(|| not_found(field, format!("Secret {key} has no entry {KEY_FILE}")))?;
        let file = decoded(entry).unwrap_or_default();
        let name = key_file::key_name(&file)
            .map_err(|why| Invalid::new(field, format!("{KEY_FILE} in Secret {key} {why}")))?;
        Ok(ControlKey { name: name.to_owned(), file })
    }

    async fn user_file(
        &self,
        UserFile { file, config_map, field, .. }: &UserFile,
    ) -> Result<String, Failure> {
        let key = self.family.key(config_map);
        let content = self.bindy.commons.config_maps.content(self.family.pass, &key).await?;
        let content =
            content.ok_or_else(|| not_found(field, format!("ConfigMap {key} does not exist")))?;
        let text = content.data.get(*file).or_else(|| content.binary_data.get(*file));
        text.cloned()
            .ok_or_else(|| not_found(field, format!("ConfigMap {key} has no entry {file}")))
    }

    /// Creates an object that has no owner, and that is never changed or deleted.
    async fn create_if_missing(
        &self,
        cache: &Cache<()>,
        kind: Kind,
        object: Option<Value>,
    ) -> Result<(), Failure> {
        let (family, Some(mut object)) = (&self.family, object) else { return Ok(()) };
        object["metadata"]["namespace"] = family.namespace.into();
        if cache.contains(family.pass, &Key::of_json(&object))? {
            return Ok(());
        }
        match family.pass.write(Write::create(&kind, object).manager(family.managers.own)).await {
            Err(error) if !error.is_stale() => Err(refusal(error)),
            _ => Ok(()),
        }
    }

    /// The kubelet waits for a volume's source by itself. This says which one keeps pods from starting.
    fn explain_volumes(&mut self, deployment: &Value) {
        let (bindy, pass) = (self.bindy, self.family.pass);
        // In shadow mode our own have only been planned.
        if pass.kit().is_shadow() {
            return;
        }
        let (maps, secrets) =
            (bindy.commons.config_maps.heads.cast(), bindy.commons.secrets.heads.cast());
        for (kind, cache) in
            [("ConfigMap", &maps), ("Secret", &secrets), ("PersistentVolumeClaim", &bindy.claims)]
        {
            for volume in pod::volumes_of(deployment) {
                let Some((source, name)) = pod::source_of(volume, kind) else { continue };
                let key = self.family.key(name);
                if source["optional"] != true && matches!(cache.contains(pass, &key), Ok(false)) {
                    let field =
                        format!("The pod's volume {}", volume["name"].as_str().unwrap_or_default());
                    self.faults.add(
                        kind,
                        &key,
                        not_found(&field, format!("{kind} {key} does not exist")),
                    );
                }
            }
        }
    }
}

fn not_found(field: &str, what: String) -> Failure {
    Failure::stall(SOURCE_NOT_FOUND, format!("{field}: {what}"))
}
