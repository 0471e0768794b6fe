//! Identifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A number that rises each time a controller takes over. A node refuses orders from any epoch but
/// the newest that it knows.
pub type Epoch = u32;

/// Where an entry begins in the journal, counted from 1.
pub type Position = u64;

/// Identifies a run on one node. The node numbers its runs in the order in which it starts them.
pub type RunId = u64;

/// Published models are numbered from 1. The model that is built into the program is 0.
pub type ModelVersion = u32;

/// Jobs are numbered from 1, in the order in which the journal stored them. An id is never reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct JobId(pub u64);

impl JobId {
    /// In a request, this stands for the latest job that is not a job of calls.
    pub const LAST: Self = Self(u64::MAX);
    /// In a job's spec, this stands for that job, which has no id until it is stored.
    pub const OWN: Self = Self(0);

    /// In a request, this stands for the latest job that has the name. It is a digest of the name,
    /// among numbers that are too large to be ids.
    pub fn of_name(name: &str) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(name.as_bytes()) | Self::FIRST_ALIAS).min(u64::MAX - 1))
    }

    /// What this id becomes in a request by `owner`. Each user has aliases of their own.
    pub fn of_owner(self, owner: &str) -> Self {
        match self.is_alias() && owner != crate::users::OPERATOR {
            true => Self::of_name(&crate::users::qualify(owner, &self.0.to_string())),
            false => self,
        }
    }

    /// Whether this is [`LAST`](Self::LAST) or a name, and so may mean another job later.
    pub fn is_alias(self) -> bool {
        self.0 >= Self::FIRST_ALIAS
    }

    const FIRST_ALIAS: u64 = 1 << 63;
}

/// One task of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub job: JobId,
    /// The task's place in its job. It counts from 0, whatever index the user's array starts at.
    pub ordinal: u32,
}

impl TaskId {
    /// The task that this refers to in the spec of the job `own`.
    pub fn seen_from(self, own: JobId) -> Self {
        if self.job == JobId::OWN { Self { job: own, ..self } } else { self }
    }
}

/// One boot of one agent. A restarted agent is a new node, so it cannot receive what was meant for
/// the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// One dealing of a task. Of two attempts at a task, the later has the greater id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AttemptId {
    pub epoch: Epoch,
    /// How many task batches the controller had dealt in this epoch.
    pub serial: u64,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::LAST { "last".fmt(f) } else { self.0.fmt(f) }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.ordinal)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.serial)
    }
}
