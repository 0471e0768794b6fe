//! A job: one template, and the inputs that make tasks of it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Resources;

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
    /// Overrides the cluster's policy.
    pub policy: Option<Policy>,
    /// Makes resending the submission safe.
    pub key: Option<String>,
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
            ("command, variables or folder", ours.body == theirs.body),
            ("inputs", self.inputs == other.inputs),
            ("resources", ours.needs == theirs.needs),
            ("options", self == other),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
    }
}

impl Body {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let Self::Command(Command { argv, env, cwd }) = self;
        let texts = argv.iter().chain(env.keys()).chain(env.values()).chain(cwd);
        texts.map(|text| text.len() + 3).sum()
    }
}

/// A run of consecutive indices, each with a line of text or none of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    first_index: u64,
    count: u32,
    lines: Vec<String>,
}

/// What sets one task apart from the rest of its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub index: u64,
    pub line: Option<String>,
}

impl Inputs {
    pub fn range(first_index: u64, count: u32) -> Self {
        Self { first_index, count, lines: Vec::new() }
    }

    pub fn lines(lines: Vec<String>) -> Self {
        Self { first_index: 0, count: lines.len() as u32, lines }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn get(&self, ordinal: u32) -> Input {
        let line = self.lines.get(ordinal as usize).cloned();
        Input { index: self.first_index.wrapping_add(ordinal.into()), line }
    }

    pub fn ordinal_of(&self, index: u64) -> Option<u32> {
        let ordinal = index.checked_sub(self.first_index)?.try_into().ok()?;
        (ordinal < self.count).then_some(ordinal)
    }

    /// The inputs at `ordinals`; fewer, but at least one, if their lines exceed `bytes`.
    pub fn slice(&self, ordinals: Range<u32>, bytes: usize) -> Self {
        let first_index = self.first_index + u64::from(ordinals.start);
        if self.lines.is_empty() {
            return Self::range(first_index, ordinals.len() as u32);
        }
        let mut taken = 0;
        let lines = self.lines[ordinals.start as usize..ordinals.end as usize].iter();
        let lines = lines.take_while(|line| {
            let before = taken;
            taken += line.len() + 3;
            before < bytes
        });
        Self { first_index, ..Self::lines(lines.cloned().collect()) }
    }

    /// Roughly their encoded size.
    pub fn bytes(&self) -> usize {
        self.lines.iter().map(|line| line.len() + 3).sum()
    }
}

impl From<Input> for Inputs {
    fn from(input: Input) -> Self {
        Self { first_index: input.index, count: 1, lines: input.line.into_iter().collect() }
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
