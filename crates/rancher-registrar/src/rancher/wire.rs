//! The parts of Rancher's requests and replies that are used. An empty field may be null or missing.

use std::collections::BTreeMap;

use flotilla_api_types::rancher::MARK_LABEL;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

/// Labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// `base` with `segments` added, each escaped so that it stays one segment.
pub fn endpoint(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// The labels of an entry. A page has a thousand entries, and a map would take more memory than all the rest of each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryLabels(Box<[(Box<str>, Box<str>)]>);

impl EntryLabels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(found, _)| **found == *key).map(|(_, value)| &**value)
    }

    pub fn to_map(&self) -> Labels {
        self.0.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }
}

impl From<Labels> for EntryLabels {
    fn from(labels: Labels) -> Self {
        Self(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<EntryLabels, D::Error> {
    let all: BTreeMap<String, Option<String>> = or_empty(input)?;
    Ok(Labels::from_iter(all.into_iter().map(|(key, value)| (key, value.unwrap_or_default())))
        .into())
}

fn is_set<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Ok(!or_empty::<_, String>(input)?.is_empty())
}

fn has_tunnel<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Condition {
        r#type: Option<String>,
        status: Option<String>,
    }
    let holds = |condition: &Condition| {
        (condition.r#type.as_deref(), condition.status.as_deref())
            == (Some("Connected"), Some("True"))
    };
    Ok(or_empty::<_, Vec<Condition>>(input)?.iter().any(holds))
}

/// A cluster as Rancher knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub name: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub state: String,
    /// Whether Rancher has redeployed the agent, which it does once the agent has connected and `server-url` is set.
    #[serde(default, rename = "agentImage", deserialize_with = "is_set")]
    pub agent_redeployed: bool,
    /// Whether an agent has its tunnel to Rancher open.
    #[serde(default, rename = "conditions", deserialize_with = "has_tunnel")]
    pub has_tunnel: bool,
    /// Whether Rancher makes a Fleet Cluster for it.
    #[serde(default, rename = "fleetWorkspaceName", deserialize_with = "is_set")]
    pub in_fleet: bool,
    #[serde(default, deserialize_with = "labels")]
    pub labels: EntryLabels,
    #[serde(default, deserialize_with = "or_empty")]
    pub created: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub removed: String,
}

impl Entry {
    /// The UID of the Cluster that it belongs to.
    pub fn mark(&self) -> Option<&str> {
        self.labels.get(MARK_LABEL)
    }

    /// Whether it belongs to the Cluster with this UID and has not been removed.
    pub fn belongs_to(&self, uid: &str) -> bool {
        !self.is_removed() && self.mark() == Some(uid)
    }

    pub fn is_removed(&self) -> bool {
        !self.removed.is_empty()
    }

    /// A new entry is briefly `active` without an agent, so the state alone does not tell.
    pub fn is_connected(&self) -> bool {
        self.state == "active" && self.agent_redeployed
    }
}

/// The body that creates an entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "cluster")]
pub struct NewEntry {
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
}

/// The body that replaces an entry's labels. Rancher requires the name too.
#[derive(Serialize)]
pub struct Relabel<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
}

/// The body that adds a registration token.
#[derive(Serialize)]
#[serde(tag = "type", rename = "clusterRegistrationToken", rename_all = "camelCase")]
pub struct NewToken<'a> {
    pub cluster_id: &'a str,
}

/// The body of a login.
#[derive(Serialize)]
pub struct LoginRequest<'a> {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub provider: Option<&'a str>,
    pub username: &'a str,
    pub password: &'a str,
}

/// One page of a listing.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    /// Required, so that a proxy's `{}` is not read as an empty Rancher.
    #[serde(rename = "type")]
    _type: Collection,
    #[serde(default, deserialize_with = "or_empty")]
    pub data: Vec<T>,
    #[serde(default, deserialize_with = "or_empty")]
    pub pagination: Pagination,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Collection {
    Collection,
}

#[derive(Default, Deserialize)]
pub struct Pagination {
    #[serde(default, deserialize_with = "or_empty")]
    pub next: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub partial: bool,
}

/// A registration token.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    #[serde(default, deserialize_with = "or_empty")]
    id: String,
    #[serde(default, deserialize_with = "or_empty")]
    cluster_id: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub token: SecretString,
}

impl Token {
    /// The ID of the entry that it registers.
    pub fn entry_id(&self) -> &str {
        match self.cluster_id.as_str() {
            "" => self.id.split(':').next().unwrap_or_default(),
            id => id,
        }
    }
}

/// The reply to a login.
#[derive(Deserialize)]
pub struct Login {
    pub token: SecretString,
}

/// Either shape of Rancher's errors. Their `status` differs in type and repeats the HTTP status, so it is not read.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorReply {
    #[serde(default, deserialize_with = "or_empty")]
    pub code: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub message: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub field_name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_fields_may_be_null_or_missing() {
        let text = r#"{"type":"collection","pagination":null,"data":[
            {"id":"a","name":null,"labels":null,"removed":null,"agentImage":null,"state":"active"},
            {"id":"b","labels":{"k":null},"links":{"self":"https://elsewhere.example"}}]}"#;
        let page: Page<Entry> = serde_json::from_str(text).unwrap();
        assert!(!page.data[0].is_connected() && !page.data[0].is_removed());
        assert_eq!(page.data[1].labels.get("k"), Some(""));
        let empty: Page<Entry> =
            serde_json::from_str(r#"{"type":"collection","data":null}"#).unwrap();
        assert!(empty.data.is_empty());
    }

    #[test]
    fn only_a_collection_is_a_page() {
        for text in [
            "{}",
            "[]",
            r#"{"data":[]}"#,
            r#"{"type":"error"}"#,
            r#"{"type":"collection","data":[{}]}"#,
        ] {
            assert!(serde_json::from_str::<Page<Entry>>(text).is_err(), "{text}");
        }
    }
}
