//! The central scheduler's queue. Tasks are named by their index in the workload.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_workload::Arrival;

/// The waiting tasks. Each job's tasks start in order of arrival, and jobs are ordered by their
/// rank.
pub(super) struct FairQueue<'a> {
    tasks: &'a [Arrival],
    jobs: BTreeMap<u32, QueuedJob>,
    /// The rank of each job that has a waiting task.
    ranks: BTreeSet<Rank>,
}

#[derive(Default)]
struct QueuedJob {
    running_millicpus: u64,
    waiting: VecDeque<usize>,
}

/// The highest priority goes first, then the job with the fewest CPUs in use, then the oldest task.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    running_millicpus: u64,
    task: usize,
}

impl<'a> FairQueue<'a> {
    pub fn new(tasks: &'a [Arrival]) -> Self {
        Self { tasks, jobs: BTreeMap::new(), ranks: BTreeSet::new() }
    }

    /// The first waiting task of each job.
    pub fn firsts(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().map(|rank| rank.task)
    }

    pub fn on_arrival(&mut self, task: usize) {
        self.update_job_of(task, |job| job.waiting.push_back(task));
    }

    pub fn on_start(&mut self, task: usize) {
        let millicpus = self.tasks[task].needs.millicpus;
        self.update_job_of(task, |job| {
            job.running_millicpus += millicpus;
            job.waiting.pop_front();
        });
    }

    pub fn on_exit(&mut self, task: usize) {
        let millicpus = self.tasks[task].needs.millicpus;
        self.update_job_of(task, |job| job.running_millicpus -= millicpus);
    }

    fn update_job_of(&mut self, task: usize, update: impl FnOnce(&mut QueuedJob)) {
        let id = self.tasks[task].job;
        let job = self.jobs.entry(id).or_default();
        if let Some(rank) = job.rank(self.tasks) {
            self.ranks.remove(&rank);
        }
        update(job);
        if let Some(rank) = job.rank(self.tasks) {
            self.ranks.insert(rank);
        } else if job.running_millicpus == 0 {
            self.jobs.remove(&id);
        }
    }
}

impl QueuedJob {
    fn rank(&self, tasks: &[Arrival]) -> Option<Rank> {
        let task = *self.waiting.front()?;
        let priority = Reverse(tasks[task].priority);
        Some(Rank { priority, running_millicpus: self.running_millicpus, task })
    }
}
