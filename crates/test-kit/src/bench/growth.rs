//! Runs a [`Growth`] at two sizes, and checks that its costs grow in step with the size.

use std::path::Path;

use super::output::say;
use crate::ControlPlane;
use crate::scenario::{Cost, Growth, Limit, Scenario};

/// How much more each object may cost at the larger size. A cost that grew with the square would be near seven.
const MAX_GROWTH: f64 = 2.0;

/// Prints the figures, and returns what is wrong with them.
pub fn run_growth(
    scenario: &Scenario,
    growth: &Growth,
    program: &Path,
    size: usize,
) -> Vec<String> {
    let sizes = [(size * 3).div_ceil(20), size];
    println!("{}, {}, sizes {} and {}", scenario.name, growth.name, sizes[0], sizes[1]);
    let [small, large] = sizes.map(|size| {
        let plane = ControlPlane::start();
        scenario.install(&plane);
        (growth.measure)(&plane, program, size)
    });
    let mut faults = Vec::new();
    for (small, Cost { label, value, limit }) in small.iter().map(|cost| cost.value).zip(large) {
        let ratio = match limit {
            Limit::Linear => (value / sizes[1] as f64) / (small / sizes[0] as f64),
            Limit::Constant | Limit::AtMost(_) => value / small,
        };
        let judged = match limit {
            Limit::Linear => format!("{ratio:.2} times as much for each"),
            Limit::Constant => format!("{ratio:.2} times as much"),
            Limit::AtMost(most) => format!("the limit is {most}"),
        };
        say(label, format_args!("{small:.2} and {value:.2}; {judged}"));
        match limit {
            Limit::Linear if ratio > MAX_GROWTH => {
                faults.push(format!(
                    "{label}: each object costs {ratio:.2} times as much at size {size}"
                ));
            }
            Limit::Constant if ratio > MAX_GROWTH => {
                faults.push(format!("{label}: {ratio:.2} times as much at size {size}"));
            }
            Limit::AtMost(most) if small.max(value) > most => {
                faults.push(format!("{label}: {} is over {most}", small.max(value)));
            }
            Limit::Linear | Limit::Constant | Limit::AtMost(_) => {}
        }
    }
    faults
}
