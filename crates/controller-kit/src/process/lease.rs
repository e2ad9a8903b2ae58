//! Leader election, on a Lease that client-go's elector can share.
//!
//! Every change is a compare-and-swap. No clock but this process's monotonic one is trusted: a standby counts from
//! when it last saw the Lease change, and a leader from when it sent its last renewal that succeeded.

use std::time::Duration;

use http::{Method, Request, header};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::api::{ApiError, Cause};
use crate::cache::MAX_BACKOFF;
use crate::kit::Kit;
use crate::metrics::labels;
use crate::object::{Key, Kind, sha256_hex};

/// Whether this replica may write.
pub(crate) struct Leadership {
    elects: bool,
    until: watch::Sender<Option<Instant>>,
}

impl Leadership {
    pub fn new(elects: bool) -> Self {
        Self { elects, until: watch::Sender::new(None) }
    }

    pub fn is_held(&self) -> bool {
        !self.elects || self.until.borrow().is_some_and(|until| Instant::now() < until)
    }

    pub async fn acquired(&self) {
        if self.elects {
            let _ = self.until.subscribe().wait_for(Option::is_some).await;
        }
    }
}

pub(super) struct Elector {
    kit: Kit,
    kind: Kind,
    key: Key,
    holder: String,
    gauge: Gauge,
    /// The Lease as last read or written, and when it was first seen so.
    seen: Option<(Lease, Instant)>,
}

impl Elector {
    pub fn new(kit: &Kit, name: &str) -> Self {
        let name =
            match kit.options.watch_label_selector.as_ref().filter(|selector| !selector.is_empty())
            {
                Some(selector) => format!("{name}-{}", &sha256_hex(selector.to_string())[..10]),
                None => name.to_owned(),
            };
        Self {
            gauge: kit.metrics.leader.get_or_create_owned(&labels([("name", &name)])),
            holder: format!("{}_{:016x}", kit.identity.pod, fastrand::u64(..)),
            kind: Kind::of::<Lease>(),
            key: Key::new(kit.namespace(), name),
            kit: kit.clone(),
            seen: None,
        }
    }

    /// Takes the Lease and keeps it. It returns only once that has failed, with the cause.
    pub async fn lead(&mut self) -> String {
        let options = self.kit.options.clone();
        let (period, deadline) =
            (options.leader_election_retry_period, options.leader_election_renew_deadline);
        let mut last_error = String::new();
        let mut has_waited = false;
        let mut until = loop {
            let began = Instant::now();
            let pause = match timeout(deadline, self.claim()).await {
                Ok(Ok(true)) => break began + deadline,
                Ok(Err(error)) if !error.is_stale() => {
                    if !error.is_outage()
                        && std::mem::replace(&mut last_error, error.to_string()) != last_error
                    {
                        tracing::warn!("{error}");
                    }
                    period.min(MAX_BACKOFF)
                }
                _ => period,
            };
            has_waited = true;
            sleep(pause.mul_f64(1.0 + fastrand::f64() * 0.2)).await;
        };
        tracing::info!("this replica now holds Lease {}", self.key);
        if has_waited {
            // No pass may work from a view that is older than the last leader's writes.
            self.kit.caches.outdate();
        }
        self.gauge.set(1);
        let mut pause = period;
        let cause = loop {
            self.kit.lease.until.send_replace(Some(until));
            sleep_until(until.min(Instant::now() + pause)).await;
            let began = Instant::now();
            if began >= until {
                break format!("it was not renewed within {deadline:?}: {last_error}");
            }
            // One call that hangs must leave time for another.
            pause = period.min(Duration::from_secs(1)) / 2;
            match timeout_at(until.min(began + deadline / 2), self.claim()).await {
                Ok(Ok(true)) => (until, pause) = (began + deadline, period),
                Ok(Ok(false)) => break "another replica holds it".to_owned(),
                Ok(Err(error)) => last_error = error.to_string(),
                Err(_) => last_error = "the API server did not answer".to_owned(),
            }
        };
        self.kit.lease.until.send_replace(None);
        self.gauge.set(0);
        format!("lost Lease {}: {cause}", self.key)
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        if self.kit.lease.until.send_replace(None).is_none() && !self.is_ours() {
            return;
        }
        let release = async {
            self.read().await?;
            let Some((mut lease, _)) = self.seen.clone().filter(|_| self.is_ours()) else {
                return Ok(());
            };
            let spec = lease.spec.get_or_insert_default();
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            self.store(lease).await
        };
        if !matches!(timeout(Duration::from_secs(2), release).await, Ok(Ok(()))) {
            tracing::warn!("Lease {} could not be released, and will expire", self.key);
        }
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref()?.0.spec.as_ref()
    }

    fn is_ours(&self) -> bool {
        self.spec().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.holder))
    }

    /// Takes or renews the Lease; false if another holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        if self.is_ours() {
            match self.store(self.claimed()).await {
                Err(error) if error.is_stale() || error.is_not_found() => {}
                result => return result.map(|()| true),
            }
        }
        self.read().await?;
        if let (Some((_, since)), Some(spec)) = (&self.seen, self.spec()) {
            let is_taken = spec
                .holder_identity
                .as_deref()
                .is_some_and(|holder| !holder.is_empty() && holder != self.holder);
            let lasts = Duration::from_secs(
                spec.lease_duration_seconds.unwrap_or_default().max(0).unsigned_abs().into(),
            );
            if is_taken && since.elapsed() < lasts {
                return Ok(false);
            }
        }
        self.store(self.claimed()).await.map(|()| true)
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        match (self.kit.api().get::<Lease>(&self.kind, &self.key).await?, &mut self.seen) {
            (Some(lease), Some((seen, _))) if seen.spec == lease.spec => *seen = lease,
            (Some(lease), seen) => *seen = Some((lease, Instant::now())),
            // Whoever held a Lease that was deleted still believes in it, so its time must run out all the same.
            (None, Some((seen, _))) => seen.metadata = ObjectMeta::default(),
            (None, None) => {}
        }
        Ok(())
    }

    fn claimed(&self) -> Lease {
        let now = MicroTime(jiff::Timestamp::now());
        let mut lease = self.seen.as_ref().map(|(lease, _)| lease.clone()).unwrap_or_default();
        (lease.metadata.name, lease.metadata.namespace) =
            (Some(self.key.name.clone()), Some(self.key.namespace.clone()));
        let spec = lease.spec.get_or_insert_default();
        if !self.is_ours() {
            spec.holder_identity = Some(self.holder.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds =
            Some(self.kit.options.leader_election_lease_duration.as_secs_f64().ceil() as i32);
        spec.renew_time = Some(now);
        lease
    }

    async fn store(&mut self, lease: Lease) -> Result<(), ApiError> {
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, self.kind.path(&self.key).unwrap_or_default()),
            None => (Method::POST, self.kind.collection(&self.key.namespace)),
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, "application/json");
        let reply =
            self.kit.api().call(request, serde_json::json!(lease).to_string().into_bytes()).await;
        let stored =
            reply.and_then(|reply| serde_json::from_slice(&reply).map_err(Cause::malformed));
        self.seen = Some((
            stored.map_err(|cause| cause.during(format!("write Lease {}", self.key)))?,
            Instant::now(),
        ));
        Ok(())
    }
}
