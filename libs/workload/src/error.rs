//! Why a workload cannot be used.

use dunlin_protocol::units::Size;

use crate::limits::{BYTES_MAX, TASKS_MAX};

/// Each message is written to follow the name of the file, which is what "it" refers to.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WorkloadError {
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("{0}")]
    Workflow(String),
    #[error("it is not a whole gzip file: {0}")]
    Gzip(String),
    #[error("it has over {TASKS_MAX} tasks or {}; use a part of it", Size(BYTES_MAX))]
    TooLarge,
    #[error("it has no tasks")]
    Empty,
    #[error("the load cannot be set: {0}")]
    Load(&'static str),
}

impl From<dunlin_table::Error> for WorkloadError {
    fn from(dunlin_table::Error { line, cause }: dunlin_table::Error) -> Self {
        Self::Line { line, cause }
    }
}
