//! The requests about the state of the cluster as a whole, and the replies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelVersion;

/// Asks what the cluster has been doing lately.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetActivity {}

/// What the active controller has seen lately.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The figures for each second of the last ten minutes, oldest first.
    pub seconds: Vec<Second>,
    /// The most common moves between nodes, among the tasks that ended in about the last ten
    /// seconds.
    pub flows: Vec<Flow>,
    /// How many unfinished tasks are still at the controller.
    pub waiting: u64,
    /// How many unfinished tasks are with nodes.
    pub dealt: u64,
}

/// The cluster's figures for one second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Second {
    /// The time, in seconds since 1970.
    pub at: u64,
    /// How many tasks ended in this second.
    pub finished: u32,
    /// The median time from submission to start of those tasks, to within 7%.
    pub wait_p50_ms: Option<f32>,
    /// The 99th percentile of that time, to within 7%.
    pub wait_p99_ms: Option<f32>,
    /// The model that was active.
    pub model: ModelVersion,
}

/// How many tasks moved from one node to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    /// The id of the node that the tasks left.
    pub from: String,
    /// The id of the node that the tasks reached.
    pub to: String,
    pub tasks: u32,
}

/// Asks about the cluster's storage and its NATS servers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSetup {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setup {
    /// The release of Dunlin that the controller runs.
    pub version: String,
    /// How many bytes the journal takes.
    pub journal_bytes: u64,
    /// How many bytes the journal may take.
    pub journal_budget: u64,
    /// Why the journal is taking no writes, or null if it is taking them.
    pub journal_stall: Option<String>,
    /// Why the journal's writes are slow, or null if they are not.
    pub journal_slowness: Option<String>,
    /// The numbers of the messages at which the journal has lost entries. Losses that an operator
    /// has accepted are left out.
    pub journal_damage: Vec<u64>,
    /// Where the durable store is: `JetStream`, or the `s3://` address of the cluster's folder.
    #[serde(default)]
    pub results_store: String,
    /// Why the controller cannot use the durable store on S3, or null if it can.
    #[serde(default)]
    pub results_trouble: Option<String>,
    /// How many bytes tasks' files and values take in their store.
    pub results_bytes: u64,
    /// How many bytes tasks' files and values may take.
    pub results_budget: u64,
    /// The NATS servers that answered. The list is empty if the controller is not allowed to ask
    /// them.
    pub servers: Vec<Server>,
}

/// A NATS server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    pub name: String,
    pub version: String,
    /// True if the server runs JetStream. A clustered server turns JetStream off when its disk
    /// fills.
    pub stores: bool,
    /// True if the server acknowledges a write only once that is on disk.
    pub syncs: bool,
}
