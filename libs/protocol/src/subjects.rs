//! NATS subjects. They hold only numbers that Dunlin chose, and the checked names of users.
//!
//! Clients can reach `dunlin.>`, and nothing else.

use crate::{AttemptId, NodeId, Stream, TaskId};

pub const PUBLIC: &str = "dunlin.>";

pub const SUBMIT: &str = "dunlin.submit";
pub const UPLOAD: &str = "dunlin.upload";
pub const STATUS: &str = "dunlin.status";
pub const WAIT: &str = "dunlin.wait";
pub const RESULTS: &str = "dunlin.results";
pub const COLLECT: &str = "dunlin.collect";
pub const OUTPUT: &str = "dunlin.output";
pub const PRODUCTS: &str = "dunlin.products";
pub const OBJECT_FIND: &str = "dunlin.object.find";
pub const OBJECT_KEEP: &str = "dunlin.object.keep";
pub const OBJECT_PEERS: &str = "dunlin.object.peers";
pub const OBJECT_RELEASE: &str = "dunlin.object.release";
pub const PIECE_READ: &str = "dunlin.store.piece.read";
pub const PIECE_WRITE: &str = "dunlin.store.piece.write";
pub const CANCEL: &str = "dunlin.cancel";
pub const WITHDRAW: &str = "dunlin.withdraw";
pub const RETRY: &str = "dunlin.retry";
pub const EXPLAIN: &str = "dunlin.explain";
pub const JOBS: &str = "dunlin.jobs";
pub const CALLS: &str = "dunlin.calls";
pub const CALLS_CANCEL: &str = "dunlin.calls.cancel";
pub const SCHEDULE_SET: &str = "dunlin.schedule.set";
pub const SCHEDULE_LIST: &str = "dunlin.schedule.list";
pub const SCHEDULE_REMOVE: &str = "dunlin.schedule.remove";
pub const PIPE_PUSH: &str = "dunlin.actor.pipe.push";
pub const PIPE_PULL: &str = "dunlin.actor.pipe.pull";
pub const NODES: &str = "dunlin.nodes";
pub const ACTIVITY: &str = "dunlin.activity";
pub const SETUP: &str = "dunlin.setup";
pub const NODE_SET: &str = "dunlin.node.set";
pub const ALLOC_ADD: &str = "dunlin.alloc.add";
pub const ALLOC_SET: &str = "dunlin.alloc.set";
pub const ALLOC_LIST: &str = "dunlin.alloc.list";
pub const ALLOC_SYNC: &str = "dunlin.alloc.sync";
pub const SITE_ADD: &str = "dunlin.site.add";
pub const SITE_SET: &str = "dunlin.site.set";
pub const SITE_LIST: &str = "dunlin.site.list";
pub const SITE_LOGINS: &str = "dunlin.site.logins";
pub const SITE_REPORT: &str = "dunlin.site.report";
pub const SITE_TAKE: &str = "dunlin.site.parts.take";
pub const SITE_DELIVER: &str = "dunlin.site.parts.deliver";
pub const SITE_LOG: &str = "dunlin.site.log.append";
pub const GUEST_RENEW: &str = "dunlin.guest.renew";
pub const GUEST_SUBMIT: &str = "dunlin.guest.part.submit";
pub const GUEST_COLLECT: &str = "dunlin.guest.part.collect";
pub const USER_RELOAD: &str = "dunlin.user.reload";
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

/// The requests that the dashboard may make. None of them changes anything.
pub const WATCHING: [&str; 10] =
    [ACTIVITY, ALLOC_LIST, EXPLAIN, JOBS, MODEL_LIST, NODES, OUTPUT, RESULTS, SITE_LIST, STATUS];

/// The requests that the gateway may make of its own cluster.
pub const GATEWAYS_REQUESTS: [&str; 10] = [
    SITE_LOGINS,
    SITE_REPORT,
    SITE_TAKE,
    SITE_DELIVER,
    SITE_LOG,
    PRODUCTS,
    OBJECT_FIND,
    OBJECT_KEEP,
    PIECE_READ,
    PIECE_WRITE,
];

/// Between them, these match the requests that carry no bulk data.
pub const LIGHT_REQUESTS: [&str; 2] = ["dunlin.*", "dunlin.*.*"];
/// This matches the others, which reach the controller on its connection for data.
pub const BULK_REQUESTS: &str = "dunlin.*.*.>";

/// An agent makes a request by putting this before its subject. It does so to move objects, and on
/// behalf of the calls that it runs.
pub const FROM_AGENT: &str = "flock.agent.";
/// The only requests that it may make. Those about a job are limited to jobs that calls submitted.
pub const AGENTS_REQUESTS: [&str; 21] = [
    SUBMIT,
    UPLOAD,
    STATUS,
    WAIT,
    RESULTS,
    COLLECT,
    OUTPUT,
    CANCEL,
    WITHDRAW,
    RETRY,
    EXPLAIN,
    NODES,
    PRODUCTS,
    OBJECT_FIND,
    OBJECT_KEEP,
    OBJECT_PEERS,
    OBJECT_RELEASE,
    PIECE_READ,
    PIECE_WRITE,
    PIPE_PUSH,
    PIPE_PULL,
];

/// NATS puts this and a [user's name](crate::users::to_token) before each subject that the user sends
/// to. No user can leave it out, or put another name there.
pub const FROM_USER: &str = "flock.user.";
/// An agent puts this and a user's name before a request that it makes for one of that user's tasks.
pub const FROM_USERS_TASK: &str = "flock.task.";
/// The requests that only the operator may make.
pub const OPERATORS_REQUESTS: [&str; 20] = [
    SITE_ADD,
    SITE_SET,
    SITE_LOGINS,
    SITE_REPORT,
    SITE_TAKE,
    SITE_DELIVER,
    SITE_LOG,
    NODE_SET,
    GROUP_SET,
    POLICY_SET,
    ALLOC_ADD,
    ALLOC_SET,
    ALLOC_SYNC,
    USER_RELOAD,
    MODEL_ROLLOUT,
    MODEL_ROLLBACK,
    MODEL_PIN,
    MODEL_TRAIN,
    MODEL_IMPORT,
    MODEL_EXPORT,
];

/// With a NATS server's id after it, where the controller has that server read its settings again.
pub const RELOAD: &str = "flock.reload";
/// Where the controller can ask every NATS server about its settings.
pub const SERVERS: &str = "flock.servers";
/// Nodes send their reports here, to the active controller.
pub const REPORT: &str = "flock.report";
/// The prefix of the subjects on which nodes receive orders. Only controllers may send to them.
pub const ORDERS: &str = "flock.orders";
pub const ALL_NODES: &str = "flock.orders.all";
/// The prefix of the subjects on which nodes send notes to each other.
pub const NOTES: &str = "flock.notes";
/// The active controller answers here, with a [`Greeting`](crate::message::Greeting).
pub const LEADER: &str = "flock.leader";
/// The controller passes requests to train or to import on to a trainer here.
pub const TRAIN: &str = "flock.model.train";
/// The trainer sends new models here, to the active controller.
pub const MODEL_PUBLISH: &str = "flock.model.publish";
/// Nodes send their decisions and outcomes here, to a log-collector.
pub const LOG: &str = "flock.log";

/// The prefix under which other NATS accounts may use parts of the controllers' JetStream API.
pub const LENT_API: &str = "flock.js";

pub const JOURNAL: &str = "flock.store.journal";
/// The subject of each message of the journal that completes a checkpoint.
pub const CHECKPOINT: &str = "flock.store.journal.checkpoint";
pub const MARKS: &str = "flock.store.mark";
pub const DECISIONS: &str = "flock.store.decisions";
pub const SAMPLES: &str = "flock.store.samples";
pub const OUTPUT_BLOBS: &str = "flock.store.output";
/// Where the artifacts are of results that name no object.
pub const RESULT_BLOBS: &str = "flock.store.output.result";
/// Matches every [`output_key`]. It has a fixed number of tokens, so under [`OUTPUT_BLOBS`] it does
/// not also match what is under [`RESULT_BLOBS`].
pub const ANY_OUTPUT_KEY: &str = "*.*.*.*.*";
pub const OBJECT_PIECES: &str = "flock.store.object";
pub const UPLOAD_BLOBS: &str = "flock.store.upload";
pub const VALUE_BLOBS: &str = "flock.store.value";
pub const MODEL_BLOBS: &str = "flock.store.model";

pub fn orders(node: NodeId) -> String {
    format!("{ORDERS}.{node}")
}

pub fn notes(node: NodeId) -> String {
    format!("{NOTES}.{node}")
}

/// The key, under [`OUTPUT_BLOBS`] or [`RESULT_BLOBS`], of what one attempt wrote to one stream.
pub fn output_key(task: TaskId, attempt: AttemptId, stream: Stream) -> String {
    format!("{task}.{attempt}.{}", stream.name())
}
