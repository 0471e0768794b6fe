//! A workload as requests to a cluster.

use std::collections::BTreeMap;

use dunlin_protocol::GPUS;
use dunlin_protocol::api::{GraphTask, Submit};
use dunlin_protocol::units::{Size, Span};

use crate::stakes::jobs_at_stake;
use crate::{Arrival, Stake, Workload};

/// A job whose tasks sleep for their durations. It is to be submitted when its first task arrives.
#[derive(Debug)]
pub struct Submission {
    /// The places of its tasks in the workload.
    pub tasks: Vec<usize>,
    pub request: Submit,
}

impl Workload {
    /// In order. A job with a deadline is submitted whole, and each of its tasks is delayed until it
    /// arrives. Any other task is a job of its own, in a group that stands for the workload's job.
    pub fn submissions(&self) -> impl Iterator<Item = Submission> {
        let mut sizes = BTreeMap::<u32, u32>::new();
        self.0.iter().for_each(|task| *sizes.entry(task.job).or_default() += 1);
        sizes.retain(|_, size| *size > 1);
        let whole = jobs_at_stake(&self.0);
        self.0.iter().enumerate().filter_map(move |(place, task)| {
            let common = Submit {
                cwd: Some("/".into()),
                hidden: true,
                priority: task.priority,
                ..Submit::default()
            };
            if let Some(tasks) = whole.get(&task.job) {
                let stake = task.stake.as_deref().filter(|_| tasks[0] == place)?;
                return Some(Submission {
                    tasks: tasks.clone(),
                    request: self.graph(tasks, stake, common),
                });
            }
            let GraphTask { command, cpus, memory, gpus, kind, .. } = sleeper(task);
            let group = sizes.contains_key(&task.job).then(|| format!("replay-{}", task.job));
            Some(Submission {
                tasks: vec![place],
                request: Submit { command, cpus, memory, gpus, kind, group, ..common },
            })
        })
    }

    fn graph(
        &self,
        places: &[usize],
        &Stake { deadline, estimate }: &Stake,
        common: Submit,
    ) -> Submit {
        let task = |place: &usize| GraphTask {
            name: place.to_string(),
            delay: Some(Span(self.0[*place].at - self.0[places[0]].at)),
            ..sleeper(&self.0[*place])
        };
        Submit {
            tasks: places.iter().map(task).collect(),
            deadline: Some(Span(deadline.allowed)),
            value: deadline.value,
            sensitivity: Some(deadline.sensitivity),
            estimate: estimate.map(Span),
            ..common
        }
    }
}

fn sleeper(task: &Arrival) -> GraphTask {
    GraphTask {
        command: vec!["sleep".into(), format!("{:.6}", task.duration.as_secs_f64())],
        cpus: Some(task.needs.cpus()),
        memory: Some(Size(task.needs.memory)),
        gpus: Some(task.needs.amount_of(GPUS) as u32),
        kind: Some(task.kind.as_deref().unwrap_or("replay").to_owned()),
        ..GraphTask::default()
    }
}
