//! Creates what an import lacks. The kinds involved are watched only while some import is under way.

use flotilla_api_types::discovery::DiscoveredCluster;
use flotilla_api_types::hub::{self, ClusterManagementAddOn};
use flotilla_controller_kit::{
    Cache, Failure, Key, Kind, Metadata, Pass, Unreadable, Watch, Write,
};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use serde_json::Value;

use super::manifests::{self, HOSTED_ADD_ONS, IMPORT_SECRET};
use super::rules::{self, Flavour};
use crate::caches::{Caches, kind, or_none};
use crate::ocm::credential::Credential;

const FAILED: &str = "ImportFailed";
const CONFLICT: &str = "NameConflict";

/// The import of one cluster under one name.
pub struct Import<'a> {
    pub pass: &'a Pass,
    pub caches: &'a Caches,
    pub cluster: &'a DiscoveredCluster,
    pub name: &'a str,
    pub has_managed_cluster: bool,
}

fn failed(message: String) -> Failure {
    Failure::retry(FAILED, message)
}

impl Import<'_> {
    /// Fails as `NameConflict` or `ImportFailed`.
    pub async fn run(self) -> Result<(), Failure> {
        self.create_all().await.map_err(|failure| {
            if failure.reason == CONFLICT { failure } else { failure.because(FAILED) }
        })
    }

    async fn create_all(&self) -> Result<(), Failure> {
        let name = self.name;
        let flavour = rules::check(&self.cluster.spec.type_, name)
            .map_err(|refusal| failed(format!("{refusal}.")))?;
        self.check_name()?;
        let namespaces = self.watch(Watch::of::<Namespace>()).await;
        let namespace = namespaces.get(self.pass, &Key::cluster(name))?;
        if namespace.as_ref().is_some_and(|found| found.metadata.deletion_timestamp.is_some()) {
            return Err(failed(format!(
                "Namespace {name} is being deleted. The import goes on once it is gone."
            )));
        }
        let mut configs = Watch::new(kind(hub::KLUSTERLET_CONFIG));
        if !self.pass.kit().watches_namespace(name) {
            configs = configs.named(&Key::new(name, name));
        }
        let configs = self.watch(configs).await;
        let lacks_config =
            or_none(configs.contains(self.pass, &Key::new(name, name)).map(|found| !found))?;

        // A write that fails as stale ends the pass, so nothing follows a ManagedCluster that is somebody else's.
        let mut writes = match flavour {
            Flavour::Hosted => self.shared_by_hosted().await?,
            Flavour::Rosa if namespace.is_none() => {
                vec![Write::create(&Kind::of::<Namespace>(), manifests::namespace(name))]
            }
            Flavour::Rosa => Vec::new(),
        };
        if !self.has_managed_cluster {
            writes.push(create(
                hub::MANAGED_CLUSTER,
                manifests::managed_cluster(name, self.cluster, flavour),
            ));
        }
        let awaits_hub = lacks_config && flavour == Flavour::Hosted && namespace.is_none();
        if lacks_config && !awaits_hub {
            writes.push(create(hub::KLUSTERLET_CONFIG, manifests::klusterlet_config(name)));
        }
        if flavour == Flavour::Rosa {
            let lacks_secret = !self.has_import_secret().await?;
            if lacks_secret || !writes.is_empty() {
                let secret = manifests::import_secret(
                    name,
                    &self.cluster.spec.rhocm_cluster_id,
                    &self.credential().await?,
                );
                writes.extend(lacks_secret.then(|| Write::create(&Kind::of::<Secret>(), secret)));
            }
        }

        for write in writes {
            self.pass.write(write).await?;
        }
        if awaits_hub {
            return Err(Failure::wait(
                FAILED,
                format!("The hub has not made Namespace {name} yet. If this lasts, check the hub."),
            ));
        }
        Ok(())
    }

    fn check_name(&self) -> Result<(), Failure> {
        let name = self.name;
        let cause = if name == "default"
            || name.starts_with("kube-")
            || name == self.pass.kit().namespace()
        {
            format!("Namespace {name} is reserved")
        } else if !self.has_managed_cluster
            && self.caches.managed.contains(self.pass, &Key::cluster(name))?
        {
            format!("ManagedCluster {name} stands for another cluster")
        } else {
            return Ok(());
        };
        Err(Failure::retry(CONFLICT, format!("{cause}. Give this cluster another display name.")))
    }

    async fn watch(&self, watch: Watch) -> Cache<Metadata> {
        self.pass
            .watch("import", watch.metadata_only().keep(&["/metadata/deletionTimestamp"]))
            .await
    }

    async fn has_import_secret(&self) -> Result<bool, Unreadable> {
        let key = Key::new(self.name, IMPORT_SECRET);
        if self.pass.kit().watches_namespace(self.name) {
            self.caches.revisions.contains(self.pass, &key)
        } else {
            self.watch(Watch::of::<Secret>().named(&key)).await.contains(self.pass, &key)
        }
    }

    /// The credential is copied into a namespace of the author's choice, so it must be one that the author can read.
    async fn credential(&self) -> Result<Credential, Failure> {
        let (reference, own) =
            (self.cluster.spec.credential.clone().unwrap_or_default(), &self.pass.key().namespace);
        if reference.name.is_empty()
            || !(reference.namespace.is_empty() || reference.namespace == *own)
        {
            return Err(failed(format!(
                "spec.credential must name a Secret in the DiscoveredCluster's own namespace, {own}."
            )));
        }
        let key = Key::new(own, reference.name);
        let secret = self.caches.secrets.get(self.pass, &key).await?;
        let secret = secret.ok_or_else(|| {
            failed(format!("Secret {key} does not exist. Create it, or correct spec.credential."))
        })?;
        Credential::from_secret(&secret).map_err(|flaw| {
            failed(format!(
                "Secret {key} {flaw}. Give it ocmAPIToken, or client_id and client_secret."
            ))
        })
    }

    /// The writes that all hosted clusters depend on, as far as they are still needed.
    async fn shared_by_hosted(&self) -> Result<Vec<Write>, Failure> {
        let (home, mut writes) = (self.pass.kit().namespace(), Vec::new());
        for (api, object) in manifests::shared_by_hosted(home) {
            if !self
                .watch(Watch::new(kind(api)).namespace(home))
                .await
                .contains(self.pass, &Key::of_json(&object))?
            {
                writes.push(create(api, object));
            }
        }
        let add_on = kind(hub::MANAGEMENT_ADD_ON);
        let watch = Watch::new(add_on.clone()).keep(&["/spec/installStrategy"]);
        let add_ons: Cache<ClusterManagementAddOn> = self.pass.watch("import", watch).await;
        for key in HOSTED_ADD_ONS.map(Key::cluster) {
            if let Some(stored) = or_none(add_ons.get(self.pass, &key))?
                && let Some(patch) = manifests::add_on_patch(&stored.spec.install_strategy, home)
            {
                writes.push(Write::merge(&add_on, &key, patch).if_unchanged(&stored.metadata));
            }
        }
        Ok(writes)
    }
}

fn create(api: hub::Api, object: Value) -> Write {
    Write::create(&kind(api), object)
}
