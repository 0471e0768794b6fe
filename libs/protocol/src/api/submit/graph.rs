//! Makes a job of a graph, whose tasks each have a name and a command, and wait for one another.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use super::GraphTask;
use super::own_files::OwnFiles;
use super::steps::Steps;
use super::sweep::Sweep;
use super::template::{TaskDefaults, Tasks};
use crate::api::checks::{check_command, check_name};
use crate::api::lists::too_many_in_graph;
use crate::units::{Size, Span};
use crate::{
    Body, Command, InputFiles, Inputs, JobId, TaskId, Template, Vertex, limits, placeholder,
};

/// How many tasks of a cycle an error names.
const CYCLE_SHOWN: usize = 20;

/// The tasks of a submitted graph, of which there is at least one.
pub(super) struct Graph {
    tasks: Vec<GraphTask>,
}

impl Graph {
    /// Returns `None` if there are no tasks, which means that the job is not a graph.
    pub fn new(tasks: Vec<GraphTask>) -> Option<Self> {
        (!tasks.is_empty()).then_some(Self { tasks })
    }

    /// `shared` has the folder, variables and files that the job gives to every task. Each task's
    /// input is its name. `sweep` is the job's own.
    pub fn into_tasks(
        mut self,
        mut shared: Command,
        sweep: Option<Sweep>,
        mut files: OwnFiles,
        defaults: &TaskDefaults,
    ) -> Result<Tasks, String> {
        let inherited_env = mem::take(&mut shared.inherited_env);
        if sweep.is_some() || self.tasks.iter().any(GraphTask::has_own_sweep) {
            let names = placeholder::names(shared.env.values().chain(&shared.fetch));
            let steps = Steps::new(&self.tasks, sweep.as_ref(), &names)?;
            self.tasks = steps.expand(&shared, defaults.kind.is_some())?;
            // Each task has these now, filled in.
            shared.env.clear();
            shared.fetch.clear();
        }
        self.check_size(&shared)?;
        let mut graph = self.vertices(&shared, &mut files, defaults)?;
        check_shapes(&graph)?;
        let parents = self.link(&mut graph)?;
        if let Some(cycle) = find_cycle(&graph, &parents) {
            return Err(self.describe_cycle(&cycle));
        }
        self.pass_outputs(&mut graph, &parents)?;

        // The job's own template is its first task's. The inherited variables are stored only
        // there, and not with each task.
        let mut template = Template::clone(&graph[0].template);
        if let Body::Command(first) = &mut template.body {
            first.inherited_env = inherited_env;
            check_command(first)?;
        }
        let kind = defaults.kind_of(&template.body);
        let inputs = Inputs::values(self.tasks.into_iter().map(|task| task.name.into()).collect());
        Ok(Tasks {
            sizes: None,
            template: Arc::new(template),
            inputs,
            graph,
            own_files: Vec::new(),
            kind,
        })
    }

    fn check_size(&self, shared: &Command) -> Result<(), String> {
        let count = self.tasks.len();
        if count > limits::GRAPH_TASKS {
            return Err(too_many_in_graph());
        }
        if shared.bytes() * count > limits::SUBMISSION_BYTES {
            return Err(format!(
                "each task of a graph is stored with the folder, variables and files that they all \
                 share, and for {count} tasks those exceed {}; share less, or split the graph",
                Size(limits::SUBMISSION_BYTES as u64)
            ));
        }
        Ok(())
    }

    /// Makes a vertex for each task, with no edges yet.
    fn vertices(
        &mut self,
        shared: &Command,
        files: &mut OwnFiles,
        defaults: &TaskDefaults,
    ) -> Result<Vec<Vertex>, String> {
        let mut vertices = Vec::with_capacity(self.tasks.len());
        for (number, task) in (1..).zip(&mut self.tasks) {
            check_name("name", &task.name).map_err(|cause| format!("task {number}: {cause}"))?;
            let vertex = take_vertex(task, shared, files, defaults);
            vertices.push(vertex.map_err(|cause| format!("the task `{}`: {cause}", task.name))?);
        }
        Ok(vertices)
    }

    /// Fills in each vertex's `needed_by`. Returns, for each task, the tasks that it waits for.
    fn link(&self, graph: &mut [Vertex]) -> Result<Vec<BTreeSet<usize>>, String> {
        let mut ordinals = HashMap::with_capacity(self.tasks.len());
        for (ordinal, task) in self.tasks.iter().enumerate() {
            if ordinals.insert(&task.name, ordinal).is_some() {
                return Err(format!("two tasks are named `{}`", task.name));
            }
        }
        let mut all_parents = Vec::with_capacity(self.tasks.len());
        for (child, task) in (0..).zip(&self.tasks) {
            let mut parents = BTreeSet::new();
            for name in &task.after {
                let Some(&parent) = ordinals.get(name) else {
                    return Err(format!(
                        "the task `{}` is after `{name}`, and there is no such task",
                        task.name
                    ));
                };
                if parents.insert(parent) {
                    graph[parent].needed_by.push(child);
                }
            }
            all_parents.push(parents);
        }
        Ok(all_parents)
    }

    /// Has each task take the outputs of the tasks that it waits for.
    fn pass_outputs(
        &self,
        graph: &mut [Vertex],
        parents: &[BTreeSet<usize>],
    ) -> Result<(), String> {
        for ((vertex, task), parents) in graph.iter_mut().zip(&self.tasks).zip(parents) {
            let Body::Command(command) = &mut Arc::make_mut(&mut vertex.template).body else {
                continue;
            };
            for &parent in parents.iter().filter(|parent| !self.tasks[**parent].outputs.is_empty())
            {
                command.inputs.push(InputFiles {
                    task: TaskId { job: JobId::OWN, ordinal: parent as u32 },
                    name: self.tasks[parent].name.clone(),
                    archive: None,
                });
            }
            if command.bytes() > limits::TASK_BYTES {
                return Err(format!(
                    "the task `{}` takes the outputs of too many tasks; merge them in stages",
                    task.name
                ));
            }
        }
        Ok(())
    }

    fn describe_cycle(&self, cycle: &[usize]) -> String {
        let shown = cycle.iter().take(CYCLE_SHOWN);
        let names: Vec<_> = shown.map(|task| format!("`{}`", self.tasks[*task].name)).collect();
        format!("the tasks wait for each other in a cycle: {}", names.join(" after "))
    }
}

/// Moves the command and the kind out of `task`, and into a vertex.
fn take_vertex(
    task: &mut GraphTask,
    shared: &Command,
    files: &mut OwnFiles,
    defaults: &TaskDefaults,
) -> Result<Vertex, String> {
    let mut command = Command { argv: mem::take(&mut task.command), ..shared.clone() };
    command.image = task.image.take().or(command.image);
    command.env.append(&mut task.env);
    command.fetch.append(&mut task.fetch);
    command.outputs.clone_from(&task.outputs);
    check_command(&command)?;
    files.add_to(&mut command, mem::take(&mut task.send).into_iter())?;
    let template = defaults.template(Body::Command(command), task)?;
    let kind = task.kind.take().unwrap_or_else(|| defaults.kind_of(&template.body));
    check_name("kind", &kind)?;
    Ok(Vertex {
        template,
        kind,
        estimate: task.estimate.map(Span::capped),
        delay: task.delay.map(Span::capped).unwrap_or_default(),
        needed_by: Vec::new(),
    })
}

/// Checks how many different sets of resources the tasks ask for.
fn check_shapes(graph: &[Vertex]) -> Result<(), String> {
    let shapes: BTreeSet<_> = graph.iter().map(|vertex| &vertex.template.needs).collect();
    if shapes.len() > limits::GRAPH_SHAPES {
        return Err(format!(
            "a graph's tasks may have at most {} different needs; round the amounts that they ask for",
            limits::GRAPH_SHAPES
        ));
    }
    Ok(())
}

/// Finds tasks that each wait for the next. The list begins and ends with the same task.
fn find_cycle(graph: &[Vertex], parents: &[BTreeSet<usize>]) -> Option<Vec<usize>> {
    // First set aside every task that could run, as a topological sort would.
    let mut unmet: Vec<_> = parents.iter().map(BTreeSet::len).collect();
    let mut ready: Vec<_> = (0..graph.len()).filter(|task| unmet[*task] == 0).collect();
    while let Some(task) = ready.pop() {
        for child in graph[task].needed_by.iter().map(|child| *child as usize) {
            unmet[child] -= 1;
            if unmet[child] == 0 {
                ready.push(child);
            }
        }
    }
    // Each remaining task waits for another remaining task, so a walk from child to parent must
    // reach some task twice.
    let mut path = vec![unmet.iter().position(|count| *count > 0)?];
    let mut seen = HashMap::new();
    loop {
        let last = path[path.len() - 1];
        if let Some(start) = seen.insert(last, path.len() - 1) {
            return Some(path.split_off(start));
        }
        path.push(*parents[last].iter().find(|parent| unmet[**parent] > 0)?);
    }
}
