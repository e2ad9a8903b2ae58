//! Servers that answer as the services that cannot run in a test do.

pub mod kubelet;
pub mod capi;
pub mod ocm;
pub mod rancher;
