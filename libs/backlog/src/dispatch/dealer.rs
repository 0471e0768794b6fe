//! Dealing. The planner chooses a job, placement chooses a node, and the dealer makes the batch of
//! tasks and the attempt that it travels with.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{NodeClass, Predictor, Random};
use dunlin_protocol::message::Permit;
use dunlin_protocol::{Attempt, AttemptId, Epoch, NodeId, Policy, TaskBatch, TaskId, Time};

use super::forecast::{Forecaster, estimated_run};
use super::placement::{Basis, Placement, Target};
use super::planner::{Choice, Planner};
use super::retries::Retries;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::journal::Quota;
use crate::settings::{JobOrder, Settings};
use crate::stored::Record;
use crate::tasks::{ActiveJob, Charge, FULL_CHARGE, Lease, TaskTable};

/// The charge of the shortest tasks. It lets 250 of them be dealt for each slot.
const CHARGE_MIN: Charge = 4;
/// The baseline has no window, so its tasks are charged only enough to bound memory.
const BASELINE_CHARGE: Charge = 16;
/// From this load on, a task is only dealt ahead, and no node will have room for it soon. A load just
/// over 1 does not show that: it comes and goes while large tasks look for gaps.
const DEALT_AHEAD_LOAD: f64 = 1.1;
/// A task waits for the node that its affinity chose for twice its own length, within these bounds.
const AFFINITY_WAIT_MIN: Duration = Duration::from_millis(100);
const AFFINITY_WAIT_MAX: Duration = Duration::from_secs(2);
/// The penalty of every task that no deadline presses on. It puts urgent tasks first in nodes' queues.
const UNHURRIED_PENALTY: Duration = Duration::from_secs(20);
/// The least that an urgent task waits for room on its node before it is returned.
const RETURN_AFTER_MIN: Duration = Duration::from_millis(20);
/// The same for an urgent task that is so short that it is dealt many deep.
const RETURN_AFTER_DEEP: Duration = Duration::from_secs(1);
/// The run time that the planner is told for a task of which nothing is known.
const UNKNOWN_RUN: Duration = Duration::from_secs(1);
const BATCH_BYTES_MAX: usize = 128 << 10;
/// How long a job is paused when the link to the node that it needs is full.
const CONGESTION_PAUSE: Duration = Duration::from_millis(5);
/// Bounds the number of leases when tasks are tiny in both size and time.
const LEASES_PER_NODE: usize = 8192;

/// Gives each deal a higher attempt than any before it.
#[derive(Debug)]
pub(super) struct Dealer {
    last_attempt: AttemptId,
}

/// What one round of dealing works on.
pub(super) struct Round<'a> {
    pub tasks: &'a mut TaskTable,
    pub planner: &'a mut Planner,
    pub predictor: &'a mut Predictor,
    pub random: &'a mut Random,
    pub settings: &'a Settings,
    pub fleet: &'a mut Fleet,
    /// The policy of the jobs that name none.
    pub policy: Policy,
    pub now: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Dealt {
    pub deals: Vec<Deal>,
    /// The results of the tasks that every eligible node has failed to start.
    pub unstartable: Vec<Record>,
}

#[derive(Debug)]
pub(crate) struct Deal {
    pub node: NodeId,
    pub batch: TaskBatch,
    pub permit: Permit,
}

impl Dealer {
    pub fn new(epoch: Epoch) -> Self {
        Self { last_attempt: AttemptId { epoch, serial: 0 } }
    }

    /// Why the fleet can take no more tasks of any job, if it cannot.
    pub fn hold(tasks: &TaskTable, fleet: &Fleet) -> Option<Hold> {
        if fleet.open_count() == 0 {
            Some(Hold::NoNodes)
        } else if tasks.leases().len() >= LEASES_PER_NODE * fleet.open_count() {
            Some(Hold::LeaseLimit)
        } else {
            None
        }
    }

    pub fn deal(&mut self, mut round: Round<'_>) -> Dealt {
        let reporters = round.fleet.take_reporters();
        let mut dealt = Dealt::default();
        while Self::hold(round.tasks, round.fleet).is_none()
            && let Some(choice) =
                round.planner.choose(round.tasks, round.predictor, round.fleet, round.now)
            && self.deal_one(&mut round, choice, &reporters, &mut dealt).is_continue()
        {}
        dealt
    }

    /// Deals one batch of the chosen job, or else takes the job or its task out of the queue. Breaks
    /// if no node's link has room.
    fn deal_one(
        &mut self,
        round: &mut Round<'_>,
        choice: Choice,
        reporters: &[NodeId],
        dealt: &mut Dealt,
    ) -> ControlFlow<()> {
        let now = round.now;
        let job = round.tasks.job(choice.job);
        let spec = Arc::clone(&job.spec);
        let ordinals = round.next_alike(job, &choice);
        let first = TaskId { job: choice.job, ordinal: ordinals.start };
        let id = AttemptId { serial: self.last_attempt.serial + 1, ..self.last_attempt };
        let mut attempt = round.attempt(id, first);

        // Under a limit every leased task is charged in full, since all of them might run at once.
        let group_allowance = round.tasks.queue().allowance(&spec.options.group, &choice.needs);
        let allowance = group_allowance.unwrap_or(u32::MAX).min(job.allowance());
        let charge = if allowance < u32::MAX { FULL_CHARGE } else { round.charge(&attempt) };
        let cpus_each = choice.needs.cpus() * f64::from(charge) / f64::from(FULL_CHARGE);
        let allowance = allowance.min((choice.cpus / cpus_each).ceil() as u32);

        let placement = Placement {
            tasks: round.tasks,
            fleet: round.fleet,
            reporters,
            sample: round.settings.deal_sample,
            random: round.random,
        };
        let Some(Target { node, count, basis }) = placement.target(first, &attempt, charge, now)
        else {
            let mut retries =
                Retries { tasks: round.tasks, predictor: round.predictor, random: round.random };
            if let Some(record) = retries.fail_to_start(first, now) {
                dealt.unstartable.push(record);
            }
            return ControlFlow::Continue(());
        };
        match basis {
            Basis::Ordinary => {}
            Basis::SoonestRoom(wait) => {
                round.tasks.update(first.job, |job| {
                    job.plan.queued_until = job.plan.queued_until.max(now + wait);
                });
                attempt.dealt_ahead = true;
                attempt.return_after =
                    attempt.return_after.max(Some(wait.saturating_add(wait / 4)));
            }
            Basis::Untried => {
                attempt.pinned = true;
                attempt.return_after = None;
            }
        }
        let Some(link_room) = round.fleet.member(node).link_room() else {
            if round.fleet.is_congested() {
                return ControlFlow::Break(());
            }
            round.tasks.pause(first.job, Hold::Congestion, now + CONGESTION_PAUSE);
            return ControlFlow::Continue(());
        };

        let count = count.min(ordinals.len() as u32).min(allowance).max(1);
        let inputs =
            spec.inputs.slice(first.ordinal..first.ordinal + count, link_room.min(BATCH_BYTES_MAX));
        let needs = choice.needs.scaled(inputs.count().into());
        if spec.estimate_of(first.ordinal).is_none() {
            let class = NodeClass::of(round.fleet.member(node).capacity());
            attempt.expected = round.predictor.predict(spec.kind_of(first.ordinal), Some(class));
        }
        let work = needs.cpus() * attempt.expected.unwrap_or(UNKNOWN_RUN).as_secs_f64();
        round.planner.on_dealt(work, choice.is_planned, round.fleet);

        self.last_attempt = id;
        let mut lease = Lease::new(id, attempt.run, node, charge, now);
        lease.counts_towards_share = attempt.policy.strategy().shares_fairly
            || group_allowance.is_some()
            || choice.is_planned;
        let ordinals = first.ordinal..first.ordinal + inputs.count();
        round.tasks.lease(first.job, ordinals, lease, attempt.expected);
        let batch =
            TaskBatch { first, template: spec.template_to_run(first.ordinal), inputs, attempt };
        let permit = round.fleet.book(node, &batch, needs, now);
        dealt.deals.push(Deal { node, batch, permit });
        ControlFlow::Continue(())
    }
}

impl Round<'_> {
    /// The chosen job's next tasks that can share a batch. A batch has one template and one attempt,
    /// so a task of a graph travels alone, and so does a task that has been tried before.
    fn next_alike(&self, job: &ActiveJob, choice: &Choice) -> Range<u32> {
        let lane = job.lanes().iter().find(|lane| lane.needs == choice.needs);
        let waiting = &lane.expect("the job has tasks with these needs").waiting;
        let forecaster = Forecaster { tasks: self.tasks, predictor: self.predictor };
        let next = forecaster.next_to_deal(job, waiting, self.now);
        let end = match job.spec.graph.is_empty() {
            true => job.attempts.first_in(next.clone()).unwrap_or(next.end),
            false => next.start,
        };
        next.start..end.max(next.start + 1)
    }

    fn attempt(&self, id: AttemptId, task: TaskId) -> Attempt {
        let job = self.tasks.job(task.job);
        let policy = job.policy(self.policy);
        let load = self.tasks.window().load(job.needs_of(task.ordinal), self.fleet);
        let expected = estimated_run(job, task.ordinal)
            .or_else(|| self.predictor.predict(job.spec.kind_of(task.ordinal), None));
        let (mut stay_for, mut return_after) = (Duration::ZERO, None);
        if job.spec.options.affinity.is_some() {
            stay_for =
                (2 * expected.unwrap_or_default()).clamp(AFFINITY_WAIT_MIN, AFFINITY_WAIT_MAX);
        } else if let Some(slack) = job.slack(self.now) {
            return_after = Some(self.return_after(slack, expected));
        }
        Attempt {
            id,
            run: 1 + job.attempts.history(task.ordinal).runs,
            policy,
            backlog_wait: self.now - job.task_ready_at(task.ordinal),
            penalty: self.penalty(job, policy),
            expected,
            stay_for,
            return_after,
            load: load as f32,
            deal_sample: self.settings.deal_sample.try_into().unwrap_or(u8::MAX),
            dealt_ahead: policy.strategy().skips_search_when_full && load >= DEALT_AHEAD_LOAD,
            guarded: job.spec.options.at_most_once || job.attempts.is_suspect(task.ordinal),
            spares_journal: job.quota != Quota::Ample,
            sampling: self.settings.sampling(job.submitted()),
            ..Attempt::default()
        }
    }

    /// How much later than their arrival the job's tasks count as having joined a node's queue.
    fn penalty(&self, job: &ActiveJob, policy: Policy) -> Duration {
        match self.settings.order {
            JobOrder::Planned if job.is_short_of_plan() => {
                job.slack(self.now).unwrap_or(Duration::MAX).min(UNHURRIED_PENALTY / 2)
            }
            JobOrder::Planned | JobOrder::FairShare if policy.strategy().shares_fairly => {
                let group = &job.spec.options.group;
                let usage =
                    if group.is_empty() { job.usage() } else { self.tasks.queue().usage_of(group) };
                let share = (usage.cpus() / self.fleet.capacity().cpus()).min(1.0);
                UNHURRIED_PENALTY + self.settings.penalty.mul_f64(share) + job.penalty
            }
            _ => UNHURRIED_PENALTY,
        }
    }

    /// How long an urgent task waits for room on its node, before it is returned to be dealt again.
    fn return_after(&self, slack: Duration, expected: Option<Duration>) -> Duration {
        let least = match expected {
            Some(run) if run >= self.settings.lookahead => (run / 3).max(RETURN_AFTER_MIN),
            _ => RETURN_AFTER_DEEP,
        };
        least.max(slack / 10)
    }

    /// The part of its size that each task of this attempt takes up in the window. That is the share
    /// of its lease for which it is expected to be running.
    fn charge(&self, attempt: &Attempt) -> Charge {
        let lookahead = self.settings.lookahead;
        let charge = match attempt.expected {
            _ if !attempt.policy.strategy().predicts_run_times => BASELINE_CHARGE,
            None => FULL_CHARGE,
            // A round trip is short beside such a task, and one dealt ahead may wait on the wrong node.
            Some(run) if run > 5 * lookahead => FULL_CHARGE,
            Some(run) => {
                // The shortest go twice as far ahead, so that more results share each synced write.
                let ahead = if run < lookahead / 2 { 2 * lookahead } else { lookahead };
                let busy = run.div_duration_f64((run + ahead).max(Duration::from_nanos(1)));
                ((busy * f64::from(FULL_CHARGE)).round() as Charge).max(CHARGE_MIN)
            }
        };
        // Tasks can wait for the nodes that they prefer only if more are dealt than can run.
        if attempt.stay_for.is_zero() { charge } else { charge * 2 / 3 }
    }
}
