//! The messages that pass between an agent and its supervisor.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::api::{GetProducts, TaskProduct};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{
    AttemptId, Exit, Launch, ObjectId, Pool, PoolId, RunId, Stream, TaskId, Usage,
};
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
    /// The answer to [`FromSupervisor::Fetch`].
    Fetched(Wanted, Result<Supply, Shortage>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    /// The first message, with the path of the folder of objects.
    Ready(PathBuf),
    Output(OutputChunk),
    Finished(Vec<Finished>),
    /// Asks the agent for an input, since the supervisor has no access to the cluster.
    Fetch(Wanted),
    /// A call has begun to wait for calls of its own (`true`), or has ceased to.
    Lending(RunId, bool),
    /// What a run has used so far.
    Usage(RunId, Usage),
    /// All the pools that now have a worker on this node.
    Warm(Vec<PoolId>),
}

/// Something that a task needs before it can start.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wanted {
    Upload(BlobRef),
    Object(ObjectId),
    /// All the pages of the reply to this request.
    Products(GetProducts),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Supply {
    Upload(Bytes),
    /// The object is now in the folder.
    Object,
    Products(Vec<TaskProduct>),
}

/// Why something that a task needs cannot be had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shortage {
    /// It no longer exists.
    Lost,
    /// This node cannot get it, for this reason.
    Unobtainable(String),
}

/// A run that is over. If its exit has a streak, so are the next runs of its launch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub id: RunId,
    pub exit: Exit,
    /// How long the run waited in the executor before it started.
    pub startup: Duration,
    /// The objects that it made, each as the text of an [`Unfiled`](dunlin_objects::Unfiled).
    pub drafts: Vec<String>,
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
