//! What a controller supplies to the demo, the fault trials and the benchmarks.
//!
//! Each constructor gets a control plane with the controller's CRDs and RBAC installed, starts whatever stand-ins it
//! needs, and keeps them alive in the value that it returns.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::{ControlPlane, Controller, Launch, Proxy};

/// One controller's part in everything that is shared.
pub struct Scenario {
    /// The controller's binary.
    pub name: &'static str,
    /// The memory request of its Deployment in MiB, which must cover its benchmark.
    pub memory_request: u32,
    /// Whether it has a `--helm-install` mode, with an overlay and an image of its own.
    pub helm_mode: bool,
    /// The controllers whose kinds it reads. They are installed for its trials and benchmark, and run in its demo.
    pub needs: &'static [&'static str],
    /// Prepares its part of the demo.
    pub demo: fn(&ControlPlane) -> Box<dyn Demo>,
    /// Prepares one fault trial. It runs a thousand times, so keep what is slow to start in a `static`.
    pub story: fn(&ControlPlane) -> Box<dyn Story>,
    /// Prepares a benchmark.
    pub workload: fn(&ControlPlane) -> Box<dyn Workload>,
    /// The size of its benchmark unless one is asked for.
    pub size: usize,
}

impl Scenario {
    /// Installs the controller, and those that it needs.
    pub fn install(&self, plane: &ControlPlane) {
        self.needs.iter().chain([&self.name]).for_each(|name| plane.install(name));
    }
}

/// Adds a scenario's own flags and environment to the controller.
pub trait Configure {
    /// Most need none.
    fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        launch
    }
}

/// A controller's part of the demo. All of them run at once on one control plane, with a controller manager.
pub trait Demo: Configure + Send {
    /// Applies `deploy/examples/<name>/`, waits for the outcome, and tells what it read back from the API server.
    fn play(&mut self, plane: &ControlPlane) -> Account;
}

/// What the demo prints about one controller. Lines should fit in 100 columns.
#[derive(Default)]
pub struct Account {
    /// What was applied.
    pub went_in: Vec<String>,
    /// What the controller made of it.
    pub came_out: Vec<String>,
    /// Which parts were not the real thing.
    pub stand_ins: Vec<String>,
    /// One or two `kubectl` lines to try.
    pub to_try: Vec<String>,
}

/// A few inputs that can be changed at will, and what must come of them.
///
/// The plain trial is `set(0)`, `set(1)`, `remove`. A random walk makes these calls in any order, at times without
/// waiting in between, so the outcome must depend on the last call alone.
pub trait Story: Configure {
    /// How many specs there are; at least 3. Going from 0 to 1 should create, change and delete something.
    fn specs(&self) -> usize;

    /// Makes the inputs those of a spec, whatever they were. It does not wait for the controller. It is not called
    /// after a `remove` until `observe` has succeeded.
    fn set(&mut self, plane: &ControlPlane, spec: usize);

    /// Deletes the primary objects, and does not wait.
    fn remove(&mut self, plane: &ControlPlane);

    /// Acts as a stranger, if the story has a way to: replaces an object that going from spec 0 to spec 1 deletes
    /// with somebody else's of the same name. From then on `invariant` must insist that it survives, and `observe`
    /// must leave it out. It is called once spec 0 has settled, and only `set(1)` and `remove` follow.
    fn usurp(&mut self, _plane: &ControlPlane) -> bool {
        false
    }

    /// `Err` with what is missing until all is as the last call asks. Then all that the controller made,
    /// without what differs from run to run (UIDs, times, random names, keys), to compare with an undisturbed run.
    fn observe(&mut self, plane: &ControlPlane) -> Result<Value, String>;

    /// What must hold at every moment, such as that an object which all specs want keeps its UID, and that nothing
    /// exists twice. It is asked between steps and while waiting.
    fn invariant(&mut self, plane: &ControlPlane) -> Result<(), String>;

    /// The kinds that are left to the garbage collector. Trials run no controller manager, and delete objects of
    /// these kinds themselves once all their owners are gone.
    fn collected(&self) -> &'static [&'static str] {
        &[]
    }

    /// The kinds that a backup holds.
    fn backed_up(&self) -> BackedUp;

    /// Every object of those kinds has just been restored. Forget the UIDs that `invariant` remembers, and put back
    /// what other controllers would, such as a Cluster's status. Do nothing that a person would have to do.
    fn restored(&mut self, _plane: &ControlPlane) {}

    /// A child of spec 0, once that has settled, and an edit to it that the controller undoes.
    fn fight(&self) -> Option<Fight>;

    /// How many calls the stand-ins for outside services have had, but for those that a timer causes.
    fn outside_calls(&self) -> usize {
        0
    }

    /// Adds one more input, such as another tenant's, with `payload` in a field that takes any JSON. The payload is
    /// an object, nested 130 levels deep or holding 900 kB. From then on `observe` must leave out that input and all
    /// that comes of it. It is called once spec 0 has settled, and only `set` follows.
    fn add_odd_input(&mut self, plane: &ControlPlane, payload: Value) -> bool;
}

/// The kinds that a backup holds, each list in the order of restoring.
#[derive(Clone, Copy, Debug)]
pub struct BackedUp {
    /// What people and other controllers make.
    pub inputs: &'static [&'static str],
    /// What the controller makes. Of a kind that is in both lists, the objects with an owner count as children.
    pub children: &'static [&'static str],
}

/// What another writer does to a child again and again.
#[derive(Clone, Debug)]
pub struct Fight {
    /// The child's kind and id.
    pub child: (&'static str, String),
    /// A merge patch that sets one field to a value that the controller does not want.
    pub edit: Value,
    /// That field, or its end, as the Event and the status write it.
    pub field: &'static str,
    /// The kind and id of the object whose conditions must tell of the fight, if there is one.
    pub reported_on: Option<(&'static str, String)>,
}

/// The label that puts each primary object of a workload into shard `"0"`, `"1"` or `"2"`.
pub const SHARD_LABEL: &str = "example.flotilla.dev/shard";

/// Text that does not compress, and is the same for the same seed.
pub(crate) fn own_text(seed: usize, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

/// A benchmark's load. No controller manager runs.
pub trait Workload: Configure {
    /// Creates all inputs, before the controller starts. Primary objects get [`SHARD_LABEL`], in turn.
    fn populate(&mut self, plane: &ControlPlane, size: usize);

    /// Has `populate` give three shards equal parts. If the controller caches text that users write, each primary
    /// gets this many bytes of it that no other has. Returns the size to run at.
    fn divide(&mut self, data: usize) -> usize;

    /// Adds what the upstream binary needs to run this workload, such as arguments or further CRDs.
    fn configure_peer<'a>(&self, _plane: &ControlPlane, launch: Launch<'a>) -> Launch<'a> {
        launch
    }

    /// Plays another controller that the upstream binary waits for. It is called before each look at the result.
    fn assist_peer(&self, _plane: &ControlPlane) {}

    /// Leads the controller's calls to a second API server, if it has one, through a proxy until the next rewind.
    fn record_remote(&mut self, _plane: &ControlPlane) -> Option<Proxy> {
        None
    }

    /// Puts stand-ins back as `populate` left them; the control plane has been rewound to that point.
    fn rewind(&mut self) {}

    /// `Err` with what is missing unless everything has been made. It is asked only when the controller looks idle.
    fn converged(&self, plane: &ControlPlane) -> Result<(), String>;

    /// Makes the `round`th small change, and returns a cheap test for its effect.
    fn change<'a>(
        &'a mut self,
        plane: &'a ControlPlane,
        round: usize,
    ) -> Box<dyn Fn() -> bool + 'a>;

    /// The longest that the median change may take, in a release build.
    fn change_limit(&self) -> Option<Duration> {
        None
    }

    /// Holds back the next shard's start, once `started` of the three are running.
    fn before_next_shard(&self, _started: usize) {}

    /// The resources whose objects several shards may write, such as `namespaces` or `templates/status`.
    fn shared_by_shards(&self) -> &'static [&'static str] {
        &[]
    }

    /// Figures of the controller's own, as label and value, such as the cost of a status-only change.
    fn extras(&mut self, _plane: &ControlPlane, _controller: &Controller) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// A further workload, whose costs must grow in step with its size.
pub struct Growth {
    /// The controller's binary.
    pub controller: &'static str,
    /// What it is called in the output.
    pub name: &'static str,
    /// The larger of its two sizes, unless one is asked for.
    pub size: usize,
    /// Runs the binary at one size, on a control plane where it is installed.
    pub measure: fn(&ControlPlane, &Path, usize) -> Vec<Cost>,
}

/// One figure of a [`Growth`].
pub struct Cost {
    /// What was measured, and in which unit.
    pub label: &'static str,
    /// For the whole workload.
    pub value: f64,
    /// What fails the benchmark.
    pub limit: Limit,
}

/// The limit on a [`Cost`].
pub enum Limit {
    /// Each object may cost about the same at both sizes.
    Linear,
    /// The figure may be about the same at both sizes.
    Constant,
    /// At either size.
    AtMost(f64),
}
