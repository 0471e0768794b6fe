//! The ideal that a decentralised scheduler gives up: one queue, and perfect knowledge of every
//! node. It pays for one message, the one that starts the task.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_protocol::{Resources, Time};
use dunlin_workload::Arrival;

use crate::agenda::Agenda;
use crate::{Cluster, Run};

enum Happening {
    Arrival(usize),
    Exit { task: usize, node: usize },
}

/// By priority, then by the job that has least running, then by age. The first is never passed
/// over, so large tasks do not starve.
#[derive(Default)]
struct Queue {
    order: BTreeSet<(Reverse<i32>, u64, usize)>,
    /// Each job's thousandths of a CPU in use, and its waiting tasks.
    jobs: BTreeMap<u32, (u64, VecDeque<usize>)>,
}

struct Nodes {
    free: Vec<Resources>,
    by_free_cpus: BTreeSet<(u64, usize)>,
}

pub(crate) fn run(cluster: &Cluster, tasks: &[Arrival]) -> Run {
    let by_free_cpus =
        cluster.nodes.iter().enumerate().map(|(node, free)| (free.millicpus, node)).collect();
    let (mut nodes, mut queue) =
        (Nodes { free: cluster.nodes.clone(), by_free_cpus }, Queue::default());
    let mut run = Run { waits: vec![None; tasks.len()], ..Run::default() };
    let mut agenda = Agenda::new();
    agenda.at(Time::ZERO, Happening::Arrival(0));

    while let Some(happening) = agenda.advance() {
        match happening {
            Happening::Arrival(task) => {
                queue.change(tasks, tasks[task].job, |_, waiting| waiting.push_back(task));
                if let Some(next) = tasks.get(task + 1) {
                    agenda.at(Time::ZERO + next.at, Happening::Arrival(task + 1));
                }
            }
            Happening::Exit { task, node } => {
                queue.change(tasks, tasks[task].job, |usage, _| {
                    *usage -= tasks[task].needs.millicpus
                });
                nodes.change(node, |free| *free += &tasks[task].needs);
            }
        }
        while let Some(&(.., task)) = queue.order.first()
            && let Some(node) = nodes.best_fit(&tasks[task].needs)
        {
            let Arrival { at, duration, needs, job, .. } = &tasks[task];
            nodes.change(node, |free| *free -= needs);
            queue.change(tasks, *job, |usage, waiting| {
                *usage += needs.millicpus;
                waiting.pop_front();
            });
            let start = agenda.now() + cluster.store_time + cluster.delay + cluster.spawn_time;
            run.waits[task] = Some(start - (Time::ZERO + *at));
            run.counters.messages += 1;
            agenda.at(start + *duration, Happening::Exit { task, node });
        }
    }
    run
}

impl Queue {
    fn change(
        &mut self,
        tasks: &[Arrival],
        job: u32,
        change: impl FnOnce(&mut u64, &mut VecDeque<usize>),
    ) {
        let (usage, waiting) = self.jobs.entry(job).or_default();
        let place = |usage: u64, task: &usize| (Reverse(tasks[*task].priority), usage, *task);
        if let Some(first) = waiting.front() {
            self.order.remove(&place(*usage, first));
        }
        change(usage, waiting);
        self.order.extend(waiting.front().map(|first| place(*usage, first)));
        if *usage == 0 && waiting.is_empty() {
            self.jobs.remove(&job);
        }
    }
}

impl Nodes {
    fn best_fit(&self, needs: &Resources) -> Option<usize> {
        let roomy_enough = self.by_free_cpus.range((needs.millicpus, 0)..).map(|(_, node)| *node);
        roomy_enough.into_iter().find(|node| needs.fits_in(&self.free[*node]))
    }

    fn change(&mut self, node: usize, change: impl FnOnce(&mut Resources)) {
        self.by_free_cpus.remove(&(self.free[node].millicpus, node));
        change(&mut self.free[node]);
        self.by_free_cpus.insert((self.free[node].millicpus, node));
    }
}
