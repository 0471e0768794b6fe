//! Claims and permits, which together decide who may run a task.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, JobId, TaskId, Time};

/// A node's statement that it holds some consecutive tasks of one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub job: JobId,
    pub ordinals: Range<u32>,
    pub attempt: AttemptId,
    /// As in [`Attempt::moves`](crate::Attempt::moves). Of several claims to one attempt, the
    /// current owner's has the most moves.
    pub moves: u16,
    pub progress: Progress,
    /// How many whole seconds each task has run. It is zero if that work is no longer of use.
    pub ran_seconds: u32,
}

impl Claim {
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        let job = self.job;
        self.ordinals.clone().map(move |ordinal| TaskId { job, ordinal })
    }

    /// The part of this claim that is about one task.
    pub fn only(&self, task: TaskId) -> Self {
        Self { ordinals: task.ordinal..task.ordinal + 1, ..*self }
    }

    /// Appends this claim to `claims`, or extends the last one if this continues it.
    pub fn merge_into(self, claims: &mut Vec<Self>) {
        match claims.last_mut() {
            Some(last)
                if last.ordinals.end == self.ordinals.start
                    && last.ran_seconds == self.ran_seconds
                    && (last.job, last.attempt, last.moves, last.progress)
                        == (self.job, self.attempt, self.moves, self.progress) =>
            {
                last.ordinals.end = self.ordinals.end;
            }
            _ => claims.push(self),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Waiting,
    /// It is a chained call that waits for its producer, and is to run in that one's room.
    Chained,
    /// The task is [guarded](crate::Attempt::guarded) and has its room, and the node asks to be
    /// cleared to start it.
    Asking,
    Started,
    /// The task is a call that is waiting for calls of its own, and has lent them its CPUs.
    Lending,
    /// The task has been told to stop, and has not yet done so.
    Stopping,
}

impl Progress {
    pub fn has_started(self) -> bool {
        matches!(self, Self::Started | Self::Lending | Self::Stopping)
    }
}

/// The right to start a task until `valid_for` after the *receiver's* clock read `since`.
///
/// The sender got that stamp from the receiver, so the stamp is in the receiver's past however long
/// the permit takes to arrive. Delay can therefore only shorten a permit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub since: Time,
    pub valid_for: Duration,
}
