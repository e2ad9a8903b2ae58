//! Calls to an API server, each under a deadline and counted. Only reads are public: writes go through
//! [`Pass::write`](crate::Pass::write).

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use kube::core::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::metrics::Counters;
use crate::object::{Key, Kind, escape, shorten};

/// The most that a reply may hold, unless it is a cache's listing, which is read as a stream.
const MAX_REPLY: usize = 32 << 20;

/// One API server: the controller's own, or one from [`Kit::connect`](crate::Kit::connect).
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    deadline: Duration,
    requests: Counters,
    /// For the controller's own server, so that an outage is logged once.
    outage: Option<Arc<(String, AtomicBool)>>,
}

/// A call that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    action: String,
    cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Refused(Box<Status>),
    Unanswered(String),
    Invalid(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => f.write_str(&status.message),
            Self::Unanswered(why) | Self::Invalid(why) => f.write_str(why),
        }
    }
}

impl Cause {
    pub(crate) fn during(self, action: impl Into<String>) -> ApiError {
        ApiError { action: action.into(), cause: self }
    }

    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    pub(crate) fn unnameable() -> Self {
        Self::Invalid("no object can have that name or namespace".into())
    }

    pub(crate) fn malformed(error: serde_json::Error) -> Self {
        // The error's own text may quote the reply, which may be a Secret.
        Self::Invalid(format!("the reply cannot be decoded at column {}", error.column()))
    }
}

impl ApiError {
    /// The server's own account, if it answered with a refusal.
    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status, if the server answered with a refusal.
    pub fn code(&self) -> Option<u16> {
        self.cause.code()
    }

    /// Whether the server answered 404, for the object, its namespace or its whole kind.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the server said that the object itself does not exist, in a kind that it serves.
    pub fn is_absent(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.is_not_found() && details.is_some_and(|details| !details.name.is_empty())
    }

    /// Whether the server answered 403.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the object exists already, or is not the one or the revision that the write was made for.
    pub fn is_stale(&self) -> bool {
        self.code() == Some(409) || self.causes().any(|cause| cause.field == "metadata.uid")
    }

    /// Whether an object could not be created because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.causes().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// Whether the server did not answer or asked for patience. A write may have happened all the same.
    pub fn is_outage(&self) -> bool {
        // For up to 30 s after the server starts or a CRD arrives, the admission of owner references does not know
        // custom kinds. Only its message tells that from a missing right.
        let is_early = |status: &Status| status.message.contains("cannot find RESTMapping");
        matches!(self.cause, Cause::Unanswered(_))
            || matches!(self.code(), Some(429 | 502..=504))
            || (self.is_forbidden() && self.status().is_some_and(is_early))
    }

    fn causes(&self) -> impl Iterator<Item = &kube::core::response::StatusCause> {
        self.status()
            .and_then(|status| status.details.as_ref())
            .into_iter()
            .flat_map(|details| &details.causes)
    }
}

/// An error and its sources on one line, without repeats.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Api {
    pub(crate) fn new(
        mut config: kube::Config,
        deadline: Duration,
        requests: Counters,
    ) -> Result<Self, ApiError> {
        // The loop retries, and each call has a deadline of its own.
        config.default_retry = false;
        config.read_timeout = None;
        config.connect_timeout = Some(Duration::from_secs(5));
        let client = kube::Client::try_from(config)
            .map_err(|error| Cause::Invalid(error_chain(&error)).during("use the kubeconfig"))?;
        Ok(Self { client, deadline, requests, outage: None })
    }

    pub(crate) fn logging_outages(self, server: String) -> Self {
        Self { outage: Some(Arc::new((server, AtomicBool::new(false)))), ..self }
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Reads one object from the server. `None` means that the server said it does not exist.
    pub async fn get<K: DeserializeOwned>(
        &self,
        kind: &Kind,
        key: &Key,
    ) -> Result<Option<K>, ApiError> {
        let read = async { self.read(&kind.path(key).ok_or_else(Cause::unnameable)?).await };
        match read.await.map_err(|cause| cause.during(format!("read {} {key}", kind.kind))) {
            Err(error) if error.is_absent() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists one namespace, or all if it is empty, from the server. `labels` is a selector and may be empty.
    pub async fn list<K: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<K>, ApiError> {
        #[derive(Deserialize)]
        struct List<K> {
            items: Option<Vec<K>>,
        }
        let path = format!("{}?labelSelector={}", kind.collection(namespace), escape(labels));
        let list: List<K> = self
            .read(&path)
            .await
            .map_err(|cause| cause.during(format!("list {}", kind.resource())))?;
        Ok(list.items.unwrap_or_default())
    }

    /// Reads any path that serves JSON, such as `/version`.
    pub async fn get_path<K: DeserializeOwned>(&self, path: &str) -> Result<K, ApiError> {
        self.read(path).await.map_err(|cause| cause.during(format!("read {path}")))
    }

    async fn read<K: DeserializeOwned>(&self, path: &str) -> Result<K, Cause> {
        let reply = self
            .call(Request::get(path).header(header::ACCEPT, "application/json"), Vec::new())
            .await?;
        serde_json::from_slice(&reply).map_err(Cause::malformed)
    }

    /// Sends a request and reads the whole reply.
    pub(crate) async fn call(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Bytes, Cause> {
        let until = tokio::time::Instant::now() + self.deadline;
        let body = self.open(request, body).await?;
        tokio::time::timeout_at(until, collect(body)).await.unwrap_or_else(|_| Err(self.late()))
    }

    /// Sends a request and returns the body of a successful reply, still unread.
    pub(crate) async fn open(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Body, Cause> {
        let request =
            request.body(Body::from(body)).map_err(|error| Cause::Invalid(error.to_string()))?;
        let method = request.method().to_string();
        let until = tokio::time::Instant::now() + self.deadline;
        let reply = match tokio::time::timeout_at(until, self.client.send(request)).await {
            Ok(reply) => reply.map_err(|error| Cause::Unanswered(error_chain(&error))),
            Err(_) => Err(self.late()),
        };
        let code =
            reply.as_ref().map_or("<error>".to_owned(), |reply| reply.status().as_str().to_owned());
        self.requests.get_or_create(&vec![("code", code), ("method", method)]).inc();
        self.note_outage(reply.as_ref().err());

        let (head, body) = reply?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = tokio::time::timeout_at(until, collect(body))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
        status.code = head.status.as_u16();
        status.message = match status.message.as_str() {
            "" => format!("the server answered {}", head.status),
            message => shorten(message, 4096),
        };
        Err(Cause::Refused(Box::new(status)))
    }

    pub(crate) fn late(&self) -> Cause {
        Cause::Unanswered(format!("no answer within {:?}", self.deadline))
    }

    fn note_outage(&self, cause: Option<&Cause>) {
        let Some((server, down)) = self.outage.as_deref() else { return };
        match (down.swap(cause.is_some(), Ordering::Relaxed), cause) {
            (false, Some(cause)) => tracing::error!(
                "cannot reach the API server at {server}, will keep trying: {cause}"
            ),
            (true, None) => tracing::info!("the API server answers again"),
            _ => {}
        }
    }
}

async fn collect(body: Body) -> Result<Bytes, Cause> {
    let collected = Limited::new(body, MAX_REPLY).collect().await;
    Ok(collected.map_err(|error| Cause::Unanswered(error_chain(&*error)))?.to_bytes())
}
