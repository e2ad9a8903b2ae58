//! Registers Cluster API clusters with Fleet.

fn main() {}
