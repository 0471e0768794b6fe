//! The limits on a workload.

pub const TASKS_MAX: usize = 20_000_000;
/// The largest file, after any decompression.
pub const BYTES_MAX: u64 = 1 << 30;
/// The latest time that a file may name. It leaves room for Unix times, and is far from any
/// overflow.
pub(crate) const SECONDS_MAX: f64 = 1e10;
