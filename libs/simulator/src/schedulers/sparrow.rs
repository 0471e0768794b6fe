//! Sparrow (Ousterhout et al., SOSP 2013), and the two simpler designs that its paper builds on. In
//! all three the scheduler probes a few random nodes for each task, and a node serves its queue in
//! order.
//!
//! A batch is a run of tasks that belong to one job, arrive together and need the same resources. A
//! task is named by its index in the workload, and a batch by the index of its first task.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use dunlin_policy::Random;
use dunlin_protocol::{Resources, Time};
use dunlin_workload::Arrival;
use rand::seq::IndexedRandom;

use super::machines::{Machines, Placed};
use super::measurements::Measurements;
use crate::agenda::Agenda;
use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// Each task goes to the least loaded of the nodes that were probed for it.
    PerTask,
    /// The tasks of a batch share their probes, and go to the least loaded of all those nodes.
    Batch,
    /// Sparrow itself. Each probe leaves a reservation in a node's queue, and when that reaches the
    /// front, the node asks the scheduler for any task of the batch. Once the last has been given
    /// out, the other reservations are cancelled.
    LateBinding,
}

enum SparrowEvent {
    Arrival {
        batch: usize,
    },
    /// The probes for these tasks have reached these nodes.
    Probed {
        tasks: Range<usize>,
        nodes: Vec<usize>,
    },
    Enqueue {
        node: usize,
        queued: Queued,
    },
    /// A node's request for a task of this batch has reached the scheduler.
    TaskRequest {
        node: usize,
        batch: usize,
    },
    /// A node is told to drop its reservations for this batch.
    Cancel {
        node: usize,
        batch: usize,
    },
    /// A node frees as much room as this task needs.
    Release {
        node: usize,
        task: usize,
    },
}

/// What waits in a node's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queued {
    Task(usize),
    Reservation { batch: usize },
}

struct SparrowNode {
    free: Resources,
    /// The CPUs of all that is running or queued here, in thousandths. Late binding has no use for it.
    load_millicpus: u64,
    queue: VecDeque<Queued>,
}

/// The tasks of a batch that no node has asked for yet, and the nodes that have yet to ask.
struct Unbound {
    tasks: Range<usize>,
    nodes: Vec<usize>,
}

struct SparrowSimulation<'a> {
    cluster: &'a Cluster,
    tasks: &'a [Arrival],
    sampling: Sampling,
    agenda: Agenda<SparrowEvent>,
    random: Random,
    nodes: Vec<SparrowNode>,
    /// For each size of task, the nodes that are large enough for it.
    eligible: BTreeMap<&'a Resources, Vec<usize>>,
    unbound: BTreeMap<usize, Unbound>,
    machines: Machines<'a>,
    messages: u64,
}

pub(super) fn run(cluster: &Cluster, tasks: &[Arrival], sampling: Sampling) -> Measurements {
    let nodes = cluster.nodes.iter().map(|capacity| SparrowNode {
        free: capacity.clone(),
        load_millicpus: 0,
        queue: VecDeque::new(),
    });
    let mut simulation = SparrowSimulation {
        cluster,
        tasks,
        sampling,
        agenda: Agenda::new(),
        random: cluster.seed.stream("sparrow"),
        nodes: nodes.collect(),
        eligible: BTreeMap::new(),
        unbound: BTreeMap::new(),
        machines: Machines::new(cluster, tasks),
        messages: 0,
    };
    simulation.agenda.at(Time::ZERO, SparrowEvent::Arrival { batch: 0 });
    loop {
        let change = simulation.machines.next_change().map(|at| Time::ZERO + at);
        if let Some(event) = simulation.agenda.advance_before(change.unwrap_or(Time::MAX)) {
            simulation.handle(event);
        } else if change.is_none() {
            return Measurements::new(simulation.machines.take_served(), simulation.messages);
        } else if let Some(Placed { task, node }) = simulation.machines.advance() {
            simulation.handle(SparrowEvent::Release { node, task });
        }
    }
}

impl SparrowSimulation<'_> {
    fn handle(&mut self, event: SparrowEvent) {
        match event {
            SparrowEvent::Arrival { batch } => self.probe(batch),
            SparrowEvent::Probed { tasks, nodes } => self.assign(tasks, nodes),
            SparrowEvent::Enqueue { node, queued } => {
                self.nodes[node].load_millicpus += queued.needs(self.tasks).millicpus;
                self.nodes[node].queue.push_back(queued);
                self.serve_queue(node);
            }
            SparrowEvent::TaskRequest { node, batch } => self.bind(node, batch),
            SparrowEvent::Cancel { node, batch } => {
                self.nodes[node].queue.retain(|queued| *queued != Queued::Reservation { batch });
                self.serve_queue(node);
            }
            SparrowEvent::Release { node, task } => {
                let needs = &self.tasks[task].needs;
                self.nodes[node].load_millicpus -= needs.millicpus;
                self.nodes[node].free += needs;
                self.serve_queue(node);
            }
        }
    }

    /// Sends the probes for a batch that has arrived, and schedules the arrival of the next.
    fn probe(&mut self, batch: usize) {
        let first = &self.tasks[batch];
        let is_in_batch = |task: &&Arrival| {
            task.job == first.job && task.at == first.at && task.needs == first.needs
        };
        let tasks = batch..batch + self.tasks[batch..].iter().take_while(is_in_batch).count();
        if let Some(next) = self.tasks.get(tasks.end) {
            self.agenda.at(Time::ZERO + next.at, SparrowEvent::Arrival { batch: tasks.end });
        }

        let capacities = &self.cluster.nodes;
        let eligible = self.eligible.entry(&first.needs).or_insert_with(|| {
            (0..capacities.len()).filter(|node| first.needs.fits_in(&capacities[*node])).collect()
        });
        // If there are more probes than eligible nodes, some nodes get several.
        let probe_count = self.cluster.probes_per_task * tasks.len();
        let chosen: Vec<usize> = eligible.sample(&mut self.random, probe_count).copied().collect();
        let nodes: Vec<usize> = chosen.into_iter().cycle().take(probe_count).collect();
        self.messages += probe_count as u64;

        let delay = self.cluster.store_time + self.cluster.delay;
        if self.sampling == Sampling::LateBinding {
            for &node in &nodes {
                let queued = Queued::Reservation { batch };
                self.agenda.after(delay, SparrowEvent::Enqueue { node, queued });
            }
            self.unbound.insert(batch, Unbound { tasks, nodes });
        } else {
            self.agenda.after(delay, SparrowEvent::Probed { tasks, nodes });
        }
    }

    /// Sends each task to one of the probed nodes. It gets there after two messages' delay: that of
    /// the probe's answer, and its own.
    fn assign(&mut self, tasks: Range<usize>, mut probed: Vec<usize>) {
        self.messages += (probed.len() + tasks.len()) as u64;
        let load = |node: &usize| {
            self.nodes[*node].load_millicpus * 1000 / self.cluster.nodes[*node].millicpus
        };
        if self.sampling == Sampling::PerTask {
            probed = probed
                .chunks(self.cluster.probes_per_task)
                .filter_map(|for_task| for_task.iter().copied().min_by_key(load))
                .collect();
        } else {
            probed.sort_by_key(load);
        }
        for (task, node) in tasks.zip(probed) {
            let enqueue = SparrowEvent::Enqueue { node, queued: Queued::Task(task) };
            self.agenda.after(2 * self.cluster.delay, enqueue);
        }
    }

    /// Gives room to what is at the front of a node's queue, for as long as that fits.
    fn serve_queue(&mut self, node: usize) {
        while let Some(&queued) = self.nodes[node].queue.front()
            && queued.needs(self.tasks).fits_in(&self.nodes[node].free)
        {
            self.nodes[node].queue.pop_front();
            self.nodes[node].free -= queued.needs(self.tasks);
            match queued {
                Queued::Task(task) => self.start(node, task, self.agenda.now()),
                Queued::Reservation { batch } => {
                    self.agenda
                        .after(self.cluster.delay, SparrowEvent::TaskRequest { node, batch });
                }
            }
        }
    }

    /// Answers a node's request with the next task of the batch, or tells it that none is left.
    fn bind(&mut self, node: usize, batch: usize) {
        self.messages += 2;
        let answered_at = self.agenda.now() + self.cluster.delay;
        let Some(Unbound { tasks, nodes }) = self.unbound.get_mut(&batch) else {
            return self.agenda.at(answered_at, SparrowEvent::Release { node, task: batch });
        };
        nodes.iter().position(|other| *other == node).map(|index| nodes.swap_remove(index));
        let task = tasks.next().expect("a batch is forgotten with its last task");
        if Range::is_empty(tasks) {
            self.messages += nodes.len() as u64;
            nodes.iter().for_each(|&node| {
                self.agenda.at(answered_at, SparrowEvent::Cancel { node, batch })
            });
            self.unbound.remove(&batch);
        }
        self.start(node, task, answered_at);
    }

    fn start(&mut self, node: usize, task: usize, spawned_at: Time) {
        self.machines
            .start(Placed { task, node }, spawned_at + self.cluster.spawn_time - Time::ZERO);
    }
}

impl Queued {
    fn needs(self, tasks: &[Arrival]) -> &Resources {
        let (Self::Task(task) | Self::Reservation { batch: task }) = self;
        &tasks[task].needs
    }
}
