//! The journal: all that a controller must know after a restart.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::BlobRef;
use crate::{Epoch, JobId, JobSpec, ModelVersion, NodeId, Policy, Pool, TaskId, TaskResult};

/// Where an entry, a list of records written at once, begins in the journal.
pub type Position = u64;

/// How much of its budget the journal has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Ample,
    /// What is left is for results: no new job is taken.
    Crowded,
    /// What is left is for tasks that are out, and for cancels: nothing more is dealt.
    Full,
}

/// Stored under [`wire::STORED`](crate::wire::STORED).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A controller took charge. Its predecessor's next write will fail.
    Takeover(Epoch),
    Joined {
        node: NodeId,
        name: String,
    },
    /// Creates the next job, unless one with the same key exists.
    Submitted {
        spec: Arc<JobSpec>,
        at: Timestamp,
    },
    /// A task's final result.
    Finished(TaskResult),
    /// A run after which the task waits again: a failure with a retry left, or an interruption.
    Retried(TaskResult),
    Cancelled(JobId),
    /// One task, whose job carries on.
    Withdrawn(TaskId),
    PolicySet(Policy),
    /// Its revision is given when this is applied.
    PoolSet(Pool),
    PoolRemoved(String),
    Model(ModelRecord),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ModelRecord {
    /// Creates the next version, unless one has this file already. Without an objection it becomes
    /// the canary.
    Added {
        file: BlobRef,
        origin: Origin,
        objection: Option<String>,
        at: Timestamp,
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

/// Seconds since 1970, for people to read. Nothing is ever decided by one.
pub type Timestamp = u64;

/// Where a model came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// `built-in`, `trained` or `imported`.
    pub source: String,
    /// Figures from training, by name.
    #[serde(default)]
    pub figures: BTreeMap<String, f64>,
    /// How it would have done on logged decisions that it was not trained on.
    #[serde(default)]
    pub held_back: Option<Comparison>,
}

/// A candidate's mean cost beside that of the active model. A cost runs from 0, for a task that
/// starts at once and is in nobody's way, to 1 for one that waits a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// The version that it was compared with.
    pub against: ModelVersion,
    pub candidate: f64,
    pub active: f64,
    /// The standard error of the difference.
    pub error: f64,
    /// How many decisions or tasks this rests on.
    pub count: u64,
}

impl Comparison {
    /// How many standard errors make a difference that chance does not explain.
    const SURE: f64 = 3.0;

    pub fn is_surely_better(&self) -> bool {
        self.active - self.candidate > Self::SURE * self.error
    }

    pub fn is_surely_worse(&self) -> bool {
        self.candidate - self.active > Self::SURE * self.error
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { against, candidate, active, error, count } = self;
        write!(
            f,
            "cost {candidate:.4} against {active:.4} for model {against} (±{error:.4}, n = {count})"
        )
    }
}
