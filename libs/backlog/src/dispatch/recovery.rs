//! Recovery after a takeover. The journal does not say which tasks a predecessor had dealt, so the
//! jobs that it left are not dealt until the nodes have had time to claim theirs.

use std::collections::BTreeSet;
use std::mem;

use dunlin_protocol::{JobId, TaskId, Time, Timing};

use super::retries::silence_allowed;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::settings::Settings;
use crate::tasks::TaskTable;

#[derive(Debug)]
pub(super) struct Recovery {
    /// By this time every node has either claimed its tasks, or lost the right to start them.
    collect_until: Time,
    /// The jobs that are held until then.
    inherited: Vec<JobId>,
    /// Their tasks that were cleared to start and have not been claimed, by when each is given up.
    unclaimed_starts: BTreeSet<(Time, TaskId)>,
}

impl Recovery {
    pub fn new(collect_until: Time) -> Self {
        Self { collect_until, inherited: Vec::new(), unclaimed_starts: BTreeSet::new() }
    }

    pub fn inherit(&mut self, id: JobId, tasks: &mut TaskTable) {
        tasks.update(id, |job| job.is_inherited = true);
        self.inherited.push(id);
    }

    /// Inherits a job that a node has only just given, and that others may yet claim.
    pub fn inherit_late(&mut self, id: JobId, tasks: &mut TaskTable, now: Time) {
        self.collect_until = self.collect_until.max(now + Timing::LEASE);
        self.inherit(id, tasks);
    }

    pub fn is_collecting_claims(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// Lets the inherited jobs be dealt, once it is time. A task that was cleared to start and has not
    /// been claimed stays held, for as long as its node is worth waiting for.
    pub fn stop_collecting_if_due(
        &mut self,
        tasks: &mut TaskTable,
        fleet: &Fleet,
        settings: &Settings,
        now: Time,
    ) {
        if now < self.collect_until {
            return;
        }
        for id in mem::take(&mut self.inherited) {
            tasks.update(id, |job| {
                job.is_inherited = false;
                let unclaimed =
                    job.attempts.cleared().filter(|(ordinal, _)| job.is_undealt(*ordinal));
                for (ordinal, node) in unclaimed.collect::<Vec<_>>() {
                    let length = job.spec.estimate_of(ordinal).unwrap_or_default();
                    let wait =
                        silence_allowed(&job.spec, settings, length).saturating_sub(Timing::LEASE);
                    // A node that has been heard would have claimed the task if it still had it.
                    let until = if fleet.get(node).is_some() { now } else { now + wait };
                    self.unclaimed_starts.insert((until, TaskId { job: id, ordinal }));
                    job.hold_back(ordinal, Hold::UnclaimedStart);
                }
            });
        }
    }

    /// Takes a task that was cleared to start, and whose node has not claimed it in time.
    pub fn pop_unclaimed_start(&mut self, tasks: &TaskTable, now: Time) -> Option<TaskId> {
        while let Some(&(_, task)) = self.unclaimed_starts.first().filter(|(at, _)| *at <= now) {
            self.unclaimed_starts.pop_first();
            if let Some(job) = tasks.get(task.job)
                && job.is_held(task.ordinal)
                && job.attempts.history(task.ordinal).cleared.is_some()
            {
                return Some(task);
            }
        }
        None
    }
}
