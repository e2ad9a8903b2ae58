//! The real binary on a real API server, under its shipped RBAC.

mod agents;
mod bad_input;
mod cost;
mod helm;
mod process;
mod registration;
mod settings;
mod sharing;
mod support;
mod take_over;
mod versions;
