//! The labels, annotations and object names that bindy's objects are known by.

pub const MANAGER: &str = "bindy-controller";
/// What the API server calls a client that names no manager and sends no user agent, as bindy does.
pub const FORMER_MANAGER: &str = "unknown";

pub const MANAGED_BY: &str = "bindy.firestoned.io/managed-by";
pub const CLUSTER: &str = "bindy.firestoned.io/cluster";
pub const ROLE: &str = "bindy.firestoned.io/role";
pub const PART_OF: &str = "app.kubernetes.io/part-of";
pub const COMPONENT: &str = "app.kubernetes.io/component";

pub const INSTANCE_INDEX: &str = "bindy.firestoned.io/instance-index";
pub const CREATED_AT: &str = "bindy.firestoned.io/rndc-created-at";
pub const ROTATE_AT: &str = "bindy.firestoned.io/rndc-rotate-at";
pub const ROTATION_COUNT: &str = "bindy.firestoned.io/rndc-rotation-count";
pub const CONFIG_HASH: &str = "fanout.flotilla.dev/config-hash";
pub const HELD_AT: &str = "fanout.flotilla.dev/held-at";
pub const ACCEPT_ZONE_LOSS: &str = "fanout.flotilla.dev/accept-zone-loss";

/// The ServiceAccount of every server pod in a namespace.
pub const SERVICE_ACCOUNT: &str = "bind9";
/// Our namespace when `POD_NAMESPACE` is unset.
pub const DEFAULT_NAMESPACE: &str = "bindy-system";

/// The ConfigMap of an instance, and the one that bindy shared among the instances of a cluster.
pub fn config_map(parent: &str) -> String {
    format!("{parent}-config")
}

/// Whether `text` is an RFC 1123 label, as namespaces and volumes need.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_lower_word(text)
}

/// Whether `text` can name a Secret, ConfigMap or claim.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lower_word)
}

/// Whether `text` can be a label's value.
pub fn is_label_value(text: &str) -> bool {
    let inner = |c: char| "._-".contains(c);
    text.len() <= 63 && text.trim_matches(inner) == text && text.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
}

/// Whether `text` can be the key of a label or an annotation.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

fn is_lower_word(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.trim_matches('-') == text && text.chars().all(allowed)
}
