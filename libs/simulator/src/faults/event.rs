//! Everything that can happen in the fault simulation.

use dunlin_backlog::journal::Entry;
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{Ending, NodeId, Position, RunId, Time};

use super::ids::{ControllerId, HostId, OperationId};
use super::plan::Fault;

pub(super) type ControllerEvent = dunlin_backlog::Event<OperationId>;
pub(super) type ControllerEffect = dunlin_backlog::Effect<OperationId>;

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
    RunStarts(NodeId, RunId),
    RunEnds(NodeId, RunId, Ending),
    /// A new controller tries to take charge.
    Takeover,
    AtController(Delivery),
    AtJournal(ControllerId, JournalRequest),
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
