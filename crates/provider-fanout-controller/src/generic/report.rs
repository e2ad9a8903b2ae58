//! A ClusterProvider's status.

use flotilla_api_types::condition::{self, Condition};
use flotilla_api_types::fanout::{ClusterProviderStatus, Problem};
use flotilla_controller_kit::object::shorten;
use flotilla_controller_kit::{Done, Failure, Pass, StatusOf};
use jiff::Timestamp;

use super::consumers::Census;
use crate::engine::{Fault, Faults};

const MOST_PROBLEMS: usize = 20;
const LONGEST_MESSAGE: usize = 1_024;

pub fn problems(faults: &Faults) -> Vec<Problem> {
    let problem = |Fault { key, kind, failure }: &Fault| Problem {
        namespace: key.namespace.clone(),
        kind: kind.clone(),
        name: key.name.clone(),
        reason: failure.reason.clone(),
        message: shorten(&failure.message, LONGEST_MESSAGE),
    };
    faults.sorted().into_iter().take(MOST_PROBLEMS).map(problem).collect()
}

/// Fills in the status, and returns what `Ready` is to say. Without a census the counts stay as they were.
pub fn conclude(
    pass: &Pass,
    status: &mut StatusOf<ClusterProviderStatus>,
    census: Option<&Census>,
    faults: &Faults,
    behind: Option<Failure>,
) -> Result<Done, Failure> {
    if let Some(census) = census {
        status.consumers = Some(census.allowed.total);
        status.ready_consumers = Some(census.allowed.ready);
        status.denied_consumers = Some(census.denied);
        status.namespaces = census.targets.len().try_into().ok();
    }
    status.problems = problems(faults);
    let outcome = faults.verdict(pass).and(behind.map_or(Ok(()), Err));
    let synced = match &outcome {
        Ok(()) => {
            Condition::new("Synced", true, "Synced", "Every namespace has what it is to have")
        }
        Err(failure) => Condition::new(
            "Synced",
            false,
            &failure.reason,
            shorten(&failure.message, LONGEST_MESSAGE),
        ),
    };
    let generation = status.metadata().generation;
    condition::set(&mut status.conditions, synced, generation, Timestamp::now());
    outcome?;
    let tally = census.map(|census| census.allowed).unwrap_or_default();
    tally.outcome(
        "consumers",
        "",
        Done::ready("NoConsumers", "No allowed namespace has a consumer"),
    )
}
