//! The floor: how long a bare client takes to send a controller's writes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{Call, ControlPlane, Http, block_on};

/// Sends the writes among `calls` with the credentials that they were recorded with, those to one object in their
/// order. Returns the time taken and how many were refused.
pub(super) fn replay(
    plane: &ControlPlane,
    calls: Vec<Call>,
    concurrency: usize,
) -> (Duration, usize) {
    let (mut places, mut chains) = (HashMap::new(), Vec::<Vec<Call>>::new());
    for mut call in calls.into_iter().filter(|call| call.method != "GET") {
        let mut body = call.json();
        let object = match body["metadata"]["name"].as_str().filter(|_| call.method == "POST") {
            Some(name) => format!("{}/{name}", call.path()),
            None => call.path().trim_end_matches("/status").to_owned(),
        };
        drop_preconditions(&mut body);
        call.body = body.to_string().into();
        let place = *places.entry(object).or_insert(chains.len());
        chains.resize_with(chains.len().max(place + 1), Vec::new);
        chains[place].push(call);
    }
    let target = Arc::new((Http::trusting(plane.authority().pem()), plane.url().to_owned()));
    let send = move |chain: Vec<Call>| {
        let target = target.clone();
        async move {
            let mut refused = 0;
            for call in chain {
                refused += usize::from(
                    !target.0.resend(&target.1, &call).await.is_ok_and(|reply| reply.status < 300),
                );
            }
            refused
        }
    };
    let began = Instant::now();
    let refused = block_on(
        stream::iter(chains).map(send).buffer_unordered(concurrency).collect::<Vec<usize>>(),
    );
    (began.elapsed(), refused.iter().sum())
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
