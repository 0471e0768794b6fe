//! What passes between a node and its driver, which is the agent or the simulator.

use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Model, ModelError};
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Counters, ModelRef, NodeState, Report, ToNode};
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{Exit, Launch, ModelVersion, NodeId, Pool, PoolId, Resources, RunId};

/// Who a node is, and what it offers.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: NodeId,
    pub name: String,
    pub pid: u32,
    pub capacity: Resources,
    /// The name of each GPU, as a task is to see it in `CUDA_VISIBLE_DEVICES`.
    pub gpus: Vec<String>,
}

/// Something that the driver tells the node.
#[derive(Debug)]
pub enum Event {
    Message(ToNode),
    /// A message arrived that could not be decoded.
    Malformed,
    /// A run has ended, and its output is stored. `startup` is how long it took to begin after
    /// its [`Effect::Start`].
    Exited {
        run: RunId,
        exit: Exit,
        startup: Duration,
    },
    /// The answer to [`Effect::Exchange`].
    States(Vec<(NodeId, NodeState)>),
    /// The answer to [`Effect::Fetch`].
    Model(ModelVersion, Result<Box<dyn Model>, ModelError>),
    /// These pools now have workers on this node.
    Warm(Vec<PoolId>),
    /// Stop all tasks, and give them back to the controller.
    Leave,
    /// The [deadline](crate::Node::next_deadline) has come.
    Tick,
}

/// Something that the node asks the driver to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Send notes to a neighbour.
    Send(NodeId, ToNode),
    /// Send a report to the controller.
    Report(Box<Report>),
    /// Start these runs. The driver must answer each with exactly one [`Event::Exited`].
    Start(Launch),
    Stop(RunId),
    /// Publish this node's state, and read the states of these neighbours. The driver need not answer.
    Exchange(NodeState, Vec<NodeId>),
    /// Load this model. The node asks again after each heartbeat until the model arrives.
    Fetch(ModelRef),
    /// Replace the definitions of the named pools with these.
    Pools(Vec<Arc<Pool>>),
    /// Send these records to the log collector, for training.
    Log(Vec<LogRecord>),
    Span(TraceSpan),
}

/// A node's current figures, for metrics and health checks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub counters: Counters,
    pub queued: u64,
    pub running: u64,
    pub model: Option<ModelVersion>,
    /// Whether a controller has answered a heartbeat that is younger than a permit's lifetime.
    pub has_controller: bool,
}
