//! A stand-in for Rancher's v3 API, over TLS with a CA of its own.
//!
//! It keeps the habits that make the real one hard to use: a registration token that comes late and empty, an
//! entry that is briefly `active` without an agent, a new entry that its creator cannot see at once, two shapes
//! of error, pages that start over when their marker is gone, links to another address, and logins that expire.

mod clusters;
mod faults;
mod manifest;
mod routes;
mod state;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::clusters::{add_cluster, give_kubeconfig, provision};
pub use self::faults::{Call, Fault, Rule};
pub use self::manifest::{Flavour, PUBLIC_URL};
use self::state::State;
pub use self::state::{Behaviour, Entry};
pub use super::capi::CLUSTER;
use crate::{Authority, ControlPlane, Server};

/// The password of the user `admin`. It has characters that break JSON built by concatenation.
pub const PASSWORD: &str = r#"pa"ss\word of the stand-in "#;
/// An API token that never expires.
pub const API_TOKEN: &str = "token-static:standinapitokenvalue";

/// A running stand-in. It stops when dropped.
pub struct Rancher {
    server: Server,
    ca: String,
    state: Arc<Mutex<State>>,
}

impl Rancher {
    /// Starts a Rancher that holds only the entry `local`.
    pub fn start() -> Self {
        let authority = Authority::new();
        let state = Arc::new(Mutex::new(State::new()));
        let server = Server::https(routes::router(state.clone()), &authority);
        Self { server, ca: authority.pem().to_owned(), state }
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Closes every connection and refuses new ones.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Listens again.
    pub fn resume(&self) {
        self.server.resume();
    }

    /// Secret `default/<name>` with the password and the CA, and a RancherServer `name` that uses it. The fields of
    /// `spec` replace that server's.
    pub fn objects(&self, name: &str, spec: Value) -> [Value; 2] {
        let reference = json!({"namespace": "default", "name": name});
        let mut server = json!({
            "apiVersion": "rancher.flotilla.dev/v1alpha1",
            "kind": "RancherServer",
            "metadata": {"name": name},
            "spec": {"url": self.url(), "credentialsSecretRef": reference, "caSecretRef": reference},
        });
        for (field, value) in spec.as_object().expect("the fields of a spec") {
            server["spec"][field] = value.clone();
        }
        let data = json!({"password": PASSWORD, "ca.crt": self.ca});
        [
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": reference, "stringData": data}),
            server,
        ]
    }

    /// Its CA's certificate, as PEM.
    pub fn ca(&self) -> &str {
        &self.ca
    }

    /// Changes how it behaves from now on.
    pub fn tune(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.state.lock().behaviour);
    }

    /// Adds an entry with a registration token, as a person would, and returns its ID.
    pub fn add(&self, name: &str) -> String {
        self.state.lock().add_settled(name)
    }

    /// Changes an entry behind the API.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Entry)) {
        change(
            self.state
                .lock()
                .entries
                .get_mut(id)
                .unwrap_or_else(|| panic!("Rancher has no entry {id}")),
        );
    }

    /// Removes an entry, as a person would.
    pub fn remove(&self, id: &str) {
        self.state.lock().remove(id);
    }

    /// The entries that are not removed, but for `local`, hidden ones included.
    pub fn entries(&self) -> Vec<Entry> {
        self.state
            .lock()
            .entries
            .values()
            .filter(|entry| entry.removed.is_none() && entry.id != "local")
            .cloned()
            .collect()
    }

    /// The entry with this ID, unless it is removed.
    pub fn entry(&self, id: &str) -> Option<Entry> {
        self.state.lock().entries.get(id).filter(|entry| entry.removed.is_none()).cloned()
    }

    /// The manifest that installs an entry's agent.
    pub fn manifest(&self, id: &str) -> String {
        let state = self.state.lock();
        manifest::render(state.behaviour.flavour, &state.entries[id].tokens[0].value)
    }

    /// Plays the kubelet and the agent: if `workload` has an agent's Deployment, the entry whose token it mounts
    /// becomes connected. Returns that entry's ID.
    pub fn run_agent(&self, workload: &ControlPlane) -> Option<String> {
        let agent = workload.get("Deployment", "cattle-system/cattle-cluster-agent")?;
        let volumes = agent["spec"]["template"]["spec"]["volumes"].as_array()?;
        let secret = volumes.iter().find_map(|volume| volume["secret"]["secretName"].as_str())?;
        let secret = workload.get("Secret", &format!("cattle-system/{secret}"))?;
        let token =
            String::from_utf8(STANDARD.decode(secret["data"]["token"].as_str()?).ok()?).ok()?;
        let mut state = self.state.lock();
        let entry = state
            .entries
            .values_mut()
            .find(|entry| entry.removed.is_none() && entry.has_token(&token))?;
        entry.connect();
        Some(entry.id.clone())
    }

    /// Makes every token that a login gave invalid.
    pub fn expire_logins(&self) {
        self.state.lock().sessions.clear();
    }

    /// Every password and token that it has ever known, to search a controller's output for.
    pub fn secrets(&self) -> Vec<String> {
        self.state.lock().secrets.clone()
    }

    /// Adds a fault. The first rule that matches a call applies.
    pub fn inject(&self, rule: Rule) {
        self.state.lock().rules.push(rule);
    }

    /// Puts one fault in the place of all others.
    pub fn only(&self, rule: Rule) {
        self.state.lock().rules = vec![rule];
    }

    /// Drops all faults.
    pub fn heal(&self) {
        self.state.lock().rules.clear();
    }

    /// How many calls have met a fault.
    pub fn faults_met(&self) -> usize {
        self.state.lock().faults_met
    }

    /// Every call so far, in order.
    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    /// How many such calls there have been.
    pub fn count(&self, call: Call) -> usize {
        self.state.lock().calls.iter().filter(|made| **made == call).count()
    }

    /// How many entries all listings together have carried.
    pub fn entries_listed(&self) -> usize {
        self.state.lock().entries_listed
    }
}
