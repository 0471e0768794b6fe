//! How the parts of the simulation refer to hosts, controllers and clients' operations.

use dunlin_protocol::{Body, NodeId, ObjectId, Template};

/// A simulated machine, numbered from 0. Each boot of its agent is a new node.
#[derive(Clone, Copy, Debug)]
pub(super) struct HostId(pub usize);

impl HostId {
    /// The id of the node that boots on this host. Its lowest byte is the host's number, and the
    /// rest is `boot`, which counts boots over the whole cluster.
    pub fn node_id(self, boot: u64) -> NodeId {
        NodeId(boot << 8 | self.0 as u64)
    }

    pub fn of(node: NodeId) -> Self {
        Self(usize::from(node.0 as u8))
    }

    /// The name under which this host's nodes join the cluster.
    pub fn name(self) -> String {
        self.0.to_string()
    }

    pub fn from_name(name: &str) -> Self {
        Self(name.parse().expect("a node's name is the number of its host"))
    }
}

/// The address at which a node listens for objects.
pub(super) fn address_of(node: NodeId) -> String {
    node.0.to_string()
}

pub(super) fn node_at(address: &str) -> NodeId {
    NodeId(address.parse().expect("an address is the id of its node"))
}

/// A running program, numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProcessId(pub u64);

/// One request of a process, however many times it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId {
    pub process: ProcessId,
    pub serial: u64,
}

/// Whom a controller's reply is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Caller {
    Operation(OperationId),
    Process(RequestId),
    /// A process that has sent this piece of an object, to be written to the durable store.
    Writer(RequestId, ObjectId, u32),
}

/// A controller, numbered from 0 in the order in which they took charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ControllerId(pub usize);

/// One thing that a client asks of the cluster, numbered from 0.
///
/// A submission uses this number as its key, as its command and as the id of the blob that it
/// needs, so the simulation can trace each of those back to the operation.
#[derive(Clone, Copy, Debug)]
pub(super) struct OperationId(pub usize);

impl OperationId {
    /// The submission's key, which is also its command.
    pub fn key(self) -> String {
        self.0.to_string()
    }

    pub fn blob_id(self) -> u64 {
        self.0 as u64
    }

    /// The submission that the tasks with this template came from.
    pub fn of(template: &Template) -> Self {
        let command = match &template.body {
            Body::Command(command) => command,
            Body::Call(call) => &call.pool.worker,
        };
        Self(command.argv[0].parse().expect("a command is the number of its operation"))
    }
}
