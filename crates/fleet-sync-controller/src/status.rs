//! The FleetAddonConfig's status, which the main process and the Helm process write together.

use flotilla_api_types::condition::{self, Condition, READY, RECONCILING, STALLED};
use flotilla_api_types::fleet_addon_config::{FleetAddonConfig, FleetAddonConfigStatus, NAME};
use flotilla_controller_kit::object::shorten;
use flotilla_controller_kit::{Cache, Failure, Key, Pass, StatusOf, Unreadable, Watch};
use jiff::Timestamp;

use crate::names::STATUS_MANAGER;
use crate::world::or_nothing;

pub const FLAGS_UPDATE: &str = "FlagsUpdate";
pub const REPO_ADD: &str = "RepoAdd";
pub const REPO_UPDATE: &str = "RepoUpdate";
pub const INSTALLED: &str = "Installed";
/// The conditions of the Helm process, in the order of its steps.
pub const HELM_STEPS: [&str; 3] = [REPO_ADD, REPO_UPDATE, INSTALLED];

const MAX_MESSAGE: usize = 4096;

pub type Status = StatusOf<FleetAddonConfigStatus>;

/// How a step went: what it achieved, or why it did not.
pub type Outcome = Result<&'static str, Failure>;

pub fn key() -> Key {
    Key::cluster(NAME)
}

pub fn watch() -> Watch {
    Watch::of::<FleetAddonConfig>().named(&key())
}

/// The status, if there is a config.
pub fn load(configs: &Cache<FleetAddonConfig>, pass: &Pass) -> Result<Option<Status>, Unreadable> {
    let mut status = or_nothing(Status::load(configs, pass, &key()))?;
    if let Some(status) = &mut status {
        status.set_manager(STATUS_MANAGER);
    }
    Ok(status)
}

/// Sets the condition of a step, or removes it if the step does not apply. One that is True already keeps its wording.
pub fn record(
    conditions: &mut Vec<Condition>,
    step: &str,
    outcome: Option<&Outcome>,
    generation: Option<i64>,
) {
    let new = match outcome {
        None => return condition::remove(conditions, step),
        Some(Ok(message)) => {
            let said = condition::find(conditions, step)
                .filter(|old| old.is_true() && old.observed_generation == generation);
            Condition::new(step, true, step, said.map_or(*message, |old| &old.message))
        }
        Some(Err(failure)) => {
            Condition::new(step, false, &failure.reason, shorten(&failure.message, MAX_MESSAGE))
        }
    };
    condition::set(conditions, new, generation, Timestamp::now());
}

/// Sets `Ready` and its companions.
pub fn record_ready(
    conditions: &mut Vec<Condition>,
    failure: Option<&Failure>,
    generation: Option<i64>,
) {
    match failure {
        Some(failure) => flotilla_controller_kit::set_ready(
            conditions,
            &Err(failure.clone()),
            generation,
            Timestamp::now(),
        ),
        None => {
            record(conditions, READY, Some(&Ok("The config is in effect")), generation);
            conditions
                .retain(|condition| ![RECONCILING, STALLED].contains(&condition.type_.as_str()));
        }
    }
}
