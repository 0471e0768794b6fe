//! Choosing the node that gets a job's next tasks, and how many it gets.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{
    Attempt, Ending, NodeId, PoolId, Resources, TaskId, Time, placeholder, wire,
};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Dealer;
use super::window::{FULL_WEIGHT, Weight};
use crate::fleet::Fleet;

/// Bounds the work, and the queue, that one parcel makes for a node.
const PARCEL_TASKS_MAX: f64 = 4096.0;
/// How many times its share of the window may be queued on a node for affinity's sake.
const AFFINITY_ROUNDS: f64 = 2.0;

pub(super) enum Target {
    /// With how many it could do with.
    Any(NodeId, u32),
    /// The same, when no node has room: with how long it should be until this one has.
    Soonest(NodeId, u32, Duration),
    /// The task could not start elsewhere, so it must not be passed on.
    Pinned(NodeId),
    Nobody,
}

impl Dealer {
    pub(super) fn target(
        &mut self,
        first: TaskId,
        attempt: &Attempt,
        weight: Weight,
        fleet: &Fleet,
        reporters: &[NodeId],
        now: Time,
    ) -> Target {
        let job = &self.jobs[&first.job];
        let needs = &job.spec.template_of(first.ordinal).needs;
        let room = self.window.room(needs, job.spec.template.priority, fleet);
        let able = &self.window.class(needs).nodes;

        if let Some(past) = job.history.get(&first.ordinal)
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
        if !attempt.policy.strategy().compares_nodes {
            return able
                .choose(&mut self.random)
                .map_or(Target::Nobody, |node| Target::Any(*node, 1));
        }

        let depth = f64::from(FULL_WEIGHT) / f64::from(weight);
        if let Some(pattern) = &job.spec.options.affinity {
            let key =
                placeholder::fill(pattern, &job.spec.inputs.get(first.ordinal), job.spec.filling());
            if let Some((node, spare)) = home(&key, able, needs, depth, fleet) {
                let count = if key == *pattern { spare.min(room * depth) } else { 1.0 };
                return Target::Any(node, count.clamp(1.0, PARCEL_TASKS_MAX) as u32);
            }
        }

        // A node that has just reported has usually just made room, which matters in a full cluster.
        let sample = self.settings.deal_sample;
        let fresh = reporters.iter().filter(|node| sample > 1 && able.binary_search(node).is_ok());
        let candidates = able.sample(&mut self.random, sample).chain(fresh);
        let Some((node, spare)) = best_fit(candidates.copied(), needs, job.pool, fleet) else {
            return Target::Nobody;
        };
        // Chunks shrink towards the end of an array, so that all nodes finish it together.
        let taper = f64::from(job.unfinished - job.leased) / (2 * able.len()) as f64;
        let count = |node| {
            let count = match attempt.dealt_ahead {
                true => needs.copies_in(&fleet.member(node).capacity) * (depth - 1.0) / 4.0,
                false => spare,
            };
            count.min(taper.ceil()).min((room * depth).ceil()).clamp(1.0, PARCEL_TASKS_MAX) as u32
        };
        if spare >= 1.0 || attempt.return_after.is_none() {
            return Target::Any(node, count(node));
        }

        // Among long tasks, a brief one is soonest served behind its own kind.
        let holders = self.leases_of(first.job).take(sample).map(|(_, lease)| lease.holder);
        let holders: Vec<_> = holders.filter(|node| able.binary_search(node).is_ok()).collect();
        let run = attempt.expected.unwrap_or_default();
        let candidates = able.sample(&mut self.random, sample).chain(&holders);
        let waits = candidates.map(|node| (fleet.member(*node).wait(needs, run, now), *node));
        let (wait, node) = waits.min_by_key(|(wait, _)| *wait).expect("one was the best fit");
        Target::Soonest(node, count(node), wait)
    }
}

/// Each key ranks the nodes in an order of its own, by their names, so a node that comes or goes
/// moves few keys. This is the first whose queue is not too long, with how many more that takes.
fn home(
    key: &str,
    able: &[NodeId],
    needs: &Resources,
    depth: f64,
    fleet: &Fleet,
) -> Option<(NodeId, f64)> {
    let order = Seed(wire::digest(&key));
    let rated = able.iter().filter_map(|node| {
        let member = fleet.member(*node);
        let spare =
            member.spare(needs) + AFFINITY_ROUNDS * depth * needs.copies_in(&member.capacity);
        (spare >= 1.0).then(|| (order.stream(&member.profile.name).next_u64(), *node, spare))
    });
    rated.max_by_key(|(score, ..)| *score).map(|(_, node, spare)| (node, spare))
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
        let score = match spare {
            _ if member.link_room().is_none() => f64::MIN,
            1.0.. => 1.0 + 1.0 / spare + f64::from(is_warm),
            _ => spare,
        };
        (node, spare, score)
    });
    rated.max_by(|(.., a), (.., b)| a.total_cmp(b)).map(|(node, spare, _)| (node, spare))
}
