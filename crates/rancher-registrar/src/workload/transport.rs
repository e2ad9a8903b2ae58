//! Requests to a workload cluster's API server.

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Rejection;
use crate::{CALL_DEADLINE, secret};

/// The most bytes of one reply.
const REPLY_LIMIT: usize = 16 << 20;
/// Items in one page of a list. Secrets can have 1 MiB each, so a page that is too large is asked for in parts.
const PAGE_SIZES: [usize; 2] = [200, 8];
/// The most pages of one list.
const PAGE_LIMIT: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A failed request. No variant holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("HTTP {}{}", .0.as_u16(), .1)]
    Status(StatusCode, String),
    #[error("no answer within {} s", CALL_DEADLINE.as_secs())]
    Timeout,
    #[error("{0}")]
    Connection(String),
    #[error("the reply is larger than {} MiB or {PAGE_LIMIT} pages", REPLY_LIMIT >> 20)]
    TooLarge,
    #[error("the reply is not a Kubernetes API server's")]
    NotKubernetes,
    #[error("the cluster does not serve this kind")]
    NotServed,
}

/// The fields that tell an API server's reply from anybody else's.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    kind: String,
    message: String,
}

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
    metadata: ListMetadata,
}

#[derive(Deserialize)]
struct ListMetadata {
    r#continue: Option<String>,
}

/// The path of `segments` under an API version, each escaped so that it stays one segment.
pub fn path(api_version: &str, segments: &[&str]) -> String {
    let root = if api_version.contains('/') { "/apis" } else { "/api" };
    let segments = api_version.splitn(2, '/').chain(segments.iter().copied());
    segments.fold(root.to_owned(), |path, segment| {
        format!("{path}/{}", utf8_percent_encode(segment, ESCAPED))
    })
}

pub struct Transport {
    client: kube::Client,
    token: SecretString,
}

impl Transport {
    pub fn new(config: kube::Config) -> Result<Self, Rejection> {
        let token = config.auth_info.token.clone().unwrap_or_default();
        let fields = "certificate-authority-data, client-certificate-data, client-key-data or tls-server-name";
        let client =
            config.try_into().map_err(|_| Rejection::Malformed(fields, "usable for TLS"))?;
        Ok(Self { client, token })
    }

    /// The object at `path`; none only if the API server itself says that there is none.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let body = self.send(Request::get(path), Vec::new(), &[]).await?;
        body.map(|body| serde_json::from_slice(&body).map_err(|_| Error::NotKubernetes)).transpose()
    }

    /// The first item of the list at `path` that is `wanted`.
    pub async fn find<T: DeserializeOwned>(
        &self,
        path: &str,
        wanted: &(dyn Fn(&T) -> bool + Sync),
    ) -> Result<Option<T>, Error> {
        let [mut size, smaller] = PAGE_SIZES;
        let mut from = String::new();
        for _ in 0..PAGE_LIMIT {
            let list: List<T> = match self.get(&format!("{path}?limit={size}{from}")).await {
                Err(Error::TooLarge) if size > smaller => {
                    size = smaller;
                    continue;
                }
                other => other?.ok_or(Error::NotServed)?,
            };
            let found = list.items.into_iter().flatten().find(wanted);
            match list.metadata.r#continue.filter(|next| !next.is_empty() && found.is_none()) {
                Some(next) => from = format!("&continue={}", utf8_percent_encode(&next, ESCAPED)),
                None => return Ok(found),
            }
        }
        Err(Error::TooLarge)
    }

    /// Sends `body`, keeping `secrets` out of any error.
    pub async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
        secrets: &[&str],
    ) -> Result<(), Error> {
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        self.send(request, body.to_string().into_bytes(), secrets).await.map(drop)
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        secrets: &[&str],
    ) -> Result<Option<bytes::Bytes>, Error> {
        let secrets = [secrets, &[self.token.expose_secret()]].concat();
        let broken = |error: &(dyn std::error::Error + 'static)| {
            Error::Connection(secret::quote(&secret::root_cause(error), &secrets))
        };
        let request = request.header(ACCEPT, "application/json").header(USER_AGENT, crate::NAME);
        let request = request.body(body.into()).map_err(|error| broken(&error))?;
        let reading = request.method() == Method::GET;
        let exchange = async {
            let (head, body) =
                self.client.send(request).await.map_err(|error| broken(&error))?.into_parts();
            match Limited::new(body, REPLY_LIMIT).collect().await {
                Ok(body) => Ok((head.status, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge),
                Err(error) => Err(broken(&*error)),
            }
        };
        let (status, body) =
            tokio::time::timeout(CALL_DEADLINE, exchange).await.map_err(|_| Error::Timeout)??;
        let envelope: Envelope = serde_json::from_slice(&body).unwrap_or_default();
        match (status.is_success(), envelope.kind.as_str()) {
            (true, "") => Err(Error::NotKubernetes),
            (true, _) => Ok(Some(body)),
            (false, "Status") if reading && status == StatusCode::NOT_FOUND => Ok(None),
            (false, "Status") => Err(Error::Status(
                status,
                format!(" \"{}\"", secret::quote(&envelope.message, &secrets)),
            )),
            (false, _) => Err(Error::Status(status, String::new())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_one_segment() {
        assert_eq!(path("v1", &["namespaces", "a/../b?c"]), "/api/v1/namespaces/a%2F..%2Fb%3Fc");
        assert_eq!(path("policy/v1", &[]), "/apis/policy/v1");
    }
}
