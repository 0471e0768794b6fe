//! What the controller sends to a node.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Claim, ObjectAdvice, Permit};
use crate::blob::BlobRef;
use crate::{Epoch, JobId, ModelVersion, NodeId, Pace, Pool, TaskBatch, TaskId, Time};

/// A message from the controller to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Gives the node these tasks, with a permit to start them.
    Deal(TaskBatch, Permit),
    /// The node's results with these [numbers](super::Report::result_numbers) are in the journal.
    Recorded(Range<u64>),
    #[serde(rename = "Answer")]
    HeartbeatReply(HeartbeatReply),
    /// These guarded starts are in the journal, and so may go ahead. The stamp is that of the
    /// heartbeat that asked for them.
    Cleared { stamp: Time, claims: Vec<Claim> },
    /// End every task of this job, including any that arrives later.
    Cancel(JobId),
    /// Give back those of these tasks that have not started.
    GiveBack { job: JobId, ordinals: Range<u32> },
    /// End this task if it is running, and report its result.
    Stop(TaskId),
    /// The definition of every named pool, as of this revision.
    Pools { revision: u64, pools: Vec<Arc<Pool>> },
    /// Send a heartbeat now. The controller is new, or has something to say in its reply.
    RollCall,
}

/// The controller's reply to a heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The number of the heartbeat that this answers.
    pub heartbeat: u64,
    /// The stamp of that heartbeat.
    pub stamp: Time,
    /// Whether this renews the permit of every task that the heartbeat claimed and `void` does not
    /// name. A new controller renews none until it has heard all rival claims.
    pub renews: bool,
    /// The claims that are cancelled, stale or unknown. The node ends their tasks.
    pub void: Vec<Claim>,
    /// The claimed jobs that had a [head start](crate::HeadStart), and were never stored. The node
    /// puts them in its next heartbeat.
    pub unstored: Vec<JobId>,
    pub neighbours: Vec<NodeId>,
    /// How this node and its neighbours differ from others. One that does not is left out.
    pub paces: Vec<Pace>,
    /// The model that this node should run.
    pub model: ModelRef,
    pub desired_state: DesiredState,
    /// A gang is waiting for more nodes, so this one is not to leave for being idle.
    pub is_wanted: bool,
    pub objects: ObjectAdvice,
}

/// What the controller wants a node to be doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DesiredState {
    Serve,
    /// Finish the running tasks, give back the others, and take no more.
    Drain,
    /// Give every task back, and exit.
    Leave,
}

/// Where to fetch a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelRef {
    pub version: ModelVersion,
    /// The model's file, or `None` for the built-in model.
    pub file: Option<BlobRef>,
}

impl ModelRef {
    pub const BUILT_IN: Self = Self { version: 0, file: None };
}

/// How the active controller describes itself to anyone who asks. It is a JSON object in every
/// version of the protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub epoch: Epoch,
    /// The versions of the protocol that the controller speaks.
    pub protocols: Vec<u8>,
}
