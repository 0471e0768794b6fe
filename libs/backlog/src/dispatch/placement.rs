//! Placement: which of the eligible nodes gets a job's next tasks, and how many it gets.

use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::{Attempt, NodeId, PoolId, Resources, TaskId, Time, placeholder, wire};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::locality::{Locality, NearData};
use crate::fleet::Fleet;
use crate::tasks::{Charge, FULL_CHARGE, TaskTable};

/// Bounds the work, and the queue, that one batch makes for a node.
const BATCH_TASKS_MAX: f64 = 4096.0;
/// The run time that is assumed for a task of which nothing is known.
pub(super) const UNKNOWN_RUN: Duration = Duration::from_secs(1);
/// For the sake of affinity, a node may be queued this many times its share of the window.
const AFFINITY_ROUNDS: f64 = 2.0;

pub(super) struct Placement<'a> {
    pub tasks: &'a TaskTable,
    pub fleet: &'a Fleet,
    /// The nodes that have just reported.
    pub reporters: &'a [NodeId],
    /// How many random nodes are compared.
    pub sample: usize,
    pub random: &'a mut Random,
    /// What each node would cost the first task, if that has data that matters.
    pub locality: Option<Locality<'a>>,
}

pub(super) struct Target {
    pub node: NodeId,
    /// How many tasks the node could do with.
    pub count: u32,
    pub basis: Basis,
}

/// Why a node was chosen, where that changes how it must treat the tasks.
pub(super) enum Basis {
    Ordinary,
    /// The tasks are urgent and no node has room. This one should have room soonest, after this long.
    SoonestRoom(Duration),
    /// The task could not start on other nodes, so this one must not pass it on.
    Untried,
    /// The node has data that the task takes, which is worth this long a wait there.
    NearData(Duration),
}

/// A node, and how many more tasks it has room for.
struct Fit {
    node: NodeId,
    spare: f64,
}

impl Placement<'_> {
    /// Finds a node for the tasks from `first` on. Returns `None` if every eligible node has failed
    /// to start that task.
    pub fn target(
        self,
        first: TaskId,
        attempt: &Attempt,
        charge: Charge,
        now: Time,
    ) -> Option<Target> {
        let Self { tasks, fleet, reporters, sample, random, locality } = self;
        let job = tasks.job(first.job);
        let needs = job.needs_of(first.ordinal);
        let eligible = tasks.window().eligible(needs);

        if let Some(may_start_on) = job.attempts.may_start_on(first.ordinal) {
            let node = *eligible.nodes.iter().filter(|node| may_start_on(**node)).choose(random)?;
            return Some(Target { node, count: 1, basis: Basis::Untried });
        }
        if !attempt.policy.strategy().compares_nodes {
            let node = *eligible.nodes.choose(random)?;
            return Some(Target { node, count: 1, basis: Basis::Ordinary });
        }

        // How many of these tasks are dealt for each slot, and how many more the window has room for.
        let depth = f64::from(FULL_CHARGE) / f64::from(charge);
        let room = tasks.window().room(needs, job.priority(), fleet) * depth;

        if let Some(pattern) = &job.spec.options.affinity {
            let input = job.spec.inputs.get(first.ordinal);
            let key = placeholder::fill(pattern, &input, job.spec.filling());
            if let Some(Fit { node, spare }) = preferred(&key, &eligible.nodes, needs, depth, fleet)
            {
                // If the key has placeholders, the next task may prefer another node.
                let count = if key == *pattern { spare.min(room) } else { 1.0 };
                return Some(Target { node, count: batch_size(count), basis: Basis::Ordinary });
            }
        }

        // A node that has just reported has usually just made room, which matters in a full cluster.
        let fresh = reporters.iter().filter(|node| sample > 1 && eligible.contains(**node));
        let candidates = eligible.nodes.sample(random, sample).chain(fresh);
        let best = best_fit(candidates.copied(), needs, job.pool, fleet)?;
        // Batches shrink towards the end of a job, so that all nodes finish it together.
        let taper = f64::from(job.unfinished() - job.leased()) / (2 * eligible.nodes.len()) as f64;
        let count_for = |node| {
            let wanted = match attempt.dealt_ahead {
                true => needs.copies_in(fleet.member(node).capacity()) * (depth - 1.0) / 4.0,
                false => best.spare,
            };
            batch_size(wanted.min(taper.ceil()).min(room.ceil()))
        };
        let is_urgent = attempt.return_after.is_some();
        if let Some(locality) = locality.filter(|_| !is_urgent) {
            let is_eligible =
                |node| eligible.contains(node) && fleet.member(node).link_room().is_some();
            let NearData { node, worth_waiting } = locality.improve_on(best.node, is_eligible);
            if !worth_waiting.is_zero() || node != best.node {
                return Some(Target { node, count: 1, basis: Basis::NearData(worth_waiting) });
            }
        }
        if best.spare >= 1.0 || !is_urgent {
            return Some(Target {
                node: best.node,
                count: count_for(best.node),
                basis: Basis::Ordinary,
            });
        }

        // The job's own nodes are candidates too. If its tasks are short and all others are long,
        // those nodes will have room soonest.
        let holders = tasks.leases().of_job(first.job).take(sample).map(|(_, lease)| lease.holder);
        let holders: Vec<_> = holders.filter(|node| eligible.contains(*node)).collect();
        let run = attempt.expected.unwrap_or_default();
        let candidates = eligible.nodes.sample(random, sample).chain(&holders);
        let waits =
            candidates.map(|node| (*node, fleet.member(*node).expected_wait(needs, run, now)));
        let (node, wait) = waits.min_by_key(|(_, wait)| *wait)?;
        Some(Target { node, count: count_for(node), basis: Basis::SoonestRoom(wait) })
    }
}

fn batch_size(wanted: f64) -> u32 {
    wanted.clamp(1.0, BATCH_TASKS_MAX) as u32
}

/// The node that an affinity key prefers most, among those whose queues are not too long.
///
/// This is rendezvous hashing: each key ranks the nodes by a hash of their names, so a node that comes
/// or goes moves few keys.
fn preferred(
    key: &str,
    eligible: &[NodeId],
    needs: &Resources,
    depth: f64,
    fleet: &Fleet,
) -> Option<Fit> {
    let ranking = Seed(wire::digest(&key));
    let fits = eligible.iter().map(|&node| {
        let member = fleet.member(node);
        let queue_allowed = AFFINITY_ROUNDS * depth * needs.copies_in(member.capacity());
        Fit { node, spare: member.spare(needs) + queue_allowed }
    });
    fits.filter(|fit| fit.spare >= 1.0)
        .max_by_key(|fit| ranking.stream(&fleet.member(fit.node).profile().name).next_u64())
}

/// The fullest candidate that has room, which keeps larger gaps open for larger tasks. One that has a
/// warm worker comes before those that have none. If no candidate has room, the least overbooked.
fn best_fit(
    candidates: impl Iterator<Item = NodeId>,
    needs: &Resources,
    pool: Option<PoolId>,
    fleet: &Fleet,
) -> Option<Fit> {
    let scored = candidates.map(|node| {
        let member = fleet.member(node);
        let spare = member.spare(needs);
        let score = if member.link_room().is_none() {
            f64::MIN
        } else if spare >= 1.0 {
            1.0 + 1.0 / spare + f64::from(pool.is_some_and(|pool| member.is_warm(pool)))
        } else {
            spare
        };
        (score, Fit { node, spare })
    });
    scored.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, fit)| fit)
}
