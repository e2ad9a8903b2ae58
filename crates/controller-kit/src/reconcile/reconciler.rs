//! The loop for a primary kind: shard, pause, finalizer and status, around a controller's own pass.

use std::time::Duration;

use flotilla_api_types::condition::{Condition, ConditionStatus, READY};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::builder::{Loop, LoopHandle};
use super::cache::Cache;
use super::failure::{Failure, Reason};
use super::kit::Kit;
use super::pass::Pass;
use super::runner::{Next, guarded};
use super::status::{Done, StatusOf, with_field_conflict};
use crate::base::{PAUSED, has_finalizer, is_paused};
use crate::cache::Unreadable;
use crate::write::{Event, Write};

/// A controller for one primary kind. The kind's cache must keep its whole status. For a kind that has no status of
/// ours there is [`StatuslessReconciler`](crate::StatuslessReconciler).
#[allow(async_fn_in_trait, reason = "passes run on one thread, so no caller needs a Send bound")]
pub trait Reconciler: 'static {
    /// The kind, or as much of it as the controller reads.
    type Object: DeserializeOwned;
    /// Its status, with `conditions` and `observedGeneration`. Fields that it lacks are left as found.
    type Status: Serialize + DeserializeOwned + Default;

    /// Added before the first [`reconcile`](Self::reconcile), and removed once [`cleanup`](Self::cleanup) succeeds.
    const FINALIZER: Option<&'static str> = None;

    /// False if only some objects need the finalizer. [`reconcile`](Self::reconcile) then adds it to those itself.
    const ADDS_FINALIZER: bool = true;

    /// Does what the object's spec asks for. However this ends, the status is then stored, with `Ready`
    /// set from the result.
    async fn reconcile(
        &self,
        pass: &Pass,
        object: &Self::Object,
        status: &mut StatusOf<Self::Status>,
    ) -> Result<Done, Failure>;

    /// Undoes the work for an object that is being deleted and still has the finalizer. By then caches show every
    /// object that was created with it as an owner, even if the reply was lost.
    async fn cleanup(
        &self,
        _pass: &Pass,
        _object: &Self::Object,
        _status: &mut StatusOf<Self::Status>,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether this process serves the object. Override it where an object follows its owner's shard.
    fn in_shard(&self, pass: &Pass, meta: &ObjectMeta) -> Result<bool, Failure> {
        Ok(pass.kit().in_shard(meta))
    }
}

/// The part of any status that the kit keeps.
#[derive(Default, Serialize, Deserialize)]
struct Bare {
    #[serde(default)]
    conditions: Vec<Condition>,
}

impl Loop {
    /// Starts the loop for each object of the cache; call it while setting up.
    pub fn reconcile<R: Reconciler>(
        self,
        kit: &Kit,
        cache: &Cache<R::Object>,
        reconciler: R,
    ) -> LoopHandle {
        let (deadline, cache) = (self.settings.deadline, cache.clone());
        // The pass as a whole gets longer, so that its status can still be written.
        let settings = self.each(&cache).deadline(deadline + Duration::from_secs(60));
        settings.run(kit, async move |pass: &Pass| serve(&reconciler, &cache, pass, deadline).await)
    }
}

async fn serve<R: Reconciler>(
    reconciler: &R,
    cache: &Cache<R::Object>,
    pass: &Pass,
    deadline: Duration,
) -> Result<Next, Failure> {
    let read = StatusOf::<R::Status>::load(cache, pass, pass.key())
        .and_then(|status| Ok(status.zip(cache.get(pass, pass.key())?)));
    let (mut status, mut object) = match read {
        Ok(Some(found)) => found,
        Ok(None) | Err(Unreadable::NotServed { .. }) => return Ok(Next::Forget),
        Err(error) => {
            let bare = match error {
                Unreadable::Undecodable { .. } => {
                    StatusOf::<Bare>::load_shallow(cache, pass, pass.key())?
                }
                Unreadable::Failing { .. } | Unreadable::Forbidden { .. } => {
                    StatusOf::last_known(cache, pass.key())
                }
                _ => None,
            };
            return match bare {
                Some(mut bare) if reconciler.in_shard(pass, bare.metadata())? => {
                    conclude(pass, &mut bare, Err(error.into())).await
                }
                Some(_) => Ok(Next::Idle),
                None => Err(error.into()),
            };
        }
    };
    let (kind, meta) = (status.kind().clone(), status.metadata().clone());
    let held = R::FINALIZER.filter(|finalizer| has_finalizer(&meta, finalizer));
    let deleted = meta.deletion_timestamp.is_some();
    let topics = pass.state.topic_count();
    if !reconciler.in_shard(pass, &meta)? {
        // If its own labels decided, only a change to the object can bring it here, and that names its key anew.
        let is_by_labels = pass.state.topic_count() == topics && !pass.kit().in_shard(&meta);
        return Ok(if is_by_labels { Next::Forget } else { Next::Idle });
    }
    if deleted && held.is_none() {
        return Ok(Next::Idle);
    }

    let work = async {
        if is_paused(&meta) {
            return Ok(Some(Done::unknown(
                Reason::Paused,
                format!("Remove the annotation {PAUSED} to resume"),
            )));
        }
        match (R::FINALIZER, deleted) {
            (Some(finalizer), true) => {
                let uid = meta.uid.as_deref().unwrap_or_default();
                pass.check_creates_confirmed(uid)?;
                reconciler.cleanup(pass, &object, &mut status).await?;
                // Another loop may have been creating a child all the while.
                pass.check_creates_confirmed(uid)?;
                pass.write(Write::remove_finalizer(&kind, status.metadata(), finalizer)).await?;
                return Ok(None);
            }
            (Some(finalizer), false) if held.is_none() && R::ADDS_FINALIZER => {
                let written =
                    pass.write(Write::add_finalizer(&kind, &meta, finalizer).bookkeeping()).await?;
                status.follow(&written);
                if let Ok(current) = R::Object::deserialize(&written)
                    && !pass.kit().is_shadow()
                {
                    object = current;
                }
            }
            _ => {}
        }
        reconciler.reconcile(pass, &object, &mut status).await.map(Some)
    };
    match guarded(pass, deadline, work).await.transpose() {
        Some(result) => conclude(pass, &mut status, result).await,
        None => Ok(Next::Idle),
    }
}

async fn conclude<S: Serialize>(
    pass: &Pass,
    status: &mut StatusOf<S>,
    result: Result<Done, Failure>,
) -> Result<Next, Failure> {
    let result = with_field_conflict(pass, result);
    let before = status.stored_condition(READY);
    let saved = status.conclude(pass, &result).await;
    let after = status.stored_condition(READY);
    pass.count_object(
        &status.kind().kind,
        after.as_ref().map_or(ConditionStatus::Unknown, |ready| ready.status),
    );

    let said = |ready: Option<Condition>| ready.map(|ready| (ready.reason, ready.message));
    if let Err(failure) = &result
        && failure.announced
        && said(before) != said(after)
    {
        pass.event(Event::warning(
            status.kind().reference(status.metadata()),
            &failure.reason,
            &failure.message,
        ));
    }
    match (result, saved) {
        (Err(failure), Err(_)) if failure.is_retried() => Err(failure),
        (_, Err(failure)) | (Err(failure), Ok(())) => Err(failure),
        (Ok(done), Ok(())) => Ok(done.again.map_or(Next::Idle, Next::After)),
    }
}
