//! Identifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Rises with each controller's takeover. Nodes refuse orders from any epoch but the newest they know.
pub type Epoch = u32;

/// Where an entry begins in the journal, from 1.
pub type Position = u64;

/// Counts the tasks that one node has started.
pub type RunId = u64;

/// Counts published models, from 1. The model inside the binary is 0.
pub type ModelVersion = u32;

/// A job's place in the journal's order of submissions, from 1. Never reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct JobId(pub u64);

impl JobId {
    /// In a request, the latest job that is not of calls.
    pub const LAST: Self = Self(u64::MAX);
}

/// One task of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub job: JobId,
    /// Counts from 0, whatever index the user's array starts at.
    pub ordinal: u32,
}

/// One boot of one agent. A restarted agent is a new node, so it cannot receive what was meant
/// for its predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// One dealing of a task. Of two attempts at a task, the greater is the later.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AttemptId {
    pub epoch: Epoch,
    /// Counts the parcels dealt in this epoch.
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
