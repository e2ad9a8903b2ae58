//! The names that existing objects carry. Changing one would orphan those objects.

use std::collections::BTreeMap;

use flotilla_api_types::fleet;
use flotilla_controller_kit::object::label;
use flotilla_controller_kit::selector::is_label_value;
use flotilla_controller_kit::{Failure, Key, Kind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// The field manager of all that no other is named for.
pub const MANAGER: &str = "addon-provider-fleet";
/// The field manager of [`WORKSPACE_ANNOTATION`].
pub const NAMESPACE_MANAGER: &str = "namespace-addon-provider-fleet";
/// The field manager of the FleetAddonConfig's status.
pub const STATUS_MANAGER: &str = "fleet-addon-controller";

/// Lets Rancher make a Fleet workspace of a namespace that exists already.
pub const WORKSPACE_ANNOTATION: &str =
    "field.cattle.io/allow-fleetworkspace-creation-for-existing-namespace";
/// Where Fleet runs.
pub const FLEET_NAMESPACE: &str = "cattle-fleet-system";

const CLASS_NAME_LABEL: &str = "clusterclass-name.fleet.addons.cluster.x-k8s.io";
const CLASS_NAMESPACE_LABEL: &str = "clusterclass-namespace.fleet.addons.cluster.x-k8s.io";

// Reasons of conditions and Events.
pub const INVALID_CONFIG: &str = "InvalidConfig";
pub const FLEET_NOT_INSTALLED: &str = "FleetNotInstalled";
pub const SETTINGS_FAILED: &str = "SettingsFailed";
pub const HELM_FAILED: &str = "HelmFailed";
pub const NAME_CONFLICT: &str = "NameConflict";
pub const VALUES_INCOMPLETE: &str = "TemplateValuesIncomplete";
pub const SYNC_FAILED: &str = "SyncFailed";

/// The field manager of one Cluster's part in what it shares, given the name of its Fleet Cluster.
pub fn member_manager(fleet_cluster: &str) -> String {
    const MAX_LENGTH: usize = 128;
    let manager = |name: &str| format!("cluster-{name}-{MANAGER}");
    Some(manager(fleet_cluster))
        .filter(|manager| manager.len() <= MAX_LENGTH)
        .unwrap_or_else(|| manager(&fleet::dns_label(fleet_cluster)))
}

/// Whether a field manager is one that [`member_manager`] gives.
pub fn is_member_manager(manager: &str) -> bool {
    let name = manager.strip_prefix("cluster-").and_then(|rest| rest.strip_suffix(MANAGER));
    name.is_some_and(|name| name.ends_with('-'))
}

/// The two labels that name a class.
pub fn class_labels(class: &Key) -> BTreeMap<String, String> {
    [(CLASS_NAME_LABEL, &class.name), (CLASS_NAMESPACE_LABEL, &class.namespace)]
        .map(|(label, value)| (label.to_owned(), value.clone()))
        .into()
}

/// Refuses a class that labels cannot name, since the server would refuse every write that carries them.
pub fn check_class(class: &Key) -> Result<(), Failure> {
    if is_label_value(&class.name) && is_label_value(&class.namespace) {
        return Ok(());
    }
    let rule = "a label's value has at most 63 letters, digits, '-', '_' or '.'";
    Err(Failure::stall(
        SYNC_FAILED,
        format!("labels cannot name ClusterClass {class}: {rule}; use a class with another name"),
    ))
}

/// Whether an object carries the labels of this class.
pub fn has_class_labels(meta: &ObjectMeta, class: &Key) -> bool {
    label(meta, CLASS_NAME_LABEL) == Some(&class.name)
        && label(meta, CLASS_NAMESPACE_LABEL) == Some(&class.namespace)
}

/// The group that a namespace's Clusters of one class share.
pub fn shared_group(class: &Key, namespace: &str) -> Key {
    Key::new(namespace, format!("{}.{}", class.name, class.namespace))
}

/// The class that a shared group of this name would be for.
pub fn class_of_shared_group(group: &Key) -> Option<Key> {
    group.name.rsplit_once('.').map(|(name, namespace)| Key::new(namespace, name))
}

fn fleet_kind(kind: &str, plural: &str) -> Kind {
    Kind::namespaced(&format!("{}/{}", fleet::GROUP, fleet::VERSION), kind, plural)
}

pub fn fleet_clusters() -> Kind {
    fleet_kind("Cluster", "clusters")
}

pub fn groups() -> Kind {
    fleet_kind("ClusterGroup", "clustergroups")
}

pub fn mappings() -> Kind {
    fleet_kind("BundleNamespaceMapping", "bundlenamespacemappings")
}

pub fn tokens() -> Kind {
    fleet_kind("ClusterRegistrationToken", "clusterregistrationtokens")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_manager_is_recognised_and_fits() {
        assert_eq!(member_manager("a"), "cluster-a-addon-provider-fleet");
        let long = member_manager(&"a".repeat(253));
        assert!(long.len() <= 128 && is_member_manager(&long));
        for other in [MANAGER, NAMESPACE_MANAGER, "cluster-addon-provider-fleet", "cluster-a"] {
            assert!(!is_member_manager(other), "{other}");
        }
    }

    #[test]
    fn a_class_with_dots_is_found_from_its_shared_group() {
        let class = Key::new("classes", "v1.2");
        assert_eq!(class_of_shared_group(&shared_group(&class, "team")), Some(class));
    }
}
