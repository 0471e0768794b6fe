//! Makes a task's template from the job's options and, in a graph, the task's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::GraphTask;
use super::files::check_files;
use crate::api::checks::{check_cpus, check_memory, check_name, check_resource_name};
use crate::units::{Size, Span};
use crate::{
    Body, Call, Command, Function, GPUS, Inputs, Resources, SentFile, Sizes, Template, Vertex,
    limits,
};

/// A job's checked tasks. All but the last field are as in [`JobSpec`](crate::JobSpec).
pub(super) struct Tasks {
    pub template: Arc<Template>,
    pub inputs: Inputs,
    pub graph: Vec<Vertex>,
    pub own_files: Vec<Vec<SentFile>>,
    pub sizes: Option<Box<Sizes>>,
    /// The kind of the job as a whole.
    pub kind: String,
}

/// The options of a submission that apply to each task, unless a graph's task has its own.
pub(super) struct TaskDefaults<'a> {
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    pub resource: &'a BTreeMap<String, u32>,
    pub require: &'a BTreeMap<String, String>,
    pub timeout: Option<Span>,
    pub grace: Option<Span>,
    pub nodes: Option<u32>,
    pub priority: i32,
    pub kind: Option<&'a str>,
}

impl TaskDefaults<'_> {
    /// Makes the tasks of a job that is not a graph. They differ only in their inputs.
    pub fn uniform_tasks(&self, body: Body, inputs: Inputs) -> Result<Tasks, String> {
        let template = self.template(body, &GraphTask::default())?;
        let kind = self.kind_of(&template.body);
        Ok(Tasks { template, inputs, graph: Vec::new(), own_files: Vec::new(), sizes: None, kind })
    }

    /// Makes one task's template. The options in `own` override the job's.
    pub fn template(&self, body: Body, own: &GraphTask) -> Result<Arc<Template>, String> {
        let timeout = own.timeout.or(self.timeout).map(|span| span.0);
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err("`timeout` is zero; leave it out to let tasks run for any time".into());
        }
        if let Body::Command(command) = &body {
            check_files(command)?;
        }
        let grace = self.grace.map(|span| span.0);
        if grace > Some(limits::GRACE) {
            return Err(format!("`grace` may be at most {}", Span(limits::GRACE)));
        }
        let further_nodes = further_nodes(own.nodes.or(self.nodes).unwrap_or(1), &body)?;
        let plain = Template::new(body, self.needs(own)?);
        Ok(Arc::new(Template { timeout, grace, further_nodes, priority: self.priority, ..plain }))
    }

    /// The kind that the job gives, or else the name of the program or function in `body`.
    pub fn kind_of(&self, body: &Body) -> String {
        if let Some(kind) = self.kind {
            return kind.to_owned();
        }
        let name = match body {
            Body::Command(command) => &command.argv[0],
            Body::Call(Call { function: Function::Named(name), .. }) => name,
            Body::Call(_) => "call",
        };
        name[..name.floor_char_boundary(limits::NAME_BYTES)].to_owned()
    }

    fn needs(&self, own: &GraphTask) -> Result<Resources, String> {
        let cpus = check_cpus("cpus", own.cpus.or(self.cpus).unwrap_or(1.0))?;
        let memory = check_memory("memory", own.memory.or(self.memory).unwrap_or(Size(0)))?;
        let named =
            self.resource.len() + own.resource.len() + self.require.len() + own.require.len();
        if named > limits::NAMED_RESOURCES {
            let limit = limits::NAMED_RESOURCES;
            return Err(format!("a task may name at most {limit} resources and labels"));
        }

        let mut needs = Resources::new(cpus, memory);
        for (name, amount) in self.resource.iter().chain(&own.resource) {
            needs = needs.with(check_resource_name(name)?, (*amount).into());
        }
        let inherited = self.require.iter().filter(|(key, _)| !own.require.contains_key(*key));
        for (key, value) in inherited.chain(&own.require) {
            check_name("require", value)?;
            needs = needs.requiring(check_resource_name(key)?, value);
        }
        if let Some(gpus) = own.gpus.or(self.gpus) {
            needs = needs.with(GPUS, gpus.into());
        }
        Ok(needs)
    }
}

fn further_nodes(nodes: u32, body: &Body) -> Result<u16, String> {
    if !(1..=limits::NODES_PER_TASK.into()).contains(&nodes) {
        return Err(format!(
            "`nodes` is {nodes}; give a number from 1 to {}",
            limits::NODES_PER_TASK
        ));
    }
    match body {
        Body::Call(_) if nodes > 1 => Err("only a command can have several `nodes`".into()),
        Body::Command(Command { image: Some(_), .. }) if nodes > 1 => Err(
            "a task on several `nodes` cannot have an `image`; have mpirun start the containers"
                .into(),
        ),
        _ => Ok((nodes - 1) as u16),
    }
}
