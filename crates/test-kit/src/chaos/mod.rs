//! The fault trials. Each must end in the state that an undisturbed run reaches, and then go quiet.

mod play;
mod run;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::Value;

use self::run::{PLAIN, Run, Step};
use self::trial::Trial;
use crate::attempt;
use crate::scenario::Scenario;
use crate::{ControlPlane, eventually};

/// The fewest walks in a full run.
const WALKS: usize = 20;

/// One controller's trials, on a control plane of their own.
pub struct Suite {
    scenario: &'static Scenario,
    program: PathBuf,
    plane: ControlPlane,
    /// What an undisturbed run makes of each step.
    states: BTreeMap<Step, Value>,
    /// How many writes the plain steps take.
    writes: usize,
    /// What the controller reads.
    resources: Vec<String>,
}

impl Suite {
    /// Starts a control plane and makes the undisturbed run.
    pub fn prepare(scenario: &'static Scenario, program: PathBuf) -> Self {
        let plane = ControlPlane::start();
        plane.install(scenario.name);
        plane.snapshot();
        let (mut states, mut writes) = (BTreeMap::new(), 0);
        let mut run = Run::start(&plane, scenario, &program, &[]);
        let others = (2..run.story.specs()).map(Step::Set);
        for step in PLAIN.into_iter().chain(others) {
            run.take(step);
            eventually("the undisturbed run", || run.observe());
            run.controller.settle();
            states.insert(step, eventually("the undisturbed run", || run.observe()));
            if step == Step::Remove {
                writes = run.proxy.calls().iter().filter(|call| call.is_work()).count();
            }
        }
        let read = run
            .proxy
            .calls()
            .into_iter()
            .filter(|call| call.is_watch())
            .map(|call| call.resource());
        let resources = read.collect::<BTreeSet<_>>().into_iter().collect();
        drop(run);
        Self { scenario, program, plane, states, writes, resources }
    }

    fn run(&self, args: &[&str]) -> Run<'_> {
        Run::start(&self.plane, self.scenario, &self.program, args)
    }

    /// The seeds of every systematic trial, and of enough walks to make `at_least`.
    pub fn all(&self, at_least: usize) -> Vec<u64> {
        let mut seeds = Trial::systematic(self.writes, self.resources.len()).concat();
        let walks = at_least.saturating_sub(seeds.len()).max(WALKS);
        seeds.extend((0..walks as u64).map(Trial::walk));
        seeds
    }

    /// `count` seeds, drawn from each family in turn by `draw`.
    pub fn slice(&self, count: usize, draw: u64) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(draw);
        let mut families = Trial::systematic(self.writes, self.resources.len());
        families.push((0..count).map(|_| Trial::walk(random.u64(..1_000_000))).collect());
        families.iter_mut().for_each(|family| random.shuffle(family));
        let rounds = (0..count)
            .flat_map(|round| families.iter().filter_map(move |family| family.get(round)));
        rounds.copied().take(count).collect()
    }

    /// Plays one trial. The error says what went wrong and how to play it again.
    pub fn trial(&self, seed: u64) -> Result<(), String> {
        let (name, trial) = (self.scenario.name, Trial::of(seed));
        attempt(|| self.play(trial)).map_err(|cause| {
            format!("{name}: {trial} failed: {cause}\n  resources: {:?}\n  replay: cargo xtask chaos {name} --seed {seed}", self.resources)
        })
    }
}
