//! The process and the reconcile loop that Flotilla's controllers share.
