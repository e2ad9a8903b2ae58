//! Each controller's [`Scenario`].

mod fleet;
mod instance;

use crate::scenario::Scenario;

/// Every scenario.
pub const ALL: &[Scenario] = &[
    fleet::SCENARIO,
    instance::SCENARIO,
];
