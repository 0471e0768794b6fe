//! Turning a workload's tasks into the requests that submit them to a cluster.

use std::collections::BTreeMap;

use dunlin_protocol::GPUS;
use dunlin_protocol::api::{GraphTask, Submit};
use dunlin_protocol::units::{Size, Span};

use crate::arrival::{Arrival, DeadlineSpec};
use crate::deadlines::jobs_with_deadlines;
use crate::workflow::{Step, Workflow};

/// A job whose tasks sleep for their durations. It is to be submitted when its first task arrives.
#[derive(Debug)]
pub struct Submission {
    /// The indices of its tasks in the workload.
    pub tasks: Vec<usize>,
    pub request: Submit,
}

pub(crate) fn of(tasks: &[Arrival]) -> impl Iterator<Item = Submission> {
    let mut job_sizes = BTreeMap::<u32, u32>::new();
    for task in tasks {
        *job_sizes.entry(task.job).or_default() += 1;
    }
    // A job of one task needs no group.
    job_sizes.retain(|_, size| *size > 1);
    let with_deadlines = jobs_with_deadlines(tasks);

    tasks.iter().enumerate().filter_map(move |(index, task)| match with_deadlines.get(&task.job) {
        Some(indices) if indices[0] == index => {
            Some(Submission { tasks: indices.clone(), request: whole_job(tasks, indices) })
        }
        // This task was submitted with the first of its job.
        Some(_) => None,
        None => {
            let group = job_sizes.contains_key(&task.job).then(|| format!("replay-{}", task.job));
            Some(Submission { tasks: vec![index], request: single_task(task, group) })
        }
    })
}

/// A workflow, as a graph in which each task writes its outputs as one file while it sleeps.
pub(crate) fn graph(tasks: &[Arrival], workflow: &Workflow) -> Submission {
    let graph_task = |(index, (task, step)): (usize, (&Arrival, &Step))| {
        let mut graph_task = GraphTask {
            name: index.to_string(),
            after: step.parents.iter().map(usize::to_string).collect(),
            ..sleeping_task(task)
        };
        if step.output_bytes > 0 {
            let file = format!("{index}.out");
            let sleep = graph_task.command.join(" ");
            let script =
                format!("{sleep} & head -c {} /dev/zero > {file} && wait", step.output_bytes);
            graph_task.command = vec!["sh".into(), "-c".into(), script];
            graph_task.outputs = vec![file];
        }
        graph_task
    };
    let graph = tasks.iter().zip(workflow.steps()).enumerate().map(graph_task).collect();
    let request = Submit { tasks: graph, cwd: None, ..common_options(&tasks[0]) };
    Submission { tasks: (0..tasks.len()).collect(), request }
}

fn single_task(task: &Arrival, group: Option<String>) -> Submit {
    let GraphTask { command, cpus, memory, gpus, kind, .. } = sleeping_task(task);
    Submit {
        command,
        cpus: cpus.map(Into::into),
        memory: memory.map(Into::into),
        gpus,
        kind,
        group,
        ..common_options(task)
    }
}

/// A job with a deadline, as a graph in which each task is delayed until its time of arrival.
fn whole_job(tasks: &[Arrival], indices: &[usize]) -> Submit {
    let first = &tasks[indices[0]];
    let &DeadlineSpec { deadline, estimate } =
        first.deadline_spec.as_deref().expect("the job has a deadline");
    let delayed_task = |&index: &usize| GraphTask {
        name: index.to_string(),
        delay: Some(Span(tasks[index].at - first.at)),
        ..sleeping_task(&tasks[index])
    };
    Submit {
        tasks: indices.iter().map(delayed_task).collect(),
        deadline: Some(Span(deadline.allowed)),
        value: deadline.value,
        sensitivity: Some(deadline.sensitivity),
        estimate: estimate.map(Span),
        ..common_options(first)
    }
}

fn common_options(task: &Arrival) -> Submit {
    Submit { cwd: Some("/".into()), hidden: true, priority: task.priority, ..Submit::default() }
}

fn sleeping_task(task: &Arrival) -> GraphTask {
    GraphTask {
        command: vec!["sleep".into(), format!("{:.6}", task.duration.as_secs_f64())],
        cpus: Some(task.needs.cpus()),
        memory: Some(Size(task.needs.memory)),
        gpus: Some(task.needs.amount_of(GPUS) as u32),
        kind: Some(task.kind.as_deref().unwrap_or("replay").to_owned()),
        ..GraphTask::default()
    }
}
