//! Deciding which pass runs when.

pub(crate) mod looping;
pub(crate) mod pass;
pub(crate) mod queue;
pub(crate) mod reconciler;
pub(crate) mod wake;
