//! Sparrow (Ousterhout et al., SOSP 2013), and the two simpler designs that its paper builds on.
//! Each sends a few probes a task, and nodes serve their queues in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use dunlin_policy::Random;
use dunlin_protocol::{Resources, Time};
use dunlin_workload::Arrival;
use rand::seq::IndexedRandom;

use crate::agenda::Agenda;
use crate::{Cluster, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// Each task goes to the least loaded of its own nodes.
    PerTask,
    /// Tasks that arrive together share their probes, and go to the least loaded.
    Batch,
    /// Each probe waits in a queue, and at the front asks for any task of its batch. This is
    /// Sparrow.
    LateBinding,
}

/// What waits in a node's queue.
#[derive(Clone, Copy)]
enum Queued {
    Task(usize),
    /// For the batch that begins with this task.
    Reservation(usize),
}

enum Happening {
    /// Of the batch that begins with this task.
    Arrival(usize),
    /// Probes have reached these nodes.
    Probed(Range<usize>, Vec<usize>),
    Enqueue(usize, Queued),
    /// A node's request for a task of a batch has reached the scheduler.
    Fetch(usize, usize),
    /// A node is done with the room for a task like this one.
    Release(usize, usize),
}

struct Worker {
    free: Resources,
    /// Thousandths of a CPU, running or queued.
    load: u64,
    queue: VecDeque<Queued>,
}

struct World<'a> {
    cluster: &'a Cluster,
    tasks: &'a [Arrival],
    sampling: Sampling,
    agenda: Agenda<Happening>,
    random: Random,
    workers: Vec<Worker>,
    /// The nodes that could ever fit each size of task.
    able: BTreeMap<&'a Resources, Vec<usize>>,
    /// Each batch's tasks that no node has asked for yet.
    unbound: BTreeMap<usize, Range<usize>>,
    run: Run,
}

pub(crate) fn run(cluster: &Cluster, tasks: &[Arrival], sampling: Sampling) -> Run {
    let workers = cluster.nodes.iter().map(|capacity| Worker {
        free: capacity.clone(),
        load: 0,
        queue: VecDeque::new(),
    });
    let mut world = World {
        cluster,
        tasks,
        sampling,
        agenda: Agenda::new(),
        random: cluster.seed.stream("sparrow"),
        workers: workers.collect(),
        able: BTreeMap::new(),
        unbound: BTreeMap::new(),
        run: Run { waits: vec![None; tasks.len()], ..Run::default() },
    };
    world.agenda.at(Time::ZERO, Happening::Arrival(0));
    while let Some(happening) = world.agenda.advance() {
        match happening {
            Happening::Arrival(first) => world.probe(first),
            Happening::Probed(batch, nodes) => world.assign(batch, nodes),
            Happening::Enqueue(node, queued @ (Queued::Task(task) | Queued::Reservation(task))) => {
                world.workers[node].load += tasks[task].needs.millicpus;
                world.workers[node].queue.push_back(queued);
                world.serve(node);
            }
            Happening::Fetch(node, batch) => world.bind(node, batch),
            Happening::Release(node, task) => {
                world.workers[node].load -= tasks[task].needs.millicpus;
                world.workers[node].free += &tasks[task].needs;
                world.serve(node);
            }
        }
    }
    world.run
}

impl World<'_> {
    fn probe(&mut self, first: usize) {
        let head = &self.tasks[first];
        let is_alike =
            |task: &&Arrival| (task.job, task.at, &task.needs) == (head.job, head.at, &head.needs);
        let batch = first..first + self.tasks[first..].iter().take_while(is_alike).count();
        if let Some(next) = self.tasks.get(batch.end) {
            self.agenda.at(Time::ZERO + next.at, Happening::Arrival(batch.end));
        }

        let nodes = &self.cluster.nodes;
        let able = self.able.entry(&head.needs).or_insert_with(|| {
            (0..nodes.len()).filter(|node| head.needs.fits_in(&nodes[*node])).collect()
        });
        let count = self.cluster.probes_per_task * batch.len();
        let chosen: Vec<usize> = able.sample(&mut self.random, count).copied().collect();
        let probed: Vec<usize> = chosen.into_iter().cycle().take(count).collect();
        self.run.counters.messages += count as u64;

        let delay = self.cluster.store_time + self.cluster.delay;
        if self.sampling == Sampling::LateBinding {
            probed.into_iter().for_each(|node| {
                self.agenda.after(delay, Happening::Enqueue(node, Queued::Reservation(first)))
            });
            self.unbound.insert(first, batch);
        } else {
            self.agenda.after(delay, Happening::Probed(batch, probed));
        }
    }

    fn assign(&mut self, batch: Range<usize>, mut probed: Vec<usize>) {
        self.run.counters.messages += (probed.len() + batch.len()) as u64;
        let load =
            |node: &usize| self.workers[*node].load * 1000 / self.cluster.nodes[*node].millicpus;
        if self.sampling == Sampling::PerTask {
            probed = probed
                .chunks(self.cluster.probes_per_task)
                .filter_map(|own| own.iter().copied().min_by_key(load))
                .collect();
        } else {
            probed.sort_by_key(load);
        }
        for (task, node) in batch.zip(probed) {
            self.agenda.after(2 * self.cluster.delay, Happening::Enqueue(node, Queued::Task(task)));
        }
    }

    fn serve(&mut self, node: usize) {
        while let Some(&queued @ (Queued::Task(task) | Queued::Reservation(task))) =
            self.workers[node].queue.front()
            && self.tasks[task].needs.fits_in(&self.workers[node].free)
        {
            self.workers[node].queue.pop_front();
            self.workers[node].free -= &self.tasks[task].needs;
            match queued {
                Queued::Task(task) => self.start(node, task, self.agenda.now()),
                Queued::Reservation(batch) => {
                    self.agenda.after(self.cluster.delay, Happening::Fetch(node, batch))
                }
            }
        }
    }

    fn bind(&mut self, node: usize, batch: usize) {
        self.run.counters.messages += 2;
        let answered = self.agenda.now() + self.cluster.delay;
        match self.unbound.get_mut(&batch).and_then(Range::next) {
            Some(task) => self.start(node, task, answered),
            None => {
                self.unbound.remove(&batch);
                self.agenda.at(answered, Happening::Release(node, batch));
            }
        }
    }

    fn start(&mut self, node: usize, task: usize, at: Time) {
        let start = at + self.cluster.spawn_time;
        self.run.waits[task] = Some(start - (Time::ZERO + self.tasks[task].at));
        self.agenda.at(start + self.tasks[task].duration, Happening::Release(node, task));
    }
}
