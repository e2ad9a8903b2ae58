//! `cargo xtask chaos`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use flotilla_test_kit::attempt;
use flotilla_test_kit::chaos::Suite;
use flotilla_test_kit::scenario::Scenario;

use crate::product;

/// The fewest trials of one controller in a full run.
const FULL: usize = 200;

/// Runs the fault trials: all of them, unless told otherwise.
#[derive(clap::Args)]
pub struct Args {
    /// Only this controller's.
    #[arg(value_parser = product::controller_names())]
    name: Option<String>,
    /// Play the trial that a failure named; repeat it for several.
    #[arg(long, requires = "name")]
    seed: Vec<u64>,
    /// Play this many trials of each controller, drawn from every family.
    #[arg(long, value_name = "COUNT", conflicts_with = "seed")]
    trials: Option<usize>,
    /// Seeds the drawing of `--trials`.
    #[arg(long, value_name = "NUMBER", default_value_t = 0, requires = "trials")]
    draw: u64,
    /// Stop a controller's trials at its first failure.
    #[arg(long)]
    fail_fast: bool,
    /// Use release builds.
    #[arg(long)]
    release: bool,
}

/// Runs the task. Controllers are tried side by side, each on its own control plane.
pub fn run(args: Args) -> Result<()> {
    let scenarios = product::scenarios(args.name.as_deref());
    let binaries = product::prepare(args.name.as_deref(), args.release)?;
    std::panic::set_hook(Box::new(|_| {}));
    let outcomes = flotilla_test_kit::in_parallel(&scenarios, |scenario| {
        attempt(|| play(&args, scenario, &binaries)).unwrap_or_else(|cause| {
            println!("{}: the undisturbed run failed: {cause}", scenario.name);
            (0, 1)
        })
    });
    let (passed, failed) = outcomes.iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    println!("{passed} trials passed, {failed} failed");
    ensure!(failed == 0, "some trials failed");
    Ok(())
}

/// Returns how many passed and how many failed.
fn play(args: &Args, scenario: &'static Scenario, binaries: &Path) -> (usize, usize) {
    let (began, name) = (Instant::now(), scenario.name);
    let suite = Suite::prepare(scenario, binaries.join(name));
    let seeds = match args.trials {
        Some(count) => suite.slice(count, args.draw),
        None if args.seed.is_empty() => suite.all(FULL),
        None => args.seed.clone(),
    };
    let (mut passed, mut failed) = (0, 0);
    for seed in &seeds {
        match suite.trial(*seed) {
            Ok(()) => passed += 1,
            Err(report) => {
                println!("{report}");
                failed += 1;
            }
        }
        let (played, stops) = (passed + failed, failed > 0 && args.fail_fast);
        if played % 50 == 0 || played == seeds.len() || stops {
            println!(
                "{name}: {played} of {} played in {:.0?}, {failed} failed",
                seeds.len(),
                began.elapsed()
            );
        }
        if stops {
            break;
        }
    }
    (passed, failed)
}
