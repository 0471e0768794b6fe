//! HEFT (Topcuoglu, Hariri and Wu, 2002), which plans a whole workflow in advance. It takes the tasks
//! by the length of the path that is still ahead of them, and books each into the gap in which it would
//! finish first.
//!
//! It knows every duration, size and speed, and books the links as well as the nodes. What it leaves out
//! is in its favour: the two ends of a transfer need not be free at the same moment, messages take no
//! time, and it is never crowded. A task keeps the speed that its node had when its inputs arrived.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::Resources;
use dunlin_workload::{BytesMoved, Served, Step, Workflow, Workload};

use super::calendar::Calendar;
use super::measurements::Measurements;
use crate::cluster::Cluster;

/// One of the workflow's own inputs, or the outputs of a task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum File {
    Input(usize),
    Outputs(usize),
}

/// When each node gets each file, and when that keeps the links busy.
struct Transfers {
    bytes_per_second: f64,
    copies: BTreeMap<File, BTreeMap<usize, Duration>>,
    /// The durable store's is under `None`.
    uplinks: BTreeMap<Option<usize>, Calendar>,
    downlinks: Vec<Calendar>,
    whole_link: Resources,
    moved: BytesMoved,
}

pub(super) fn run(cluster: &Cluster, workload: &Workload) -> Measurements {
    let (tasks, steps) = (workload.tasks(), workload.workflow().map_or(&[][..], Workflow::steps));
    let speeds = cluster.true_speeds(tasks);
    let run_time = |task: usize, node, at| tasks[task].duration * speeds.slowdown(task, node, at);
    let mut nodes: Vec<_> = cluster.nodes.iter().cloned().map(Calendar::new).collect();
    let mut transfers = Transfers::new(cluster);
    let mut served: Vec<Option<Served>> = vec![None; tasks.len()];

    let own_time = |task| {
        let on_each = (0..cluster.nodes.len()).map(|node| run_time(task, node, Duration::ZERO));
        on_each.sum::<Duration>() / cluster.nodes.len() as u32
            + transfers.time(steps[task].output_bytes)
    };
    for task in by_upward_rank(steps, own_time) {
        let (needs, files) = (&tasks[task].needs, files_of(task, steps));
        let eligible = (0..nodes.len()).filter(|node| needs.fits_in(&cluster.nodes[*node]));
        let finish = |node: &usize| {
            let ready = transfers.estimate(&files, *node);
            let ran = run_time(task, *node, ready);
            nodes[*node].earliest(ready, ran, needs) + ran
        };
        let node = eligible.min_by_key(finish).expect("the task fits a node");
        let ready = transfers.book(&files, node);
        let ran = run_time(task, node, ready);
        let end = nodes[node].book(ready, ran, needs);
        transfers.copies.insert(File::Outputs(task), [(node, end)].into());
        served[task] = Some(Served { wait: end - ran, ran });
    }
    Measurements { moved: transfers.moved, ..Measurements::new(served, 0) }
}

/// The tasks, with those first that have the longest path to the end. Parents come before their children.
fn by_upward_rank(steps: &[Step], own_time: impl Fn(usize) -> Duration) -> Vec<usize> {
    let mut ranks = vec![Duration::ZERO; steps.len()];
    for (task, step) in steps.iter().enumerate().rev() {
        ranks[task] += own_time(task);
        step.parents.iter().for_each(|parent| ranks[*parent] = ranks[*parent].max(ranks[task]));
    }
    let mut order = Vec::from_iter(0..steps.len());
    order.sort_by_key(|task| Reverse(ranks[*task]));
    order
}

/// The files that a task needs, each with its size.
fn files_of(task: usize, steps: &[Step]) -> Vec<(File, u64)> {
    let inputs = steps[task].inputs.iter().map(|file| (File::Input(file.number), file.bytes));
    let outputs =
        steps[task].parents.iter().map(|it| (File::Outputs(*it), steps[*it].output_bytes));
    inputs.chain(outputs).collect()
}

impl Transfers {
    fn new(cluster: &Cluster) -> Self {
        let whole_link = Resources::new(1.0, 0);
        let link = Calendar::new(whole_link.clone());
        let senders = (0..cluster.nodes.len()).map(Some).chain([None]);
        Self {
            bytes_per_second: cluster.bandwidth as f64,
            copies: BTreeMap::new(),
            uplinks: senders.map(|sender| (sender, link.clone())).collect(),
            downlinks: vec![link; cluster.nodes.len()],
            whole_link,
            moved: BytesMoved::default(),
        }
    }

    /// When a node could have all of these files.
    fn estimate(&self, files: &[(File, u64)], node: usize) -> Duration {
        let mut downlink = self.downlinks[node].clone();
        let arrivals = files.iter().map(|&(file, bytes)| {
            self.arrival(file, node).unwrap_or_else(|| {
                let (start, _) = self.best_source(file, bytes);
                downlink.book(start, self.time(bytes), &self.whole_link)
            })
        });
        arrivals.max().unwrap_or_default()
    }

    /// Books the transfers that bring a node these files, and returns when it will have them all.
    fn book(&mut self, files: &[(File, u64)], node: usize) -> Duration {
        let arrivals = files.iter().map(|&(file, bytes)| {
            self.arrival(file, node).unwrap_or_else(|| {
                let ((start, source), time) = (self.best_source(file, bytes), self.time(bytes));
                self.uplinks.get_mut(&source).map(|link| link.book(start, time, &self.whole_link));
                *source.map_or(&mut self.moved.from_store, |_| &mut self.moved.between_nodes) +=
                    bytes;
                let end = self.downlinks[node].book(start, time, &self.whole_link);
                *self.copies.entry(file).or_default().entry(node).or_insert(end)
            })
        });
        arrivals.max().unwrap_or_default()
    }

    fn arrival(&self, file: File, node: usize) -> Option<Duration> {
        self.copies.get(&file)?.get(&node).copied()
    }

    /// The earliest time at which a file could begin to be sent, and who would send it.
    fn best_source(&self, file: File, bytes: u64) -> (Duration, Option<usize>) {
        let holders =
            self.copies.get(&file).into_iter().flatten().map(|(node, at)| (Some(*node), *at));
        let store = matches!(file, File::Input(_)).then_some((None, Duration::ZERO));
        let starts = holders.chain(store).map(|(source, ready)| {
            (self.uplinks[&source].earliest(ready, self.time(bytes), &self.whole_link), source)
        });
        starts.min().expect("a task's parents are planned before it")
    }

    fn time(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.bytes_per_second)
    }
}
