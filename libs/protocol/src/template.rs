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
    /// The user whose task this is, or [`OPERATOR`](crate::users::OPERATOR).
    #[serde(default)]
    pub owner: String,
    /// How long the task has between SIGTERM and SIGKILL.
    #[serde(default)]
    pub grace: Option<Duration>,
    /// How many more nodes than one the task runs on. It has its `needs` on each.
    #[serde(default)]
    pub further_nodes: u16,
}

impl Template {
    /// The template of the operator's task on one node, with no options.
    pub fn new(body: Body, needs: Resources) -> Self {
        Self {
            body,
            needs,
            timeout: None,
            priority: 0,
            owner: String::new(),
            grace: None,
            further_nodes: 0,
        }
    }

    pub fn nodes(&self) -> u32 {
        1 + u32::from(self.further_nodes)
    }

    pub fn is_gang(&self) -> bool {
        self.further_nodes > 0
    }

    /// The template of a gang's members. They have the leader's folder, variables and sent files, but
    /// keep nothing, and last for as long as it does.
    pub fn for_members(&self) -> Self {
        let mut template = Self { timeout: None, ..self.clone() };
        if let Body::Command(command) = &mut template.body {
            let Command { argv, env, inherited_env, cwd, filling, send, .. } =
                std::mem::take(command);
            *command =
                Command { argv, env, inherited_env, cwd, filling, send, ..Command::default() };
        }
        template
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let labels = self.needs.labels().map(|(key, value)| key.len() + value.len());
        let named = labels.chain(self.needs.counted().map(|(name, _)| name.len()));
        48 + self.owner.len() + self.body.bytes() + named.map(|bytes| 12 + bytes).sum::<usize>()
    }
}

/// The work itself. Only the executor looks inside it, so every body is scheduled in the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "the tasks of a job share one")]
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
