//! The requests about objects, and the replies.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, Binary, ErrorCode, JobRef};
use crate::limits::OBJECTS_PER_REQUEST;
use crate::{HostId, JobId, NodeId, ObjectId, TaskId, Value};

/// One task of a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRef {
    /// Leave this out for an earlier call of the same submission.
    #[serde(default)]
    pub job: Option<JobRef>,
    /// The task's place in its job, counted from 0.
    pub task: u32,
}

impl From<TaskRef> for TaskId {
    fn from(TaskRef { job, task }: TaskRef) -> Self {
        Self { job: job.map_or(JobId::OWN, |job| job.0), ordinal: task }
    }
}

impl From<TaskId> for TaskRef {
    fn from(TaskId { job, ordinal }: TaskId) -> Self {
        Self { job: (job != JobId::OWN).then_some(JobRef(job)), task: ordinal }
    }
}

/// Asks where to read an object from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindObject {
    pub object: ObjectId,
    /// The addresses that the asker has tried without success.
    #[serde(default)]
    pub failed: Vec<String>,
    /// An agent names its node, so that others can read from it while the object is still arriving.
    #[serde(default)]
    #[schemars(with = "Option<u64>")]
    pub node: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "source", rename_all = "lowercase")]
pub enum Found {
    /// Read it from this node, with `GET /OBJECT` over TLS.
    Node(Peer),
    /// Read it from the durable store, with `dunlin.store.piece.read`.
    Store,
    /// It is on its way to a place where it can be read. Ask again in a moment.
    Pending,
    /// There is no copy of it.
    Lost,
}

/// A node that listens for objects, and a ticket for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    /// The node's name.
    pub name: String,
    /// The host and the port.
    pub address: String,
    /// The only certificate to trust there, as DER in base64. It is for the name `dunlin`.
    pub certificate: String,
    /// What to send in the header `dunlin-ticket`.
    pub ticket: String,
}

/// Lists some of the nodes that can be given objects directly, those with most room first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GetPeers {
    /// The asker's host. Any nodes there come first.
    pub host: Option<HostId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peers {
    /// Each has a ticket for writing.
    pub peers: Vec<Peer>,
    /// How many of them are on the asker's host.
    pub on_host: usize,
}

/// Keeps objects for 15 seconds although no job names them, and asks where they are.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeepObjects {
    pub objects: Vec<ObjectId>,
    /// They are for a job that is about to be submitted, and need not outlast it.
    #[serde(default)]
    pub for_one_job: bool,
}

impl KeepObjects {
    pub fn checked(self) -> Result<Self, ApiError> {
        if self.objects.len() > OBJECTS_PER_REQUEST {
            let message = format!("one request may name at most {OBJECTS_PER_REQUEST} objects");
            return Err(ErrorCode::Invalid.because(message));
        }
        Ok(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kept {
    /// One for each object, in order.
    pub copies: Vec<Copies>,
}

/// The safest place that has the whole of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Copies {
    None,
    Nodes,
    Store,
}

/// Says that the submitter of transient jobs has no more use for the cluster's copies of some of
/// their values.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub tasks: Vec<TaskRef>,
}

/// Puts one piece of an object in the durable store. The object is stored once all of its pieces
/// are, and is then kept for 15 seconds, or for as long as a job names it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WritePiece {
    pub object: ObjectId,
    /// Which piece this is, counted from 0. Every piece but the last has 768 KiB.
    pub piece: u32,
    pub data: Binary,
}

impl WritePiece {
    pub fn checked(self) -> Result<Self, ApiError> {
        let Range { start, end } = self.object.piece(self.piece);
        if self.piece >= self.object.pieces() || self.data.0.len() as u64 != end - start {
            let message = "every piece but an object's last must have exactly 768 KiB";
            return Err(ErrorCode::Invalid.because(message));
        }
        Ok(self)
    }
}

/// Reads one piece of an object from the durable store.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadPiece {
    pub object: ObjectId,
    pub piece: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Piece {
    pub data: Binary,
}

/// Lists what a job's tasks have made, a page at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetProducts {
    pub job: JobRef,
    pub product: Product,
    /// The places of the tasks in the job, in rising order. The default is all of them.
    #[serde(default)]
    pub places: Option<Vec<u32>>,
    /// The place to start at. Pass the `next` of the previous page.
    #[serde(default)]
    pub from: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    /// What a call returned, or a tar archive of the `outputs` of a graph's task.
    Value,
    /// A tar archive of the files named in `fetch`.
    Files,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Products {
    /// A task that has made nothing of this kind is left out.
    pub products: Vec<TaskProduct>,
    pub next: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskProduct {
    pub place: u32,
    pub index: u64,
    /// The task's name, if it is in a graph.
    pub name: Option<String>,
    /// The bytes, if they are few. If this and `object` are both null, an earlier release stored the
    /// bytes, and they must be read through `dunlin.output`.
    pub data: Option<Binary>,
    pub object: Option<ObjectId>,
}

impl TaskProduct {
    pub fn value(&self) -> Option<Value> {
        let inline = || self.data.clone().map(|Binary(bytes)| Value::Inline(bytes));
        self.object.map(Value::Object).or_else(inline)
    }
}

/// A node's store of objects, and what it has moved since its agent started. All are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectUsage {
    pub held: u64,
    /// Past this, the node drops copies and has the durable store take the rest.
    pub limit: u64,
    /// Straight from other nodes and from clients.
    pub received: u64,
    /// Straight to other nodes and to clients.
    pub sent: u64,
    /// From the durable store, through the head.
    pub downloaded: u64,
    /// To the durable store, through the head.
    pub uploaded: u64,
}
