//! The journal: all that a controller must know after a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::BlobRef;
use crate::{Epoch, JobId, JobSpec, ModelVersion, NodeId, Policy, TaskResult};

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
    /// A failure that used up one of the task's retries.
    Retried(TaskResult),
    Cancelled(JobId),
    PolicySet(Policy),
    Model(ModelRecord),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ModelRecord {
    /// Creates the next version, unless one has this file already.
    Added {
        file: BlobRef,
        origin: Origin,
        at: Timestamp,
    },
    Activated(ModelVersion),
    Rejected(ModelVersion, String),
    /// If this version is active, it gives way to the one that it replaced.
    RolledBack(ModelVersion),
}

/// Seconds since 1970, for people to read. Nothing is ever decided by one.
pub type Timestamp = u64;

/// Where a model came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// `trained`, or `imported`.
    pub source: String,
    /// Figures from training, by name.
    #[serde(default)]
    pub figures: BTreeMap<String, f64>,
}
