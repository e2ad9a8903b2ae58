//! Answers the API server's admission reviews.

use flotilla_api_types::discovery::DiscoveredClusterSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::rules;

/// An AdmissionReview as the API server sends it.
#[derive(Deserialize)]
pub struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    object: Option<Object>,
    old_object: Option<Object>,
}

#[derive(Deserialize)]
struct Object {
    spec: Option<DiscoveredClusterSpec>,
}

/// Refuses a write that turns import on for a cluster that cannot be imported, and allows every other.
pub fn answer(review: Review) -> Value {
    let Request { uid, object, old_object } = review.request;
    let importing =
        |object: Option<Object>| object?.spec.filter(|spec| spec.import_as_managed_cluster);
    let refusal = match (importing(old_object), importing(object)) {
        (None, Some(spec)) => rules::check(&spec.type_, &spec.display_name).err(),
        _ => None,
    };
    let mut response = json!({"uid": uid, "allowed": refusal.is_none()});
    if let Some(refusal) = refusal {
        response["status"] =
            json!({"code": 403, "reason": "Forbidden", "message": refusal.to_string()});
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
