//! The ideal that a decentralised scheduler is measured against: one queue, which knows every node's room
//! and true speed, and every task's duration. Each task costs one message, which is the one that starts it.
//!
//! Tasks are named by their index in the workload, and nodes by theirs in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::Resources;
use dunlin_workload::Arrival;

use super::fair_queue::FairQueue;
use super::machines::{Machines, Placed};
use super::measurements::Measurements;
use crate::cluster::Cluster;
use crate::fleet::Fleet;

/// This many of the first jobs in the queue are looked at.
const BACKFILL_DEPTH: usize = 64;

struct CentralSimulation<'a> {
    cluster: &'a Cluster,
    tasks: &'a [Arrival],
    queue: FairQueue<'a>,
    room: FreeRoom,
    machines: Machines<'a>,
    /// The tasks on each node, each after the time at which it should end.
    running: Vec<Vec<(Duration, usize)>>,
    now: Duration,
}

pub(super) fn run(cluster: &Cluster, tasks: &[Arrival]) -> Measurements {
    let mut central = CentralSimulation {
        cluster,
        tasks,
        queue: FairQueue::new(tasks),
        room: FreeRoom::new(&cluster.nodes),
        machines: Machines::new(cluster, tasks),
        running: vec![Vec::new(); cluster.nodes.len()],
        now: Duration::ZERO,
    };
    for (task, arrival) in tasks.iter().enumerate() {
        central.run_until(arrival.at);
        central.queue.on_arrival(task);
        central.start_tasks();
    }
    central.run_until(Duration::MAX);
    Measurements::new(central.machines.take_served(), tasks.len() as u64)
}

impl CentralSimulation<'_> {
    fn run_until(&mut self, limit: Duration) {
        while let Some(now) = self.machines.next_change().filter(|at| *at <= limit) {
            self.now = now;
            if let Some(Placed { task, node }) = self.machines.advance() {
                self.queue.on_exit(task);
                self.running[node].retain(|(_, other)| *other != task);
                self.room.update(node, |free| *free += &self.tasks[task].needs);
                self.start_tasks();
            }
        }
        self.now = limit;
    }

    fn start_tasks(&mut self) {
        let Cluster { store_time, delay, spawn_time, .. } = *self.cluster;
        while let Some(placed @ Placed { task, node }) = self.next_start() {
            let start = self.now + store_time + delay + spawn_time;
            self.room.update(node, |free| *free -= &self.tasks[task].needs);
            self.running[node].push((start + self.machines.cost(placed, start), task));
            self.running[node].sort_unstable();
            self.queue.on_start(task);
            self.machines.start(placed, start);
        }
    }

    /// This is conservative backfill. A task that does not start reserves the node on which it will, and
    /// later tasks may use that node only if they end first.
    fn next_start(&self) -> Option<Placed> {
        let mut reserved = BTreeMap::new();
        let mut passed = Vec::new();
        for task in self.queue.firsts().take(BACKFILL_DEPTH) {
            if self.room.best_fits(&self.tasks[task].needs).next().is_some() {
                for earlier in passed.drain(..) {
                    reserved
                        .extend(self.soonest(earlier, &reserved).map(|(_, at, node)| (node, at)));
                }
                if let Some(node) = self.node_for(task, &reserved) {
                    return Some(Placed { task, node });
                }
            }
            passed.push(task);
        }
        None
    }

    /// Where the task should start now, unless it would finish sooner by waiting for another node.
    fn node_for(&self, task: usize, reserved: &BTreeMap<usize, Duration>) -> Option<usize> {
        let end =
            |node: &usize| self.now + self.machines.cost(Placed { task, node: *node }, self.now);
        let is_open = |node: &usize| reserved.get(node).is_none_or(|from| end(node) <= *from);
        let mut open = self.room.best_fits(&self.tasks[task].needs).filter(is_open);
        if self.cluster.fleet == Fleet::Equal {
            return open.next();
        }
        let soonest_end = self.soonest(task, reserved).map_or(Duration::MAX, |(end, ..)| end);
        open.min_by_key(end).filter(|node| end(node) <= soonest_end)
    }

    /// The earliest end that a task could have on a node that is not reserved, with its start and the node.
    fn soonest(
        &self,
        task: usize,
        reserved: &BTreeMap<usize, Duration>,
    ) -> Option<(Duration, Duration, usize)> {
        let on_node = |node: usize| {
            let (mut free, mut start) = (self.room.by_node[node].clone(), self.now);
            let mut ending = self.running[node].iter();
            while !self.tasks[task].needs.fits_in(&free) {
                let (end, other) = ending.next()?;
                free += &self.tasks[*other].needs;
                start = start.max(*end);
            }
            Some((start + self.machines.cost(Placed { task, node }, self.now), start, node))
        };
        (0..self.running.len())
            .filter(|node| !reserved.contains_key(node))
            .filter_map(on_node)
            .min()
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

    /// The nodes that have room for `needs`, with the fewest free CPUs first.
    fn best_fits(&self, needs: &Resources) -> impl Iterator<Item = usize> {
        let with_enough_cpus =
            self.by_cpus.range(FreeCpus { millicpus: needs.millicpus, node: 0 }..);
        with_enough_cpus.map(|free| free.node).filter(|node| needs.fits_in(&self.by_node[*node]))
    }

    fn update(&mut self, node: usize, update: impl FnOnce(&mut Resources)) {
        let free = &mut self.by_node[node];
        self.by_cpus.remove(&FreeCpus { millicpus: free.millicpus, node });
        update(free);
        self.by_cpus.insert(FreeCpus { millicpus: free.millicpus, node });
    }
}
