//! How an attempt at a task ended.

use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, ModelVersion, NodeId, TaskId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// As in [`Attempt::run`](crate::Attempt::run).
    pub run: u32,
    pub node: NodeId,
    /// From submission to start.
    pub wait: Duration,
    pub exit: Exit,
    pub path: Vec<Step>,
}

/// What the executor knows of a task that is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    pub ran: Duration,
    pub stdout: Output,
    pub stderr: Output,
    pub artifact: Artifact,
    /// The programs that it left running, and that were killed when their time was up.
    pub killed: Vec<String>,
}

/// What a task made. Unlike its logs, this is kept for as long as its job is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Artifact {
    #[default]
    Nothing,
    /// A tar archive of the files that a command was to leave.
    Files(Output),
    /// What a call returned.
    Value(Output),
    /// What a call raised, in its client's encoding. Standard error has it as text.
    Exception(Output),
    /// Files or a value of which only a part was stored. That part is deleted.
    Abandoned,
    /// A result of storage format 1, which kept these files among the logs, and a call's value or
    /// error in place of its standard output or error.
    Format1 { files: Output },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    OutOfMemory,
    /// It exited with 0, but its files or its value could not be kept.
    Incomplete(String),
    /// It took its worker or its node down with it.
    Crashed(String),
    /// Its node was lost after it was cleared to start. Only the controller says this.
    Lost,
    /// The node ended it: its job was cancelled, its attempt is stale or the node is leaving.
    Stopped,
    /// The node could not start it, for this reason. Another node may be able to.
    Unstartable(String),
    /// The node gave it back without trying to start it.
    Returned,
}

/// One of a task's output streams.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Bytes kept.
    pub length: u64,
    /// Bytes dropped after those, being past the limit.
    pub cut: u64,
    /// The last of the kept bytes. Any before them are in the blob store.
    pub tail: Bytes,
}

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
    /// What a call returned, or else what it raised, in its client's encoding.
    Value,
}

/// One decision about a task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub node: NodeId,
    pub action: ActionKind,
    /// The model that decided, and its probability for this action. `None` for a rule.
    pub scored: Option<(ModelVersion, f32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActionKind {
    Wait,
    Forward,
    Hop,
}

impl TaskResult {
    /// Roughly its encoded size.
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
            + self.exit.killed.iter().map(String::len).sum::<usize>()
            + 24 * self.path.len()
    }
}

impl Exit {
    /// For a task that never ran.
    pub fn without_running(ending: Ending) -> Self {
        let (stdout, stderr, artifact, killed) = Default::default();
        Self { ending, ran: Duration::ZERO, stdout, stderr, artifact, killed }
    }
}

impl Artifact {
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Nothing | Self::Abandoned => None,
            Self::Files(output)
            | Self::Value(output)
            | Self::Exception(output)
            | Self::Format1 { files: output } => Some(output),
        }
    }

    /// How many bytes it has in the store of results.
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

    /// Whether it ran, and went wrong by itself. That costs it a retry.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Exited(code) => *code != 0,
            Self::Signalled(_)
            | Self::TimedOut
            | Self::OutOfMemory
            | Self::Incomplete(_)
            | Self::Crashed(_) => true,
            Self::Lost | Self::Stopped | Self::Unstartable(_) | Self::Returned => false,
        }
    }
}

impl Output {
    /// How many bytes are in the blob store.
    pub fn stored(&self) -> u64 {
        self.length.saturating_sub(self.tail.len() as u64)
    }
}

impl Stream {
    /// Those that a task writes as it runs.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Whether it is a log, which may be dropped to make room, rather than a [`Artifact`].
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
