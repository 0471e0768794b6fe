//! Choosing what to deal next, how much of it, and to whom.

use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::NodeClass;
use dunlin_protocol::message::Permit;
use dunlin_protocol::{Attempt, NodeId, Policy, TaskBatch, TaskId, Time};

use super::planning::Choice;
use super::targets::Target;
use super::window::{FULL_WEIGHT, Weight};
use super::{Dealer, Lease};
use crate::fair::CPU;
use crate::fleet::Fleet;
use crate::journal::Record;
use crate::quotas::Quota;
use crate::settings::Order;

/// The shortest tasks are dealt 250 deep for each slot.
const WEIGHT_MIN: Weight = 4;
/// The plain method has no window. This one is there only to bound memory.
const PLAIN_WEIGHT: Weight = 16;
/// A task dealt at this load only tops the window up, with no hope of room soon. A load just over 1
/// is not enough: that comes and goes while large tasks look for gaps.
const AHEAD: f64 = 1.1;
/// The least and the most that a task waits for the node that its affinity chose.
const STAY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
/// The handicap of a task that no deadline presses on.
const UNPLANNED: Duration = Duration::from_secs(20);
/// The least that a planned task waits for room: if it is dealt singly, and if it is dealt many deep.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// What the plan counts a task for, of which nothing is known.
const UNKNOWN_RUN: Duration = Duration::from_secs(1);
const PARCEL_BYTES_MAX: usize = 128 << 10;
/// How long a job stands aside when the link to the node that it needs is full.
const CONGESTION_PAUSE: Duration = Duration::from_millis(5);
/// Bounds the number of tasks out when they are tiny in both size and time.
const LEASES_PER_NODE: usize = 8192;

#[derive(Debug, Default)]
pub(crate) struct Dealt {
    pub batches: Vec<(NodeId, TaskBatch, Permit)>,
    /// What comes of the tasks that every node has failed to start.
    pub unstartable: Vec<Record>,
}

impl Dealer {
    /// Deals until the window is full or nothing waits.
    pub fn deal(&mut self, fleet: &mut Fleet, cluster_policy: Policy, now: Time) -> Dealt {
        let reporters = fleet.take_reporters();
        let mut dealt = Dealt::default();
        while self.leases.len() < LEASES_PER_NODE * fleet.open()
            && let Some(Choice { job: id, needs, is_planned, cpus }) = self.choose(fleet, now)
        {
            let job = &self.jobs[&id];
            let lane = job.lanes.iter().find(|lane| lane.needs == needs);
            let run = self.next_of(job, &lane.expect("the job has these needs").waiting, now);
            let (first, spec) = (TaskId { job: id, ordinal: run.start }, Arc::clone(&job.spec));
            let template = spec.template_of(first.ordinal);
            let mut attempt = self.attempt(first, job.policy(cluster_policy), fleet, now);

            // A parcel has one template and one ticket, so a task with a past travels alone.
            let next_past =
                job.history.range(run.clone()).next().map_or(run.end, |(ordinal, _)| *ordinal);
            let alike = if spec.graph.is_empty() { (next_past - run.start).max(1) } else { 1 };
            // Under a limit every task that is out must count in full, as all might run at once.
            let capped = self.order.allowance(&spec.options.group, &template.needs);
            let allowed = capped.unwrap_or(u32::MAX).min(job.allowance());
            let weight = if allowed < u32::MAX { FULL_WEIGHT } else { self.weight(&attempt) };
            let each = needs.cpus() * f64::from(weight) / f64::from(FULL_WEIGHT);
            let allowed = allowed.min((cpus / each).ceil() as u32);

            let (node, count) = match self.target(first, &attempt, weight, fleet, &reporters, now) {
                Target::Any(node, count) => (node, count),
                Target::Soonest(node, count, wait) => {
                    self.change(id, |job| job.queued_until = job.queued_until.max(now + wait));
                    let due = wait.saturating_add(wait / 4);
                    (attempt.dealt_ahead, attempt.return_after) =
                        (true, attempt.return_after.max(Some(due)));
                    (node, count)
                }
                Target::Pinned(node) => {
                    (attempt.pinned, attempt.return_after) = (true, None);
                    (node, 1)
                }
                Target::Nobody => {
                    dealt.unstartable.extend(self.fail_to_start(first, now));
                    continue;
                }
            };
            let Some(bytes) = fleet.member(node).link_room() else {
                if fleet.is_congested() {
                    break;
                }
                self.postpone(id, now + CONGESTION_PAUSE);
                continue;
            };
            let count = count.min(alike).min(allowed).max(1);
            let inputs = spec
                .inputs
                .slice(first.ordinal..first.ordinal + count, bytes.min(PARCEL_BYTES_MAX));
            let needs = template.needs.scaled(inputs.count().into());
            if spec.estimate_of(first.ordinal).is_none() {
                let class = NodeClass::of(&fleet.member(node).capacity);
                attempt.expected = self.predictor.predict(spec.kind_of(first.ordinal), Some(class));
            }
            self.plan.charge(
                needs.cpus() * attempt.expected.unwrap_or(UNKNOWN_RUN).as_secs_f64(),
                is_planned,
                fleet.capacity().cpus(),
            );

            self.last_deal = attempt.id;
            let mut lease = Lease::new(&attempt, node, weight, now);
            lease.shared |= capped.is_some() || is_planned;
            self.grant(id, first.ordinal..first.ordinal + inputs.count(), lease, attempt.expected);
            let batch =
                TaskBatch { first, template: spec.template_to_run(first.ordinal), inputs, attempt };
            let permit = fleet.member_mut(node).book(&batch, needs, now);
            dealt.batches.push((node, batch, permit));
        }
        dealt
    }

    fn attempt(&self, task: TaskId, policy: Policy, fleet: &Fleet, now: Time) -> Attempt {
        let job = &self.jobs[&task.job];
        let usage = if job.spec.options.group.is_empty() {
            job.usage.all
        } else {
            self.order.group_usage(&job.spec.options.group)
        };
        let share = (usage as f64 / CPU / fleet.capacity().cpus()).min(1.0);
        let load = self.window.load(&job.spec.template_of(task.ordinal).needs, fleet);
        let expected = self
            .estimated(job, task.ordinal)
            .or_else(|| self.predictor.predict(job.spec.kind_of(task.ordinal), None));
        let stays = job
            .spec
            .options
            .affinity
            .as_ref()
            .map(|_| (2 * expected.unwrap_or_default()).clamp(STAY.0, STAY.1));
        let penalty = match self.settings.order {
            Order::Planned if job.turn.is_some() => job.slack(now).min(UNPLANNED / 2),
            Order::Planned | Order::FairShare if policy.strategy().shares_fairly => {
                UNPLANNED + self.settings.penalty.mul_f64(share) + job.deference
            }
            _ => UNPLANNED,
        };
        let slack = Some(job.slack(now)).filter(|slack| *slack < Duration::MAX && stays.is_none());
        let patience = slack.map(|slack| self.patience(slack, expected));
        let mut attempt = self.last_deal;
        attempt.serial += 1;
        Attempt {
            id: attempt,
            run: 1 + self.runs(task),
            policy,
            backlog_wait: now - (job.admitted + job.spec.delay_of(task.ordinal)),
            penalty,
            expected,
            stay_for: stays.unwrap_or_default(),
            return_after: patience,
            load: load as f32,
            deal_sample: self.settings.deal_sample.try_into().unwrap_or(u8::MAX),
            dealt_ahead: policy.strategy().skips_search_when_full && load >= AHEAD,
            guarded: job.spec.options.at_most_once
                || job.history.get(&task.ordinal).is_some_and(|history| history.is_suspect),
            spares_journal: job.quota != Quota::Ample,
            sampling: self.sampling(job.submitted()),
            ..Attempt::default()
        }
    }

    fn patience(&self, slack: Duration, expected: Option<Duration>) -> Duration {
        let run = expected.filter(|run| *run >= self.settings.lookahead);
        run.map_or(PATIENCE.1, |run| (run / 3).max(PATIENCE.0)).max(slack / 10)
    }

    fn weight(&self, attempt: &Attempt) -> Weight {
        let weight = match attempt.expected {
            _ if !attempt.policy.strategy().predicts_run_times => PLAIN_WEIGHT,
            None => FULL_WEIGHT,
            // A round trip is little beside such a task, and one dealt ahead may wait in the wrong place.
            Some(run) if run > 5 * self.settings.lookahead => FULL_WEIGHT,
            Some(run) => {
                // The shortest go twice as far ahead, so that more results share each synced write.
                let lookahead = self.settings.lookahead;
                let ahead = if run < lookahead / 2 { 2 * lookahead } else { lookahead };
                let busy = run.div_duration_f64((run + ahead).max(Duration::from_nanos(1)));
                ((busy * f64::from(FULL_WEIGHT)).round() as Weight).max(WEIGHT_MIN)
            }
        };
        // Tasks can wait for the nodes that they prefer only if more are out than can run.
        if attempt.stay_for.is_zero() { weight } else { weight * 2 / 3 }
    }
}
