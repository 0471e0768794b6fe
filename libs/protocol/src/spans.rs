//! Traces a sample of tasks from their submission to their results.
//!
//! Whether a task is traced, and the id of its trace, are computed from the task's id. So a task
//! batch carries nothing for each task, and every process that handles the task reaches the same
//! answer.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{TaskId, Time, wire};

/// Decides which of a job's tasks are traced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// When the job was submitted. This keeps its traces apart from those of another cluster's job
    /// with the same id.
    pub submitted: Time,
    pub one_in: NonZeroU32,
}

/// A part of a task's life that has just ended.
#[derive(Clone, Debug, PartialEq)]
pub struct TraceSpan {
    pub trace: u128,
    pub task: TaskId,
    pub lasted: Duration,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The task's whole life, as the controller saw it.
    Whole { succeeded: bool },
    /// A stay on one node that ended with a hop.
    Hop,
    /// A stay on one node that ended with a forward.
    Forward,
    /// A stay on one node that ended with a run of this length.
    Run(Duration),
}

impl Sampling {
    /// Describes a part of a task's life, or returns `None` if the task is not in the sample.
    pub fn span(self, task: TaskId, lasted: Duration, part: Part) -> Option<TraceSpan> {
        let hash = wire::digest(&(self.submitted, task));
        if !hash.is_multiple_of(self.one_in.get().into()) {
            return None;
        }
        let trace = u128::from(self.submitted.as_nanos()) << 64 | u128::from(hash);
        Some(TraceSpan { trace, task, lasted, part })
    }
}
