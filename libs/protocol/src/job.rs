//! A job: one template, and the inputs that make tasks of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::message::BlobRef;
use crate::placeholder::Filling;
use crate::wire::digest;
use crate::{Call, Deadline, Function, Inputs, JobId, Policy, Resources, Value};

/// A valid submission, as the journal keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    /// That of every task, unless there is a graph.
    pub template: Arc<Template>,
    pub inputs: Inputs,
    /// Empty, or one for each task.
    pub graph: Vec<Vertex>,
    /// The jobs that it waits for, each with whether that must succeed.
    pub after: Vec<(JobId, bool)>,
    /// Makes resending the submission safe.
    pub key: Option<String>,
    /// The job whose unsuccessful tasks this one runs again.
    pub retry_of: Option<JobId>,
    pub options: JobOptions,
}

/// One task of a graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vertex {
    pub template: Arc<Template>,
    pub kind: String,
    pub estimate: Option<Duration>,
    /// Beyond its job's.
    pub delay: Duration,
    /// The ordinals of the tasks that wait for it to succeed.
    pub needed_by: Vec<u32>,
}

/// The options that only the controller acts on. [`Submit`](crate::api::Submit) describes each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobOptions {
    pub kind: String,
    pub estimate: Option<Duration>,
    pub deadline: Option<Deadline>,
    /// Empty for the default group.
    pub group: String,
    pub weight: f32,
    pub max_running: Option<u32>,
    pub delay: Duration,
    pub affinity: Option<String>,
    pub retries: u32,
    pub retry_delay: Duration,
    pub max_fails: Option<u32>,
    pub at_most_once: bool,
    pub lost_after: Option<Duration>,
    pub policy: Option<Policy>,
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
    /// What a task gets of its submitter's environment, such as `PATH`. It yields to `env`, and does
    /// not make a job with the same key another job. A graph keeps it once, in its job's template.
    pub inherited_env: BTreeMap<String, String>,
    /// `None` asks for a scratch folder.
    pub cwd: Option<String>,
    pub filling: Filling,
    /// Files to put in the scratch folder first, and the names of those to keep afterwards.
    pub send: Vec<SentFile>,
    pub fetch: Vec<String>,
}

/// A file or folder that is put in each task's scratch folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SentFile {
    pub path: String,
    /// Its permission bits.
    pub mode: u32,
    /// `None` for a folder.
    pub contents: Option<Value>,
    /// When it was last changed, in nanoseconds since 1970. Programs such as `make` compare these.
    #[serde(default)]
    pub modified: Option<u64>,
}

impl SentFile {
    /// The mode of a file whose sender gave none. It lets the task run the file.
    pub const DEFAULT_MODE: u32 = 0o755;
}

impl JobSpec {
    pub fn template_of(&self, ordinal: u32) -> &Arc<Template> {
        self.graph.get(ordinal as usize).map_or(&self.template, |vertex| &vertex.template)
    }

    /// The template that a node is given for a task. A graph's tasks get the job's inherited variables.
    pub fn template_to_run(&self, ordinal: u32) -> Arc<Template> {
        let mut template = Arc::clone(self.template_of(ordinal));
        if let Body::Command(shared) = &self.template.body
            && !self.graph.is_empty()
            && let Body::Command(own) = &mut Arc::make_mut(&mut template).body
        {
            own.inherited_env.clone_from(&shared.inherited_env);
        }
        template
    }

    pub fn kind_of(&self, ordinal: u32) -> &str {
        self.graph.get(ordinal as usize).map_or(&self.options.kind, |vertex| &vertex.kind)
    }

    pub fn estimate_of(&self, ordinal: u32) -> Option<Duration> {
        self.graph
            .get(ordinal as usize)
            .and_then(|vertex| vertex.estimate)
            .or(self.options.estimate)
    }

    /// Beyond the job's own.
    pub fn delay_of(&self, ordinal: u32) -> Duration {
        self.graph.get(ordinal as usize).map_or(Duration::ZERO, |vertex| vertex.delay)
    }

    pub fn filling(&self) -> Filling {
        match &self.template.body {
            Body::Command(command) => command.filling,
            Body::Call(_) => Filling::Index,
        }
    }

    /// Whether any task may be to leave files. A graph is not searched.
    pub fn may_have_files(&self) -> bool {
        !self.graph.is_empty()
            || matches!(&self.template.body, Body::Command(command) if !command.fetch.is_empty())
    }

    /// Which part of `other` is not the same, in a user's words.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.template, &other.template);
        // By now `last` may be this very job.
        let is_alike = |(ours, theirs): (&(JobId, bool), &(JobId, bool))| {
            ours == theirs || theirs.0 == JobId::LAST
        };
        let parts = [
            ("command, function, variables, files or folder", ours.body.is_like(&theirs.body)),
            ("inputs", self.inputs == other.inputs),
            (
                "tasks",
                self.graph.len() == other.graph.len()
                    && self.graph.iter().zip(&other.graph).all(|(a, b)| a.is_like(b)),
            ),
            ("resources", ours.needs == theirs.needs),
            (
                "timeout or priority",
                (ours.timeout, ours.priority) == (theirs.timeout, theirs.priority),
            ),
            (
                "dependencies",
                self.after.len() == other.after.len()
                    && self.after.iter().zip(&other.after).all(is_alike),
            ),
            ("options", self.options == other.options),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
    }

    /// A job of a client's own code without that or its arguments, and a digest of those.
    pub fn stripped(&self) -> Option<(Self, u64)> {
        let Body::Call(Call { pool, function: Function::Code(code) }) = &self.template.body else {
            return None;
        };
        let call =
            Call { pool: Arc::default(), function: Function::Code(Value::Inline(Bytes::new())) };
        let template = Template {
            body: Body::Call(call),
            needs: self.template.needs.clone(),
            ..*self.template
        };
        let stripped = Self {
            template: Arc::new(template),
            inputs: Inputs::range(0, self.inputs.count()),
            graph: Vec::new(),
            after: self.after.clone(),
            key: self.key.clone(),
            retry_of: self.retry_of,
            options: self.options.clone(),
        };
        Some((stripped, digest(&(pool.fingerprint(), code, &self.inputs))))
    }

    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let JobOptions { kind, group, affinity, .. } = &self.options;
        let names: usize =
            [kind, group].into_iter().chain(affinity).chain(&self.key).map(String::len).sum();
        let vertices = self
            .graph
            .iter()
            .map(|vertex| vertex.template.bytes() + vertex.kind.len() + 5 * vertex.needed_by.len());
        64 + names
            + 12 * self.after.len()
            + self.template.bytes()
            + self.inputs.bytes()
            + vertices.sum::<usize>()
    }
}

impl Vertex {
    /// Whether a user asked for the same.
    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.template, &other.template);
        ours.body.is_like(&theirs.body)
            && (&ours.needs, ours.timeout) == (&theirs.needs, theirs.timeout)
            && (&self.kind, self.estimate, self.delay, &self.needed_by)
                == (&other.kind, other.estimate, other.delay, &other.needed_by)
    }
}

impl Template {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let labels = self.needs.labels().map(|(key, value)| key.len() + value.len());
        let named = labels.chain(self.needs.counted().map(|(name, _)| name.len()));
        48 + self.body.bytes() + named.map(|bytes| 12 + bytes).sum::<usize>()
    }
}

impl Command {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let texts = self
            .argv
            .iter()
            .chain(self.env.iter().chain(&self.inherited_env).flat_map(<[_; 2]>::from))
            .chain(&self.cwd)
            .chain(&self.fetch);
        let files = self.send.iter().map(|file| 13 + file.path.len());
        let contents = self.files().map(|(_, contents)| contents.bytes());
        texts.map(String::len).chain(files).map(|bytes| bytes + 3).chain(contents).sum()
    }

    /// The path and contents of each file that is sent, leaving out folders.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.send.iter().filter_map(|file| Some((file.path.as_str(), file.contents.as_ref()?)))
    }

    /// Whether a user asked for the same, perhaps from another shell.
    fn is_like(&self, other: &Self) -> bool {
        (&self.argv, &self.env, &self.cwd, &self.fetch)
            == (&other.argv, &other.env, &other.cwd, &other.fetch)
            && self.files().eq(other.files())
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

    /// The uploads that all its tasks need.
    pub fn stored(&self) -> impl Iterator<Item = BlobRef> {
        let (files, code) = match self {
            Self::Command(command) => (&command.send[..], None),
            Self::Call(Call { function: Function::Code(code), .. }) => (&[][..], Some(code)),
            Self::Call(_) => (&[][..], None),
        };
        let contents = files.iter().filter_map(|file| file.contents.as_ref());
        contents.chain(code).filter_map(Value::stored)
    }

    /// Whether a user asked for the same. A pool may have been set again in between.
    fn is_like(&self, other: &Self) -> bool {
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
