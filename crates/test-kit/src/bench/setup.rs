//! A control plane with a workload on it, and runs of a controller there.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::floor::Recording;
use super::lap::Lap;
use super::output::{mebibytes, say};
use crate::scenario::{Scenario, Workload};
use crate::{ControlPlane, Controller, Launch, Proxy, eventually_within};

/// The default of `--concurrency`.
const CONCURRENCY: usize = 16;
pub(super) const LIMIT: Duration = Duration::from_secs(3600);

pub(super) struct Bench {
    pub plane: ControlPlane,
    pub workload: Box<dyn Workload>,
}

impl Bench {
    pub fn start(scenario: &Scenario) -> Self {
        let plane = ControlPlane::start();
        scenario.install(&plane);
        Self { workload: (scenario.workload)(&plane), plane }
    }

    /// Prints and returns the memory with no objects.
    pub fn idle(&self, program: &Path) -> u64 {
        let empty = self.launch(program).start();
        empty.settle();
        let idle = empty.process().usage().resident;
        say("memory with no objects", mebibytes(idle));
        idle
    }

    pub fn launch(&self, program: &Path) -> Launch<'_> {
        self.workload.configure(self.plane.controller(program))
    }

    pub fn rewind(&mut self) {
        self.plane.rewind();
        self.workload.rewind();
    }

    /// While a controller is busy, nothing but its metrics is read, so that the measuring takes little from it.
    pub fn converge(&self, controllers: &[Controller]) {
        eventually_within(LIMIT, "the workload to converge", || {
            for controller in controllers {
                controller.wait_ready_within(LIMIT);
                eventually_within(LIMIT, "the queues to empty", || {
                    std::thread::sleep(Duration::from_millis(100));
                    Some(()).filter(|()| controller.backlog() == 0.0).ok_or_else(String::new)
                });
                controller.settle_within(LIMIT);
            }
            self.workload.converged(&self.plane)
        });
    }

    pub fn lap(&mut self, program: &Path, recording: Option<&Recording>) -> (Lap, Controller) {
        let floor = recording.map(|recording| {
            let (floor, refused) = recording.replay(CONCURRENCY);
            self.rewind();
            (floor.as_secs_f64(), refused)
        });
        let launch = self.launch(program);
        let began = Timestamp::now();
        let controllers = [launch.spawn()];
        self.converge(&controllers);
        let [controller] = controllers;
        (Lap { floor, ..Lap::of(&controller, began) }, controller)
    }

    pub fn record(&mut self, program: &Path) -> Recording {
        let (own, remote) = (Proxy::start(&self.plane), self.workload.record_remote(&self.plane));
        self.converge(&[self.launch(program).through(&own).spawn()]);
        self.rewind();
        Recording { own, remote }
    }
}
