//! What nodes and the controller say to each other.
//!
//! Any of these may be lost, repeated or late. `docs/architecture.md` explains why none of that
//! loses a task or runs it twice.

use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Import, ModelView, Request};
use crate::evidence::Origin;
use crate::{
    AttemptId, Epoch, JobId, ModelVersion, NodeId, Policy, Resources, RoomForecast, TaskBatch,
};
use crate::{Pool, PoolId, TaskId, TaskResult, Time, subjects};

/// Everything that arrives on a node's subjects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    Orders { epoch: Epoch, orders: Vec<Order> },
    Notes { from: NodeId, state: NodeState, notes: Vec<Note> },
}

/// From the controller to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Deal(TaskBatch, Permit),
    /// The node's results are in the journal, up to this [count](Report::results_through).
    Recorded(u64),
    #[serde(rename = "Answer")]
    HeartbeatReply(HeartbeatReply),
    /// The starts that the heartbeat with this stamp asked for are in the journal.
    Cleared(Time, Vec<Claim>),
    /// End every task of this job, and any that arrives late.
    Cancel(JobId),
    /// Every named pool, as of this revision.
    Pools(u64, Vec<Arc<Pool>>),
    /// Send a heartbeat now: the controller is new, or has news for the answer.
    RollCall,
}

/// The right to start a task until `valid_for` after the *receiver's* clock read `since`.
///
/// The sender got that stamp from the receiver, so it is in the receiver's past however long the
/// permit takes to arrive: delay can only shorten a permit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub since: Time,
    pub valid_for: Duration,
}

/// The answer to a heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The number of the heartbeat, and its stamp.
    pub heartbeat: u64,
    pub stamp: Time,
    /// It renews the permit of every task that the heartbeat claimed and `void` does not name. A
    /// new controller renews none until it has heard all rival claims.
    pub renews: bool,
    /// Claims that are cancelled, stale or unknown. The node ends them.
    pub void: Vec<Claim>,
    pub neighbours: Vec<NodeId>,
    /// The model that this node should run.
    pub model: ModelRef,
    pub desired_state: DesiredState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DesiredState {
    Serve,
    /// Finish what runs, give back the rest and take no more.
    Drain,
    /// Give everything back, and exit.
    Leave,
}

/// What the active controller says of itself, to whoever asks. It is a JSON object in every version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub epoch: Epoch,
    /// The versions of the protocol that it speaks.
    pub protocols: Vec<u8>,
}

/// Where to fetch a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelRef {
    pub version: ModelVersion,
    /// `None` for the model inside the binary.
    pub file: Option<BlobRef>,
}

impl ModelRef {
    pub const BUILT_IN: Self = Self { version: 0, file: None };
}

/// A complete blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobRef {
    /// A random number, chosen by whoever wrote the blob.
    pub id: u64,
    pub length: u64,
}

/// From the controller to the trainer, on a client's behalf.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TrainingRequest {
    Train,
    Import(Import),
}

/// From the trainer to the controller: a model that is in the blob store, and loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Publish {
    pub file: BlobRef,
    pub origin: Origin,
    /// Why it must not be tried, if it failed the check on held-back decisions.
    pub objection: Option<String>,
}

impl Request for Publish {
    const SUBJECT: &str = subjects::MODEL_PUBLISH;
    type Reply = ModelView;
}

/// From one node to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    Probe(Probe),
    /// Room is reserved for this probe: confirm it with a move, or withdraw it.
    Offer(ProbeId),
    Decline(ProbeId, Refusal),
    Withdraw(ProbeId),
    /// The receiver now owns the task: a hop, or the confirmation of an offer.
    Move {
        batch: Box<TaskBatch>,
        permit: Permit,
        confirms: Option<ProbeId>,
    },
    /// Acknowledges the move that brought a task's count of moves to this number.
    Received(TaskId, u16),
}

/// Tells apart one node's rounds of probing.
pub type ProbeId = u64;

/// A request for room. It carries what is needed to queue it fairly, but not the task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub id: ProbeId,
    pub needs: Resources,
    pub priority: i32,
    pub policy: Policy,
    pub age: Duration,
    pub penalty: Duration,
    /// For how long after its sending the owner wants an offer.
    pub timeout: Duration,
    /// Whether it may wait for room until then.
    pub may_park: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The probe's timeout had passed when it arrived.
    Expired,
    Full,
}

/// What a node tells others of its load: through Redis, and with every message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    pub stamp: Time,
    pub capacity: Resources,
    /// Neither in use nor reserved.
    pub free: Resources,
    /// What its queue needs in all.
    pub queued: Resources,
}

/// Everything that arrives on the controller's subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeId,
    pub state: NodeState,
    pub room_forecast: RoomForecast,
    /// The newest deal that `state` accounts for.
    pub last_deal: AttemptId,
    /// Sent again until they are [recorded](Order::Recorded).
    pub results: Vec<TaskResult>,
    /// How many results the node had produced with the last of these.
    pub results_through: u64,
    pub heartbeat: Option<Heartbeat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub number: u64,
    pub name: String,
    pub pid: u32,
    pub capacity: Resources,
    /// It is giving its tasks back, and wants no more.
    pub leaving: bool,
    /// Every task that the node answers for.
    pub claims: Vec<Claim>,
    pub model: Option<ModelVersion>,
    /// The last model that it would not run, and why.
    pub refused: Option<(ModelVersion, String)>,
    /// The revision of the last [`Order::Pools`], and the pools that have workers here.
    pub pools: u64,
    pub warm: Vec<PoolId>,
    /// The tasks that have ended here since the last heartbeat, by the model that first decided.
    pub tallies: Vec<(ModelVersion, Tally)>,
    pub counters: Counters,
    /// How many bytes of deals may be on their way to it. See [`FlowWindow`](crate::flow::FlowWindow).
    pub window: u32,
}

/// Some placements, and what they cost in all.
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

/// "I hold these consecutive tasks."
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub job: JobId,
    pub ordinals: Range<u32>,
    pub attempt: AttemptId,
    /// As in [`Attempt::moves`](crate::Attempt::moves): the highest claim is the current owner's.
    pub moves: u16,
    pub progress: Progress,
    /// The whole seconds for which each has run. Zero if that work is of no more use.
    pub ran_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Waiting,
    /// It is [guarded](crate::Attempt::guarded), has its room, and asks to be cleared.
    Asking,
    Started,
}

impl Claim {
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        let job = self.job;
        self.ordinals.clone().map(move |ordinal| TaskId { job, ordinal })
    }

    /// The part of it that is about one task.
    pub fn only(&self, task: TaskId) -> Self {
        Self { ordinals: task.ordinal..task.ordinal + 1, ..*self }
    }

    /// Appends `self` to `claims`, as part of the last one if it continues that.
    pub fn merge_into(self, claims: &mut Vec<Self>) {
        match claims.last_mut() {
            Some(last)
                if last.ordinals.end == self.ordinals.start
                    && last.ran_seconds == self.ran_seconds
                    && (last.job, last.attempt, last.moves, last.progress)
                        == (self.job, self.attempt, self.moves, self.progress) =>
            {
                last.ordinals.end = self.ordinals.end;
            }
            _ => claims.push(self),
        }
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a node has done since it started.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }

        impl AddAssign<&Self> for Counters {
            fn add_assign(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Decisions to wait, which includes starting at once.
    waits,
    /// Decisions to probe.
    forwards,
    /// Decisions to hand a task on.
    hops,
    /// Decisions of any kind that a model made.
    by_model,
    /// Deals received, and probes, answers, confirms, cancels and hops sent, per task named.
    messages,
    /// Probes sent.
    probes,
    /// Records for training that there was no room to log.
    dropped,
    /// Acknowledgements of moves.
    acknowledgements,
    /// Reports to the controller, heartbeats included.
    reports,
    /// Exchanges of state with Redis.
    exchanges,
    /// Messages that could not be decoded.
    malformed,
}
