//! One controller playing its story behind the proxy, with the checks that hold for every trial.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::scenario::{Scenario, Story};
use crate::{ControlPlane, Controller, Proxy, eventually, id_of};

/// A change to the story's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Set(usize),
    Remove,
}

/// Create, change, delete.
pub(super) const PLAIN: [Step; 3] = [Step::Set(0), Step::Set(1), Step::Remove];

pub(super) struct Run<'a> {
    pub plane: &'a ControlPlane,
    pub controller: Controller,
    pub proxy: Proxy,
    pub story: Box<dyn Story>,
    program: &'a Path,
}

impl<'a> Run<'a> {
    /// Rewinds the control plane and starts the controller.
    pub fn start(
        plane: &'a ControlPlane,
        scenario: &Scenario,
        program: &'a Path,
        args: &[&str],
    ) -> Self {
        plane.rewind();
        let (story, proxy) = ((scenario.story)(plane), Proxy::start(plane));
        Self {
            controller: launch(plane, &*story, program, &proxy, args),
            plane,
            proxy,
            story,
            program,
        }
    }

    /// Another replica, behind a proxy of its own.
    pub fn replica(&self, args: &[&str]) -> (Controller, Proxy) {
        let proxy = Proxy::start(self.plane);
        (launch(self.plane, &*self.story, self.program, &proxy, args), proxy)
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Set(spec) => self.story.set(self.plane, spec),
            Step::Remove => self.story.remove(self.plane),
        }
    }

    /// Collects garbage, insists on the invariant, and looks at the world.
    pub fn observe(&mut self) -> Result<Value, String> {
        self.collect_garbage();
        if let Err(broken) = self.story.invariant(self.plane) {
            panic!("an invariant broke: {broken}");
        }
        self.story.observe(self.plane)
    }

    /// Waits until the world is as `wanted`, and returns true; or until the proxy freezes, and returns false.
    pub fn reach(&mut self, wanted: &Value) -> bool {
        eventually("the state that an undisturbed run reaches", || {
            if self.proxy.is_frozen() {
                return Ok(false);
            }
            let found = self.observe()?;
            difference(&found, wanted, "").map_or(Ok(true), Err)
        })
    }

    /// Waits until the controller has done what it can for now. It may be failing and retrying all the while, so
    /// this gives up after a moment.
    pub fn pause(&mut self) {
        let mut calls = 0;
        for _ in 0..12 {
            std::thread::sleep(Duration::from_millis(60));
            let _ = self.observe();
            let busy =
                || self.controller.metrics().sum("controller_runtime_active_workers", &[]) > 0.0;
            if std::mem::replace(&mut calls, self.proxy.calls().len()) == calls
                && (self.proxy.is_frozen() || !busy())
            {
                return;
            }
        }
    }

    /// Kills the controller and heals the proxy.
    pub fn crash(&self) {
        self.controller.kill();
        self.proxy.heal();
    }

    /// Insists that the controller goes quiet, leaves the world as `wanted`, and has guarded every delete.
    pub fn conclude(&mut self, wanted: &Value) {
        self.reach(wanted);
        // A retry that is still due may write once more.
        eventually("the controller to go quiet", || {
            let noise = self.controller.requests_during(|| ()).work();
            if noise.is_empty() { Ok(()) } else { Err(noise.to_string()) }
        });
        self.reach(wanted);
        for call in self.proxy.calls().iter().filter(|call| call.method == "DELETE") {
            assert!(
                call.json()["preconditions"]["uid"].is_string(),
                "DELETE {} has no UID precondition",
                call.uri
            );
        }
    }

    fn collect_garbage(&self) {
        let mut living = BTreeSet::new();
        for kind in self.story.collected() {
            for object in self.plane.try_list(kind, None, "").unwrap_or_default() {
                let mut lives = |owner: &Value| {
                    let uid = owner["uid"].to_string();
                    living.contains(&uid)
                        || (self.owner_exists(&object, owner) && living.insert(uid))
                };
                let owners =
                    object["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
                if let (false, Ok(resource)) =
                    (owners.is_empty() || owners.iter().any(&mut lives), self.plane.resource(kind))
                {
                    // As it was seen: the controller may have given it a new owner since.
                    let options = serde_json::json!({"preconditions": {"resourceVersion": object["metadata"]["resourceVersion"]}});
                    let _ = self.plane.request(
                        "DELETE",
                        &resource.path(&id_of(&object)),
                        Some(("application/json", options.to_string())),
                    );
                }
            }
        }
    }

    fn owner_exists(&self, object: &Value, owner: &Value) -> bool {
        let id = id_of(
            &serde_json::json!({"metadata": {"namespace": object["metadata"]["namespace"], "name": owner["name"]}}),
        );
        match self
            .plane
            .resource_of(owner)
            .and_then(|resource| self.plane.request("GET", &resource.path(&id), None))
        {
            Ok(found) => found["metadata"]["uid"] == owner["uid"],
            Err(error) => error.code != 404,
        }
    }
}

fn launch(
    plane: &ControlPlane,
    story: &dyn Story,
    program: &Path,
    proxy: &Proxy,
    args: &[&str],
) -> Controller {
    story
        .configure(
            plane.controller(program).through(proxy).arg("--request-timeout=1500ms").args(args),
        )
        .start()
}

/// The first place where two values differ.
fn difference(found: &Value, wanted: &Value, at: &str) -> Option<String> {
    match (found, wanted) {
        _ if found == wanted => None,
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find_map(|name| difference(&found[name], &wanted[name], &format!("{at}/{name}"))),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => (0..a.len())
            .find_map(|place| difference(&a[place], &b[place], &format!("{at}/{place}"))),
        _ => Some(format!("{at} is {found}, where an undisturbed run has {wanted}")),
    }
}
