//! The real binary on a real API server, under its shipped RBAC. provider-fanout-controller makes the servers, each
//! pod is a real `named`, and the tests judge by DNS answers.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod claims;
mod cluster;
mod pods;
mod records;
mod shards;
mod takeover;
