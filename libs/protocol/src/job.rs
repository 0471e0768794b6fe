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
    #[serde(default)]
    pub sizes: Option<Box<Sizes>>,
    /// For a job that resumes another: a digest of each input that had succeeded before it.
    #[serde(default)]
    pub done_before: Vec<u64>,
}

/// The templates of a sweep whose tasks need different resources. They differ in nothing else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub templates: Vec<Arc<Template>>,
    /// For each task, the position of its template.
    pub of_task: Vec<u16>,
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
    /// A job whose tasks all have one template, and that refers to no other job.
    pub fn uniform(template: Arc<Template>, inputs: Inputs, options: JobOptions) -> Self {
        Self {
            template,
            inputs,
            graph: Vec::new(),
            after: Vec::new(),
            key: None,
            retry_of: None,
            options,
            own_files: Vec::new(),
            sizes: None,
            done_before: Vec::new(),
        }
    }

    pub fn owner(&self) -> &str {
        &self.template.owner
    }

    /// What its name stands for in its owner's requests, if it has one.
    pub fn alias(&self) -> Option<JobId> {
        Some(JobId::of_name(self.options.name.as_ref()?).of_owner(self.owner()))
    }

    pub fn template_of(&self, ordinal: u32) -> &Arc<Template> {
        match &self.sizes {
            Some(sizes) => &sizes.templates[usize::from(sizes.of_task[ordinal as usize])],
            None => self.graph.get(ordinal as usize).map_or(&self.template, |it| &it.template),
        }
    }

    /// Whether the tasks may differ in the resources that they need.
    pub fn has_own_needs(&self) -> bool {
        !self.graph.is_empty() || self.sizes.is_some()
    }

    /// A job of only these tasks, whose ordinals must rise. They keep their indices. Of a graph it has
    /// no vertices, and the caller must add those.
    pub fn select(&self, ordinals: impl Iterator<Item = u32> + Clone) -> Self {
        let own_files = ordinals.clone().map_while(|it| self.own_files.get(it as usize)).cloned();
        let sizes = self.sizes.as_ref().map(|sizes| Sizes {
            templates: sizes.templates.clone(),
            of_task: ordinals.clone().map(|it| sizes.of_task[it as usize]).collect(),
        });
        let inputs = self.inputs.select(ordinals);
        Self {
            after: self.after.clone(),
            key: self.key.clone(),
            own_files: own_files.collect(),
            sizes: sizes.map(Box::new),
            ..Self::uniform(Arc::clone(&self.template), inputs, self.options.clone())
        }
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
        !self.has_own_needs() && self.own_files.is_empty()
    }

    /// Every template that the job has.
    pub fn templates_mut(&mut self) -> impl Iterator<Item = &mut Template> {
        let of_vertices = self.graph.iter_mut().map(|vertex| &mut vertex.template);
        let of_sizes = self.sizes.iter_mut().flat_map(|sizes| &mut sizes.templates);
        of_vertices.chain(of_sizes).chain([&mut self.template]).map(Arc::make_mut)
    }

    /// The objects that were given with the job, perhaps with repeats.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.values().flat_map(Value::objects)
    }

    /// The files, code and inputs that were given with the job.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let vertices = self.graph.iter().flat_map(|vertex| vertex.template.body.values());
        let own_files = self.own_files.iter().flatten().filter_map(|file| file.contents.as_ref());
        let shared = self.template.body.values();
        shared.chain(vertices).chain(own_files).chain(self.inputs.listed())
    }

    /// The tasks whose values or outputs this task takes. Their job may be [`JobId::OWN`].
    pub fn producers_of(&self, ordinal: u32) -> impl Iterator<Item = TaskId> {
        let files = match &self.template_of(ordinal).body {
            Body::Command(command) => &command.inputs[..],
            Body::Call(_) => &[],
        };
        let arguments = self.inputs.listed().get(ordinal as usize).into_iter();
        files
            .iter()
            .filter(|input| input.archive.is_none())
            .map(|input| input.task)
            .chain(arguments.flat_map(Value::results))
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

    /// For a job of calls, their kind without the size of any chunks.
    pub fn function(&self) -> Option<&str> {
        let kind = &self.options.kind;
        let chunked = kind.rsplit_once('*').filter(|(_, size)| size.parse::<u64>().is_ok());
        matches!(self.template.body, Body::Call(_))
            .then(|| chunked.map_or(&kind[..], |(kind, _)| kind))
    }

    /// Whether `name` is the job's [function](Self::function), or the part of that after a dot.
    pub fn calls(&self, name: &str) -> bool {
        let module = self.function().and_then(|function| function.strip_suffix(name));
        module.is_some_and(|module| module.is_empty() || module.ends_with('.'))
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
        if ours.owner != theirs.owner {
            Some("owner")
        } else if !ours.body.is_like(&theirs.body) {
            Some("command, function, variables, files or folder")
        } else if self.inputs != other.inputs || !self.own_contents().eq(other.own_contents()) {
            Some("inputs")
        } else if !self.has_graph_like(other) {
            Some("tasks")
        } else if (&ours.needs, ours.nodes()) != (&theirs.needs, theirs.nodes())
            || !self.has_sizes_like(other)
        {
            Some("resources")
        } else if (ours.timeout, ours.grace, ours.priority)
            != (theirs.timeout, theirs.grace, theirs.priority)
        {
            Some("timeout, grace or priority")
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

    fn has_sizes_like(&self, other: &Self) -> bool {
        let is_alike = |it| self.template_of(it).needs == other.template_of(it).needs;
        (self.sizes.is_none() && other.sizes.is_none()) || (0..self.inputs.count()).all(is_alike)
    }

    fn has_graph_like(&self, other: &Self) -> bool {
        self.graph.len() == other.graph.len()
            && self.graph.iter().zip(&other.graph).all(|(ours, theirs)| ours.is_like(theirs))
    }

    /// A name or a `last` in `other` matches any job. It cannot be looked up again, because by now the latest
    /// job may be this one.
    fn has_dependencies_like(&self, other: &Self) -> bool {
        let mut pairs = self.after.iter().zip(&other.after);
        self.after.len() == other.after.len()
            && pairs.all(|(ours, theirs)| ours == theirs || theirs.job.is_alias())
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
            owner: self.template.owner.clone(),
            ..*self.template
        };
        let inputs = Inputs::range(0, self.inputs.count());
        let stripped = Self {
            after: self.after.clone(),
            key: self.key.clone(),
            retry_of: self.retry_of,
            ..Self::uniform(Arc::new(template), inputs, self.options.clone())
        };
        Some((stripped, digest(&(pool.fingerprint(), code, &self.inputs))))
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let JobOptions { kind, group, affinity, name, .. } = &self.options;
        let names: usize = [kind, group]
            .into_iter()
            .chain(affinity)
            .chain(name)
            .chain(&self.key)
            .map(String::len)
            .sum();
        let vertices = self
            .graph
            .iter()
            .map(|vertex| vertex.template.bytes() + vertex.kind.len() + 5 * vertex.needed_by.len());
        let own_files = self
            .own_contents()
            .map(|(path, contents)| 16 + path.len() + contents.as_ref().map_or(0, Value::bytes));
        let sizes = self.sizes.as_ref().map_or(0, |sizes| {
            3 * sizes.of_task.len() + sizes.templates.iter().map(|it| it.bytes()).sum::<usize>()
        });
        64 + names
            + sizes
            + 9 * self.done_before.len()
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
            && (&ours.needs, ours.nodes(), ours.timeout)
                == (&theirs.needs, theirs.nodes(), theirs.timeout)
            && (&self.kind, self.estimate, self.delay, &self.needed_by)
                == (&other.kind, other.estimate, other.delay, &other.needed_by)
    }
}
