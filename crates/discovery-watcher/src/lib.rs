//! Discovers OpenShift clusters and imports them on request.
