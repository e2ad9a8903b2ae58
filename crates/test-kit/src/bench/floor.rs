//! The floor: how long a bare client takes to send a controller's writes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{Call, Proxy, block_on};

/// The proxies that a run went through.
pub(super) struct Recording {
    pub own: Proxy,
    /// In front of another API server, to which the controller sends applies that rest on no other write.
    pub remote: Option<Proxy>,
}

fn writes(proxy: &Proxy) -> impl Iterator<Item = Call> {
    proxy.calls().into_iter().filter(|call| call.method != "GET")
}

impl Recording {
    /// Sends the writes with the credentials that they were recorded with, those to one object in their order.
    /// Returns the time taken and how many were refused.
    pub fn replay(&self, concurrency: usize) -> (Duration, usize) {
        let (mut places, mut chains) = (HashMap::new(), Vec::<Vec<_>>::new());
        for mut call in writes(&self.own) {
            let mut body = call.json();
            let object = match body["metadata"]["name"].as_str().filter(|_| call.method == "POST") {
                Some(name) => format!("{}/{name}", call.path()),
                None => call.path().trim_end_matches("/status").to_owned(),
            };
            drop_preconditions(&mut body);
            call.body = body.to_string().into();
            let place = *places.entry(object).or_insert(chains.len());
            chains.resize_with(chains.len().max(place + 1), Vec::new);
            chains[place].push(self.own.resend(call));
        }
        if let Some(remote) = &self.remote {
            chains.extend(writes(remote).map(|call| vec![remote.resend(call)]));
        }
        let send = |chain: Vec<BoxFuture<'static, bool>>| async move {
            let mut refused = 0;
            for is_accepted in chain {
                refused += usize::from(!is_accepted.await);
            }
            refused
        };
        let began = Instant::now();
        let refused = block_on(
            stream::iter(chains).map(send).buffer_unordered(concurrency).collect::<Vec<usize>>(),
        );
        (began.elapsed(), refused.iter().sum())
    }
}

/// UIDs and revisions are not those of the recorded run.
fn drop_preconditions(body: &mut Value) {
    if let Some(operations) = body.as_array_mut() {
        operations.retain(|operation| {
            !matches!(
                operation["path"].as_str(),
                Some("/metadata/uid" | "/metadata/resourceVersion")
            )
        });
    }
    if let Some(fields) = body.as_object_mut() {
        fields.remove("preconditions");
    }
    if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !matches!(name.as_str(), "uid" | "resourceVersion"));
    }
}
