//! Places one provider in every namespace that needs it.

fn main() {}
