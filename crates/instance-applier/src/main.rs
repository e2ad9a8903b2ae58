//! Turns a template and variables into applied objects.

fn main() {}
