//! The messages that pass between an agent and its supervisor.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{AttemptId, Exit, Launch, Pool, PoolId, RunId, Stream, TaskId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToSupervisor {
    Start(Launch),
    Stop(RunId),
    /// Whether the node has lost contact with the controller.
    CutOff(bool),
    /// Whether the agent has run out of room for output that is waiting to be stored.
    SpoolFull(bool),
    /// The definitions of all the named pools.
    Pools(Vec<Arc<Pool>>),
    /// The answer to [`FromSupervisor::Fetch`]. It has `None` if the blob is no longer stored.
    Fetched(BlobRef, Option<Bytes>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    Output(OutputChunk),
    Finished(Vec<Finished>),
    /// Asks the agent for a blob, since the supervisor has no access to the store.
    Fetch(BlobRef),
    /// All the pools that now have a worker on this node.
    Warm(Vec<PoolId>),
}

/// A run that is over.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub id: RunId,
    pub exit: Exit,
    /// How long the run waited in the executor before it started.
    pub startup: Duration,
}

/// Part of what one attempt wrote to one stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputChunk {
    pub run: RunId,
    pub task: TaskId,
    pub attempt: AttemptId,
    pub stream: Stream,
    pub offset: u64,
    pub bytes: Bytes,
}
