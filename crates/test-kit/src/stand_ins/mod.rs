//! Servers that answer as the services that cannot run in a test do.

pub mod capi;
pub mod rancher;
