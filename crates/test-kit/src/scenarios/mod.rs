//! Each controller's [`Scenario`].

mod discovery;
mod fanout;
mod fleet;
mod instance;
mod rancher;

use crate::scenario::Scenario;

/// Every scenario.
pub const ALL: &[Scenario] = &[
    fanout::SCENARIO,
    fleet::SCENARIO,
    instance::SCENARIO,
    rancher::SCENARIO,
    discovery::SCENARIO,
];
