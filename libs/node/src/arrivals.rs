//! Taking tasks in, each exactly once.

use std::collections::VecDeque;
use std::time::Duration;

use dunlin_protocol::message::{DesiredState, Permit};
use dunlin_protocol::{AttemptId, Ending, Exit, JobId, Resources, TaskBatch, TaskId, Time, Timing};
use rand::RngExt;
use rustc_hash::FxHashSet;

use crate::queue::{Entry, Owned, Stage};
use crate::{Effect, Node, moves};

/// More than any window that the controller deals. Further tasks go back to it.
const QUEUE_MAX: usize = 1 << 15;

/// A parcel whose permit lapsed longer ago than this is dropped, and so dealt again.
const LATENESS_MAX: Duration = Duration::from_secs(2);

/// A parcel, as it reached this node.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub batch: TaskBatch,
    pub permit: Permit,
    /// How long it is thought to have been on its way.
    pub delay: Duration,
    /// It confirms an offer, whose room has just been released for it.
    pub reserved: bool,
}

/// What must not be accepted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spent {
    TaskBatch(TaskId, AttemptId, u16),
    Job(JobId),
}

/// Remembers each parcel and cancelled job until any copy still on its way is too late.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    spent: FxHashSet<Spent>,
    by_age: VecDeque<(Time, Spent)>,
}

impl Memory {
    /// Says whether it is new.
    pub fn insert(&mut self, spent: Spent, now: Time) -> bool {
        let span = moves::PATIENCE + Timing::PERMIT + LATENESS_MAX;
        while let Some((_, old)) = self.by_age.pop_front_if(|(at, _)| now - *at > span) {
            self.spent.remove(&old);
        }
        let is_new = self.spent.insert(spent);
        if is_new {
            self.by_age.push_back((now, spent));
        }
        is_new
    }
}

impl Node {
    pub(crate) fn admit(&mut self, delivery: Delivery, now: Time, effects: &mut Vec<Effect>) {
        let Delivery { mut batch, permit, delay, reserved } = delivery;
        let (first, attempt) = (batch.first, &mut batch.attempt);
        let is_new = self.memory.insert(Spent::TaskBatch(first, attempt.id, attempt.moves), now);
        let start_by = permit.since + permit.valid_for;
        if !is_new
            || now - start_by > LATENESS_MAX
            || self.memory.spent.contains(&Spent::Job(first.job))
        {
            return;
        }
        // A neighbour may bring the first news of a takeover. The old controller would void the task.
        self.epoch = self.epoch.max(attempt.id.epoch);
        let is_dealt = attempt.moves == 0;
        attempt.age = attempt.age.saturating_add(delay);
        self.demand.observe(&batch.template.needs, now);
        self.changed();

        let is_permitted = now < start_by;
        if !is_permitted {
            self.reporter.hurry();
        }
        for mut task in batch.into_tasks().take(QUEUE_MAX) {
            if is_dealt {
                self.counters.messages += 1;
                task.attempt.logged = self.reporter.may_trace()
                    && self.random.random::<f32>() < self.settings.trace_rate;
            }
            let claimed_from = self.reporter.next_number();
            let owned = Owned { task, arrived: now, start_by, claimed_from, probings: 0 };
            if !self.could_run(owned.needs()) || self.queue.len() >= QUEUE_MAX {
                self.give_back(owned, now);
            } else if reserved && is_permitted && owned.needs().fits_in(&self.free) {
                self.start(owned, true, now, effects);
            } else {
                self.queue.push(Entry::Task(owned, Stage::Undecided), now);
            }
        }
    }

    pub(crate) fn could_run(&self, needs: &Resources) -> bool {
        self.desired_state == DesiredState::Serve && needs.fits_in(&self.identity.capacity)
    }

    pub(crate) fn give_back(&mut self, owned: Owned, now: Time) {
        let age = owned.age(now);
        self.reporter.add_result(
            self.identity.id,
            owned,
            age,
            Exit::without_running(Ending::Returned),
        );
    }
}
