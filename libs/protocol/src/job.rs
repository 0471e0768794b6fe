//! A job as it is stored: a template, and the inputs that make tasks of it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::placeholder::Filling;
use crate::wire::digest;
use crate::{
    Body, Call, Function, Inputs, JobId, JobOptions, ObjectId, SentFile, TaskId, Template, Value,
};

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
    /// For each task of a sweep, the files that are sent to it alone. It is empty if there are none.
    #[serde(default)]
    pub own_files: Vec<Vec<SentFile>>,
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
    /// inherited variables, and for a sweep's task it adds the task's own files.
    pub fn template_to_run(&self, ordinal: u32) -> Arc<Template> {
        let mut template = Arc::clone(self.template_of(ordinal));
        if let Body::Command(shared) = &self.template.body
            && !self.graph.is_empty()
            && let Body::Command(own) = &mut Arc::make_mut(&mut template).body
        {
            own.inherited_env.clone_from(&shared.inherited_env);
        }
        if let Some(files) = self.own_files.get(ordinal as usize)
            && let Body::Command(own) = &mut Arc::make_mut(&mut template).body
        {
            own.send.extend_from_slice(files);
        }
        template
    }

    /// Whether all the tasks have one template to run, and so can share a batch.
    pub fn is_uniform(&self) -> bool {
        self.graph.is_empty() && self.own_files.is_empty()
    }

    /// The objects that were given with the job, perhaps with repeats.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let vertices = self.graph.iter().flat_map(|vertex| vertex.template.body.values());
        let own_files = self.own_files.iter().flatten().filter_map(|file| file.contents.as_ref());
        let shared = self.template.body.values();
        shared.chain(vertices).chain(own_files).chain(self.inputs.listed()).flat_map(Value::objects)
    }

    /// The tasks whose values or outputs this task takes. Their job may be [`JobId::OWN`].
    pub fn producers_of(&self, ordinal: u32) -> impl Iterator<Item = TaskId> {
        let files = match &self.template_of(ordinal).body {
            Body::Command(command) => &command.inputs[..],
            Body::Call(_) => &[],
        };
        let arguments = self.inputs.listed().get(ordinal as usize).into_iter();
        files.iter().map(|input| input.task).chain(arguments.flat_map(Value::results))
    }

    /// The ordinals that [`producers_of`](Self::producers_of) may give something for.
    pub fn possible_consumers(&self) -> Range<u32> {
        let is_of_calls = matches!(self.template.body, Body::Call(_));
        0..if is_of_calls || !self.graph.is_empty() { self.inputs.count() } else { 0 }
    }

    /// The jobs whose fetched files this job's tasks are given.
    pub fn inputs_from(&self) -> &[JobId] {
        match &self.template.body {
            Body::Command(command) => &command.inputs_from,
            Body::Call(_) => &[],
        }
    }

    /// Whether a task's value or outputs must be in the durable store before its result counts. If
    /// they need not, and their last copy is lost, the task runs again.
    pub fn stores_values(&self) -> bool {
        self.options.at_most_once || (self.graph.is_empty() && !self.options.transient)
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
        } else if self.inputs != other.inputs || !self.own_contents().eq(other.own_contents()) {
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

    fn own_contents(&self) -> impl Iterator<Item = (&str, &Option<Value>)> {
        self.own_files.iter().flatten().map(|file| (file.path.as_str(), &file.contents))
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
            own_files: Vec::new(),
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
        let own_files = self
            .own_contents()
            .map(|(path, contents)| 16 + path.len() + contents.as_ref().map_or(0, Value::bytes));
        64 + names
            + own_files.sum::<usize>()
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
