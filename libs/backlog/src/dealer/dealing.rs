//! Choosing what to deal next, how much of it, and to whom.

use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::message::Permit;
use dunlin_protocol::{
    Ending, NodeId, Parcel, Policy, PoolId, Resources, TaskId, TaskResult, Ticket, Time,
};
use rand::seq::{IndexedRandom, IteratorRandom};

use super::window::{FULL_WEIGHT, Weight};
use super::{Dealer, Lease};
use crate::fleet::Fleet;

/// The shortest tasks are dealt 250 deep for each slot.
const WEIGHT_MIN: Weight = 4;
/// The plain method has no window. This one is there only to bound memory.
const PLAIN_WEIGHT: Weight = 16;
/// A task dealt at this load only tops the window up, with no hope of room soon. A load just over 1
/// is not enough: that comes and goes while large tasks look for gaps.
const AHEAD: f64 = 1.1;
/// Bounds the work, and the queue, that one parcel makes for a node.
const PARCEL_TASKS_MAX: f64 = 4096.0;
const PARCEL_BYTES_MAX: usize = 128 << 10;
/// Bounds the number of tasks out when they are tiny in both size and time.
const LEASES_PER_NODE: usize = 8192;

#[derive(Debug, Default)]
pub(crate) struct Dealt {
    pub parcels: Vec<(NodeId, Parcel, Permit)>,
    /// The final results of tasks that every node has failed to start.
    pub hopeless: Vec<TaskResult>,
}

/// Who gets a job's next tasks.
enum Target {
    /// With how many it should get.
    Any(NodeId, u32),
    /// The task could not start elsewhere, so it must not be passed on.
    Pinned(NodeId),
    Nobody,
}

impl Dealer {
    /// Deals until the window is full or nothing waits.
    pub fn deal(&mut self, fleet: &mut Fleet, cluster_policy: Policy, now: Time) -> Dealt {
        let reporters = fleet.take_reporters();
        let mut dealt = Dealt::default();
        while let Some(id) = self.order.first(|needs, priority| {
            self.window.room(needs, priority, fleet) > 0.0
                && self.leases.len() < LEASES_PER_NODE * fleet.open()
        }) {
            let job = &self.jobs[&id];
            let first =
                TaskId { job: id, ordinal: job.waiting.first().expect("the job is ready").start };
            let spec = Arc::clone(&job.spec);
            let needs = &spec.template.needs;
            let mut ticket = self.ticket(first, spec.policy.unwrap_or(cluster_policy), fleet, now);
            let weight = self.weight(&ticket);

            let (node, count) = match self.target(first, &ticket, weight, fleet, &reporters) {
                Target::Any(node, count) => (node, count),
                Target::Pinned(node) => {
                    ticket.pinned = true;
                    (node, 1)
                }
                Target::Nobody => {
                    dealt.hopeless.extend(self.give_up(first));
                    continue;
                }
            };
            let inputs = spec.inputs.slice(first.ordinal..first.ordinal + count, PARCEL_BYTES_MAX);
            let permit = fleet.member_mut(node).book(
                ticket.attempt,
                needs.scaled(inputs.count().into()),
                now,
            );
            self.last_deal = ticket.attempt;
            let lease = Lease::new(&ticket, node, weight, now);
            self.grant(id, first.ordinal..first.ordinal + inputs.count(), &lease);
            let parcel = Parcel { first, template: Arc::clone(&spec.template), inputs, ticket };
            dealt.parcels.push((node, parcel, permit));
        }
        dealt
    }

    fn ticket(&self, task: TaskId, policy: Policy, fleet: &Fleet, now: Time) -> Ticket {
        let job = &self.jobs[&task.job];
        let usage = if job.spec.group.is_empty() {
            job.usage
        } else {
            self.order.group_usage(&job.spec.group)
        };
        let share = (usage as f64 / fleet.capacity().millicpus as f64).min(1.0);
        let load = self.window.load(&job.spec.template.needs, fleet);
        let mut attempt = self.last_deal;
        attempt.serial += 1;
        Ticket {
            attempt,
            run: 1 + self.runs(task),
            policy,
            held: now - job.admitted,
            handicap: self.settings.handicap.mul_f64(share) + job.deference,
            expected: self.predictor.predict(&job.spec.kind),
            load: load as f32,
            compared: self.settings.deal_sample.try_into().unwrap_or(u8::MAX),
            ahead: !policy.is_plain() && load >= AHEAD,
            guarded: job.spec.at_most_once
                || job.history.get(&task.ordinal).is_some_and(|history| history.is_suspect),
            ..Ticket::default()
        }
    }

    fn weight(&self, ticket: &Ticket) -> Weight {
        match ticket.expected {
            _ if ticket.policy.is_plain() => PLAIN_WEIGHT,
            None => FULL_WEIGHT,
            // A round trip is little beside such a task, and one dealt ahead may wait in the wrong place.
            Some(run) if run > 5 * self.settings.lookahead => FULL_WEIGHT,
            Some(run) => {
                let busy = run.div_duration_f64(
                    run.saturating_add(self.settings.lookahead).max(Duration::from_nanos(1)),
                );
                ((busy * f64::from(FULL_WEIGHT)).round() as Weight).max(WEIGHT_MIN)
            }
        }
    }

    fn target(
        &mut self,
        first: TaskId,
        ticket: &Ticket,
        weight: Weight,
        fleet: &Fleet,
        reporters: &[NodeId],
    ) -> Target {
        let job = &self.jobs[&first.job];
        let needs = &job.spec.template.needs;
        let room = self.window.room(needs, job.spec.template.priority, fleet);
        let able = &self.window.class(needs).nodes;

        let past = job.history.range(first.ordinal..).next();
        if let Some((_, past)) = past.filter(|(ordinal, _)| **ordinal == first.ordinal)
            && let Some(Ending::Unstartable(cause)) =
                past.unstarted.as_ref().map(|result| &result.exit.ending)
        {
            let lacking = job.lacking.get(cause);
            let untried = able.iter().filter(|node| {
                !past.tried.contains(node) && lacking.is_none_or(|nodes| !nodes.contains(node))
            });
            return untried
                .choose(&mut self.random)
                .map_or(Target::Nobody, |node| Target::Pinned(*node));
        }
        if ticket.policy.is_plain() {
            return able
                .choose(&mut self.random)
                .map_or(Target::Nobody, |node| Target::Any(*node, 1));
        }

        // A node that has just reported has usually just made room, which matters in a full cluster.
        let sample = self.settings.deal_sample;
        let fresh = reporters.iter().filter(|node| sample > 1 && able.binary_search(node).is_ok());
        let candidates = able.sample(&mut self.random, sample).chain(fresh);
        let Some((node, spare)) = best_fit(candidates.copied(), needs, job.pool, fleet) else {
            return Target::Nobody;
        };

        let depth = f64::from(FULL_WEIGHT) / f64::from(weight);
        let count = if ticket.ahead {
            needs.copies_in(&fleet.member(node).capacity) * (depth - 1.0) / 4.0
        } else {
            spare
        };
        // Chunks shrink towards the end of an array, so that all nodes finish it together.
        let taper = f64::from(job.unfinished - job.leased) / (2 * able.len()) as f64;
        let count =
            count.min(taper.ceil()).min((room * depth).ceil()).clamp(1.0, PARCEL_TASKS_MAX) as u32;

        // A parcel has one ticket, so a task with a past travels alone.
        let run_end = job.waiting.first().map_or(first.ordinal, |run| run.end);
        let end = past.map_or(run_end, |(ordinal, _)| run_end.min(*ordinal).max(first.ordinal + 1));
        Target::Any(node, count.min(end - first.ordinal))
    }

    fn give_up(&mut self, task: TaskId) -> Option<TaskResult> {
        let history = self.change(task.job, |job| job.close(task.ordinal));
        history.flatten().and_then(|history| history.unstarted).map(|result| *result)
    }
}

/// The fullest candidate that has room, which keeps larger gaps open for larger tasks; or, if
/// none has, the least overbooked. Among those with room, one that is warm comes first. With how
/// many copies it has room for.
fn best_fit(
    candidates: impl Iterator<Item = NodeId>,
    needs: &Resources,
    pool: Option<PoolId>,
    fleet: &Fleet,
) -> Option<(NodeId, f64)> {
    let rated = candidates.map(|node| {
        let member = fleet.member(node);
        let (spare, is_warm) =
            (member.spare(needs), pool.is_some_and(|pool| member.profile.warm.contains(&pool)));
        (node, spare, if spare >= 1.0 { 1.0 + 1.0 / spare + f64::from(is_warm) } else { spare })
    });
    rated.max_by(|(.., a), (.., b)| a.total_cmp(b)).map(|(node, spare, _)| (node, spare))
}
