//! A real control plane, a fault proxy and stand-in services for tests.
