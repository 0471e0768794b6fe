//! What passes between a node and its driver, which is the agent or the simulator.

use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Model, ModelError};
use dunlin_protocol::api::ObjectUsage;
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Counters, ModelRef, NodeState, Report, ToNode};
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{
    Endpoint, Exit, HostId, Launch, ModelVersion, NodeId, ObjectId, Pool, PoolId, Resources, RunId,
    Usage,
};

/// Who a node is, and what it offers.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: NodeId,
    pub name: String,
    pub pid: u32,
    pub capacity: Resources,
    /// The name of each GPU, as a task is to see it in `CUDA_VISIBLE_DEVICES`.
    pub gpus: Vec<String>,
    pub objects: ObjectStore,
}

/// Where a node keeps objects.
#[derive(Clone, Debug)]
pub struct ObjectStore {
    pub host: HostId,
    /// It is `None` if the node does not listen, so that its objects go through the head.
    pub endpoint: Option<Endpoint>,
    /// How many bytes it may hold.
    pub limit: u64,
}

/// Something that the driver tells the node.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is handled as soon as it is made")]
pub enum Event {
    Message(ToNode),
    /// A message arrived that could not be decoded.
    Malformed,
    /// A run has ended, its output is stored, and any objects that it made are on the node.
    /// `startup` is how long it took to begin after its [`Effect::Start`]. An exit with a streak is
    /// also that of the next runs of the launch.
    Exited {
        run: RunId,
        exit: Exit,
        startup: Duration,
    },
    /// A call has begun to wait for calls of its own (`true`), or has ceased to.
    Lending(RunId, bool),
    /// What a run has used so far.
    Usage(RunId, Usage),
    /// As in [`NodeState::pressure`].
    Pressure(f32),
    /// The node now has this object, because the driver fetched it or a client gave it.
    ObjectGained(ObjectId),
    /// The driver found the object's file missing or damaged.
    ObjectLost(ObjectId),
    /// The answer to [`Effect::StoreObject`]. An error says why the store will not take the object.
    ObjectStored(ObjectId, Result<(), String>),
    /// How many bytes of objects the driver has moved. The other figures are ignored.
    Traffic(ObjectUsage),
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
    /// Start these runs, each once its objects are here. The driver must answer each with exactly one [`Event::Exited`].
    Start(Launch),
    Stop(RunId),
    /// Begin to fetch an object that a queued task needs. The driver need not answer.
    FetchObject(ObjectId),
    /// Put an object in the durable store. The driver retries through any outage.
    StoreObject(ObjectId),
    DropObject(ObjectId),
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
    pub objects: ObjectUsage,
    pub queued: u64,
    pub running: u64,
    /// The CPUs that its tasks hold.
    pub busy_cpus: f64,
    pub model: Option<ModelVersion>,
    /// Whether a controller has answered a heartbeat that is younger than a permit's lifetime.
    pub has_controller: bool,
}
