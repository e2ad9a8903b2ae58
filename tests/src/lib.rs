//! Tests that span controllers.
