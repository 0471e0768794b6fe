//! The requests about nodes and the policy that they follow, and the replies.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectUsage;
use crate::counters::Counters;
use crate::display::display_as_serialized;
use crate::{ModelVersion, Policy};

/// Lists nodes in the order of their names, a page at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetNodes {
    /// How many nodes to skip. Pass the `next` of the previous page.
    #[serde(default)]
    pub from: usize,
}

/// One page of nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nodes {
    /// The cluster's policy.
    pub policy: Policy,
    pub nodes: Vec<NodeView>,
    /// What to pass as `from` for the next page, or null on the last page.
    pub next: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    pub name: String,
    /// The node's id, which is different each time its agent starts.
    pub id: String,
    pub state: Health,
    pub cpus: f64,
    pub cpus_free: f64,
    /// The node's memory, in bytes.
    pub memory: u64,
    pub memory_free: u64,
    pub gpus: u64,
    /// The node's counted resources, other than GPUs.
    pub resources: BTreeMap<String, u64>,
    pub labels: BTreeMap<String, String>,
    pub running: u32,
    pub queued: u32,
    /// The version of the model that the node runs.
    pub model: Option<ModelVersion>,
    /// The process id of the node's agent.
    pub pid: u32,
    pub neighbours: Vec<String>,
    /// The age of the heartbeat that these figures come from.
    pub heard_ms: f64,
    pub counters: Counters,
    /// Where the node listens for objects. If it is null, the node's objects go through the head.
    pub object_address: Option<String>,
    pub objects: ObjectUsage,
    /// How long it is until the node's time limit, if it has one.
    pub ends_in_ms: Option<f64>,
    /// The tag of the allocation that the node runs in, if Dunlin asked for that.
    pub allocation: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ready,
    /// The node takes no more tasks, and is finishing those that it has.
    Draining,
    /// The node takes no tasks, and has none left.
    Drained,
    /// The node gets no tasks for a while, because many failed on it and not on other nodes.
    Quarantined,
    /// The node is giving its tasks back, and will exit.
    Leaving,
    Lost,
}

/// Takes every node with one name out of service, or puts those nodes back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetNode {
    pub name: String,
    pub action: NodeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeAction {
    /// Let running tasks finish, and start no others. The drain continues after a restart.
    Drain,
    /// End a drain or a quarantine.
    Resume,
    /// Make the agent give its tasks back and exit, and drop the node from the list.
    Remove,
}

/// Sets the policy for the tasks that are dealt from now on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetPolicy {
    pub policy: Policy,
}

display_as_serialized!(Health);
