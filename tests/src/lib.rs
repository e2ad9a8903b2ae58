//! What spans the controllers: the demo, the fault trials and the benchmarks, and what each controller supplies to them.

pub mod scenario;
pub mod scenarios;
