//! Every request but [`Submit`](super::Submit).

use std::marker::PhantomData;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Data, TaskState};
use crate::message::BlobRef;
use crate::units::{Span, TextOrNumber};
use crate::{AttemptId, JobId, ModelVersion, Policy, Stream};

/// A job's id: text in replies, and text or a number in requests. `last` is the latest job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct JobRef(pub JobId);

impl FromStr for JobRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = if text == "last" { Ok(JobId::LAST.0) } else { text.parse() };
        let id = id.map(|id| Self(JobId(id)));
        id.map_err(|_| format!("`{text}` is not a job's id; `dunlin jobs` lists them"))
    }
}

impl Serialize for JobRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for JobRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber("a job's id", PhantomData))
    }
}

/// Stores one piece of something too large for a message. Pieces are sent in order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// A random number, the same for every piece.
    pub id: u64,
    pub offset: u64,
    /// It is a file to send, or a call's function or arguments, to be kept with its job.
    #[serde(default)]
    pub keep: bool,
    pub data: Data,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {
    pub job: JobRef,
}

/// Replies when the job is over, or with its status so far at the timeout.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub job: JobRef,
    pub timeout: Option<Span>,
}

/// Ends every task of the job that is not over. Repeating it does no harm.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub job: JobRef,
    /// Only the task with this index.
    pub task: Option<u64>,
}

/// Says why a task is waiting or failed, and what path it took.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    pub job: JobRef,
    /// Its index. By default the first that is pending, or else that did not succeed.
    pub task: Option<u64>,
}

/// Waits for a job's results, and gives them in the order in which they were recorded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Collect {
    pub job: JobRef,
    /// The `next` of the reply before.
    #[serde(default)]
    pub from: usize,
    /// Reply after this long even if there is nothing new.
    pub timeout: Option<Span>,
}

/// Lists a job's tasks in order, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetResults {
    pub job: JobRef,
    /// The index to start at: the `next` of the page before.
    pub from: Option<u64>,
    /// At most this many tasks. A page may hold fewer.
    pub limit: Option<u32>,
    /// Only tasks in this state.
    pub state: Option<TaskState>,
    /// The streams to include where they are short enough; both by default.
    pub output: Option<Vec<Stream>>,
}

impl GetResults {
    /// For the first page of all tasks, with both their streams.
    pub fn all(job: JobRef) -> Self {
        Self { job, from: None, limit: None, state: None, output: None }
    }
}

/// Reads what a task wrote, a page at a time, while it runs or afterwards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetOutput {
    pub job: JobRef,
    /// The task's index.
    #[serde(default)]
    pub task: u64,
    #[serde(default)]
    pub stream: Stream,
    /// The `cursor` of the page before.
    pub cursor: Option<Cursor>,
}

/// How far a reader of output has come. To be passed back unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    #[schemars(with = "serde_json::Value")]
    pub attempt: AttemptId,
    pub offset: u64,
    pub sequence: u64,
}

/// Lists jobs, oldest first, a page at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetJobs {
    /// The job to start at: the `next` of the page before.
    pub from: Option<JobRef>,
    /// Newest first instead.
    #[serde(default)]
    pub newest: bool,
    /// Only the job with this key, even if it is one of calls.
    pub key: Option<String>,
}

/// Lists nodes by name, a page at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetNodes {
    /// How many to skip: the `next` of the page before.
    #[serde(default)]
    pub from: usize,
}

/// Takes the nodes of one name out of service, or puts them back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetNode {
    pub name: String,
    pub action: NodeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeAction {
    /// Let running tasks finish, and start no others. This outlasts restarts.
    Drain,
    /// End a drain or a quarantine.
    Resume,
    /// Have the agent give its tasks back and exit, and drop it from the list.
    Remove,
}

/// Sets the policy of tasks dealt from now on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetPolicy {
    pub policy: Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetModels {}

/// Makes a version the active model, whatever the evidence against it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollOut {
    pub version: ModelVersion,
}

/// Returns to the model that the active one replaced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollBack {
    /// Act only if this version is still the active one, which makes resending safe.
    pub from: Option<ModelVersion>,
}

/// Stops, or lets resume, the automatic promotion of new models.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub pinned: bool,
}

/// Adds an ONNX file as a candidate, and replies with the new version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// The file, sent through `dunlin.upload`.
    pub upload: BlobRef,
    /// Try it as a canary even if it does worse on logged decisions.
    #[serde(default)]
    pub force: bool,
}

/// Reads a version's ONNX file, a piece at a time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub version: ModelVersion,
    /// The `next` of the piece before.
    #[serde(default)]
    pub from: u64,
}

/// Trains now, and replies with the new version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Train {}
