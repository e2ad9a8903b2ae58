//! The benchmarks: one controller, its workload, and a control plane of its own.

mod floor;
mod growth;
mod lap;
mod output;
mod peer;
mod setup;
mod shards;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use self::growth::run_growth;
use self::lap::{say_ratios, say_times};
use self::output::{mebibytes, say};
use self::setup::{Bench, LIMIT};
pub use self::shards::run_shards;
use crate::scenario::Scenario;
use crate::wait::time_until;
use crate::{Controller, Requests};

const CHANGES: usize = 100;
/// No change is begun after this long.
const CHANGING: Duration = Duration::from_secs(30);
const IDLING: Duration = Duration::from_secs(5);

/// What to measure.
pub struct Plan {
    /// Our binary.
    pub program: PathBuf,
    /// How many primary objects there are.
    pub size: usize,
    /// How often to converge. Times are the median of these runs.
    pub runs: usize,
    /// Whether to measure the floor, before each run.
    pub floor: bool,
    /// Whether the binary is a debug build, whose times are not judged.
    pub debug: bool,
    /// An upstream binary to run the same workload with.
    pub peer: Option<PathBuf>,
    /// A released binary of ours, to run before each of today's runs and compare with.
    pub released: Option<PathBuf>,
}

/// Runs one controller's benchmark, prints its figures, and returns what is wrong with them.
pub fn run(scenario: &Scenario, plan: &Plan) -> Vec<String> {
    println!("{}, size {}", scenario.name, plan.size);
    let mut bench = Bench::start(scenario);
    bench.idle(&plan.program);
    bench.workload.populate(&bench.plane, plan.size);
    if plan.floor || plan.runs > 1 || plan.peer.is_some() || plan.released.is_some() {
        bench.plane.snapshot();
    }

    // Recording comes first, so that the timed runs meet an API server that has done this work before.
    let recording = plan.floor.then(|| bench.record(&plan.program));
    let (mut laps, mut released_laps) = (Vec::new(), Vec::new());
    let controller = loop {
        if let Some(released) = &plan.released {
            released_laps.push(bench.lap(released, None).0);
            bench.rewind();
        }
        let (lap, controller) = bench.lap(&plan.program, recording.as_ref());
        laps.push(lap);
        if laps.len() >= plan.runs {
            break controller;
        }
        drop(controller);
        bench.rewind();
    };
    say_times(&laps);
    if plan.released.is_some() {
        say_ratios(&laps, &released_laps, "the release's");
    }
    let median = bench.carry_on(controller, plan.size);
    let faults = Vec::from_iter(bench.judge_change(median).filter(|_| !plan.debug));
    if let Some(peer) = &plan.peer {
        println!("  peer {}", peer.display());
        let theirs = laps.iter().map(|_| {
            bench.rewind();
            peer::lap(&bench.plane, &*bench.workload, peer)
        });
        say_ratios(&Vec::from_iter(theirs), &laps, "ours");
    }
    faults
}

impl Bench {
    /// Measures the rest on a controller that has just converged. Returns the median time from change to effect.
    fn carry_on(&mut self, mut controller: Controller, size: usize) -> Duration {
        let requests = controller.requests();
        costs(&controller, &requests);
        say("requests for each object", format_args!("{:.2}", requests.len() as f64 / size as f64));

        let median = self.time_changes();
        for (label, value) in self.workload.extras(&self.plane, &controller) {
            say(&label, value);
        }

        controller.settle_within(LIMIT);
        let cpu = controller.process().usage().cpu;
        let idle = controller.requests_during(|| std::thread::sleep(IDLING));
        say(
            &format!("idling for {IDLING:?}"),
            format_args!(
                "{} requests, {:.2?} CPU",
                idle.len(),
                controller.process().usage().cpu - cpu
            ),
        );
        let restart = controller.requests_of_restart();
        let usage = controller.process().usage();
        let (all, written, peak) =
            (restart.len(), restart.writes().len(), mebibytes(usage.peak_resident));
        say(
            "restart",
            format_args!("{all} requests, {written} writes, {:.2?} CPU, {peak}", usage.cpu),
        );
        median
    }

    /// Prints the times from change to effect, and returns their median.
    fn time_changes(&mut self) -> Duration {
        let began = Instant::now();
        let rounds = (0..CHANGES).take_while(|_| began.elapsed() < CHANGING);
        let mut delays: Vec<Duration> = rounds.map(|round| self.change(round)).collect();
        delays.sort();
        let percentile = |nth: usize| delays[(delays.len() * nth).div_ceil(100) - 1];
        let (median, worst, count) = (percentile(50), percentile(99), delays.len());
        say(
            "change to effect",
            format_args!("median {median:.1?}, 99th percentile {worst:.1?}, of {count}"),
        );
        median
    }

    /// What is wrong with this median time from change to effect.
    fn judge_change(&self, median: Duration) -> Option<String> {
        let limit = self.workload.change_limit().filter(|limit| median > *limit)?;
        Some(format!("the median change takes {median:.1?}, which is over {limit:?}"))
    }

    fn change(&mut self, round: usize) -> Duration {
        time_until(crate::patience() * 2, || self.workload.change(&self.plane, round))
    }
}

fn costs(controller: &Controller, requests: &Requests) {
    let usage = controller.process().usage();
    let verbs: Vec<String> =
        requests.by_verb().iter().map(|(verb, count)| format!("{count} {verb}")).collect();
    say("requests", format_args!("{} ({})", requests.len(), verbs.join(", ")));
    say("peak memory", mebibytes(usage.peak_resident));
}
