//! The benchmarks: one controller, its workload, and a control plane of its own.

mod floor;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::scenario::{SHARD_LABEL, Scenario, Workload};
use crate::{Call, ControlPlane, Controller, Launch, Proxy, Request, Requests, eventually_within};

/// The default of `--concurrency`.
const CONCURRENCY: usize = 16;
const CHANGES: usize = 100;
const IDLING: Duration = Duration::from_secs(5);
const LIMIT: Duration = Duration::from_secs(3600);

/// What to measure.
pub struct Plan {
    /// Our binary.
    pub program: PathBuf,
    /// How many primary objects there are.
    pub size: usize,
    /// Whether to measure the floor, which takes two more runs.
    pub floor: bool,
    /// Whether to run three shards too.
    pub shards: bool,
    /// An upstream binary to run the same workload with.
    pub peer: Option<PathBuf>,
}

struct Bench {
    plane: ControlPlane,
    workload: Box<dyn Workload>,
}

fn say(label: &str, value: impl Display) {
    println!("  {label:<32} {value}");
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// Runs one controller's benchmark and prints its figures.
pub fn run(scenario: &Scenario, plan: &Plan) {
    println!("{}, size {}", scenario.name, plan.size);
    let plane = ControlPlane::start();
    plane.install(scenario.name);
    let mut bench = Bench { workload: (scenario.workload)(&plane), plane };
    let empty = bench.launch(&plan.program).start();
    empty.settle();
    say("memory with no objects", mebibytes(empty.process().usage().resident));
    drop(empty);
    bench.workload.populate(&bench.plane, plan.size);
    if plan.floor || plan.shards || plan.peer.is_some() {
        bench.plane.snapshot();
    }

    // Recording comes first, so that both timed runs meet an API server that has done this work before.
    let recorded = plan.floor.then(|| bench.record(&plan.program));
    let (converged, writes) = bench.ours(plan);
    if let Some(calls) = recorded {
        bench.floor(calls, converged);
    }
    if plan.shards {
        bench.shards(&plan.program, writes);
    }
    if let Some(peer) = &plan.peer {
        bench.peer(peer);
    }
}

impl Bench {
    fn launch(&self, program: &Path) -> Launch<'_> {
        self.workload.configure(self.plane.controller(program))
    }

    fn rewind(&mut self) {
        self.plane.rewind();
        self.workload.rewind();
    }

    /// While a controller is busy, nothing but its metrics is read, so that the measuring takes little from it.
    fn converge(&self, controllers: &[Controller]) {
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

    /// Returns the time until the last write was answered, and the number of writes.
    fn ours(&mut self, plan: &Plan) -> (Duration, usize) {
        let launch = self.launch(&plan.program);
        let began = Timestamp::now();
        let controllers = [launch.spawn()];
        self.converge(&controllers);
        let [mut controller] = controllers;
        let requests = controller.requests();
        let done = last_answer(&requests.writes(), began);
        say(
            "time to converge",
            format_args!(
                "{:.2?}",
                last_answer(&requests.writes().only(|write| write.resource != "events"), began)
            ),
        );
        say("  with every Event sent", format_args!("{done:.2?}"));
        costs(&controller, &requests);
        say(
            "requests for each object",
            format_args!("{:.2}", requests.len() as f64 / plan.size as f64),
        );

        let mut delays: Vec<Duration> = (0..CHANGES).map(|round| self.change(round)).collect();
        delays.sort();
        say(
            "change to effect",
            format_args!(
                "median {:.1?}, 99th percentile {:.1?}",
                delays[CHANGES / 2],
                delays[CHANGES * 99 / 100 - 1]
            ),
        );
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
        (done, requests.writes().len())
    }

    fn change(&mut self, round: usize) -> Duration {
        let began = Instant::now();
        let shows = self.workload.change(&self.plane, round);
        while !shows() {
            assert!(began.elapsed() < crate::patience(), "change {round} had no effect");
            std::thread::sleep(Duration::from_millis(1));
        }
        began.elapsed()
    }

    fn record(&mut self, program: &Path) -> Vec<Call> {
        let proxy = Proxy::start(&self.plane);
        self.converge(&[self.launch(program).through(&proxy).spawn()]);
        self.rewind();
        proxy.calls()
    }

    fn floor(&mut self, calls: Vec<Call>, ours: Duration) {
        self.rewind();
        let (floor, refused) = floor::replay(&self.plane, calls, CONCURRENCY);
        say(
            "floor",
            format_args!(
                "{floor:.2?} ({refused} refused); ours is {:.2} times that",
                ours.as_secs_f64() / floor.as_secs_f64()
            ),
        );
    }

    fn shards(&mut self, program: &Path, alone: usize) {
        self.rewind();
        let shards = [0, 1, 2].map(|shard| {
            self.launch(program)
                .arg(format!("--watch-label-selector={SHARD_LABEL}={shard}"))
                .spawn()
        });
        self.converge(&shards);
        let writes = shards.each_ref().map(|shard| shard.requests().writes());
        let mut writers: BTreeMap<_, BTreeSet<usize>> = BTreeMap::new();
        for (shard, writes) in writes.iter().enumerate() {
            for write in writes.iter().filter(|write| {
                write.resource != "events" && write.code.is_some_and(|code| code < 300)
            }) {
                writers
                    .entry((&write.resource, &write.group, &write.namespace, &write.name))
                    .or_default()
                    .insert(shard);
            }
        }
        let mut shared = BTreeMap::<&str, usize>::new();
        writers
            .iter()
            .filter(|(_, shards)| shards.len() > 1)
            .for_each(|(object, _)| *shared.entry(object.0).or_default() += 1);
        say(
            "three shards",
            format_args!(
                "{:?} writes, against {alone} alone",
                writes.each_ref().map(|writes| writes.len())
            ),
        );
        say("  objects that several wrote", format_args!("{shared:?}"));
        drop(shards);
        let whole = [self.launch(program).spawn()];
        self.converge(&whole);
        say("  one process then writes", whole[0].requests().writes().len());
    }

    /// A peer serves none of our metrics and takes none of our flags, so it is judged by its results alone.
    fn peer(&mut self, program: &Path) {
        self.rewind();
        println!("  peer {}", program.display());
        let launch = self.plane.controller(program).admin().without_ports();
        let began = Instant::now();
        let peer = self.workload.configure_peer(launch).spawn();
        eventually_within(LIMIT, "the peer to converge", || {
            peer.process().assert_running();
            std::thread::sleep(Duration::from_millis(250));
            self.workload.converged(&self.plane)
        });
        say("time to converge", format_args!("{:.2?}", began.elapsed()));
        costs(&peer, &peer.requests());
    }
}

fn last_answer(requests: &[Request], since: Timestamp) -> Duration {
    requests
        .iter()
        .filter_map(|request| request.answered)
        .max()
        .map_or(Duration::ZERO, |last| last.duration_since(since).unsigned_abs())
}

fn costs(controller: &Controller, requests: &Requests) {
    let usage = controller.process().usage();
    let verbs: Vec<String> =
        requests.by_verb().iter().map(|(verb, count)| format!("{count} {verb}")).collect();
    say("requests", format_args!("{} ({})", requests.len(), verbs.join(", ")));
    say("CPU", format_args!("{:.2?}", usage.cpu));
    say("peak memory", mebibytes(usage.peak_resident));
}
