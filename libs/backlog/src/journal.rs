//! The journal: all that a controller must know after a restart.
//!
//! These types, and those that they hold, are written as [`wire::STORED`]. Before changing one that
//! has been released, freeze that format as format 1 is frozen, and raise the version.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::SetGroup;
use dunlin_protocol::evidence::{Comparison, Origin};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::upgrade::Upgrade;
use dunlin_protocol::wire::{self, DecodeError, Format, Versioned};
use dunlin_protocol::{
    AttemptId, Epoch, JobId, JobSpec, ModelVersion, NodeId, Policy, Pool, Position, TaskId,
    TaskResult, Time,
};
use serde::{Deserialize, Serialize};

use crate::ledger::format_1;
pub use crate::ledger::{Checkpoint, Jobs, Sort};

/// Records that were written at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    /// The latest job before it. So a damaged entry changes the id of no later job.
    pub last_job: JobId,
    /// For how long from now a controller may give permits. A successor waits that out.
    pub authority: Duration,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A controller took charge. Its predecessor's next write will fail.
    Takeover(Epoch),
    Joined(NodeId, String),
    /// Whether the nodes of this name are to take no tasks.
    Drained(String, bool),
    /// Creates the next job, unless one with the same key exists.
    Submitted(Arc<JobSpec>),
    /// A guarded task may start on this node.
    Started(TaskId, AttemptId, NodeId),
    /// A task's final result.
    Finished(TaskResult),
    /// An attempt after which the task waits again.
    Retried(TaskResult),
    Cancelled(JobId, Cause),
    /// The first job no longer waits for the second.
    Met(JobId, JobId),
    /// One task, whose job carries on.
    Withdrawn(TaskId),
    PolicySet(Policy),
    GroupSet(SetGroup),
    /// Its revision is given when this is applied.
    PoolSet(Pool),
    PoolRemoved(String),
    Model(ModelRecord),
    /// The entry at this position, and perhaps some after it, cannot be read.
    Damaged(Position),

    /// All that the entries before it came to, but for the jobs on shelves. It is alone in its entry.
    Checkpoint(Arc<Checkpoint>),
    /// Jobs that are over, and will never change again. It is alone in its entry.
    Shelved(Sort, Jobs),
    /// The oldest shelf of this sort has expired.
    Forgotten(Sort),
    /// What is still wanted of the entries that were first written at these positions, so that the
    /// journal can be trimmed past them.
    Carried(Range<Position>, Vec<(Position, Record)>),
}

/// Why a job was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Asked,
    /// This job, which it waited for, did not succeed.
    After(JobId),
    TooManyFailures,
    TooLate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ModelRecord {
    /// Creates the next version, unless one has this file already. Without an objection it becomes
    /// the canary.
    Added {
        file: BlobRef,
        origin: Origin,
        objection: Option<String>,
    },
    /// If this version is still the canary, it becomes active or is rejected.
    Judged(ModelVersion, Comparison),
    Activated(ModelVersion),
    /// A node could not run it, for this reason.
    Refused(ModelVersion, String),
    /// If this version is active, it gives way to the one that it replaced.
    RolledBack(ModelVersion),
    /// Whether only an operator may change the active version.
    Pinned(bool),
}

/// Where to read what an entry held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The entry to read, which is another if it has been [carried](Record::Carried).
    pub current: Position,
    pub original: Position,
}

/// What the journal holds just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Everything before this has been trimmed.
    pub first: Position,
    pub bytes: u64,
    pub budget: u64,
}

impl Extent {
    pub const EMPTY: Self = Self { first: 1, bytes: 0, budget: u64::MAX };

    /// How large an entry may grow. There must always be room to carry one to the journal's end.
    pub(crate) fn entry_bytes(&self) -> usize {
        (self.budget / 32).min(wire::MESSAGE_BYTES as u64) as usize
    }

    /// What is left is for results: no new job is taken.
    pub(crate) fn is_crowded(&self) -> bool {
        self.bytes > self.budget / 4 * 3
    }

    /// What is left is for tasks that are out, cancels and a checkpoint: nothing more is dealt.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes > self.budget / 8 * 7
    }
}

impl Versioned for Entry {
    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes.first() {
            Some(1) => Format::STORED_1.decode::<format_1::Entry>(bytes).map(Upgrade::upgrade),
            _ => wire::STORED.decode(bytes),
        }
    }
}

impl Entry {
    pub fn is_checkpoint(&self) -> bool {
        matches!(self.records[..], [Record::Checkpoint(_)])
    }

    /// Its records and those that it carries, each with where it was first written.
    pub fn unpack(self, position: Position) -> impl Iterator<Item = (Position, Record)> {
        self.records.into_iter().flat_map(move |record| {
            let (own, carried) = match record {
                Record::Carried(_, carried) => (None, carried),
                record => (Some((position, record)), Vec::new()),
            };
            own.into_iter().chain(carried)
        })
    }
}

impl Record {
    /// Roughly its encoded size.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Submitted(spec) => spec.bytes(),
            Self::Finished(result) | Self::Retried(result) => result.bytes(),
            Self::PoolSet(pool) => 128 + pool.worker.bytes(),
            Self::Shelved(_, jobs) => jobs.iter().map(|(_, job)| job.weight() as usize).sum(),
            Self::Carried(_, carried) => carried.iter().map(|(_, record)| record.bytes()).sum(),
            _ => 128,
        }
    }
}
