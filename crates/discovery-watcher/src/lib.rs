//! Mirrors the clusters of an OpenShift Cluster Manager account as objects, and imports them on request.
