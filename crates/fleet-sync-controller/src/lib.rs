//! Registers Cluster API clusters with Fleet.
