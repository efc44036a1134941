//! What the benchmarks share: the caches under test, the workloads, and the way results are shown.

pub mod report;
pub mod subjects;
pub mod workload;
