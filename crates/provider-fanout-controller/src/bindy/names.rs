//! The labels, annotations and object names that bindy's objects are known by.

use flotilla_api_types::bindy::Role;
use flotilla_controller_kit::selector::is_dns_label;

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

/// The ConfigMap of an instance, and the one that bindy shared among the instances of a cluster.
pub fn config_map(parent: &str) -> String {
    format!("{parent}-config")
}

/// Whether `text` can name a Secret, ConfigMap or claim.
pub fn is_object_name(text: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_word =
        |word: &str| !word.is_empty() && word.trim_matches('-') == word && word.chars().all(inner);
    text.len() <= 253 && text.split('.').all(is_word)
}

/// Whether `text` can name a Service, and so an instance.
pub fn is_service_name(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// The name of a cluster's generated instance.
pub fn generated(cluster: &str, role: Role, index: i32) -> String {
    format!("{cluster}-{}-{index}", role.as_str())
}
