//! The machines on which a scheduler's tasks run: when each task ends, and what it has used.
//!
//! Tasks are named by their index in the workload, and nodes by theirs in the cluster. Times count from
//! the first arrival.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use dunlin_protocol::Usage;
use dunlin_workload::{Arrival, Served};

use crate::cluster::Cluster;
use crate::fleet::TrueSpeeds;

/// What a task that uses the disk writes for each second of its duration.
const DISK_BYTES_PER_SECOND: f64 = 200e6;

pub(super) struct Machines<'a> {
    tasks: &'a [Arrival],
    speeds: TrueSpeeds,
    disks: Vec<Disk>,
    upcoming: BinaryHeap<Reverse<(Duration, Change)>>,
    /// A task's `ran` is zero until it has ended.
    served: Vec<Option<Served>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Placed {
    pub task: usize,
    pub node: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    End(Placed),
    /// This is void if a task has joined the disk or left it since.
    LeaveDisk {
        node: usize,
        changes: u64,
    },
    JoinDisk(Placed),
}

/// A disk serves all of its tasks at once, each at an equal share of its speed.
#[derive(Clone, Default)]
struct Disk {
    /// Each task, after the time that it would still need if it were alone.
    tasks: Vec<(Duration, usize)>,
    /// How many more tasks are about to join.
    joining: usize,
    as_of: Duration,
    changes: u64,
}

impl<'a> Machines<'a> {
    pub fn new(cluster: &Cluster, tasks: &'a [Arrival]) -> Self {
        Self {
            tasks,
            speeds: cluster.true_speeds(tasks),
            disks: vec![Disk::default(); cluster.nodes.len()],
            upcoming: BinaryHeap::new(),
            served: vec![None; tasks.len()],
        }
    }

    pub fn start(&mut self, placed @ Placed { task, node }: Placed, at: Duration) {
        let served = Served { wait: at - self.tasks[task].at, ran: Duration::ZERO };
        assert!(self.served[task].replace(served).is_none(), "task {task} started twice");
        self.disks[node].joining += usize::from(self.speeds.uses_disk(task));
        self.upcoming.push(Reverse(match self.speeds.uses_disk(task) {
            true => (at, Change::JoinDisk(placed)),
            false => (at + self.time_alone(placed, at), Change::End(placed)),
        }));
    }

    /// How long a task would run if it started now, and nothing else started or ended meanwhile. The
    /// time by which it would delay other tasks is counted too.
    pub fn cost(&self, placed: Placed, now: Duration) -> Duration {
        let Disk { tasks, joining, .. } = &self.disks[placed.node];
        let sharers = if self.speeds.uses_disk(placed.task) { tasks.len() + joining } else { 0 };
        self.time_alone(placed, now) * (1 + 2 * sharers as u32)
    }

    /// When [`advance`](Self::advance) is next to be called.
    pub fn next_change(&self) -> Option<Duration> {
        self.upcoming.peek().map(|Reverse((at, _))| *at)
    }

    /// Makes the next change, and returns the task that has ended, if one has.
    pub fn advance(&mut self) -> Option<Placed> {
        let Reverse((now, change)) = self.upcoming.pop()?;
        let ended = match change {
            Change::End(placed) => placed,
            Change::JoinDisk(placed @ Placed { task, node }) => {
                self.disks[node].joining -= 1;
                let needed = self.time_alone(placed, now);
                self.change_disk(node, now, |tasks| tasks.push((needed, task)));
                return None;
            }
            Change::LeaveDisk { node, changes } if changes == self.disks[node].changes => {
                Placed { task: self.change_disk(node, now, Vec::pop)?.1, node }
            }
            Change::LeaveDisk { .. } => return None,
        };
        let served = self.served[ended.task].as_mut()?;
        served.ran = now - self.tasks[ended.task].at - served.wait;
        Some(ended)
    }

    /// How long a task that has ended ran for, and what it used.
    pub fn usage(&self, task: usize) -> (Duration, Usage) {
        let ran = self.served[task].expect("the task has started").ran;
        let written = self.tasks[task].duration.as_secs_f64() * DISK_BYTES_PER_SECOND;
        let usage = match self.speeds.uses_disk(task) {
            true => Usage { cpu: ran / 4, written: written as u64, ..Usage::default() },
            false => Usage { cpu: ran, ..Usage::default() },
        };
        (ran, usage)
    }

    pub fn take_served(&mut self) -> Vec<Option<Served>> {
        std::mem::take(&mut self.served)
    }

    fn time_alone(&self, Placed { task, node }: Placed, start: Duration) -> Duration {
        self.tasks[task].duration * self.speeds.slowdown(task, node, start)
    }

    /// The tasks that `change` is given end with the one that needs least.
    fn change_disk<T>(
        &mut self,
        node: usize,
        now: Duration,
        change: impl FnOnce(&mut Vec<(Duration, usize)>) -> T,
    ) -> T {
        let Disk { tasks, as_of, changes, .. } = &mut self.disks[node];
        let share = (now - *as_of) / tasks.len().max(1) as u32;
        tasks.iter_mut().for_each(|(needed, _)| *needed = needed.saturating_sub(share));
        let result = change(tasks);
        tasks.sort_unstable_by_key(|task| Reverse(*task));
        (*as_of, *changes) = (now, *changes + 1);
        if let Some((least, _)) = tasks.last() {
            let change = Change::LeaveDisk { node, changes: *changes };
            self.upcoming.push(Reverse((now + *least * tasks.len() as u32, change)));
        }
        result
    }
}
