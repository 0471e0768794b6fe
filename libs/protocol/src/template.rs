//! What a node needs to know to run any task of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Call, Command, Function, Resources, Value};

/// What a job's tasks have in common, and a node needs to know to run them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub body: Body,
    pub needs: Resources,
    pub timeout: Option<Duration>,
    /// Tasks with a higher priority go first.
    pub priority: i32,
}

impl Template {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let labels = self.needs.labels().map(|(key, value)| key.len() + value.len());
        let named = labels.chain(self.needs.counted().map(|(name, _)| name.len()));
        48 + self.body.bytes() + named.map(|bytes| 12 + bytes).sum::<usize>()
    }
}

/// The work itself. Only the executor looks inside it, so every body is scheduled in the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Command(Command),
    Call(Call),
}

impl Body {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Command(command) => command.bytes(),
            Self::Call(call) => call.pool.worker.bytes() + call.function.bytes(),
        }
    }

    /// The files or the function that every task with this body needs.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let (command, code) = match self {
            Self::Command(command) => (Some(command), None),
            Self::Call(Call { function: Function::Code(code), .. }) => (None, Some(code)),
            Self::Call(_) => (None, None),
        };
        command.into_iter().flat_map(Command::values).chain(code)
    }

    /// Whether the user asked for the same work both times. A pool may have been set again in
    /// between.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(ours), Self::Call(theirs)) => {
                ours.function == theirs.function
                    && ours.pool.fingerprint() == theirs.pool.fingerprint()
            }
            (Self::Command(ours), Self::Command(theirs)) => ours.is_like(theirs),
            _ => false,
        }
    }
}
