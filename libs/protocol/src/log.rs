//! What the cluster records about its own decisions, so that a model can be trained on them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, TaskId};

/// What a node records about a task that is logged for training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogRecord {
    Decision(Decision),
    Outcome(Outcome),
}

/// One decision that a node made about a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// How many decisions about this attempt came before this one.
    pub turn: u16,
    /// How long the task had been with nodes.
    pub age: Duration,
    /// How often the node decides again about a waiting task.
    pub tick: Duration,
    pub choice: Choice,
}

/// What a node saw, and the action that it took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// The version of the model's contract that `features` follows.
    pub contract: u32,
    pub features: Vec<f32>,
    /// One bit for each action that was legal.
    pub legal: u32,
    pub action: u8,
    /// How likely the node was to take this action, counting its exploration.
    pub probability: f32,
    /// Whether the action was drawn at random, instead of being proposed by the policy.
    pub explored: bool,
}

/// What became of a logged task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// How long the task had been with nodes when it started.
    pub age: Duration,
    /// If the task started because a probe was accepted, the turn of the decision that sent the
    /// probe.
    pub accepted: Option<u16>,
    /// How often this task was all that kept a larger task from starting on its node.
    pub harm: f32,
    /// Whether the node that the task reached was able to run it.
    pub ran: bool,
    /// It is `None` in the log of a release that judged only the time to start.
    #[serde(default)]
    pub run: Option<RunTimes>,
}

/// How a task's run compared with others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunTimes {
    /// The time from when the task was given room until it ended.
    pub took: Duration,
    pub usual: Duration,
    /// How much it is thought to have delayed the tasks beside it.
    pub delayed_others: Duration,
}

/// A choice with the label that it is trained on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub choice: Choice,
    /// The fraction of the sample that counts as good, from 0 to 1. The rest counts as bad.
    pub goodness: f32,
}

/// One message from the labeller to the trainer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labelled {
    pub samples: Vec<Sample>,
    /// For each task, how much longer than is normal for its kind it took from deal to finish.
    pub delays: Vec<Duration>,
}

impl LogRecord {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Decision(decision) => 64 + decision.choice.bytes(),
            Self::Outcome(_) => 64,
        }
    }
}

impl Choice {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        32 + 5 * self.features.len()
    }
}
