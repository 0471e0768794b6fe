//! Following a sample of tasks from their submission to their results.
//!
//! Whether a task is followed, and its trace's id, are worked out from the task. So a parcel carries
//! nothing for each, and every process that handles the task comes to the same answer.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{TaskId, Time, wire};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// When the job was submitted, which sets it apart from any other cluster's.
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
    /// All of it, as the controller saw it.
    Whole {
        succeeded: bool,
    },
    /// A stay on one node, which it left by a hop or by a forward.
    Hop,
    Forward,
    /// A stay that ended with a run of this length.
    Run(Duration),
}

impl Sampling {
    pub fn span(self, task: TaskId, lasted: Duration, part: Part) -> Option<TraceSpan> {
        let hash = wire::digest(&(self.submitted, task));
        let trace = u128::from(self.submitted.as_nanos()) << 64 | u128::from(hash);
        hash.is_multiple_of(self.one_in.get().into()).then_some(TraceSpan {
            trace,
            task,
            lasted,
            part,
        })
    }
}
