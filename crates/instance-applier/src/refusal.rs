//! What the API server's refusals mean.

use flotilla_controller_kit::{ApiError, Failure, Kind, Unreadable};
use serde_json::Value;

use crate::controller::reason;
use crate::install::{AGGREGATE_LABEL, APPLY};
use crate::object::{Identity, RBAC, text};

/// How the server and the rules of CRDs say that a field cannot change. No reason code tells.
const IMMUTABLE: &[&str] = &[
    "immutable",
    "cannot change",
    "cannot be changed",
    "may not change",
    "may not be changed",
    "updates to statefulset spec for fields other than",
    "are forbidden.",
    "may not add or remove containers",
];

fn remedy(group: &str, plural: &str) -> String {
    format!(
        "add the rule {{apiGroups: [{group:?}], resources: [{plural:?}], verbs: [{}]}} to a ClusterRole labelled \
         {AGGREGATE_LABEL}: \"true\"",
        APPLY.join(", ")
    )
}

/// A cache or discovery has no answer.
pub fn unreadable(error: Unreadable) -> Failure {
    match error {
        Unreadable::Forbidden { group, plural } => Failure::stall(
            reason::SYNC_FAILED,
            format!("the controller is forbidden to watch {plural}; {}", remedy(&group, &plural)),
        ),
        error => Failure::from(error).because(reason::SYNC_FAILED),
    }
}

/// A call that the controller made as itself has failed.
pub fn of_own_call(error: ApiError, kind: &Kind) -> Failure {
    let lacks_rule = error.is_forbidden()
        && APPLY.iter().any(|verb| message(&error).contains(&format!("cannot {verb} resource")));
    let mut failure = Failure::from(error);
    if lacks_rule {
        failure.message += &format!("; {}", remedy(kind.group(), &kind.plural));
    }
    failure
}

fn message(error: &ApiError) -> &str {
    error.status().map_or("", |status| &status.message)
}

/// Whether every complaint is about a field that cannot change.
pub fn is_immutability(error: &ApiError) -> bool {
    let causes = error
        .status()
        .and_then(|status| status.details.as_ref())
        .map_or(&[][..], |details| &details.causes);
    let says_so =
        |cause: &str| IMMUTABLE.iter().any(|phrase| cause.to_lowercase().contains(phrase));
    error.code() == Some(422)
        && !causes.is_empty()
        && causes.iter().all(|cause| says_so(&cause.message))
}

/// Whether a dry run of `object` may have failed only because `missing` does not exist yet.
pub fn blames(error: &ApiError, object: &Value, missing: &Identity) -> bool {
    matches!(error.code(), Some(400 | 403 | 404 | 422)) && mentions(message(error), object, missing)
}

fn mentions(message: &str, object: &Value, missing: &Identity) -> bool {
    if !missing.namespace.is_empty() && object["metadata"]["namespace"] != *missing.namespace {
        return false;
    }
    let words = || message.split(|c: char| c.is_whitespace() || "\"'/,".contains(c));
    let is_absent =
        ["not found", "was found", "does not exist"].iter().any(|phrase| message.contains(phrase));
    let role = &object["roleRef"];
    match missing.group_kind() {
        // It supplies the defaults that a quota insists on.
        ("", "LimitRange") => message.contains("failed quota") && message.contains("must specify"),
        // The server reports a binding's missing role as if a binding were missing.
        (RBAC, kind) if role.is_object() => {
            is_absent && role["kind"] == kind && text(&role["name"]) == missing.name
        }
        (_, kind) => {
            let squeezed = message.to_lowercase().replace(' ', "");
            is_absent
                && squeezed.contains(&kind.to_lowercase())
                && words().any(|word| word == missing.name)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_missing_object_is_blamed() {
        let pod = json!({"metadata": {"namespace": "ns"}});
        let account = r#"pods "a" is forbidden: error looking up service account ns/a: serviceaccount "a" not found"#;
        for (message, api_version, kind, namespace, name, blamed) in [
            (account, "v1", "ServiceAccount", "ns", "a", true),
            (account, "v1", "ServiceAccount", "other", "a", false),
            (account, "v1", "ServiceAccount", "ns", "ab", false),
            (account, "v1", "ConfigMap", "ns", "a", false),
            (r#"namespaces "ns" not found"#, "v1", "Namespace", "", "ns", true),
            (
                "no PriorityClass with name high was found",
                "scheduling.k8s.io/v1",
                "PriorityClass",
                "",
                "high",
                true,
            ),
            (r#"namespaces "ns" is forbidden"#, "v1", "Namespace", "", "ns", false),
        ] {
            assert_eq!(
                mentions(message, &pod, &Identity::new(api_version, kind, namespace, name)),
                blamed,
                "{message}, {kind}"
            );
        }
    }
}
