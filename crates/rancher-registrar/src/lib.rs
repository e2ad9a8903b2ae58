//! Registers Cluster API clusters with Rancher.
