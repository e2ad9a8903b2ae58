//! Project tasks: codegen, demo, test, bench, chaos, image, dist.

fn main() {}
