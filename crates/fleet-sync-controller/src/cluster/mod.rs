//! The loop that registers each Cluster with Fleet, and releases it when it is deleted.

mod plan;
mod references;

use std::rc::Rc;

use flotilla_api_types::capi::Cluster;
use flotilla_api_types::condition::ConditionStatus;
use flotilla_api_types::fleet;
use flotilla_api_types::fleet_addon_config::FINALIZER;
use flotilla_controller_kit::object::{has_finalizer, is_paused, metadata_of};
use flotilla_controller_kit::{
    Event, Failure, Key, Kind, Kit, LoopHandle, Metadata, Next, Pass, Unreadable, Write,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use self::plan::{Mode, Source, Sources};
use crate::names::{self, MANAGER, SYNC_FAILED, VALUES_INCOMPLETE};
use crate::policy::ClusterPolicy;
use crate::world::{AGENT_SEEN, Place, Shared, World};
use crate::{output, shared};

pub struct Registrar {
    world: Rc<World>,
    /// Passes that waited for a watch have given up their places, and would otherwise all write at once.
    writers: Semaphore,
    groups: LoopHandle,
    mappings: LoopHandle,
}

impl Registrar {
    pub fn new(kit: &Kit, world: Rc<World>, groups: LoopHandle, mappings: LoopHandle) -> Self {
        let writers = Semaphore::new(kit.options().concurrency.into());
        Self { world, writers, groups, mappings }
    }

    pub async fn reconcile(&self, pass: &Pass) -> Result<Next, Failure> {
        let (key, clusters) = (pass.key(), &self.world.clusters);
        let kind = match clusters.kind(pass) {
            Err(error) if error.is_not_served() => return Ok(Next::Forget),
            kind => kind?,
        };
        let (meta, read) = match clusters.get_as::<Value>(pass, key) {
            Ok(None) => return Ok(Next::Forget),
            Ok(Some(object)) => {
                let read = Cluster::deserialize(&object)
                    .map_err(|error| Unreadable::undecodable(&kind, key, &error));
                (metadata_of(&object), read.map(|cluster| (cluster, object)))
            }
            // It nests too deeply for the cache, and its deletion must not hang on that.
            Err(error @ Unreadable::Undecodable { .. }) => {
                match pass.kit().api().get::<Metadata>(&kind, key).await? {
                    Some(found) => (found.metadata, Err(error)),
                    None => return Ok(Next::Idle),
                }
            }
            Err(error) => return Err(error.into()),
        };
        if !pass.kit().in_shard(&meta) {
            return Ok(Next::Idle);
        }
        let synced = match read {
            _ if is_paused(&meta) => Ok(false),
            read if meta.deletion_timestamp.is_some() => {
                let cluster = read.ok().map(|(cluster, _)| cluster);
                self.release(pass, &kind, &meta, cluster.as_ref()).await.map(|()| false)
            }
            Ok((cluster, object)) => self.sync(pass, &kind, &cluster, object).await,
            Err(error) => Err(error.into()),
        };
        let ready =
            if synced == Ok(false) { ConditionStatus::Unknown } else { synced.is_ok().into() };
        pass.count_object(&kind.kind, ready);
        synced.inspect_err(|failure| output::warn(pass, kind.reference(&meta), failure))?;
        Ok(Next::Idle)
    }

    async fn release(
        &self,
        pass: &Pass,
        kind: &Kind,
        meta: &ObjectMeta,
        cluster: Option<&Cluster>,
    ) -> Result<(), Failure> {
        let must_wait = has_finalizer(meta, FINALIZER)
            && !pass.kit().is_shadow()
            && shared::awaits_clean_up(&self.world, pass, meta, cluster)?;
        if must_wait { Ok(()) } else { output::release(pass, kind, meta).await }
    }

    /// Tells whether the Cluster is one to sync.
    async fn sync(
        &self,
        pass: &Pass,
        kind: &Kind,
        cluster: &Cluster,
        mut object: Value,
    ) -> Result<bool, Failure> {
        let world = &self.world;
        let Some(policy) = world.policy(pass)?.clusters else { return Ok(false) };
        if !world.is_synced(pass, &policy, cluster)? {
            return Ok(false);
        }
        let key = match world.place(pass, &policy, pass.key())? {
            Place::Existing(key) | Place::Free(key) => key,
            Place::Blocked(key) => {
                return Err(output::conflict(
                    "Fleet Cluster",
                    &key,
                    "it does not belong to this Cluster",
                ));
            }
        };
        let live = world.fleet_clusters.get(pass, &key)?;
        let mode = Mode::of(&policy, live.as_ref())
            .map_err(|_| Failure::retry(SYNC_FAILED, "cannot draw a clientID"))?;
        let needs_token = matches!(mode, Mode::AgentInitiated { .. })
            && live.as_ref().is_none_or(|live| live["status"][AGENT_SEEN] != true);
        let referenced = if live.is_none() || policy.writing.patch {
            if let Some(class) = cluster.class() {
                names::check_class(&Key::new(class.namespace, class.name))?;
            }
            let control_plane = references::read(pass, cluster.control_plane()).await?;
            Some((control_plane, references::read(pass, cluster.infrastructure()).await?))
        } else {
            None
        };

        let _turn = self.writers.acquire().await;
        if !has_finalizer(&cluster.metadata, FINALIZER) {
            // The template values show the finalizer too.
            object = pass.write(Write::add_finalizer(kind, &cluster.metadata, FINALIZER)).await?;
        }
        if policy.share {
            self.call_for_shared(cluster);
        }
        if let Some((control_plane, infrastructure)) = referenced {
            let sources = Sources { cluster: Source::of(object), control_plane, infrastructure };
            for gap in sources.gaps() {
                pass.event(
                    Event::warning(kind.reference(&cluster.metadata), VALUES_INCOMPLETE, gap)
                        .once(),
                );
            }
            let wanted =
                plan::fleet_cluster(&policy, cluster, &key, mode, sources.values(live.as_ref()));
            output::ensure(pass, &names::fleet_clusters(), MANAGER, wanted, live).await?;
        }
        if needs_token {
            self.create_token(pass, &policy, cluster).await?;
        }
        Ok(true)
    }

    /// Has the other loops look at what the Cluster shares. They already follow whatever exists.
    fn call_for_shared(&self, cluster: &Cluster) {
        let World { groups, mappings, .. } = &*self.world;
        for shared in Shared::of(cluster) {
            match shared {
                Shared::Group(key) if !groups.contains(None, &key).unwrap_or(false) => {
                    self.groups.enqueue(&key)
                }
                Shared::Mapping(key) if !mappings.contains(None, &key).unwrap_or(false) => {
                    self.mappings.enqueue(&key)
                }
                _ => {}
            }
        }
    }

    async fn create_token(
        &self,
        pass: &Pass,
        policy: &ClusterPolicy,
        cluster: &Cluster,
    ) -> Result<(), Failure> {
        let key = Key::new(cluster.namespace(), fleet::dns_label(cluster.name()));
        if !self.world.tokens.contains(pass, &key)? {
            output::ensure(
                pass,
                &names::tokens(),
                MANAGER,
                plan::token(policy, cluster, &key),
                None,
            )
            .await?;
        }
        Ok(())
    }
}
