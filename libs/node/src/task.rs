//! A task in a node's hands, with its permit and its claim.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use dunlin_protocol::message::{Claim, Permit, Progress};
use dunlin_protocol::spans::{Part, TraceSpan};
use dunlin_protocol::{
    Exit, Input, JobId, Resources, RunId, Task, TaskBatch, TaskId, Time, Timing, Value,
};

/// A task batch that has just reached this node, by a deal or by a move.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub batch: TaskBatch,
    pub permit: Permit,
    /// An estimate of how long the batch was on its way.
    pub delay: Duration,
    /// The batch confirms an offer, and the room that was reserved for it has just been released.
    pub had_reservation: bool,
}

impl Delivery {
    pub fn permit_end(&self) -> Time {
        self.permit.since + self.permit.valid_for
    }
}

/// A run that the executor has reported as over, or a streak of runs.
#[derive(Debug)]
pub(crate) struct Exited {
    pub run: RunId,
    pub exit: Exit,
    pub startup: Duration,
}

/// A task that this node is responsible for. Its permit is extended only by the controller's reply
/// to a heartbeat that claimed it.
///
/// A very short call may bring the next calls of its job with it, as a *bundle*. A bundle is queued,
/// moved and launched as one task, and is taken apart if its calls are to fare differently.
#[derive(Debug)]
pub(crate) struct OwnedTask {
    pub task: Task,
    /// The inputs of the bundle's other calls, which are all inline.
    followers: VecDeque<Input>,
    /// When the task reached this node. `task.attempt.age` is its age at that moment.
    arrived: Time,
    /// The task may start only before this time.
    permit_end: Time,
    /// The number of the first heartbeat that claims the task.
    first_heartbeat: u64,
    /// How many rounds of probes this node has sent for the task.
    pub probe_rounds: u32,
}

impl OwnedTask {
    pub fn new(task: Task, permit_end: Time, first_heartbeat: u64, now: Time) -> Self {
        let followers = VecDeque::new();
        Self { task, followers, arrived: now, permit_end, first_heartbeat, probe_rounds: 0 }
    }

    pub fn with_followers(self, followers: VecDeque<Input>) -> Self {
        Self { followers, ..self }
    }

    /// How many tasks this is. Only a bundle is more than one.
    pub fn count(&self) -> u32 {
        1 + self.followers.len() as u32
    }

    pub fn is_bundle(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn ordinals(&self) -> Range<u32> {
        self.task.id.ordinal..self.task.id.ordinal.saturating_add(self.count())
    }

    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.ordinals().map(|ordinal| TaskId { ordinal, ..self.task.id })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        iter::once(&self.task.input).chain(&self.followers)
    }

    /// Keeps the first `count` tasks, and returns the rest if there are any.
    pub fn split_off(&mut self, count: u32) -> Option<Self> {
        if count >= self.count() {
            return None;
        }
        let kept = self.followers.drain(..count as usize - 1).collect();
        let mut followers = mem::replace(&mut self.followers, kept);
        let Task { id, template, attempt, .. } = &self.task;
        let task = Task {
            id: TaskId { ordinal: id.ordinal.wrapping_add(count), ..*id },
            template: Arc::clone(template),
            input: followers.pop_front()?,
            attempt: attempt.clone(),
        };
        Some(Self { task, followers, ..*self })
    }

    /// Takes a bundle apart.
    pub fn singly(self) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        iter::from_fn(move || {
            let mut first = rest.take()?;
            rest = first.split_off(1);
            Some(first)
        })
    }

    pub fn to_batch(&self) -> TaskBatch {
        let Task { id: first, template, attempt, .. } = self.task.clone();
        TaskBatch { first, template, inputs: self.inputs().cloned().collect(), attempt }
    }

    /// For a chained call, the task whose value it waits for.
    pub fn producer(&self) -> Option<TaskId> {
        let arguments = self.task.input.value.as_ref().filter(|_| self.task.attempt.is_chained)?;
        arguments.results().next()
    }

    /// Gives a chained call its producer's value. Its wait in a queue counts only from now.
    pub fn with_argument(mut self, value: Value, now: Time) -> Self {
        if let Some(arguments) = &mut self.task.input.value {
            arguments.resolve(|_| Some(value.clone()));
        }
        self.task.attempt.is_chained = false;
        Self { arrived: now, ..self }
    }

    pub fn needs(&self) -> &Resources {
        &self.task.template.needs
    }

    /// What it counts for in a queue. A bundle runs in the room of one task, but for longer.
    pub fn total_needs(&self) -> Resources {
        self.needs().scaled(self.count().into())
    }

    /// How long the task has been with nodes, this one and any before it.
    pub fn age(&self, now: Time) -> Duration {
        self.task.attempt.age.saturating_add(now - self.arrived)
    }

    /// Zero if nothing is known of the task's kind.
    pub fn expected_run_time(&self) -> Duration {
        self.task.attempt.expected.unwrap_or_default()
    }

    /// A bundle's permit must last until the turn of its last call.
    pub fn may_start_at(&self, time: Time) -> bool {
        time + Timing::TURN * self.is_bundle().into() < self.permit_end
    }

    /// How much of the permit remains at `time`.
    pub fn permit_left(&self, time: Time) -> Duration {
        self.permit_end - time
    }

    /// Extends the permit to `permit_end`, if the heartbeat with this number claimed the task.
    /// Returns true if it did, and the old permit had lapsed.
    pub fn renew_permit(&mut self, heartbeat: u64, permit_end: Time, now: Time) -> bool {
        if heartbeat < self.first_heartbeat {
            return false;
        }
        let had_lapsed = !self.may_start_at(now);
        self.permit_end = self.permit_end.max(permit_end);
        had_lapsed
    }

    /// Gives a guarded task the permit that came with its clearance.
    pub fn cleared_until(self, permit_end: Time) -> Self {
        Self { permit_end, ..self }
    }

    /// `ran` is the running time that would be wasted if the controller gave up on this attempt.
    pub fn claim(&self, progress: Progress, ran: Duration) -> Claim {
        let Task { id, attempt, .. } = &self.task;
        Claim {
            job: id.job,
            ordinals: self.ordinals(),
            attempt: attempt.id,
            moves: attempt.moves,
            progress,
            ran_seconds: ran.as_secs() as u32,
        }
    }

    /// Whether any of its tasks is one of these.
    pub fn is_among(&self, job: JobId, ordinals: &Range<u32>) -> bool {
        let own = self.ordinals();
        job == self.task.id.job && own.start.max(ordinals.start) < own.end.min(ordinals.end)
    }

    /// Whether the claims name any of its tasks.
    pub fn is_named_in(&self, claims: &[Claim]) -> bool {
        let attempt = &self.task.attempt;
        claims.iter().any(|claim| {
            (claim.attempt, claim.moves) == (attempt.id, attempt.moves)
                && self.is_among(claim.job, &claim.ordinals)
        })
    }

    /// The trace span of the task's stay on this node. `None` unless it was sampled for tracing.
    pub fn span(&self, part: Part, now: Time) -> Option<TraceSpan> {
        self.task.attempt.sampling?.span(self.task.id, now - self.arrived, part)
    }
}
