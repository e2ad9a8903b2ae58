//! Each controller's [`Scenario`].

use crate::scenario::Scenario;

/// Every scenario.
pub const ALL: &[Scenario] = &[
];
