//! Turns a template and variables into applied objects.

mod build;
mod model;
mod object;
pub mod render;

/// The value of `{{DOMAIN}}` unless a flag sets it.
const DEFAULT_DOMAIN: &str = "example.com";
