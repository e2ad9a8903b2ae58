//! etcd, and rewinding it.
//!
//! A new control plane takes seconds. Undoing a test's writes in the store takes milliseconds, and the API server's
//! caches follow through their watches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Http, Port, Process, Tool, eventually, eventually_within, patience};

/// What the API server keeps up for itself.
const LEFT_ALONE: [&str; 3] =
    ["/registry/leases/kube-system/apiserver-", "/registry/masterleases/", "/registry/ranges/"];
/// etcd takes at most 128 operations in a transaction.
const BATCH: usize = 100;

pub(super) struct Etcd {
    process: Process,
    client: Port,
    _peer: Port,
}

/// Each key's revision when it was last known to hold its value, and that value. All three are as etcd's JSON
/// gateway writes them.
pub(super) struct Snapshot(BTreeMap<String, (Value, Value)>);

impl Etcd {
    pub(super) fn start(dir: &Path) -> Self {
        let (client, peer) = (Port::reserve(), Port::reserve());
        let mut command = Tool::Etcd.command();
        command
            .current_dir(dir)
            .env_clear()
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .env("GOGC", "200")
            .args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--heartbeat-interval=50",
                "--election-timeout=250",
                "--quota-backend-bytes=8000000000",
                &format!("--listen-client-urls=http://{client}"),
                &format!("--advertise-client-urls=http://{client}"),
                &format!("--listen-peer-urls=http://{peer}"),
                &format!("--initial-advertise-peer-urls=http://{peer}"),
                &format!("--initial-cluster=default=http://{peer}"),
            ]);
        let etcd = Self { process: Process::spawn(command), client, _peer: peer };
        eventually_within(patience() * 3, "etcd to start", || {
            etcd.process.assert_running();
            etcd.call("range", &json!({"key": encode("/")}))
        });
        etcd
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.client)
    }

    fn call(&self, method: &str, body: &Value) -> Result<Value, String> {
        let reply = Http::plain()
            .post(&format!("{}/v3/kv/{method}", self.url()), body)
            .map_err(|e| format!("{e:#}"))?;
        if reply.status == 200 { Ok(reply.json()) } else { Err(reply.text()) }
    }

    fn read(&self, keys_only: bool) -> Snapshot {
        let (mut found, mut from, mut limit) = (Vec::new(), b"/registry/".to_vec(), 4096_usize);
        loop {
            // The gateway passes on at most 4 MiB, so a page that fails is asked for again at half the size.
            let mut page = eventually("etcd to list its keys", || {
                let range = json!({"key": BASE64_STANDARD.encode(&from), "range_end": encode("/registry0"), "keys_only": keys_only, "limit": limit});
                self.call("range", &range).inspect_err(|_| limit = limit.div_ceil(2))
            });
            found.append(page["kvs"].as_array_mut().unwrap_or(&mut Vec::new()));
            let last =
                found.last().and_then(|entry| BASE64_STANDARD.decode(entry["key"].as_str()?).ok());
            match last.filter(|_| page["more"] == true) {
                Some(last) => from = [last, vec![0]].concat(),
                None => break,
            }
        }
        let entries = found.iter_mut().filter_map(|entry| {
            let key =
                String::from_utf8(BASE64_STANDARD.decode(entry["key"].as_str()?).ok()?).ok()?;
            let ours = !LEFT_ALONE.iter().any(|prefix| key.starts_with(prefix));
            ours.then(|| (key, (entry["mod_revision"].take(), entry["value"].take())))
        });
        Snapshot(entries.collect())
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.read(false)
    }

    /// Returns the keys that it changed. It goes round again until nothing differs, since the controller manager
    /// may have had a write under way.
    pub(super) fn rewind(&self, snapshot: &mut Snapshot) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        eventually("etcd to stay rewound", || {
            let now = self.read(true).0;
            let mut differing: Vec<String> =
                now.keys().filter(|key| !snapshot.0.contains_key(*key)).cloned().collect();
            // Namespaces go first, so that nothing refills them, and CRDs last, so that their objects are seen to go.
            differing.sort_by_key(|key| {
                (key.contains("/apiextensions.k8s.io/"), !key.contains("/namespaces/"))
            });
            for batch in differing.chunks(BATCH) {
                let deletes: Vec<Value> = batch
                    .iter()
                    .map(|key| json!({"request_delete_range": {"key": encode(key)}}))
                    .collect();
                self.call("txn", &json!({"success": deletes}))?;
            }
            for (key, (revision, value)) in &mut snapshot.0 {
                if now.get(key).is_none_or(|(found, _)| found != revision) {
                    *revision = self.call("put", &json!({"key": encode(key), "value": value}))?["header"]["revision"].take();
                    differing.push(key.clone());
                }
            }
            let outcome = if differing.is_empty() {
                Ok(())
            } else {
                Err(format!("{differing:?} changed again"))
            };
            changed.extend(differing);
            outcome
        });
        changed
    }
}

fn encode(key: &str) -> String {
    BASE64_STANDARD.encode(key)
}
