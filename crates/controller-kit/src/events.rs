//! Events. They are sent in the background and after other work, and one that is refused fails nothing.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::api::Cause;
use crate::cache::MAX_BACKOFF;
use crate::kit::Kit;
use crate::metrics::{Counted, Metrics, labels};
use crate::object::{Key, Kind, sha256_hex, shorten};
use crate::work::looping::backoff;
use crate::work::pass::Pass;
use crate::work::wake::hash;

/// Past this many unsent Events, new ones are dropped.
const MAX_WAITING: i64 = 30_000;
/// Past this many, they no longer give way to passes.
const MAX_YIELDING: i64 = 2_000;
/// The longest that an Event gives way to passes.
const MAX_DELAY: Duration = Duration::from_secs(5);
const TRIES: u32 = 5;
/// Enough for an API server to restart.
const TRIES_UNANSWERED: u32 = 40;

/// Something that happened to an object. Raise it with [`Pass::event`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Event {
    regarding: ObjectReference,
    warning: bool,
    reason: String,
    note: String,
    once: bool,
}

impl Event {
    /// An Event of type `Normal`. The note is cut to 1 kB, and must hold no secret.
    pub fn normal(
        regarding: ObjectReference,
        reason: impl Into<String>,
        note: impl AsRef<str>,
    ) -> Self {
        Self {
            regarding,
            warning: false,
            reason: reason.into(),
            note: shorten(note.as_ref(), 1024),
            once: false,
        }
    }

    /// An Event of type `Warning`.
    pub fn warning(
        regarding: ObjectReference,
        reason: impl Into<String>,
        note: impl AsRef<str>,
    ) -> Self {
        Self { warning: true, ..Self::normal(regarding, reason, note) }
    }

    /// For a lasting cause that no status remembers: raise it in every pass, and it is sent in the first of a row.
    /// After a restart it is sent only if the server no longer has it.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    fn fingerprint(&self) -> String {
        sha256_hex(
            json!([self.regarding.uid, self.regarding.name, self.reason, self.note]).to_string(),
        )
    }

    fn key(&self, suffix: &str) -> Key {
        let name = self.regarding.name.as_deref().unwrap_or_default().to_ascii_lowercase();
        let stem: String = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .take(200)
            .collect();
        let name = format!("{}.{suffix}", stem.trim_matches('-'));
        Key::new(
            self.regarding.namespace.as_deref().filter(|n| !n.is_empty()).unwrap_or("default"),
            name.trim_start_matches('.'),
        )
    }
}

pub(crate) struct Events {
    waiting: Gauge,
    turn: tokio::sync::Mutex<()>,
    places: Semaphore,
}

impl Events {
    pub fn new(metrics: &Metrics, concurrency: usize) -> Arc<Self> {
        let waiting = metrics
            .depth
            .get_or_create_owned(&labels([("controller", "events"), ("name", "events")]));
        Arc::new(Self {
            waiting,
            turn: tokio::sync::Mutex::default(),
            places: Semaphore::new(concurrency),
        })
    }
}

impl Pass {
    /// Raises an Event, and logs it. Shadow mode does neither.
    pub fn event(&self, event: Event) {
        if (event.once && !self.note(hash(("event", event.fingerprint())))) || self.kit.is_shadow()
        {
            return;
        }
        let (kind, name) = (event.regarding.kind.as_deref(), event.regarding.name.as_deref());
        tracing::info!(reason = event.reason, kind, name, "{}", event.note);
        if self.kit.events.waiting.get() < MAX_WAITING {
            let waiting = Counted::new(self.kit.events.waiting.clone());
            let sending = Sending {
                kit: self.kit.clone(),
                event,
                at: jiff::Timestamp::now(),
                after_start: !self.before.has_run,
            };
            self.kit.passes.spawn(sending.run(Instant::now() + MAX_DELAY, waiting));
        }
    }
}

struct Sending {
    kit: Kit,
    event: Event,
    at: jiff::Timestamp,
    after_start: bool,
}

impl Sending {
    async fn run(self, due: Instant, _waiting: Counted) {
        let (kit, events) = (&self.kit, &self.kit.events);
        let turn = events.turn.lock().await;
        while kit.wakes.has_backlog()
            && Instant::now() < due
            && events.waiting.get() < MAX_YIELDING
            && !kit.stop.is_cancelled()
        {
            sleep(Duration::from_millis(20)).await;
        }
        let _place = events.places.acquire().await;
        drop(turn);
        // Boxed, so that an Event that is still waiting stays small.
        if let Err(cause) = Box::pin(self.deliver()).await {
            tracing::debug!("an Event was not stored: {cause}");
        }
    }

    async fn deliver(&self) -> Result<(), Cause> {
        let kind = Kind::namespaced("events.k8s.io/v1", "Event", "events");
        if self.event.once {
            let key = self.event.key(&self.event.fingerprint()[..16]);
            let stored =
                || async { self.kit.api().get::<serde::de::IgnoredAny>(&kind, &key).await };
            if self.after_start && matches!(stored().await, Ok(Some(_))) {
                return Ok(());
            }
            match self.create(&kind, &key).await {
                // The cause went away and has come back.
                Err(cause) if cause.code() == Some(409) && !self.after_start => {}
                result => return result,
            }
        }
        self.create(
            &kind,
            &self.event.key(&format!("{:x}{:04x}", self.at.as_microsecond(), fastrand::u16(..))),
        )
        .await
    }

    async fn create(&self, kind: &Kind, key: &Key) -> Result<(), Cause> {
        let (kit, event) = (&self.kit, &self.event);
        let body = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"namespace": key.namespace, "name": key.name},
            "eventTime": format!("{:.6}", self.at),
            "type": if event.warning { "Warning" } else { "Normal" },
            "action": "Reconcile",
            "reason": event.reason,
            "note": event.note,
            "regarding": event.regarding,
            "reportingController": kit.identity.reporter,
            "reportingInstance": shorten(&kit.identity.pod, 128),
        });
        let mut tries = 0;
        loop {
            if !kit.lease.is_held() {
                return Ok(());
            }
            kit.metrics
                .writes
                .get_or_create(&labels([("kind", "Event"), ("verb", "create")]))
                .inc();
            let request = Request::post(kind.collection(&key.namespace))
                .header(header::CONTENT_TYPE, "application/json");
            tries += 1;
            match kit.api().call(request, body.to_string().into_bytes()).await {
                Err(cause)
                    if tries < cause.code().map_or(TRIES_UNANSWERED, |_| TRIES)
                        && !kit.stop.is_cancelled()
                        && cause.code().is_none_or(|code| code == 429 || code >= 500) =>
                {
                    sleep(backoff(Duration::from_millis(250), tries, MAX_BACKOFF)).await;
                }
                Err(cause) if tries > 1 && cause.code() == Some(409) => return Ok(()),
                reply => return reply.map(drop),
            }
        }
    }
}
