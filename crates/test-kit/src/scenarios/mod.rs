//! What each controller supplies to the demo, the fault trials and the benchmarks.
