//! Registers Cluster API clusters with Rancher: each exactly once, and nobody else's touched.
//!
//! One loop lists each RancherServer's entries. Another takes each Cluster through selection, registration, the
//! agent and deletion, and reads those listings.

mod cluster;
#[cfg(test)]
mod fixtures;
mod inputs;
mod link;
mod plan;
mod rancher;
mod reason;
mod secret;
mod server;
mod workload;

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use flotilla_api_types::capi;
use flotilla_api_types::install::{Install, READ, rule};
use flotilla_api_types::rancher::{GROUP, RancherRegistration, RancherServer};
use flotilla_controller_kit::{Loop, NoArgs, Pass, Program};
use kube::CustomResourceExt;

use self::cluster::Registrar;
use self::inputs::Inputs;
use self::link::Links;

const NAME: &str = "rancher-registrar";
/// The deadline of each call to Rancher or to a workload cluster.
const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// Retries double from this to the server's period.
const FIRST_RETRY: Duration = Duration::from_millis(250);

fn install() -> Install {
    Install {
        name: NAME.into(),
        about: "Registers Cluster API clusters with Rancher".into(),
        namespace: "rancher-registrar-system".into(),
        deployment: NAME.into(),
        lease: NAME.into(),
        stand_in_crds: vec![capi::cluster_crd(capi::VERSIONS)],
        cluster_rules: vec![
            rule(capi::GROUP, &["clusters"], &["get", "list", "watch", "patch"]),
            rule(GROUP, &["rancherservers"], READ),
            rule(
                GROUP,
                &["rancherregistrations"],
                &["get", "list", "watch", "create", "patch", "delete"],
            ),
            rule(GROUP, &["rancherservers/status", "rancherregistrations/status"], &["patch"]),
            rule("", &["namespaces", "secrets"], READ),
            rule("apps", &["deployments"], READ),
        ],
        ..Install::default()
    }
}

/// Reads the command line and runs the controller until it is told to stop.
pub fn run() -> ExitCode {
    Program::new(install)
        .crds(|| vec![RancherServer::crd(), RancherRegistration::crd()])
        .parse::<NoArgs>()
        .run(|kit, _| {
            let (inputs, links) = (Inputs::watch(kit), Rc::new(Links::new(kit.signal())));
            let registrar = Registrar::new(inputs.clone(), links.clone());
            Loop::new("cluster")
                .each(&inputs.clusters)
                .ignore_own_writes()
                .run(kit, async move |pass: &Pass| registrar.reconcile(pass).await);
            Loop::new("rancherserver")
                .each(&inputs.servers)
                .run(kit, async move |pass: &Pass| server::reconcile(pass, &inputs, &links).await);
            Ok(())
        })
}
