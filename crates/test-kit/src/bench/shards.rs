//! What three shards must do, beside one process.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::output::{mebibytes, say};
use super::setup::Bench;
use crate::scenario::{SHARD_LABEL, Scenario};
use crate::{Controller, Request};

/// Below this much memory above idle, most of it is code and buffers that every process needs whole.
const LEAST_JUDGED: u64 = 32 << 20;

/// Runs a [divided](crate::scenario::Workload::divide) workload in one process and then in three. Prints the figures,
/// and returns what is wrong with them. The times of a `debug` build are not judged.
pub fn run_shards(
    scenario: &Scenario,
    program: &Path,
    size: Option<usize>,
    data: usize,
    debug: bool,
) -> Vec<String> {
    let mut bench = Bench::start(scenario);
    let own_size = bench.workload.divide(data);
    let size = size.unwrap_or(own_size);
    println!("{}, three shards, size {size}", scenario.name);
    let idle = bench.idle(program);
    bench.workload.populate(&bench.plane, size);
    bench.plane.snapshot();
    let share = |controller: &Controller| Share {
        writes: controller.requests().writes().len(),
        memory: controller.process().usage().peak_resident.saturating_sub(idle),
    };
    let single = bench.lap(program, None).1;
    let alone = share(&single);
    let median_change = bench.workload.change_limit().map(|_| bench.time_changes());
    drop(single);

    bench.rewind();
    let shards = [0, 1, 2].map(|shard| {
        bench.workload.before_next_shard(shard);
        bench.launch(program).arg(format!("--watch-label-selector={SHARD_LABEL}={shard}")).spawn()
    });
    bench.converge(&shards);
    let writes = shards.each_ref().map(|shard| shard.requests().writes());
    let overlaps = overlaps(writes.iter().map(|writes| &writes[..]));
    let shards = shards.map(|shard| share(&shard));
    let left_to_do = bench.lap(program, None).1.requests().writes();
    for write in left_to_do.iter().take(5) {
        say("left undone", write);
    }
    let left_to_do = left_to_do.len();
    let outcome = Outcome { alone, shards, overlaps, left_to_do };
    outcome.say();
    let mut faults = outcome.faults(bench.workload.shared_by_shards());
    faults.extend(median_change.filter(|_| !debug).and_then(|median| bench.judge_change(median)));
    faults
}

/// What one process did with the workload.
#[derive(Clone, Copy)]
struct Share {
    writes: usize,
    /// Its peak of resident memory, less that of a process with no objects.
    memory: u64,
}

struct Outcome {
    alone: Share,
    shards: [Share; 3],
    /// How many objects of each resource several shards wrote.
    overlaps: BTreeMap<String, usize>,
    /// What one process wrote once the shards had finished.
    left_to_do: usize,
}

/// How many objects of each resource are written in more than one of these lists.
fn overlaps<'a>(writes: impl Iterator<Item = &'a [Request]>) -> BTreeMap<String, usize> {
    let mut writers: BTreeMap<_, BTreeSet<usize>> = BTreeMap::new();
    for (shard, writes) in writes.enumerate() {
        let is_stored = |write: &&Request| write.code.is_some_and(|code| code < 300);
        for write in writes.iter().filter(is_stored).filter(|write| write.resource != "events") {
            let object = (&write.resource, &write.group, &write.namespace, &write.name);
            writers.entry(object).or_default().insert(shard);
        }
    }
    let mut overlaps = BTreeMap::new();
    for ((resource, ..), _) in writers.into_iter().filter(|(_, shards)| shards.len() > 1) {
        *overlaps.entry(resource.clone()).or_default() += 1;
    }
    overlaps
}

impl Outcome {
    fn say(&self) {
        let (writes, alone) = (self.shards.map(|shard| shard.writes), self.alone.writes);
        say("three shards", format_args!("{writes:?} writes, against {alone} alone"));
        say("  objects that several wrote", format_args!("{:?}", self.overlaps));
        say("  one process then writes", self.left_to_do);
        let memory = self.shards.map(|shard| mebibytes(shard.memory)).join(", ");
        let alone = mebibytes(self.alone.memory);
        say("  memory above idle", format_args!("{memory}, against {alone} alone"));
        let share = self.most_memory() as f64 / self.alone.memory as f64;
        say("  the largest shard's share", format_args!("{share:.2}"));
        if !self.is_memory_judged() {
            say("  memory is not judged", "the size is too small");
        }
    }

    fn is_memory_judged(&self) -> bool {
        self.alone.memory >= LEAST_JUDGED
    }

    fn most_memory(&self) -> u64 {
        self.shards.iter().map(|shard| shard.memory).max().unwrap_or_default()
    }

    /// What is wrong. Only objects of the resources in `shared` may have several writers.
    fn faults(&self, shared: &[&str]) -> Vec<String> {
        let mut faults = Vec::new();
        if self.left_to_do > 0 {
            faults.push(format!("the shards left {} writes undone", self.left_to_do));
        }
        for (resource, count) in
            self.overlaps.iter().filter(|(it, _)| !shared.contains(&it.as_str()))
        {
            faults.push(format!("several shards wrote the same {count} {resource}"));
        }
        let writes: usize = self.shards.iter().map(|shard| shard.writes).sum();
        if writes * 2 > self.alone.writes * 3 {
            faults.push(format!(
                "the shards made {writes} writes, and one process {}",
                self.alone.writes
            ));
        }
        let most = self.most_memory();
        if self.is_memory_judged() && most * 2 > self.alone.memory {
            let [most, alone] = [most, self.alone.memory].map(mebibytes);
            faults.push(format!("a shard takes {most} above idle, which is over half of {alone}"));
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_for_shards_to_fall_short_is_a_fault() {
        let faults = |change: fn(&mut Outcome)| {
            let mut outcome = Outcome {
                alone: Share { writes: 900, memory: 60 << 20 },
                shards: [Share { writes: 310, memory: 30 << 20 }; 3],
                overlaps: [("namespaces".to_owned(), 3)].into(),
                left_to_do: 0,
            };
            change(&mut outcome);
            outcome.faults(&["namespaces"]).join("; ")
        };
        assert_eq!(faults(|_| ()), "");
        assert_eq!(faults(|it| it.alone.memory = 31 << 20), "");
        assert!(faults(|it| it.left_to_do = 1).contains("undone"));
        assert!(faults(|it| it.overlaps.extend([("secrets".into(), 1)])).contains("secrets"));
        assert!(faults(|it| it.shards[2].writes = 800).contains("1420 writes"));
        assert!(faults(|it| it.shards[1].memory += 1).contains("over half"));
    }
}
