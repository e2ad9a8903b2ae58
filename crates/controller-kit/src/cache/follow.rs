//! Keeps a store in step with the server: lists, watches, and waits for an API that is not served yet.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::entry::Head;
use super::split::Splitter;
use super::store::{Freshness, Phase, Store};
use crate::api::{Cause, error_chain};
use crate::kit::Kit;
use crate::metrics::{Counted, labels};
use crate::object::{Key, Kind, escape};
use crate::work::looping::backoff;

/// The longest wait between tries.
pub(crate) const MAX_BACKOFF: Duration = Duration::from_secs(3);
/// The server sends a bookmark every minute, so a watch that is silent for this long may have lost its connection.
const SILENCE: Duration = Duration::from_secs(100);
/// A server that has just started refuses much for a moment. Only this many refusals in a row undo a synced cache.
const REFUSALS: u32 = 5;
/// A CRD changes a moment before the server acts on it, so a change earns this many tries.
const RIPPLES: u32 = 6;

pub(super) struct Follower {
    pub kit: Kit,
    pub store: Arc<Store>,
    /// The namespace, or empty for all.
    pub part: String,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    type_: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Follower {
    pub async fn run(self) {
        let (mut failures, mut refusals, mut forbidden) = (0, 0, 0);
        let mut _missing = None;
        loop {
            let mut began = Instant::now();
            let cause = match self.list().await {
                Ok((kind, revision)) => {
                    _missing = None;
                    self.enter(Phase::Synced);
                    began = Instant::now();
                    let better = self
                        .store
                        .watch
                        .kinds
                        .split(|other| other == kind)
                        .next()
                        .unwrap_or_default();
                    let is_forbidden = tokio::select! {
                        cause = self.watch(kind, revision.clone()) => {
                            tracing::debug!("the watch of {} ended: {cause}", kind.resource());
                            cause.code() == Some(403)
                        }
                        () = self.until_served(better, false) => false,
                        () = self.until_outdated() => false,
                    };
                    forbidden = if is_forbidden { forbidden + 1 } else { 0 };
                    if forbidden >= REFUSALS {
                        self.enter(Phase::Forbidden);
                        self.until_watchable(kind, &revision).await;
                    }
                    if began.elapsed() > MAX_BACKOFF {
                        failures = 0;
                    }
                    None
                }
                Err(cause) => Some(cause),
            };
            failures += 1;
            refusals = if cause.as_ref().is_some_and(|cause| !matches!(cause, Cause::Unanswered(_)))
            {
                refusals + 1
            } else {
                0
            };
            let is_trusted = self.store.phase(&self.part) == Phase::Synced
                && self.store.freshness(&self.part) == Freshness::Current;
            let is_sure = refusals >= REFUSALS || self.store.phase(&self.part) != Phase::Synced;
            match cause.as_ref().map(|cause| (cause, cause.code())) {
                Some((_, Some(404))) if is_sure => {
                    let resource = self.store.watch.preferred().resource();
                    _missing = Some(Counted::new(
                        self.kit
                            .metrics
                            .missing_apis
                            .get_or_create_owned(&labels([("api", &resource)])),
                    ));
                    self.enter(Phase::NotServed);
                    self.until_served(&self.store.watch.kinds, true).await;
                    failures = 0;
                }
                Some((_, Some(403))) if is_sure => self.enter(Phase::Forbidden),
                Some((cause, _)) if refusals >= REFUSALS && !is_trusted => {
                    self.enter(Phase::Failing(cause.to_string()));
                }
                // What was read last is still the best that is known.
                Some((cause, _)) if refusals == REFUSALS => {
                    let resource = self.store.watch.preferred().resource();
                    tracing::warn!("cannot list {resource}, so its cache is going stale: {cause}");
                }
                _ => {}
            }
            sleep(
                backoff(Duration::from_millis(50), failures, MAX_BACKOFF)
                    .saturating_sub(began.elapsed()),
            )
            .await;
        }
    }

    fn enter(&self, phase: Phase) {
        let before = self.store.phase(&self.part);
        if !self.store.set_phase(&self.part, phase) {
            return;
        }
        let state = self.store.state.lock();
        match state.readable(Some(&self.part)) {
            Err(cause) => tracing::warn!("{cause}"),
            Ok(()) if before == Phase::Syncing => {}
            Ok(()) => tracing::info!("{} can now be read", state.kind.resource()),
        }
    }

    fn request(&self, kind: &Kind, query: &str, metadata_as: &str) -> http::request::Builder {
        let path = format!("{}?{}{query}", kind.collection(&self.part), self.store.watch.query());
        let accept = match self.store.watch.metadata_only {
            true => {
                format!("application/json;as={metadata_as};g=meta.k8s.io;v=v1,application/json")
            }
            false => "application/json".to_owned(),
        };
        Request::get(path.trim_end_matches(['?', '&'])).header(header::ACCEPT, accept)
    }

    /// Lists the first version that is served, and returns it with the revision to watch from.
    async fn list(&self) -> Result<(&Kind, String), Cause> {
        let mut listed = Err(Cause::unnameable());
        for kind in &self.store.watch.kinds {
            listed = self.list_version(kind).await.map(|revision| (kind, revision));
            if !listed.as_ref().is_err_and(|cause| cause.code() == Some(404)) {
                break;
            }
        }
        listed
    }

    async fn list_version(&self, kind: &Kind) -> Result<String, Cause> {
        self.store.begin_list(&self.part);
        let api = self.kit.api();
        let mut body =
            api.open(self.request(kind, "", "PartialObjectMetadataList"), Vec::new()).await?;
        let (mut splitter, mut listed, mut malformed) =
            (Splitter::default(), BTreeMap::new(), None);
        while let Some(chunk) =
            timeout(api.deadline(), next_chunk(&mut body)).await.map_err(|_| api.late())??
        {
            splitter.push(&chunk, |raw| match serde_json::from_slice::<Head>(raw) {
                Ok(Head { metadata }) => {
                    drop(listed.insert(metadata.key(), self.store.listed(kind, &metadata, raw)))
                }
                Err(error) => malformed = Some(error),
            });
        }
        let rest = malformed.map_or_else(|| serde_json::from_slice::<Head>(&splitter.rest), Err);
        let list = rest.map_err(Cause::malformed)?.metadata;
        if list.resource_version.is_empty() {
            return Err(Cause::Invalid("the reply is no list that can be watched".into()));
        }
        self.store.finish_list(&self.part, kind, listed, list.revision());
        Ok(list.resource_version)
    }

    /// Watches until only a new list can tell what has happened.
    async fn watch(&self, kind: &Kind, mut revision: String) -> Cause {
        let mut short_lived = 0;
        loop {
            let began = Instant::now();
            if let Err(cause) = self.watch_once(kind, &mut revision).await {
                return cause;
            }
            short_lived = if began.elapsed() < MAX_BACKOFF { short_lived + 1 } else { 0 };
            sleep(backoff(Duration::from_millis(10), short_lived, MAX_BACKOFF)).await;
        }
    }

    async fn open_watch(&self, kind: &Kind, revision: &str) -> Result<Body, Cause> {
        let query =
            format!("watch=true&allowWatchBookmarks=true&resourceVersion={}", escape(revision));
        self.kit.api().open(self.request(kind, &query, "PartialObjectMetadata"), Vec::new()).await
    }

    /// A role that may list but not watch must not turn the cache into a poll.
    async fn until_watchable(&self, kind: &Kind, revision: &str) {
        while self.open_watch(kind, revision).await.is_err_and(|cause| cause.code() == Some(403)) {
            sleep(MAX_BACKOFF).await;
        }
    }

    async fn until_outdated(&self) {
        let mut told = pin!(self.store.relist.notified());
        told.as_mut().enable();
        if self.store.freshness(&self.part) != Freshness::Outdated {
            told.await;
        }
    }

    async fn watch_once(&self, kind: &Kind, revision: &mut String) -> Result<(), Cause> {
        let mut body = self.open_watch(kind, revision).await?;
        let mut line = Vec::new();
        // A cut connection is resumed like one that ended. If the server has gone, that fails and leads to a list,
        // since the server may come back with an older store.
        while let Ok(Ok(Some(chunk))) = timeout(SILENCE, next_chunk(&mut body)).await {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    *revision = self.take(kind, &std::mem::take(&mut line))?;
                }
            }
        }
        Ok(())
    }

    fn take(&self, kind: &Kind, line: &[u8]) -> Result<String, Cause> {
        let event: WatchEvent = serde_json::from_slice(line).map_err(Cause::malformed)?;
        let raw = event.object.get().as_bytes();
        let identity = serde_json::from_slice::<Head>(raw).map_err(Cause::malformed)?.metadata;
        match event.type_ {
            EventType::Added | EventType::Modified => self.store.event(kind, &identity, Some(raw)),
            EventType::Deleted => self.store.event(kind, &identity, None),
            EventType::Bookmark => self.store.bookmark(&self.part, identity.revision()),
            EventType::Error => {
                return Err(Cause::Refused(serde_json::from_slice(raw).map_err(Cause::malformed)?));
            }
        }
        Ok(identity.resource_version)
    }

    /// Waits until one of these versions is served; for ever if there is none. It asks when the kind's CRD
    /// changes, and at each resync if there is no CRD or the kind `is_missing` altogether. If CRDs cannot be read, it
    /// keeps asking.
    async fn until_served(&self, kinds: &[Kind], is_missing: bool) {
        let Some(first) = kinds.first() else { return std::future::pending().await };
        let (crds, name) = (self.kit.crds(), Key::cluster(first.resource()));
        loop {
            crds.settled().await;
            let seen = crds.revision(&name);
            let tries = match seen {
                Ok(None) => 0,
                Ok(Some(_)) => RIPPLES,
                Err(_) => 1,
            };
            let ask = async {
                for tried in 1..=tries {
                    sleep(if seen.is_ok() {
                        backoff(Duration::from_millis(100), tried, MAX_BACKOFF)
                    } else {
                        MAX_BACKOFF
                    })
                    .await;
                    if self.any_served(kinds).await {
                        return true;
                    }
                }
                while let Ok(crd) = &seen {
                    sleep(self.kit.options.resync).await;
                    if (is_missing || crd.is_none()) && self.any_served(kinds).await {
                        return true;
                    }
                }
                false
            };
            tokio::select! {
                served = ask => if served { return },
                () = crds.until(|| crds.revision(&name).ok() != seen.clone().ok()) => {}
            }
        }
    }

    /// Whether a version is served, or might be: the answer may have been lost in an outage.
    async fn any_served(&self, kinds: &[Kind]) -> bool {
        for kind in kinds {
            let reply = self
                .kit
                .api()
                .call(self.request(kind, "limit=1", "PartialObjectMetadataList"), Vec::new())
                .await;
            if !reply.is_err_and(|cause| cause.code() == Some(404)) {
                return true;
            }
        }
        false
    }
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Cause> {
    match body.frame().await {
        None => Ok(None),
        Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
        Some(Err(error)) => Err(Cause::Unanswered(error_chain(&error))),
    }
}
