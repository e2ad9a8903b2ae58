//! The way from a Cluster API Cluster to its own API server, for the controllers that work in workload clusters.

mod kubeconfig;
mod obstacle;
mod secrets;

use std::time::Duration;

use flotilla_api_types::capi::{self, Cluster};

pub use self::kubeconfig::Rejection;
pub use self::obstacle::{Obstacle, Reason};
pub use self::secrets::{Kubeconfigs, cluster_of_kubeconfig, kubeconfig_key};
use crate::base::Kind;
use crate::cache::Watch;
use crate::client::Api;
use crate::reconcile::Kit;

/// The kind Cluster in each version that is read, the preferred one first.
pub fn cluster_kinds() -> impl Iterator<Item = Kind> {
    capi::VERSIONS.iter().copied().map(cluster_kind)
}

fn cluster_kind(version: &str) -> Kind {
    Kind::namespaced(&format!("{}/{version}", capi::GROUP), "Cluster", "clusters")
}

/// A watch of Clusters in whichever version is served, with their status cut down to the control plane's state.
pub fn clusters() -> Watch {
    let preferred = Watch::new(cluster_kind(capi::VERSIONS[0]));
    cluster_kinds().skip(1).fold(preferred, Watch::or).shape(Cluster::trim_status)
}

/// An [untrusted](Kit::connect_untrusted) connection by those fields of `kubeconfig` that are safe to use. Nothing is
/// sent yet.
pub fn connect(kit: &Kit, kubeconfig: &[u8], deadline: Duration) -> Result<Api, Rejection> {
    let fields =
        "certificate-authority-data, client-certificate-data, client-key-data or tls-server-name";
    let api = kit.connect_untrusted(kubeconfig::vet(kubeconfig)?, deadline);
    api.map_err(|_| Rejection::Malformed(fields, "usable for TLS"))
}
