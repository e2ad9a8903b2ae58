//! Registers Cluster API clusters with Rancher.

fn main() {}
