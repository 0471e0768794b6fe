//! What a node sends to the controller.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use super::{Claim, ObjectReport};
use crate::counters::Counters;
use crate::{
    AttemptId, ClassCounts, Epoch, JobId, JobSpec, ModelVersion, NodeId, PoolId, Resources,
    RoomForecast, TaskId, TaskResult, Tenure, Time, Usage,
};

/// A message from a node to the controller. Nothing else arrives on the controller's subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeId,
    pub state: NodeState,
    pub room_forecast: RoomForecast,
    /// The newest deal that `state` accounts for.
    pub last_deal: AttemptId,
    /// Results that are not yet [recorded](super::Order::Recorded). The node sends them again until
    /// they are.
    pub results: Vec<TaskResult>,
    /// Their numbers. A node numbers its results from 0, in the order in which it has them.
    pub result_numbers: Range<u64>,
    pub heartbeat: Option<Heartbeat>,
}

/// A node's load. Others learn it through Redis, and from every message that the node sends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    pub stamp: Time,
    pub capacity: Resources,
    /// The resources that are neither in use nor reserved.
    pub free: Resources,
    /// The total needs of the node's queue.
    pub queued: Resources,
    /// The tasks that are running there.
    pub classes: ClassCounts,
    /// In how many seconds the first of those is expected to end.
    pub next_end: f32,
    /// For each CPU of its host, how many threads that are not the node's own want to run.
    pub pressure: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub number: u64,
    pub name: String,
    pub pid: u32,
    pub capacity: Resources,
    /// Whether the node is giving its tasks back, and wants no more.
    pub leaving: bool,
    /// Every task that the node is responsible for.
    pub claims: Vec<Claim>,
    /// The jobs that the controller has [asked for](super::HeartbeatReply::unstored), each with the
    /// epoch in which it was submitted.
    pub unstored: Vec<(JobId, Epoch, JobSpec)>,
    pub model: Option<ModelVersion>,
    /// The last model that the node refused to run, and why.
    pub refused: Option<(ModelVersion, String)>,
    /// The revision of the last [`Order::Pools`](super::Order::Pools) that the node received.
    pub pools_revision: u64,
    /// The pools that have workers on the node.
    pub warm: Vec<PoolId>,
    /// The tasks that have ended on the node since the last heartbeat, grouped by the model that
    /// made the first decision about each.
    pub tallies: Vec<(ModelVersion, Tally)>,
    pub counters: Counters,
    /// How many bytes of deals may be in flight to the node. See
    /// [`FlowWindow`](crate::flow::FlowWindow).
    pub window: u32,
    pub objects: ObjectReport,
    /// What the tasks that have run for a second or more have used so far.
    pub usage: Vec<(TaskId, Usage)>,
    /// It is `None` for a node that stays until it is told to leave.
    pub tenure: Option<Tenure>,
}

/// A number of tasks, and the total cost of placing them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub tasks: u64,
    pub cost: f64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.cost += other.cost;
    }
}
