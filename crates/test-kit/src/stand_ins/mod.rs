//! Servers that answer as the services that cannot run in a test do.

pub mod capi;
pub mod kubelet;
pub mod ocm;
pub mod rancher;
