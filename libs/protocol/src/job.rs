//! A job: one template, and the inputs that make tasks of it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::digest;
use crate::{Call, Function, Inputs, Resources, Value};

/// A valid submission, as the journal keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub template: Arc<Template>,
    pub inputs: Inputs,
    /// Tasks of one kind are expected to take similar times.
    pub kind: String,
    /// Groups share the cluster equally, and a group's jobs share the group's part.
    pub group: String,
    /// How many times each task may fail and run again.
    pub retries: u32,
    /// How long a task rests after its first failure. That doubles with each further one.
    pub retry_delay: Duration,
    /// A task that may have started is never started again.
    pub at_most_once: bool,
    /// Overrides the cluster's policy.
    pub policy: Option<Policy>,
    /// Makes resending the submission safe.
    pub key: Option<String>,
    /// It is left out of the list of jobs, as calls are.
    pub hidden: bool,
}

/// What all tasks of a job have in common, and a node needs to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub body: Body,
    pub needs: Resources,
    pub timeout: Option<Duration>,
    /// Higher first.
    pub priority: i32,
}

/// The work itself. Only the executor looks inside: scheduling is the same for any body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Command(Command),
    Call(Call),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments, with placeholders unfilled.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// `None` asks for a scratch folder.
    pub cwd: Option<String>,
}

impl JobSpec {
    /// Which part of `other` is not the same, in a user's words.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.template, &other.template);
        let parts = [
            ("command, function, variables or folder", ours.body.is_like(&theirs.body)),
            ("inputs", self.inputs == other.inputs),
            ("resources", ours.needs == theirs.needs),
            (
                "timeout or priority",
                (ours.timeout, ours.priority) == (theirs.timeout, theirs.priority),
            ),
            ("options", self.options() == other.options()),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
    }

    /// A job of a client's own code without that or its arguments, and a digest of those.
    pub fn husk(&self) -> Option<(Self, u64)> {
        let Body::Call(Call { pool, function: Function::Code(code) }) = &self.template.body else {
            return None;
        };
        let digest = digest(&(pool.id(), code, &self.inputs));
        let call =
            Call { pool: Arc::default(), function: Function::Code(Value::Inline(Bytes::new())) };
        let Self { template, inputs, kind, group, key, .. } = self;
        let template = Arc::new(Template {
            body: Body::Call(call),
            needs: template.needs.clone(),
            ..**template
        });
        let (kind, group, key) = (kind.clone(), group.clone(), key.clone());
        Some((
            Self { template, inputs: Inputs::range(0, inputs.count()), kind, group, key, ..*self },
            digest,
        ))
    }

    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let names = self.kind.len() + self.group.len() + self.key.as_ref().map_or(0, String::len);
        64 + names + self.template.body.bytes() + self.inputs.bytes()
    }

    fn options(&self) -> impl PartialEq {
        let retrying = (self.retries, self.retry_delay, self.at_most_once);
        (&self.kind, &self.group, retrying, self.policy, self.hidden)
    }
}

impl Command {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let texts =
            self.argv.iter().chain(self.env.keys()).chain(self.env.values()).chain(&self.cwd);
        texts.map(|text| text.len() + 3).sum()
    }
}

impl Body {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Command(command) => command.bytes(),
            Self::Call(call) => call.pool.worker.bytes() + call.function.bytes(),
        }
    }

    /// Whether a user asked for the same. A pool may have been set again in between.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(ours), Self::Call(theirs)) => {
                ours.function == theirs.function && ours.pool.id() == theirs.pool.id()
            }
            _ => self == other,
        }
    }
}

/// How nodes decide where a task runs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The active model, or `rule` on a node that cannot run it.
    #[default]
    Learned,
    /// The baseline: every step of the method in its plain form.
    Heuristic,
    /// The best hand-written policy.
    Rule,
}

impl Policy {
    /// Whether the task gets the plain form of dealing, queueing and probing.
    pub fn is_plain(self) -> bool {
        self == Self::Heuristic
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Learned => "learned",
            Self::Heuristic => "heuristic",
            Self::Rule => "rule",
        }
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let policy =
            [Self::Learned, Self::Heuristic, Self::Rule].into_iter().find(|p| p.name() == text);
        policy.ok_or_else(|| format!("`{text}` is not a policy; use learned, rule or heuristic"))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
