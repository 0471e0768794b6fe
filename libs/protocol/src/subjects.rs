//! NATS subjects. Only numbers that Dunlin chose appear in them, never a user's text.
//!
//! Clients can reach `dunlin.>`, and nothing else.

use crate::{AttemptId, JobId, NodeId, Stream, TaskId};

pub const PUBLIC: &str = "dunlin.>";

pub const SUBMIT: &str = "dunlin.submit";
pub const UPLOAD: &str = "dunlin.upload";
pub const STATUS: &str = "dunlin.status";
pub const WAIT: &str = "dunlin.wait";
pub const RESULTS: &str = "dunlin.results";
pub const COLLECT: &str = "dunlin.collect";
pub const OUTPUT: &str = "dunlin.output";
pub const CANCEL: &str = "dunlin.cancel";
pub const RETRY: &str = "dunlin.retry";
pub const EXPLAIN: &str = "dunlin.explain";
pub const JOBS: &str = "dunlin.jobs";
pub const NODES: &str = "dunlin.nodes";
pub const ACTIVITY: &str = "dunlin.activity";
pub const SETUP: &str = "dunlin.setup";
pub const NODE_SET: &str = "dunlin.node.set";
pub const GROUP_SET: &str = "dunlin.group.set";
pub const GROUP_LIST: &str = "dunlin.group.list";
pub const POLICY_SET: &str = "dunlin.policy.set";
pub const POOL_SET: &str = "dunlin.pool.set";
pub const POOL_LIST: &str = "dunlin.pool.list";
pub const POOL_REMOVE: &str = "dunlin.pool.remove";
pub const MODEL_LIST: &str = "dunlin.model.list";
pub const MODEL_ROLLOUT: &str = "dunlin.model.rollout";
pub const MODEL_ROLLBACK: &str = "dunlin.model.rollback";
pub const MODEL_PIN: &str = "dunlin.model.pin";
pub const MODEL_IMPORT: &str = "dunlin.model.import";
pub const MODEL_EXPORT: &str = "dunlin.model.export";
pub const MODEL_TRAIN: &str = "dunlin.model.train";

/// The requests that the dashboard may make. None changes anything.
pub const WATCHING: [&str; 8] =
    [ACTIVITY, EXPLAIN, JOBS, MODEL_LIST, NODES, OUTPUT, RESULTS, STATUS];

/// Where the controller can ask every NATS server about its settings.
pub const SERVERS: &str = "flock.servers";
/// Nodes' reports, to the active controller.
pub const REPORT: &str = "flock.report";
/// What the subjects begin with on which only controllers may send to nodes.
pub const ORDERS: &str = "flock.orders";
pub const ALL_NODES: &str = "flock.orders.all";
/// What the subjects begin with on which nodes send to each other.
pub const NOTES: &str = "flock.notes";
/// Answered by the active controller, with a [`Greeting`](crate::message::Greeting).
pub const LEADER: &str = "flock.leader";
/// Requests to train or to import, which the controller passes on to a trainer.
pub const TRAIN: &str = "flock.model.train";
/// The trainer's new models, to the active controller.
pub const MODEL_PUBLISH: &str = "flock.model.publish";
/// Nodes' decisions and outcomes, to a log-collector.
pub const LOG: &str = "flock.log";

/// Where other accounts find the parts of the controllers' JetStream API that they may use.
pub const LENT_API: &str = "flock.js";

pub const JOURNAL: &str = "flock.store.journal";
/// The journal's messages that complete a checkpoint.
pub const CHECKPOINT: &str = "flock.store.journal.checkpoint";
pub const MARKS: &str = "flock.store.mark";
pub const DECISIONS: &str = "flock.store.decisions";
pub const SAMPLES: &str = "flock.store.samples";
pub const OUTPUT_BLOBS: &str = "flock.store.output";
/// It is below the subject of logs, so whoever may write those may write this.
pub const RESULT_BLOBS: &str = "flock.store.output.result";
/// Matches every [`output_key`]. Its length keeps the two stores' subjects apart.
pub const ANY_OUTPUT_KEY: &str = "*.*.*.*.*";
pub const UPLOAD_BLOBS: &str = "flock.store.upload";
pub const VALUE_BLOBS: &str = "flock.store.value";
pub const MODEL_BLOBS: &str = "flock.store.model";

pub fn orders(node: NodeId) -> String {
    format!("{ORDERS}.{node}")
}

pub fn notes(node: NodeId) -> String {
    format!("{NOTES}.{node}")
}

/// A pattern for every [`output_key`] of one job.
pub fn output_keys(job: JobId) -> String {
    format!("{job}.>")
}

/// The same for one attempt.
pub fn attempt_keys(task: TaskId, attempt: AttemptId) -> String {
    format!("{task}.{attempt}.*")
}

/// The key, under [`OUTPUT_BLOBS`] or [`RESULT_BLOBS`], of what one attempt wrote to one stream.
pub fn output_key(task: TaskId, attempt: AttemptId, stream: Stream) -> String {
    format!("{task}.{attempt}.{}", stream.name())
}
