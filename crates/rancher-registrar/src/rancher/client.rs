//! The calls. Each goes to the configured address: links in replies and redirects are never followed.

use std::collections::HashMap;
use std::convert::identity;
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::{Host, Url};

use super::body;
use super::error::Error;
use super::session::{Bearer, Credentials, Session};
use super::wire::{Entry, Labels, NewEntry, NewToken, Page, Relabel, Token, endpoint};
use crate::names::CALL_DEADLINE;
use crate::redact;

/// The most bytes of an agent manifest. Real ones are under 10 KiB.
const MANIFEST_LIMIT: usize = 2 << 20;
/// The most items of one listing.
const ITEM_LIMIT: usize = 100_000;
/// The most pages of one listing.
const PAGE_LIMIT: usize = 10_000;
/// Rancher starts again from the first page when the entry that a marker names is gone, so a marker may recur.
const REPEATS_PER_MARKER: u8 = 3;

/// All that a session depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub url: Url,
    /// PEM certificates that replace the system's.
    pub roots: Option<Vec<u8>>,
    pub credentials: Credentials,
}

/// One Rancher.
pub struct Client {
    http: reqwest::Client,
    base: Url,
    session: Session,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Client {
    /// A client that has made no call yet. It fails, with the cause, if there are no usable root certificates.
    pub fn new(config: &Config) -> Result<Self, String> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("rancher-registrar/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(
                ACCEPT,
                HeaderValue::from_static("application/json"),
            )]))
            .https_only(true)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(CALL_DEADLINE)
            .pool_max_idle_per_host(16)
            .pool_idle_timeout(Duration::from_secs(30));
        if is_loopback(&config.url) {
            builder = builder.no_proxy();
        }
        if let Some(pem) = &config.roots {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or("no PEM certificate was found")?);
        }
        let http = builder.build().map_err(|error| redact::root_cause(&error))?;
        let session = Session::new(http.clone(), config.url.clone(), config.credentials.clone());
        Ok(Self { http, base: config.url.clone(), session })
    }

    /// Every entry that the user may see. An entry may come twice; the later one is the newer. `keep` gets each as its
    /// page arrives.
    pub async fn entries<K>(&self, keep: impl FnMut(Entry) -> K) -> Result<Vec<K>, Error> {
        self.all_pages(self.url(&["clusters"]), keep).await
    }

    pub async fn entry(&self, id: &str) -> Result<Entry, Error> {
        let entry: Entry =
            body::json(self.call(Method::GET, self.url(&["clusters", id]), None).await?).await?;
        if entry.id == id { Ok(entry) } else { Err(Error::NOT_RANCHER) }
    }

    /// Sends the POST once, or twice if the first is answered with 401.
    pub async fn create(&self, new: &NewEntry) -> Result<Entry, Error> {
        let entry: Entry =
            body::json(self.call(Method::POST, self.url(&["clusters"]), Some(json!(new))).await?)
                .await?;
        if entry.id.is_empty() { Err(Error::NOT_RANCHER) } else { Ok(entry) }
    }

    /// Replaces the labels of `entry`. Rancher requires the name too, so `entry` should be fresh.
    pub async fn relabel(&self, entry: &Entry, labels: &Labels) -> Result<Entry, Error> {
        let request = json!(Relabel { name: &entry.name, labels });
        let new: Entry = body::json(
            self.call(Method::PUT, self.url(&["clusters", &entry.id]), Some(request)).await?,
        )
        .await?;
        if new.id == entry.id { Ok(new) } else { Err(Error::NOT_RANCHER) }
    }

    /// Removes an entry; one that is already gone counts as removed.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        match self.call(Method::DELETE, self.url(&["clusters", id]), None).await {
            Ok(response) if response.status() == StatusCode::NO_CONTENT => Ok(()),
            // A proxy's page with status 200 has deleted nothing.
            Ok(response) => body::json::<Entry>(response).await.map(drop),
            Err(error) if error.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The values of an entry's registration tokens. One that Rancher has not filled in yet is empty.
    pub async fn tokens(&self, id: &str) -> Result<Vec<SecretString>, Error> {
        let mut url = self.url(&["clusterregistrationtokens"]);
        url.query_pairs_mut().append_pair("clusterId", id);
        let tokens: Vec<Token> = self.all_pages(url, identity).await?;
        // Rancher ignores a filter that it does not know, and another entry's token must never be used.
        Ok(tokens
            .into_iter()
            .filter(|token| token.entry_id() == id)
            .map(|token| token.token)
            .collect())
    }

    /// The registration tokens of every entry that the user may see.
    pub async fn all_tokens(&self) -> Result<Vec<Token>, Error> {
        self.all_pages(self.url(&["clusterregistrationtokens"]), identity).await
    }

    pub async fn create_token(&self, id: &str) -> Result<(), Error> {
        let request = json!(NewToken { cluster_id: id });
        self.call(Method::POST, self.url(&["clusterregistrationtokens"]), Some(request))
            .await
            .map(drop)
    }

    /// The agent manifest, unchecked.
    pub async fn manifest(&self, id: &str, token: &SecretString) -> Result<Vec<u8>, Error> {
        let token = token.expose_secret();
        let response =
            self.http.get(self.url(&["import", &format!("{token}_{id}.yaml")])).send().await?;
        body::bytes(body::success(response, &[token]).await?, MANIFEST_LIMIT).await
    }

    fn url(&self, segments: &[&str]) -> Url {
        endpoint(&self.base, &[&["v3"], segments].concat())
    }

    async fn all_pages<T: DeserializeOwned + Send + 'static, K>(
        &self,
        first: Url,
        mut keep: impl FnMut(T) -> K,
    ) -> Result<Vec<K>, Error> {
        let mut items = Vec::new();
        let mut markers = HashMap::<String, u8>::new();
        let mut url = first.clone();
        loop {
            let page: Page<T> = body::json(self.call(Method::GET, url, None).await?).await?;
            items.extend(page.data.into_iter().map(&mut keep));
            if page.pagination.next.is_empty() {
                let cut_short = page.pagination.partial && markers.is_empty();
                return if cut_short {
                    Err(Error::Unexpected("the listing is partial and names no next page"))
                } else {
                    Ok(items)
                };
            }
            let marker = marker(&first, &page.pagination.next)
                .ok_or(Error::Unexpected("the link to the next page has no marker"))?;
            url = first.clone();
            url.query_pairs_mut().append_pair("marker", &marker);
            let seen = markers.entry(marker).or_default();
            *seen += 1;
            if *seen > REPEATS_PER_MARKER || markers.len() > PAGE_LIMIT || items.len() > ITEM_LIMIT
            {
                return Err(Error::Unexpected("the listing's pages do not end"));
            }
        }
    }

    /// One authenticated call. After a 401 it is repeated once with a new login.
    async fn call(
        &self,
        method: Method,
        url: Url,
        request: Option<Value>,
    ) -> Result<Response, Error> {
        let expired = |result: &Result<_, Error>| {
            result.as_ref().is_err_and(|e| e.status() == Some(StatusCode::UNAUTHORIZED))
        };
        let bearer = self.session.bearer(None).await?;
        let mut result = self.send(&method, &url, request.as_ref(), &bearer).await;
        if expired(&result) && matches!(self.session.credentials(), Credentials::Password { .. }) {
            let bearer = self.session.bearer(Some(&bearer)).await?;
            result = self.send(&method, &url, request.as_ref(), &bearer).await;
        }
        match &result {
            Ok(_) => self.session.accepted(),
            // A login whose token is refused at once has failed too.
            Err(error) if expired(&result) => {
                self.session.failed(&Error::Login(Box::new(error.clone())), true)
            }
            Err(_) => {}
        }
        result
    }

    async fn send(
        &self,
        method: &Method,
        url: &Url,
        request: Option<&Value>,
        bearer: &Bearer,
    ) -> Result<Response, Error> {
        let mut builder =
            self.http.request(method.clone(), url.clone()).bearer_auth(bearer.expose_secret());
        if let Some(request) = request {
            builder = builder.json(request);
        }
        body::success(
            builder.send().await?,
            &[bearer.expose_secret(), self.session.credentials().secret()],
        )
        .await
    }
}

/// The `marker` parameter of a link to the next page. The rest of the link is not to be trusted.
fn marker(base: &Url, next: &str) -> Option<String> {
    let next = base.join(next).ok()?;
    next.query_pairs()
        .find(|(key, value)| key == "marker" && !value.is_empty())
        .map(|(_, value)| value.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_segment_under_the_configured_path() {
        let base = Url::parse("https://rancher.example/behind/proxy").unwrap();
        let url = endpoint(&base, &["v3", "clusters", "../x?y#z"]);
        assert_eq!(url.as_str(), "https://rancher.example/behind/proxy/v3/clusters/..%2Fx%3Fy%23z");
    }

    #[test]
    fn only_the_marker_of_a_link_is_used() {
        let base = Url::parse("https://rancher.example/v3/clusters").unwrap();
        assert_eq!(
            marker(&base, "https://public.example/v3/clusters?limit=2&marker=c%3A1").unwrap(),
            "c:1"
        );
        assert_eq!(marker(&base, "/v3/clusters?marker=c-2").unwrap(), "c-2");
        assert_eq!(marker(&base, "https://public.example/v3/clusters?marker="), None);
    }
}
