//! A kubectl plugin that shows what Flotilla's controllers are doing.

fn main() {}
