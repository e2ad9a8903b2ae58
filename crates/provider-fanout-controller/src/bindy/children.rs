//! Placing an instance's children, each as soon as all that it depends on is in order.

use std::time::Duration;

use flotilla_api_types::bindy::Bind9InstanceStatus;
use flotilla_controller_kit::object::text;
use flotilla_controller_kit::{Cache, Event, Failure, Key, Kind, Write, drift};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ServiceAccount};
use ring::rand::{self, SystemRandom};
use serde_json::Value;

use super::key::{GeneratedKey, KEY_NAME, decoded};
use super::server::{self, Files, Server};
use super::settings::{KeyPolicy, KeySource, UserFile};
use super::{Bindy, hold, names, pod};
use crate::engine::{CONFLICT, Family, Faults, SOURCE_NOT_FOUND, SYNC_FAILED, refusal};
use crate::named::conf::KEY_FILE;
use crate::named::{Invalid, key_file};

/// The key that the server is to use.
struct ControlKey {
    name: String,
    file: String,
}

/// The Deployment as it now is.
pub struct Placed {
    pub deployment: Value,
    pub is_held: bool,
}

/// One pass over an instance's children.
pub struct Work<'a> {
    pub bindy: &'a Bindy,
    pub family: Family<'a>,
    pub server: Server<'a>,
    pub faults: Faults,
}

impl Work<'_> {
    fn note<T>(&mut self, result: Result<T, Failure>) -> Option<T> {
        self.faults.note("", self.family.pass.key(), result)
    }

    /// Returns the Deployment, unless something that it depends on is amiss.
    pub async fn place(
        &mut self,
        replicas: i32,
        status: &mut Bind9InstanceStatus,
    ) -> Option<Placed> {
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
        let mounted = self.place_files(account.and(claim).is_some(), status).await;

        let live = self.family.find(&bindy.deployments, name).await;
        let live = self.note(live);
        let service = self.server.service(live.as_ref().and_then(Option::as_ref));
        let service = self.place_service(service).await;
        if service.as_ref().is_err_and(|failure| failure.reason == CONFLICT) {
            status.service_address = None;
        }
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

    /// The API server keeps a Service headless when an apply stops asking for that, and does not complain.
    async fn place_service(&self, mut wanted: Value) -> Result<Value, Failure> {
        let (family, shelf, name) = (&self.family, &self.bindy.services, self.server.name);
        let live = family.find(shelf, name).await?;
        let was_asked_headless = live.as_ref().is_some_and(|live| {
            let held = &drift::fields_of(live, family.managers.own)["f:spec"];
            live["spec"]["clusterIP"] == "None"
                && (held["f:clusterIP"].is_object() || held["f:clusterIPs"].is_object())
        });
        let spec = &wanted["spec"];
        if was_asked_headless && spec["clusterIP"].is_null() && spec["clusterIPs"].is_null() {
            wanted["metadata"]["namespace"] = family.namespace.into();
            let trial = Write::create(&shelf.kind, wanted.clone()).manager(family.managers.own);
            match family.pass.write(trial.dry_run()).await {
                Err(error) if error.code() != Some(409) => return Err(refusal(error)),
                _ => family.remove(shelf, name).await?,
            }
            let note =
                format!("Replacing Service {}, since it is no longer headless", family.key(name));
            family.pass.event(Event::normal(family.parent(), "Replaced", note));
            return family.place(shelf, wanted).await;
        }
        family.put(shelf, wanted.into(), live).await
    }

    /// Places the key and the ConfigMap, and returns all files that the pod mounts, if the Deployment can follow.
    async fn place_files(
        &mut self,
        has_account_and_claim: bool,
        status: &mut Bind9InstanceStatus,
    ) -> Option<Files> {
        let (bindy, name, settings) = (self.bindy, self.server.name, self.server.settings);
        let mut users = Some(Files::new());
        for user in &settings.user_files {
            let text = self.user_file(user).await;
            users = self.note(text).zip(users).map(|(text, mut files)| {
                files.insert(user.file, text);
                files
            });
        }
        let has_sources = self.check_sources(&pod::supplied_volumes(settings));
        let live = self.family.find(&bindy.config_maps, &names::config_map(name)).await;
        let live = self.note(live);
        // A server whose Deployment must stay keeps its key and its files too: the next pod would mount them under
        // the old template, and the running one would know only the old key.
        let is_stuck = !(has_account_and_claim && has_sources && users.is_some() && live.is_some())
            && matches!(self.family.find(&bindy.deployments, name).await, Ok(Some(_)));

        let key = match &settings.key {
            KeySource::Generated(policy) => self.generated_key(policy, is_stuck, status).await,
            KeySource::Given { secret, field } => {
                status.rndc_key_rotation = None;
                self.given_key(secret, field).await
            }
        };
        let (key, live) = (self.note(key)?, live?);
        let mut files = self.server.files(&key.name);
        if !is_stuck || live.is_none() {
            let wanted = self.server.config_map(&files).into();
            let placed = self.family.put(&bindy.config_maps, wanted, live).await;
            self.note(placed)?;
        }
        files.extend(users?);
        files.insert(KEY_FILE, key.file);
        (!is_stuck).then_some(files)
    }

    async fn generated_key(
        &self,
        policy: &KeyPolicy,
        is_stuck: bool,
        status: &mut Bind9InstanceStatus,
    ) -> Result<ControlKey, Failure> {
        let live = self.family.find(&self.bindy.secrets, &policy.secret).await?;
        let fresh = rand::generate(&SystemRandom::new()).map_err(|_| {
            Failure::retry(SYNC_FAILED, "The system gives no random numbers to make a key from")
        })?;
        let key = GeneratedKey::plan(policy, live.as_ref(), Timestamp::now(), fresh.expose());
        if !is_stuck || key.renewal.is_none() {
            self.store_key(&key, &policy.secret, live).await?;
            status.rndc_key_rotation = key.rotation();
        }
        Ok(ControlKey { name: KEY_NAME.to_owned(), file: key.file() })
    }

    async fn store_key(
        &self,
        key: &GeneratedKey,
        secret: &str,
        live: Option<Value>,
    ) -> Result<(), Failure> {
        let family = &self.family;
        if key.renewal.is_some() {
            // A server that was held from now on would keep the old key, which nobody has any more.
            let deployments = &self.bindy.deployments;
            let deployment = family.find(deployments, self.server.name).await.ok().flatten();
            if let Some((live, patch)) =
                deployment.as_ref().and_then(|live| Some((live, hold::forgo(live)?)))
            {
                family.amend(deployments, live, patch).await?;
            }
        }
        family.put(&self.bindy.secrets, key.secret(self.server.metadata(secret)), live).await?;
        if let Some(why) = key.renewal {
            let note =
                format!("Made a new key in Secret {secret}, since {why}; the server restarts");
            family.pass.event(Event::normal(family.parent(), "KeyRenewed", note));
        }
        if let Some(due) = key.due() {
            let left = due.duration_since(Timestamp::now());
            family.pass.again_after(Duration::try_from(left).unwrap_or_default());
        }
        Ok(())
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
    pub fn explain_volumes(&mut self, deployment: &Value) {
        // In shadow mode our own have only been planned.
        if !self.family.pass.kit().is_shadow() {
            self.check_sources(pod::volumes_of(deployment));
        }
    }

    /// Whether every source that these volumes need exists. Those that do not are noted.
    fn check_sources<'v>(&mut self, volumes: impl IntoIterator<Item = &'v Value>) -> bool {
        let bindy = self.bindy;
        let (maps, secrets) =
            (bindy.commons.config_maps.heads.cast(), bindy.commons.secrets.heads.cast());
        let caches =
            [("ConfigMap", &maps), ("Secret", &secrets), ("PersistentVolumeClaim", &bindy.claims)];
        let mut has_all = true;
        for volume in volumes {
            for (kind, cache) in caches {
                let source = pod::source_of(volume, kind);
                let Some((_, name)) = source.filter(|(source, _)| source["optional"] != true)
                else {
                    continue;
                };
                let key = self.family.key(name);
                let failure = match cache.contains(self.family.pass, &key) {
                    Ok(true) => continue,
                    Ok(false) => not_found(
                        &format!("The pod's volume {}", text(volume, "/name")),
                        format!("{kind} {key} does not exist"),
                    ),
                    Err(unreadable) => unreadable.into(),
                };
                self.faults.add(kind, &key, failure);
                has_all = false;
            }
        }
        has_all
    }
}

fn not_found(field: &str, what: String) -> Failure {
    Failure::stall(SOURCE_NOT_FOUND, format!("{field}: {what}"))
}
