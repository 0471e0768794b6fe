//! Workloads, which are lists of tasks with arrival times. This crate reads them from files,
//! generates them, turns them into submissions, and works out the figures that are reported after a
//! run.

mod archives;
mod arrival;
mod deadlines;
mod error;
mod generator;
mod limits;
mod submissions;
mod summary;
mod table;
mod wfformat;
mod workflow;
mod workload;

pub use crate::arrival::{Arrival, DeadlineSpec, Served};
pub use crate::deadlines::{DeadlineOutcome, DeadlineTotals};
pub use crate::error::WorkloadError;
pub use crate::generator::Shape;
pub use crate::limits::{BYTES_MAX, TASKS_MAX};
pub use crate::submissions::Submission;
pub use crate::summary::{Percentiles, Summary};
pub use crate::workflow::{BytesMoved, InputFile, Step, Workflow, WorkflowTotals};
pub use crate::workload::Workload;
