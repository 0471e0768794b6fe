//! What the cluster records about itself in order to learn.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, TaskId};

/// What a node logs about a traced task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogRecord {
    Decision(Decision),
    Outcome(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// Which of the decisions about this attempt it was, from 0.
    pub turn: u16,
    /// How long the task had been with nodes.
    pub age: Duration,
    /// The period at which the node decides again.
    pub tick: Duration,
    pub choice: Choice,
}

/// A state, and what was done in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// The version of the model's contract that `features` follows.
    pub contract: u32,
    pub features: Vec<f32>,
    /// One bit for each action that was legal.
    pub legal: u32,
    pub action: u8,
    /// How likely this action was, given the node's exploring.
    pub probability: f32,
    /// It was drawn at random, not proposed by the policy.
    pub explored: bool,
}

/// What became of a traced task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// How long it had been with nodes when it started.
    pub age: Duration,
    /// The decision whose probe was accepted, if that is how it started.
    pub accepted: Option<u16>,
    /// How often it was all that kept a larger task from starting there.
    pub harm: f32,
    /// The node that it reached was able to run it.
    pub ran: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub choice: Choice,
    /// How much of it counts as good, from 0 to 1. The rest counts as bad.
    pub goodness: f32,
}

/// One message from the labeller to the trainer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labelled {
    pub samples: Vec<Sample>,
    /// How long each task took to place, from deal to start.
    pub waits: Vec<Duration>,
}

impl LogRecord {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Decision(decision) => 64 + decision.choice.bytes(),
            Self::Outcome(_) => 64,
        }
    }
}

impl Choice {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        32 + 5 * self.features.len()
    }
}
