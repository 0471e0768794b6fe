//! What a node and the controller tell each other about objects, in heartbeats and their replies.

use serde::{Deserialize, Serialize};

use crate::api::ObjectUsage;
use crate::{Endpoint, HostId, ObjectId};

/// A node repeats each fact in its heartbeats until one of those is answered. It reports everything
/// afresh to a new controller, and after it has been out of contact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectReport {
    pub host: HostId,
    /// It is `None` once the controller has it, and on a node that does not listen.
    pub endpoint: Option<Endpoint>,
    pub gained: Vec<ObjectId>,
    pub dropped: Vec<ObjectId>,
    /// There are more changes than fit in this heartbeat.
    pub has_more: bool,
    pub usage: ObjectUsage,
}

/// The controller repeats this advice until the node has followed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectAdvice {
    /// The node may delete these, unless it has used them since it sent the heartbeat.
    pub drop: Vec<ObjectId>,
    /// The node is to put these in the durable store.
    pub store: Vec<ObjectId>,
}
