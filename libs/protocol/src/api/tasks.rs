//! The requests about a job's tasks and their results, and the replies.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::{Binary, Data, JobRef, Json};
use crate::display::display_as_serialized;
use crate::units::Span;
use crate::{ActionKind, ModelVersion, ObjectId, Stream};

/// Lists a job's tasks in order, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetResults {
    pub job: JobRef,
    /// The index to start at. Pass the `next` of the previous page.
    pub from: Option<u64>,
    /// The most tasks to list. A page may hold fewer.
    pub limit: Option<u32>,
    /// List only the tasks in this state.
    pub state: Option<TaskState>,
    /// The streams to include with each task, if they are short enough. The default is `stdout` and
    /// `stderr`.
    pub output: Option<Vec<Stream>>,
}

impl GetResults {
    /// Asks for the first page of all the job's tasks, with their standard output and error.
    pub fn all(job: JobRef) -> Self {
        Self { job, from: None, limit: None, state: None, output: None }
    }
}

/// One page of a job's tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub tasks: Vec<TaskView>,
    /// The index at which the next page starts, or null on the last page.
    pub next: Option<u64>,
}

/// Asks why a task is waiting or has failed, and how it was placed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    pub job: JobRef,
    /// The task's index. The default is the first task that is pending, or else the first that did
    /// not succeed.
    pub task: Option<u64>,
}

/// One task, and its result if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub index: u64,
    pub state: TaskState,
    /// The task's line, its row as JSON, its name in a graph, or its arguments to a named function.
    pub input: Option<String>,
    /// How many CPUs the task asked for.
    pub asked_cpus: f64,
    /// How many bytes of memory it asked for, or null if it has no limit.
    pub asked_memory_bytes: Option<u64>,
    /// How many times the task has been run.
    pub attempts: u32,
    /// Why the task did not succeed, and whether its output was cut short. In a reply to
    /// `dunlin.explain` it also says why a task is waiting.
    pub reason: Option<String>,
    /// The last KiB of the task's standard error, if the task failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr_tail: Option<String>,
    #[serde(flatten)]
    pub exit: ExitView,
    /// The decisions that placed the task. Repeated decisions are merged, and only the first one
    /// and the last 15 are kept.
    pub path: Vec<StepView>,
    /// In a reply to `dunlin.explain`: the task's earlier failures, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<EarlierFailure>,
}

/// A run that failed, after which its task was run again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierFailure {
    /// The job, or the retry of it, in which the task ran.
    pub job: JobRef,
    pub attempt: u32,
    pub node: String,
    pub reason: String,
    /// The last KiB of its standard error.
    pub stderr_tail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// The task was to run at most once, and its node was lost. It may have run in part or in
    /// whole.
    Lost,
}

impl TaskState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl FromStr for TaskState {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

/// Where a task ran, and how it ended. A field is null until its value is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExitView {
    /// The name of the node that ran the task. For a node of another site, it is `SITE/NODE`.
    pub node: Option<String>,
    /// The task's exit status. It is also null if a signal ended the task, or if the task could not
    /// start.
    pub exit_code: Option<i32>,
    /// The number of the signal that ended the task.
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// The time from the job's submission to the task's start.
    pub wait_ms: Option<f64>,
    pub run_ms: Option<f64>,
    /// When the task started, in RFC 3339 form, by its node's clock. This and the next five fields are
    /// null for a call of under 5 ms. For a running task they are about a second old.
    pub started: Option<String>,
    pub ended: Option<String>,
    /// The CPU time of all the task's processes.
    pub cpu_ms: Option<f64>,
    /// The most memory that the task had resident at once. A call's includes its worker's.
    pub peak_memory_bytes: Option<u64>,
    /// How many bytes the task read from storage, which leaves out what was cached.
    pub read_bytes: Option<u64>,
    /// How many bytes the task wrote to storage.
    pub written_bytes: Option<u64>,
    /// The task's whole standard output. If that is over 64 KiB, the field is absent; read it
    /// through `dunlin.output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Data>,
    /// The task's whole standard error, with the same limit as `stdout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Data>,
    /// What a named function returned. The same value is its `stdout`.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "Json::through_value"
    )]
    pub result: Option<Json>,
    /// How many bytes of standard output were kept.
    pub stdout_bytes: u64,
    /// How many bytes of standard error were kept.
    pub stderr_bytes: u64,
    /// The size of the archive of the files that the task left.
    pub files_bytes: u64,
    /// The size of what a call returned or raised.
    pub value_bytes: u64,
    /// The programs that the task left running, and that were killed when their time was up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub killed: Vec<String>,
}

/// One decision that a node made about a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub node: String,
    pub action: ActionKind,
    /// The model that made the decision, or null if a hand-written rule did.
    pub model: Option<ModelVersion>,
    /// The probability that the model gave to the action.
    pub score: Option<f32>,
}

/// Waits for new results of a job, and replies with them in the order in which they were recorded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Collect {
    pub job: JobRef,
    /// Where to continue. Pass the `next` of the previous reply.
    #[serde(default)]
    pub from: usize,
    /// Reply after this long even if there are no new results.
    pub timeout: Option<Span>,
}

/// The results that were recorded since the previous reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collected {
    /// A list of three items for each task that succeeded: its index, its value, and its place in
    /// the job, counted from 0. The value is a call's result or a command's standard output. A long
    /// value is null here, and must be read through `dunlin.output`.
    pub values: Vec<(u64, Option<Binary>, u32)>,
    /// The stream of `dunlin.output` that has those values.
    pub stream: Stream,
    /// The place of each task whose long value is an object, and that object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<(u32, ObjectId)>,
    pub failures: Vec<Failed>,
    /// Those of these calls that printed something, and the running calls that have begun to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub printed: Vec<Printed>,
    /// What to pass as `from` in the next request. It is null once the job is over and every result
    /// has been sent. Any task that no reply has named by then was cancelled.
    pub next: Option<usize>,
    /// Why the job's tasks cannot start, if they cannot.
    pub reason: Option<String>,
}

/// What a call has printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Printed {
    pub index: u64,
    /// All of its standard output. It is null if that is long or the call is still running, and must
    /// then be read through `dunlin.output`.
    pub stdout: Option<Binary>,
    /// The same for its standard error, but without any error that it ended with.
    pub stderr: Option<Binary>,
    /// How long that part of its standard error is. It is null while the call is running.
    pub stderr_bytes: Option<u64>,
}

/// A task that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failed {
    pub index: u64,
    /// The task's place in the job, counted from 0.
    pub place: u32,
    pub reason: String,
    pub timed_out: bool,
    /// The task did not run, because one of its inputs is lost or a call that it refers to failed.
    #[serde(default)]
    pub lacked_input: bool,
    /// What a client's own function raised, in that client's encoding, or for any other task its
    /// standard error. A long error is null here, and must be read through `dunlin.output`.
    pub error: Option<Binary>,
    /// The stream that has the error: `value` for what a function raised, or else `stderr`.
    pub stream: Stream,
}

display_as_serialized!(TaskState);
