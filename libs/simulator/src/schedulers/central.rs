//! The ideal that a decentralised scheduler is measured against: one queue, with perfect knowledge
//! of every node. Each task costs one message, which is the one that starts it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_protocol::{Resources, Time};
use dunlin_workload::Arrival;

use super::measurements::Measurements;
use crate::agenda::Agenda;
use crate::cluster::Cluster;

/// Tasks are named by their index in the workload, and nodes by theirs in the cluster.
enum CentralEvent {
    Arrival { task: usize },
    Exit { task: usize, node: usize },
}

pub(super) fn run(cluster: &Cluster, tasks: &[Arrival]) -> Measurements {
    let mut queue = FairQueue::new(tasks);
    let mut nodes = FreeRoom::new(&cluster.nodes);
    let mut measurements = Measurements::new(tasks.len());
    let mut agenda = Agenda::new();
    agenda.at(Time::ZERO, CentralEvent::Arrival { task: 0 });

    while let Some(event) = agenda.advance() {
        match event {
            CentralEvent::Arrival { task } => {
                queue.on_arrival(task);
                if let Some(next) = tasks.get(task + 1) {
                    agenda.at(Time::ZERO + next.at, CentralEvent::Arrival { task: task + 1 });
                }
            }
            CentralEvent::Exit { task, node } => {
                queue.on_exit(task);
                nodes.update(node, |free| *free += &tasks[task].needs);
            }
        }
        // No task overtakes the first in the queue, so large tasks do not starve.
        while let Some(task) = queue.first()
            && let Some(node) = nodes.best_fit(&tasks[task].needs)
        {
            let Arrival { at, duration, needs, .. } = &tasks[task];
            nodes.update(node, |free| *free -= needs);
            queue.on_start(task);
            let start = agenda.now() + cluster.store_time + cluster.delay + cluster.spawn_time;
            measurements.waits[task] = Some(start - (Time::ZERO + *at));
            measurements.counters.messages += 1;
            agenda.at(start + *duration, CentralEvent::Exit { task, node });
        }
    }
    measurements
}

/// The waiting tasks. Each job's tasks start in order of arrival, and jobs are ordered by their
/// rank.
struct FairQueue<'a> {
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
    fn new(tasks: &'a [Arrival]) -> Self {
        Self { tasks, jobs: BTreeMap::new(), ranks: BTreeSet::new() }
    }

    fn first(&self) -> Option<usize> {
        self.ranks.first().map(|rank| rank.task)
    }

    fn on_arrival(&mut self, task: usize) {
        self.update_job_of(task, |job| job.waiting.push_back(task));
    }

    fn on_start(&mut self, task: usize) {
        let millicpus = self.tasks[task].needs.millicpus;
        self.update_job_of(task, |job| {
            job.running_millicpus += millicpus;
            job.waiting.pop_front();
        });
    }

    fn on_exit(&mut self, task: usize) {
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

/// What is free on each node, with an index for finding the tightest fit.
struct FreeRoom {
    by_node: Vec<Resources>,
    by_cpus: BTreeSet<FreeCpus>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FreeCpus {
    millicpus: u64,
    node: usize,
}

impl FreeRoom {
    fn new(capacities: &[Resources]) -> Self {
        let nodes = capacities.iter().enumerate();
        let by_cpus = nodes.map(|(node, free)| FreeCpus { millicpus: free.millicpus, node });
        Self { by_node: capacities.to_vec(), by_cpus: by_cpus.collect() }
    }

    /// The node with the fewest free CPUs among those that have room for `needs`.
    fn best_fit(&self, needs: &Resources) -> Option<usize> {
        let with_enough_cpus =
            self.by_cpus.range(FreeCpus { millicpus: needs.millicpus, node: 0 }..);
        with_enough_cpus.map(|free| free.node).find(|node| needs.fits_in(&self.by_node[*node]))
    }

    fn update(&mut self, node: usize, update: impl FnOnce(&mut Resources)) {
        let free = &mut self.by_node[node];
        self.by_cpus.remove(&FreeCpus { millicpus: free.millicpus, node });
        update(free);
        self.by_cpus.insert(FreeCpus { millicpus: free.millicpus, node });
    }
}
