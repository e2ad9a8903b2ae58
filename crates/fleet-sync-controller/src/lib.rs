//! Registers Cluster API clusters with Fleet.
//!
//! Each kind of output has one loop, keyed by the object that it writes, so no two passes ever write the same object.

mod class;
mod cluster;
mod diagnostics;
mod helm;
mod install;
mod names;
mod output;
mod policy;
mod settings;
mod shared;
mod status;
mod world;

use std::process::ExitCode;
use std::rc::Rc;

use flotilla_controller_kit::{BindAddress, Kit, Pass, Program};

use self::cluster::Registrar;
use self::diagnostics::Diagnostics;
use self::world::World;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Args {
    /// Without a FleetAddonConfig, only clean up, in place of registering every Cluster
    #[arg(long)]
    require_config: bool,
    /// Install and upgrade Fleet with helm, and do nothing else
    #[arg(long)]
    helm_install: bool,
    #[command(flatten)]
    helm: helm::Args,
}

/// Reads the command line, and runs the controller until it is told to stop.
pub fn run() -> ExitCode {
    let mut process = Program::new(install::install)
        .crds(|| vec![flotilla_api_types::fleet_addon_config::crd()])
        .manager(names::MANAGER)
        .reporter("caapf-controller")
        .default("metrics-bind-address", ":8443")
        .default("health-probe-bind-address", ":8443")
        .parse::<Args>();
    if process.args.helm_install {
        // It shares a pod, and so its ports, with the main process.
        process.lease.push_str("-helm");
        if !process.given("metrics-bind-address") {
            process.options.metrics_bind_address = BindAddress::Off;
        }
        if !process.given("health-probe-bind-address") {
            process.options.health_probe_bind_address = BindAddress::Off;
        }
    }
    process.run(|kit, args| {
        let diagnostics = Diagnostics::serve(kit);
        if args.helm_install {
            helm::start(kit, &diagnostics, args.helm);
        } else {
            start(kit, &diagnostics, args.require_config);
        }
        Ok(())
    })
}

fn start(kit: &Kit, diagnostics: &Diagnostics, require_config: bool) {
    let world = Rc::new(World::watch(kit, require_config));
    let groups = diagnostics.looping("clustergroup").each(&world.groups).run(kit, {
        let world = world.clone();
        async move |pass: &Pass| shared::group::reconcile(&world, pass).await
    });
    let mappings = diagnostics.looping("bundlenamespacemapping").each(&world.mappings).run(kit, {
        let world = world.clone();
        async move |pass: &Pass| shared::mapping::reconcile(&world, pass).await
    });
    diagnostics.looping("namespace").each(&world.namespaces).run(kit, {
        let world = world.clone();
        async move |pass: &Pass| shared::workspace::reconcile(&world, pass).await
    });
    diagnostics.looping("clusterclass").each(&world.classes).run(kit, {
        let world = world.clone();
        async move |pass: &Pass| class::reconcile(&world, pass).await
    });
    let configs = kit.watch(status::watch());
    diagnostics.looping("fleetaddonconfig").each(&configs).run(kit, {
        let world = world.clone();
        async move |pass: &Pass| settings::reconcile(&world, &configs, pass).await
    });
    let clusters = diagnostics.looping("cluster").each(&world.clusters).ignore_own_writes();
    let registrar = Registrar::new(kit, world, groups, mappings);
    clusters.run(kit, async move |pass: &Pass| registrar.reconcile(pass).await);
}
