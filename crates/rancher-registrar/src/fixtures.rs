//! Values for unit tests.

use flotilla_api_types::rancher::MARK_LABEL;
use flotilla_api_types::rancher_server::RancherServerSpec;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::plan::record::Record;
use crate::rancher::{Directory, Entry, Labels};
use crate::workload::Agent;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// An entry named `name-<id>` that bears `mark`, unless that is empty.
pub fn entry(id: &str, mark: &str) -> Entry {
    let labels: Labels =
        (!mark.is_empty()).then(|| (MARK_LABEL.to_owned(), mark.to_owned())).into_iter().collect();
    Entry {
        id: id.to_owned(),
        name: format!("name-{id}"),
        labels: labels.into(),
        ..Entry::default()
    }
}

pub fn removed(entry: Entry) -> Entry {
    Entry { removed: at(0).to_string(), ..entry }
}

pub fn connected(entry: Entry) -> Entry {
    Entry { state: "active".into(), agent_redeployed: true, has_tunnel: true, ..entry }
}

pub fn record(id: &str, uid: &str) -> Record {
    Record { id: id.into(), uid: uid.into(), lost: false }
}

pub fn server() -> RancherServerSpec {
    RancherServerSpec::default()
}

pub fn agent(image: &str, variables: &[(&str, &str)]) -> Agent {
    let env: Value =
        variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let pod = json!({"containers": [{"image": image, "env": env}]});
    serde_json::from_value(json!({"spec": {"template": {"spec": pod}}})).unwrap()
}

/// A listing of `entries` that was begun at `second`.
pub fn listing(entries: Vec<Entry>, second: i64) -> Directory {
    let mut directory = Directory::default();
    directory.replace(entries, 1, at(second));
    directory
}
