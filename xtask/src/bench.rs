//! `cargo xtask bench`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flotilla_test_kit::bench::{self, Plan};
use flotilla_test_kit::scenarios::GROWTH;

use crate::product;
use crate::release::Release;

/// Runs the benchmarks, on release builds. It fails if a figure is past its limit.
#[derive(clap::Args)]
pub struct Args {
    /// Only this controller's.
    #[arg(value_parser = product::controller_names())]
    name: Option<String>,
    /// How many primary objects there are [default: the controller's own workload].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// Converge this many times, and give the median and the range of the times.
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// An upstream binary that you have built, to run the same workload after ours.
    #[arg(long, value_name = "PATH", requires = "name")]
    peer_bin: Option<PathBuf>,
    /// Measure this commit too, in turn with today's build, and give the ratios of CPU and memory.
    #[arg(long, value_name = "COMMIT")]
    against: Option<String>,
    /// A folder with that commit's binaries, in place of building them.
    #[arg(long, value_name = "FOLDER", requires = "against")]
    binaries: Option<PathBuf>,
    /// Run only the comparison of three shards with one process.
    #[arg(long, conflicts_with_all = ["runs", "peer_bin", "against"])]
    shards: bool,
    /// In that comparison, the size of each primary's own text, for the controllers that cache such text.
    #[arg(long, value_name = "BYTES", default_value_t = 8192, requires = "shards")]
    data: usize,
    /// Run only the workloads that check how costs grow, each at two sizes.
    #[arg(long, conflicts_with_all = ["runs", "peer_bin", "against", "shards"])]
    growth: bool,
    /// Leave out the floor, which takes longer than the rest.
    #[arg(long)]
    no_floor: bool,
    /// Use debug builds, to try a workload out. The times then mean nothing.
    #[arg(long)]
    debug: bool,
}

/// Runs the task.
pub fn run(args: Args) -> Result<()> {
    let peer = args
        .peer_bin
        .map(|path| path.canonicalize().with_context(|| format!("cannot find {}", path.display())));
    let peer = peer.transpose()?;
    if cfg!(debug_assertions) && !args.debug {
        // The stand-ins and the floor's client live in this process, and must not be what is slow.
        return product::rerun_optimised();
    }
    let scenarios = product::scenarios(args.name.as_deref());
    let binaries = product::prepare(args.name.as_deref(), !args.debug)?;
    let released = match &args.against {
        Some(commit) => {
            let release = Release::check_out(commit)?;
            Some((release.binaries(args.binaries, !args.debug)?, release))
        }
        None => None,
    };
    let grows = args.growth || (args.name.is_none() && released.is_none());
    let mut faults = Vec::new();
    for scenario in scenarios {
        let mut note = |found: Vec<String>| {
            faults.extend(found.iter().map(|fault| format!("{}: {fault}", scenario.name)));
        };
        let program = binaries.join(scenario.name);
        if args.shards {
            note(bench::run_shards(
                scenario,
                &program,
                args.size.map(|size| size as usize),
                args.data,
                args.debug,
            ));
            continue;
        }
        for growth in GROWTH.iter().filter(|growth| grows && growth.controller == scenario.name) {
            let size = args.size.map_or(growth.size, |size| size as usize);
            note(bench::run_growth(scenario, growth, &program, size));
        }
        if args.growth {
            continue;
        }
        let size = args.size.map_or(scenario.size, |size| size as usize);
        let plan = Plan {
            program,
            size,
            runs: args.runs.into(),
            floor: !args.no_floor,
            debug: args.debug,
            peer: peer.clone(),
            released: released
                .as_ref()
                .filter(|(_, release)| release.ships(scenario.name))
                .map(|(folder, _)| folder.join(scenario.name)),
        };
        note(bench::run(scenario, &plan));
        if released.is_some() && plan.released.is_none() {
            println!("  that commit has no {} to compare with", scenario.name);
        }
    }
    ensure!(faults.is_empty(), "these figures are past their limits:\n{}", faults.join("\n"));
    Ok(())
}
