//! A job as it is stored: a template, and the inputs that make tasks of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::placeholder::Filling;
use crate::wire::digest;
use crate::{Body, Call, Function, Inputs, JobId, JobOptions, Template, Value};

/// A submission that has been checked, in the form that the journal stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    /// The template of every task. In a graph, each task has its own instead.
    pub template: Arc<Template>,
    pub inputs: Inputs,
    /// A vertex for each task of a graph. It is empty for any other job.
    pub graph: Vec<Vertex>,
    /// The jobs that this one waits for.
    pub after: Vec<Dependency>,
    /// A submission with the same key gets this job, which makes it safe to send one again.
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
    /// How long the task is delayed, on top of the job's own delay.
    pub delay: Duration,
    /// The ordinals of the tasks that wait for this one to succeed.
    pub needed_by: Vec<u32>,
}

/// Another job that must end before this one starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub job: JobId,
    /// If that job does not succeed, this one is cancelled.
    pub must_succeed: bool,
}

impl JobSpec {
    pub fn template_of(&self, ordinal: u32) -> &Arc<Template> {
        self.graph.get(ordinal as usize).map_or(&self.template, |vertex| &vertex.template)
    }

    /// The template that a node is given for a task. For a graph's task, this adds the job's
    /// inherited variables.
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

    /// How long a task is delayed, on top of the job's own delay.
    pub fn delay_of(&self, ordinal: u32) -> Duration {
        self.graph.get(ordinal as usize).map_or(Duration::ZERO, |vertex| vertex.delay)
    }

    pub fn filling(&self) -> Filling {
        match &self.template.body {
            Body::Command(command) => command.filling,
            Body::Call(_) => Filling::Index,
        }
    }

    /// Whether any task may have been asked to keep files. For a graph this is always true, which
    /// saves searching its tasks.
    pub fn may_have_files(&self) -> bool {
        !self.graph.is_empty()
            || matches!(&self.template.body, Body::Command(command) if !command.fetch.is_empty())
    }

    /// Names, in words for the user, the first part in which `other` differs from this job.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.template, &other.template);
        if !ours.body.is_like(&theirs.body) {
            Some("command, function, variables, files or folder")
        } else if self.inputs != other.inputs {
            Some("inputs")
        } else if !self.has_graph_like(other) {
            Some("tasks")
        } else if ours.needs != theirs.needs {
            Some("resources")
        } else if ours.timeout != theirs.timeout || ours.priority != theirs.priority {
            Some("timeout or priority")
        } else if !self.has_dependencies_like(other) {
            Some("dependencies")
        } else if self.options != other.options {
            Some("options")
        } else {
            None
        }
    }

    fn has_graph_like(&self, other: &Self) -> bool {
        self.graph.len() == other.graph.len()
            && self.graph.iter().zip(&other.graph).all(|(ours, theirs)| ours.is_like(theirs))
    }

    /// A `last` in `other` matches any job. It cannot be looked up again, because by now the latest
    /// job may be this one.
    fn has_dependencies_like(&self, other: &Self) -> bool {
        let mut pairs = self.after.iter().zip(&other.after);
        self.after.len() == other.after.len()
            && pairs.all(|(ours, theirs)| ours == theirs || theirs.job == JobId::LAST)
    }

    /// For a job that calls a client's own code, returns the job without that code and its
    /// arguments, and a digest of what was removed.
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

    /// Estimates the encoded size, in bytes.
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
    /// Whether the user asked for the same task both times.
    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.template, &other.template);
        ours.body.is_like(&theirs.body)
            && (&ours.needs, ours.timeout) == (&theirs.needs, theirs.timeout)
            && (&self.kind, self.estimate, self.delay, &self.needed_by)
                == (&other.kind, other.estimate, other.delay, &other.needed_by)
    }
}
