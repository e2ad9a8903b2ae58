//! Which server a Cluster belongs to, and the patches that bind and release it.

use flotilla_api_types::rancher::{FINALIZER, SERVER_ANNOTATION};
use flotilla_controller_kit::object::{annotation, has_finalizer, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

/// The finalizer of Verrazzano's cluster operator, which ours replaces.
pub const VERRAZZANO_FINALIZER: &str = "verrazzano.io/capi-cluster";
/// Marks the Clusters that Rancher itself provisioned through Verrazzano's drivers.
const PROVISIONER_LABEL: &str = "cluster.verrazzano.io/provisioner";

/// A RancherServer, as far as selection goes.
pub struct Candidate<'a> {
    pub name: &'a str,
    /// Whether both of its selectors match the Cluster.
    pub matches: bool,
}

/// How a Cluster stands to the servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Unbound, and selected by none.
    Unselected,
    /// Unbound, and selected by all of these.
    Ambiguous(Vec<String>),
    /// Bound to this server or about to be, and selected by it.
    Selected(String),
    /// Bound to a server that no longer selects it.
    Deselected(String),
    /// Bound to a server that does not exist.
    ServerGone(String),
}

impl Binding {
    /// The name of the Cluster's server, if it has one.
    pub fn server(&self) -> Option<&str> {
        match self {
            Self::Selected(name) | Self::Deselected(name) | Self::ServerGone(name) => Some(name),
            Self::Unselected | Self::Ambiguous(_) => None,
        }
    }
}

/// Whether any server can select the Cluster.
fn may_be_selected(cluster: &ObjectMeta) -> bool {
    label(cluster, PROVISIONER_LABEL).is_none()
}

/// `recorded` is the server in the Registration. It stands in for the annotation while our finalizer shows that
/// the Cluster is bound, as after a `kubectl replace` that dropped the annotation.
pub fn binding(cluster: &ObjectMeta, recorded: Option<&str>, servers: &[Candidate<'_>]) -> Binding {
    let selects = |server: &Candidate<'_>| server.matches && may_be_selected(cluster);
    let annotated = annotation(cluster, SERVER_ANNOTATION).filter(|name| !name.is_empty());
    if let Some(name) = annotated.or(recorded.filter(|_| has_finalizer(cluster, FINALIZER))) {
        return match servers.iter().find(|server| server.name == name) {
            Some(server) if selects(server) => Binding::Selected(name.to_owned()),
            Some(_) => Binding::Deselected(name.to_owned()),
            None => Binding::ServerGone(name.to_owned()),
        };
    }
    let mut names: Vec<String> = servers
        .iter()
        .filter(|server| selects(server))
        .map(|server| server.name.to_owned())
        .collect();
    names.sort();
    match names.len() {
        0 => Binding::Unselected,
        1 => Binding::Selected(names.remove(0)),
        _ => Binding::Ambiguous(names),
    }
}

fn finalizers_without<'a>(cluster: &'a ObjectMeta, dropped: &[&str]) -> Vec<&'a str> {
    cluster
        .finalizers
        .iter()
        .flatten()
        .map(String::as_str)
        .filter(|finalizer| !dropped.contains(finalizer))
        .collect()
}

/// The one merge patch that binds the Cluster to `server`, unless it is bound already.
pub fn binding_patch(cluster: &ObjectMeta, server: &str) -> Option<Value> {
    let mut finalizers = finalizers_without(cluster, &[VERRAZZANO_FINALIZER]);
    if !has_finalizer(cluster, FINALIZER) {
        finalizers.push(FINALIZER);
    }
    let bound = finalizers == finalizers_without(cluster, &[])
        && annotation(cluster, SERVER_ANNOTATION) == Some(server);
    (!bound).then(|| json!({"metadata": {"finalizers": finalizers, "annotations": {SERVER_ANNOTATION: server}}}))
}

/// The merge patch that lets a deleted Cluster go.
pub fn release_patch(cluster: &ObjectMeta) -> Value {
    json!({"metadata": {"finalizers": finalizers_without(cluster, &[FINALIZER, VERRAZZANO_FINALIZER])}})
}

#[cfg(test)]
mod tests {
    use super::Binding::*;
    use super::*;

    fn meta(value: Value) -> ObjectMeta {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_cluster_is_bound_to_its_only_server_and_stays_with_it() {
        let bound_to = |name: &str| json!({"annotations": {SERVER_ANNOTATION: name}});
        let provisioned = json!({"labels": {PROVISIONER_LABEL: ""}});
        let both =
            json!({"labels": {PROVISIONER_LABEL: "x"}, "annotations": {SERVER_ANNOTATION: "a"}});
        for (cluster, recorded, [a, b], expected) in [
            (json!({}), None, [false, false], Unselected),
            (json!({}), None, [false, true], Selected("b".into())),
            (json!({}), None, [true, true], Ambiguous(vec!["a".into(), "b".into()])),
            (provisioned, None, [true, false], Unselected),
            (both, None, [true, false], Deselected("a".into())),
            (bound_to("a"), None, [true, true], Selected("a".into())),
            (bound_to("a"), None, [false, true], Deselected("a".into())),
            (bound_to("c"), None, [true, false], ServerGone("c".into())),
            (json!({"finalizers": [FINALIZER]}), Some("a"), [false, true], Deselected("a".into())),
            (json!({}), Some("a"), [false, true], Selected("b".into())),
        ] {
            let servers =
                [Candidate { name: "b", matches: b }, Candidate { name: "a", matches: a }];
            assert_eq!(binding(&meta(cluster.clone()), recorded, &servers), expected, "{cluster}");
        }
    }

    #[test]
    fn binding_swaps_verrazzanos_finalizer_and_keeps_the_others() {
        let patch =
            binding_patch(&meta(json!({"finalizers": ["other", VERRAZZANO_FINALIZER]})), "a")
                .unwrap();
        assert_eq!(
            patch["metadata"],
            json!({"finalizers": ["other", FINALIZER], "annotations": {SERVER_ANNOTATION: "a"}})
        );
        let bound = meta(patch["metadata"].clone());
        assert_eq!(binding_patch(&bound, "a"), None);
        assert_eq!(release_patch(&bound), json!({"metadata": {"finalizers": ["other"]}}));
    }
}
