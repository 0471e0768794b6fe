//! Everything that can happen in the fault simulation.

use dunlin_backlog::journal::Entry;
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{Launch, NodeId, ObjectId, Position, RunId, Time};

use super::ids::{Caller, ControllerId, HostId, OperationId, ProcessId, RequestId};
use super::plan::{CallerPlan, Fault, SessionPlan};

pub(super) type ControllerEvent = dunlin_backlog::Event<Caller>;
pub(super) type ControllerEffect = dunlin_backlog::Effect<Caller>;

#[derive(Debug)]
pub(super) enum FaultEvent {
    Fault(Fault),
    /// A client sends the request for this operation, unless it has had an answer.
    SendRequest(OperationId),
    Audit,
    /// An agent starts on this host.
    Boot(HostId),
    AtNode(NodeId, dunlin_node::Event),
    /// A node's exchange reaches Redis, with its own state and the nodes whose states it wants.
    AtRedis {
        node: NodeId,
        state: NodeState,
        wanted: Vec<NodeId>,
    },
    Start(Program),
    Wake(ProcessId),
    /// The runs that are still waiting in the launch with this first run have waited too long.
    TurnsEnd(NodeId, RunId),
    /// A run that was told to stop does so.
    RunStops(NodeId, RunId),
    /// A new controller tries to take charge.
    Takeover,
    AtController(Delivery),
    AtJournal(ControllerId, JournalRequest),
    AtStore(ControllerId, StoreRequest),
}

/// Something that takes many steps, and runs as a process.
#[derive(Debug)]
pub(super) enum Program {
    Launch(NodeId, Launch),
    Fetch(NodeId, ObjectId),
    Save(NodeId, ObjectId),
    /// A client stores the object that this submission names, and then sends the submission.
    StoreThenSubmit(OperationId, ObjectId),
    Session(SessionPlan),
    Caller(CallerPlan),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StoreRequest {
    List,
    /// Writes a piece of an object, and then answers this request.
    Write(RequestId, ObjectId, u32),
    Delete(ObjectId),
}

/// An event on its way to a controller.
#[derive(Debug)]
pub(super) struct Delivery {
    pub to: ControllerId,
    pub event: ControllerEvent,
    /// The judge needs this for a heartbeat, which renews leases from the time that it was sent.
    pub sent_at: Time,
}

#[derive(Debug)]
pub(super) enum JournalRequest {
    Append(Entry),
    Read(Vec<Position>),
    /// Deletes the entries before this one.
    Trim(Position),
}
