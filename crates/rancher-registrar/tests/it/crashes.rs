//! Whichever call or write the process dies after, and whichever reply is lost, a living Cluster ends with exactly
//! one entry and a deleted one with none.

use std::time::Duration;

use flotilla_test_kit::stand_ins::rancher::{Fault, Rule};
use flotilla_test_kit::{self as kit, Proxy};

use super::*;

/// The calls of one Cluster's life.
const CALLS: [Call; 9] = [
    Call::List,
    Call::Create,
    Call::ListTokens,
    Call::Manifest,
    Call::Get,
    Call::Update,
    Call::Delete,
    Call::Login,
    Call::CreateToken,
];

struct Trials {
    world: World,
    proxy: Proxy,
    controller: Controller,
    lives: usize,
    /// How many of Rancher's faults have been dealt with.
    faults: usize,
    kills: bool,
}

impl Trials {
    fn new(kills: bool) -> Self {
        let mut world = World::new(json!({"allowReimport": true, "copyLabels": ["env"]}));
        world.rancher.tune(|habits| habits.hidden_for = Duration::from_millis(50));
        let proxy = Proxy::start(&world.plane);
        // Writes to the workload cluster go through the proxy too.
        let direct = world.plane.kubeconfig_for(&json!({"token": world.plane.token()}));
        world.kubeconfig = direct.replace(world.plane.url(), &proxy.url());
        let controller = world.launch().through(&proxy).start();
        world.plane.wait_ready(SERVER, "main");
        Self { world, proxy, controller, lives: 0, faults: 0, kills }
    }

    /// Waits until `holds`, and meanwhile kills and restarts the controller if a fault says so.
    fn reach(&mut self, what: &str, holds: impl Fn(&World) -> bool) {
        until(what, || {
            let reached = holds(&self.world);
            let met = self.world.rancher.faults_met();
            if self.proxy.is_frozen()
                || (std::mem::replace(&mut self.faults, met) < met && self.kills)
            {
                self.controller.kill();
                self.proxy.heal();
                self.controller.respawn();
            }
            assert!(self.world.rancher.entries().len() <= 1, "there are two entries");
            reached
        });
    }

    /// Takes one Cluster through registration, a change of label and deletion.
    fn live(&mut self) {
        self.lives += 1;
        let id = format!("default/c{}", self.lives);
        let uid = self.world.cluster(&id, json!({}));
        self.reach("the agent", |world| {
            world
                .plane
                .get(REGISTRATION, &id)
                .is_some_and(|found| condition(&found, "AgentApplied")["status"] == "True")
        });
        let entry = self.world.registered(&id);
        assert_eq!((entry.mark(), entry.token_count()), (Some(uid.as_str()), 1));
        // The manifest's last object.
        self.world.plane.delete("Service", AGENT);
        self.world.edit_cluster(&id, json!({"labels": {"env": "prod"}}));
        self.reach("the label", |world| {
            world.rancher.entry(&entry.id).is_some_and(|entry| entry.labels.contains_key("env"))
        });
        self.world.plane.delete(CLUSTER, &id);
        self.reach("the Cluster to go", |world| world.plane.get(CLUSTER, &id).is_none());
        assert_eq!(self.world.rancher.entries(), []);
    }

    fn strike_each_call(&mut self, fault: &Fault) {
        for call in CALLS {
            self.world.rancher.only(Rule::on(call, fault.clone()).once());
            match call {
                Call::Login => self.world.rancher.expire_logins(),
                Call::CreateToken => {
                    self.world.rancher.tune(|habits| habits.token_listed_after = None)
                }
                _ => {}
            }
            let before = self.faults;
            self.live();
            assert_eq!(self.faults, before + 1, "{call:?} was not struck");
        }
        assert_eq!(self.world.rancher.count(Call::Create), self.lives);
    }

    fn crash_after_each_write(&mut self) {
        for nth in 1.. {
            let before = self.proxy.struck();
            self.proxy.strike_write(nth, kit::Fault::Freeze);
            self.live();
            if self.proxy.struck() == before {
                return assert!(nth > 14, "a life has only {nth} writes");
            }
        }
    }
}

#[test]
fn killed_after_each_call_to_rancher() {
    Trials::new(true).strike_each_call(&Fault::Withhold);
}

#[test]
fn the_reply_to_each_call_is_lost() {
    Trials::new(false).strike_each_call(&Fault::LoseReply);
}

#[test]
fn killed_after_each_write_to_either_cluster() {
    Trials::new(true).crash_after_each_write();
}

#[test]
fn an_entry_that_shows_late_does_not_outlive_its_cluster() {
    let world = World::new(json!({"syncPeriodSeconds": 4}));
    let (mut controller, id) = (world.launch().start(), "default/one");
    world.rancher.tune(|habits| habits.hidden_for = Duration::from_secs(2));
    world.rancher.inject(Rule::on(Call::Create, Fault::Withhold));
    world.cluster(id, json!({}));
    until("the POST", || world.rancher.faults_met() == 1);
    controller.kill();
    world.plane.delete(REGISTRATION, id);
    world.plane.delete(CLUSTER, id);
    controller.restart();
    world.plane.wait_gone(CLUSTER, id);
    assert_eq!((world.rancher.count(Call::Create), world.rancher.entries()), (1, vec![]));
}
