//! How an attempt at a task ended.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::display::display_as_serialized;
use crate::{AttemptId, ModelVersion, NodeId, ObjectId, Streak, TaskId, Usage, Value};

/// The result of one task or, if it has an [`Artifact::Streak`], of that task and some that follow it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// As in [`Attempt::run`](crate::Attempt::run).
    pub run: u32,
    pub node: NodeId,
    /// The time from the job's submission to the task's start.
    pub wait: Duration,
    pub exit: Exit,
    /// The decisions that placed the task.
    pub path: Vec<Step>,
}

/// What the executor knows about a run that is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    pub ran: Duration,
    pub stdout: Output,
    pub stderr: Output,
    pub artifact: Artifact,
    /// The programs that the task left running, and that were killed when their time was up.
    pub killed: Vec<String>,
    /// A tar archive of the files that a graph's task hands to those that follow it.
    #[serde(default)]
    pub outputs: Option<Value>,
    /// It is `None` for a run that was not measured.
    #[serde(default)]
    pub usage: Option<Box<Usage>>,
    /// It is `None` for a command, and for a call that neither printed nor raised.
    #[serde(default)]
    pub call: Option<Box<CallReport>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallReport {
    /// How much of its standard error the call printed. The rest is its error.
    pub printed_stderr_bytes: u64,
    /// The full names of the class of its exception, and of that class's bases.
    pub raised: Vec<String>,
}

/// What a task made. Unlike the task's logs, it is kept for as long as the job is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Artifact {
    #[default]
    Nothing,
    /// A tar archive of the files that a command was asked to keep.
    Files(Output),
    /// What a call returned.
    Value(Output),
    /// What a call raised, in its client's encoding. Standard error has the same as text.
    Exception(Output),
    /// The files or the value could not be stored.
    Abandoned,
    /// A result from storage format 1. That format kept these files among the logs, and kept a
    /// call's value or error in place of its standard output or error.
    Format1 { files: Output },
    /// What this call and the next ones returned. The exit's run time is their mean.
    Streak(Streak),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    OutOfMemory,
    /// The task exited with 0, but its files or its value could not be kept.
    Incomplete(String),
    /// The task crashed its worker or its node.
    Crashed(String),
    /// The task's node was lost after the task was cleared to start. Only the controller records
    /// this.
    Lost,
    /// The node ended the task, because its job was cancelled, its attempt was stale or the node
    /// was leaving.
    Stopped,
    /// The node could not start the task, for this reason. Another node may be able to.
    Unstartable(String),
    /// The node gave the task back without trying to start it.
    Returned,
    /// The task did not start, because there is no copy left of one of its inputs. If that input is
    /// the outputs of another task, this names the task.
    InputLost(Option<TaskId>),
    /// The task did not start, because it takes the value of this other task, which did not succeed.
    /// Only the controller records this.
    InputFailed(TaskId),
}

/// One of a task's output streams.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// How many bytes were kept.
    pub length: u64,
    /// How many further bytes were dropped, because they were beyond the limit.
    pub cut: u64,
    /// The last of the bytes that were kept. Any before them are in a blob, or in `object`.
    pub tail: Bytes,
    /// The object that has the whole of a long artifact.
    #[serde(default)]
    pub object: Option<ObjectId>,
}

/// One of the things that a task writes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
    /// A tar archive of the files named in `fetch`.
    Files,
    /// What a call returned or raised, in its client's encoding.
    Value,
}

/// One decision about a task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub node: NodeId,
    pub action: ActionKind,
    /// It is `None` if a hand-written rule decided.
    pub scored: Option<Score>,
}

/// The model that made a decision, and the probability that it gave to the action.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub model: ModelVersion,
    pub probability: f32,
}

/// What a node decided to do with a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActionKind {
    /// Keep the task here, and start it when there is room.
    Wait,
    /// Probe neighbours, and move the task to one that offers room.
    Forward,
    /// Hand the task to a neighbour without asking first.
    Hop,
}

impl TaskResult {
    /// The tasks of its job that this is the result of.
    pub fn ordinals(&self) -> Range<u32> {
        self.task.ordinal..self.task.ordinal.saturating_add(self.exit.count())
    }

    pub fn tasks(&self) -> Range<TaskId> {
        self.task..TaskId { ordinal: self.ordinals().end, ..self.task }
    }

    /// A result for each of its tasks, none of which is a streak.
    pub fn singly(&self) -> impl Iterator<Item = Self> {
        self.ordinals().zip(self.exit.singly()).map(|(ordinal, exit)| Self {
            task: TaskId { ordinal, ..self.task },
            exit,
            path: self.path.clone(),
            ..*self
        })
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let cause = match &self.exit.ending {
            Ending::Crashed(cause) | Ending::Unstartable(cause) | Ending::Incomplete(cause) => {
                cause.len()
            }
            _ => 0,
        };
        96 + cause
            + self.exit.stdout.tail.len()
            + self.exit.stderr.tail.len()
            + self.exit.artifact.output().map_or(0, |output| output.tail.len())
            + self.exit.streak().map_or(0, Streak::bytes)
            + self.exit.outputs.as_ref().map_or(0, Value::bytes)
            + self.exit.artifact.object().map_or(0, |_| 48)
            + self.exit.killed.iter().map(String::len).sum::<usize>()
            + self.exit.usage.as_ref().map_or(0, |_| 48)
            + self.exit.call.iter().flat_map(|call| &call.raised).map(String::len).sum::<usize>()
            + 24 * self.path.len()
    }
}

impl Exit {
    /// The exit of a task that never ran.
    pub fn without_running(ending: Ending) -> Self {
        Self {
            ending,
            ran: Duration::ZERO,
            stdout: Output::default(),
            stderr: Output::default(),
            artifact: Artifact::Nothing,
            killed: Vec::new(),
            outputs: None,
            usage: None,
            call: None,
        }
    }

    /// Whether this is the exit of a call that printed something.
    pub fn has_printed(&self) -> bool {
        self.call.as_ref().is_some_and(|call| self.stdout.length + call.printed_stderr_bytes > 0)
    }

    pub fn of_streak(streak: Streak) -> Self {
        let ran = streak.run_times().sum::<Duration>() / streak.count();
        Self { ran, artifact: Artifact::Streak(streak), ..Self::without_running(Ending::Exited(0)) }
    }

    pub fn streak(&self) -> Option<&Streak> {
        if let Artifact::Streak(streak) = &self.artifact { Some(streak) } else { None }
    }

    /// How many runs this is the exit of.
    pub fn count(&self) -> u32 {
        self.streak().map_or(1, Streak::count)
    }

    /// An exit for each of those runs, none of which is a streak.
    pub fn singly(&self) -> impl Iterator<Item = Self> {
        let calls = self.streak().into_iter().flat_map(|it| it.run_times().zip(it.values()));
        let calls = calls.map(|(ran, value)| Self {
            ran,
            artifact: Artifact::Value(Output::inline(value)),
            ..Self::without_running(Ending::Exited(0))
        });
        calls.chain(self.streak().is_none().then(|| self.clone()))
    }

    /// What a task that succeeded hands to the tasks that refer to it: its value or its outputs.
    pub fn product(&self) -> Option<Value> {
        match &self.artifact {
            _ if !self.ending.is_success() => None,
            Artifact::Value(value) => value.whole(),
            _ => self.outputs.clone(),
        }
    }

    /// The objects that the task made.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.artifact.object().into_iter().chain(self.outputs.iter().flat_map(Value::objects))
    }

    /// Those of them that must be in the durable store before the result counts. `stores_value` is
    /// as in [`JobSpec::stores_values`](crate::JobSpec::stores_values).
    pub fn durable_objects(&self, stores_value: bool) -> impl Iterator<Item = ObjectId> {
        let is_value = matches!(self.artifact, Artifact::Value(_));
        let artifact = self.artifact.object().filter(|_| stores_value || !is_value);
        let outputs = self.outputs.iter().filter(move |_| stores_value);
        artifact.into_iter().chain(outputs.flat_map(Value::objects))
    }
}

impl Artifact {
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Nothing | Self::Abandoned | Self::Streak(_) => None,
            Self::Files(output)
            | Self::Value(output)
            | Self::Exception(output)
            | Self::Format1 { files: output } => Some(output),
        }
    }

    pub fn object(&self) -> Option<ObjectId> {
        self.output()?.object
    }

    /// How many of the artifact's bytes are in the store of results.
    pub fn stored(&self) -> u64 {
        match self {
            Self::Format1 { .. } => 0,
            _ => self.output().map_or(0, Output::stored),
        }
    }
}

impl Ending {
    pub fn is_success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// Whether the task ran and failed through its own fault. Such a failure uses up one of its
    /// retries.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Exited(code) => *code != 0,
            Self::Signalled(_)
            | Self::TimedOut
            | Self::OutOfMemory
            | Self::Incomplete(_)
            | Self::Crashed(_) => true,
            Self::Lost | Self::Stopped | Self::Unstartable(_) | Self::Returned => false,
            Self::InputLost(_) | Self::InputFailed(_) => false,
        }
    }

    /// Whether the task did not start for want of an input.
    pub fn lacks_input(&self) -> bool {
        matches!(self, Self::InputLost(_) | Self::InputFailed(_))
    }
}

impl Output {
    pub fn inline(bytes: Bytes) -> Self {
        Self { length: bytes.len() as u64, tail: bytes, ..Self::default() }
    }

    pub fn of_object(object: ObjectId) -> Self {
        Self { length: object.length(), object: Some(object), ..Self::default() }
    }

    /// The whole stream, or `None` if some of it is in a blob.
    pub fn whole(&self) -> Option<Value> {
        let inline = || (self.stored() == 0).then(|| Value::Inline(self.tail.clone()));
        self.object.map(Value::Object).or_else(inline)
    }

    /// How many bytes are not in the tail.
    pub fn stored(&self) -> u64 {
        self.length.saturating_sub(self.tail.len() as u64)
    }
}

impl Stream {
    /// The two streams that a task writes while it runs.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Whether the stream is a log, which may be dropped to make room, and not an [`Artifact`].
    pub fn is_log(self) -> bool {
        Self::BOTH.contains(&self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Files => "files",
            Self::Value => "value",
        }
    }
}

display_as_serialized!(ActionKind);
