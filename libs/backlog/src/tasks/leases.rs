//! The lease table: the tasks that have been dealt to nodes, and the room that they take.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::message::Claim;
use dunlin_protocol::{AttemptId, JobId, NodeId, TaskId, Template, Time, Timing};

use super::group_queue::Usage;
use super::window::{Charge, FULL_CHARGE, Window};
use crate::deadlines::Occupancy;

/// One attempt takes a task from another only if it has run for this much longer.
const LEAD: Duration = Duration::from_secs(2);

/// The record that a task is on a node. It lasts for as long as some node keeps claiming the task.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub attempt: AttemptId,
    /// Which of the task's runs this is, from 1.
    pub run: u32,
    /// The node that last claimed the task.
    pub holder: NodeId,
    pub has_started: bool,
    /// How many times the task had changed owner when `holder` claimed it.
    pub moves: u16,
    /// When the task was last claimed.
    pub renewed: Time,
    /// How long it had run by then.
    ran_seconds: u32,
    expected_seconds: u32,
    /// Its node is silent and is being waited for. Meanwhile the task takes up none of the window.
    pub is_node_silent: bool,
    /// When it was dealt. For a task at full charge, when it was last known not to have started.
    pub(super) dealt: Time,
    /// When a task at full charge is expected to end, as the occupancy has it.
    expected_end: Option<Time>,
    charge: Charge,
    /// It counts against its job's fair share, and its group's.
    pub counts_towards_share: bool,
    /// The task is to be cancelled if its node gives it back unstarted.
    pub is_unwanted: bool,
    /// It is a call that waits for calls of its own, and is charged nothing meanwhile.
    is_lending: bool,
}

/// The window and the occupancy always add up to exactly the leases here.
#[derive(Debug, Default)]
pub(crate) struct LeaseTable {
    leases: BTreeMap<TaskId, Lease>,
    window: Window,
    occupancy: Occupancy,
}

impl Lease {
    pub fn new(attempt: AttemptId, run: u32, holder: NodeId, charge: Charge, now: Time) -> Self {
        Self {
            attempt,
            run,
            holder,
            has_started: false,
            moves: 0,
            renewed: now,
            ran_seconds: 0,
            expected_seconds: 0,
            is_node_silent: false,
            dealt: now,
            expected_end: None,
            charge,
            counts_towards_share: true,
            is_unwanted: false,
            is_lending: false,
        }
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        now - self.renewed > Timing::LEASE
    }

    /// A task that is launched behind others is claimed as started, but may still be given back. One
    /// that has run for a second cannot be.
    pub fn has_surely_started(&self) -> bool {
        self.ran_seconds > 0
    }

    /// When a task at full charge is expected to end.
    pub fn expected_end(&self) -> Option<Time> {
        self.expected_end
    }

    pub fn is_lending(&self) -> bool {
        self.is_lending
    }

    pub fn is_at_full_charge(&self) -> bool {
        self.charge == FULL_CHARGE
    }

    /// How long the task has run or is expected to, whichever is longer.
    pub fn task_length(&self) -> Duration {
        Duration::from_secs(self.ran_seconds.max(self.expected_seconds).into())
    }

    /// How much longer it should run. A task that is overdue is taken to need as long again as it is.
    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.ran_seconds.abs_diff(self.expected_seconds).into())
    }

    /// Whether another attempt, which has run for this long, is well ahead of this one.
    pub fn is_behind(&self, attempt: AttemptId, ran: Duration, now: Time) -> bool {
        let since_claim = if self.has_started { now - self.renewed } else { Duration::ZERO };
        attempt != self.attempt
            && ran >= Duration::from_secs(self.ran_seconds.into()) + since_claim + LEAD
    }

    /// Whether this attempt, at its last claim, was well ahead of the one that this claim is for.
    pub fn is_ahead_of(&self, claim: &Claim) -> bool {
        self.ran_seconds >= claim.ran_seconds + LEAD.as_secs() as u32
    }

    pub(super) fn usage(&self, template: &Template) -> Usage {
        let all = if self.counts_towards_share {
            millicpus(template) * u64::from(self.charge)
        } else {
            0
        };
        Usage { all, steady: if self.is_at_full_charge() { all } else { 0 } }
    }
}

impl LeaseTable {
    pub fn len(&self) -> usize {
        self.leases.len()
    }

    pub fn get(&self, task: TaskId) -> Option<&Lease> {
        self.leases.get(&task)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TaskId, &Lease)> {
        self.leases.iter().map(|(task, lease)| (*task, lease))
    }

    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = (TaskId, &Lease)> {
        let tasks = TaskId { job, ordinal: 0 }..=TaskId { job, ordinal: u32::MAX };
        self.leases.range(tasks).map(|(task, lease)| (*task, lease))
    }

    /// Whether each of these tasks is leased to this attempt, and all take the same room.
    pub fn are_alike(&self, tasks: Range<TaskId>, attempt: AttemptId) -> bool {
        let Some(first) = self.get(tasks.start) else { return false };
        let room = |it: &Lease| (it.charge, it.dealt, it.expected_end, it.is_node_silent);
        let count = (tasks.end.ordinal - tasks.start.ordinal) as usize;
        let leases = self.leases.range(tasks).map(|(_, lease)| lease);
        leases.filter(|it| it.attempt == attempt && room(it) == room(first)).count() == count
    }

    /// The node of each task of this job that is running.
    pub fn running(&self, job: JobId) -> impl Iterator<Item = NodeId> {
        self.of_job(job).filter(|(_, lease)| lease.has_started).map(|(_, lease)| lease.holder)
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    pub(super) fn window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    /// Gives each of these tasks a copy of `lease`.
    pub(super) fn insert(
        &mut self,
        job: JobId,
        ordinals: Range<u32>,
        template: &Template,
        mut lease: Lease,
        expected: Duration,
    ) {
        lease.expected_seconds = expected.as_secs().try_into().unwrap_or(u32::MAX);
        if lease.is_at_full_charge() {
            let millicpus = ordinals.len() as u64 * millicpus(template);
            lease.expected_end = Some(self.occupancy.book(millicpus, expected, lease.dealt));
        }
        self.window.book(template, lease.charge, ordinals.len() as u32);
        for ordinal in ordinals {
            self.leases.insert(TaskId { job, ordinal }, lease.clone());
        }
    }

    /// Ends the leases of `count` tasks from `first` on, which must be [alike](Self::are_alike).
    pub(super) fn remove(
        &mut self,
        first: TaskId,
        count: u32,
        template: &Template,
    ) -> Option<Lease> {
        let lease = self.leases.remove(&first)?;
        let end = TaskId { ordinal: first.ordinal + count, ..first };
        self.leases.extract_if(first..end, |_, _| true).for_each(drop);
        if !lease.is_node_silent {
            self.window.release(template, lease.charge, count);
        }
        if let Some(end) = lease.expected_end {
            self.occupancy.release(u64::from(count) * millicpus(template), end);
        }
        Some(lease)
    }

    /// Makes the lease say what the claim does. If a task at full charge has still not started,
    /// returns how much longer it is now known to have been queued.
    pub(super) fn renew(
        &mut self,
        task: TaskId,
        template: &Template,
        node: NodeId,
        claim: &Claim,
        now: Time,
    ) -> Option<Duration> {
        let lease = self.leases.get_mut(&task)?;
        if mem::take(&mut lease.is_node_silent) {
            self.window.book(template, lease.charge, 1);
        }
        lease.attempt = claim.attempt;
        lease.moves = claim.moves;
        lease.ran_seconds = claim.ran_seconds;
        lease.has_started = claim.progress.has_started();
        lease.holder = node;
        lease.renewed = now;
        let is_queued = !lease.has_started && lease.is_at_full_charge();
        is_queued.then(|| now - mem::replace(&mut lease.dealt, now))
    }

    /// For a lease that has just been renewed. If this changes it, returns its usage before and after.
    pub(super) fn set_lending(
        &mut self,
        task: TaskId,
        template: &Template,
        is_lending: bool,
    ) -> Option<(Usage, Usage)> {
        let lease = self.leases.get_mut(&task).filter(|lease| lease.is_lending != is_lending)?;
        let before = lease.usage(template);
        self.window.release(template, lease.charge, 1);
        lease.is_lending = is_lending;
        lease.charge = if is_lending { 0 } else { FULL_CHARGE };
        self.window.book(template, lease.charge, 1);
        Some((before, lease.usage(template)))
    }

    /// Hands the lease to the attempt that this claim is for.
    pub(super) fn reassign(&mut self, task: TaskId, claim: &Claim) {
        if let Some(lease) = self.leases.get_mut(&task) {
            lease.attempt = claim.attempt;
            lease.moves = claim.moves;
        }
    }

    pub(super) fn mark_unwanted(&mut self, task: TaskId) {
        if let Some(lease) = self.leases.get_mut(&task) {
            lease.is_unwanted = true;
        }
    }

    pub(super) fn mark_node_silent(&mut self, task: TaskId, template: &Template) {
        if let Some(lease) = self.leases.get_mut(&task)
            && !mem::replace(&mut lease.is_node_silent, true)
        {
            self.window.release(template, lease.charge, 1);
        }
    }
}

/// What a task needs on all its nodes together.
fn millicpus(template: &Template) -> u64 {
    template.needs.millicpus * u64::from(template.nodes())
}
