//! Placement: which of the eligible nodes gets a job's next tasks, and how many it gets.

use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::{
    Attempt, Layout, NodeId, PoolId, Resources, TaskId, Time, placeholder, wire,
};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::layout;
use super::locality::{Locality, NearData};
use super::steering::{Prospects, Steering};
use crate::fleet::Fleet;
use crate::tasks::{Charge, EligibleNodes, FULL_CHARGE, TaskTable};

/// Bounds the work, and the queue, that one batch makes for a node.
const BATCH_TASKS_MAX: f64 = 4096.0;
/// The run time that is assumed for a task of which nothing is known.
pub(super) const UNKNOWN_RUN: Duration = Duration::from_secs(1);
/// A task this short costs less than the message that deals it.
pub(super) const TINY_RUN: Duration = Duration::from_micros(50);
/// In a large fleet such tasks go to only some of the nodes at a time, so that batches are this large.
const TINY_BATCH_MIN: f64 = 256.0;
/// For the sake of affinity, a node may be queued this many times its share of the window.
const AFFINITY_ROUNDS: f64 = 2.0;

pub(super) struct Placement<'a> {
    pub tasks: &'a TaskTable,
    pub fleet: &'a Fleet,
    /// The nodes to choose among, if not all that are eligible will do.
    pub shortlist: Option<&'a EligibleNodes>,
    /// The nodes that have just reported.
    pub reporters: &'a [NodeId],
    /// How many random nodes are compared.
    pub sample: usize,
    pub random: &'a mut Random,
    /// What each node would cost the first task, if that has data that matters.
    pub locality: Option<Locality<'a>>,
    /// It is `None` while all nodes seem equally fast.
    pub prospects: Option<Prospects<'a>>,
    pub steering: &'a Steering,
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
    /// The task should finish there this much sooner than on the fullest node.
    Quicker(Duration),
    /// The job asks for it, or the node is slow and there is work enough for it too.
    Deliberate,
    /// The node was slow, and the task is to show whether it still is.
    Trial,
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
        let Self {
            tasks,
            fleet,
            shortlist,
            reporters,
            sample,
            random,
            locality,
            prospects,
            steering,
        } = self;
        let job = tasks.job(first.job);
        let needs = job.needs_of(first.ordinal);
        let eligible = tasks.window().eligible(needs);

        if let Some(may_start_on) = job.attempts.may_start_on(first.ordinal) {
            let node = *eligible.nodes.iter().filter(|node| may_start_on(**node)).choose(random)?;
            return Some(Target { node, count: 1, basis: Basis::Untried });
        }
        let eligible = shortlist.unwrap_or(eligible);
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
        let candidates: Vec<_> = candidates.copied().collect();
        let nodes = || candidates.iter().copied();
        let fullest = best_fit(nodes(), needs, job.pool, fleet)?;
        if let Some(layout) = job.spec.options.layout.filter(|_| fullest.spare >= 1.0)
            && let Some(node) = layout::node_for(layout, first, &eligible.nodes, tasks, fleet)
        {
            let count = match layout {
                Layout::Spread => 1,
                Layout::Pack => batch_size(fleet.member(node).spare(needs).min(room.ceil())),
            };
            return Some(Target { node, count, basis: Basis::Deliberate });
        }
        // A slow task among a job's last, or in a graph, would hold up the whole job.
        let is_early = 2 * first.ordinal < job.spec.inputs.count()
            && attempt.return_after.is_none()
            && job.spec.graph.is_empty();
        if let Some(node) =
            prospects.filter(|_| is_early).and_then(|it| steering.trial(&it, nodes(), now))
        {
            return Some(Target { node, count: 1, basis: Basis::Trial });
        }
        let (best, basis) = match prospects {
            Some(prospects) => quickest(&prospects, &candidates, fullest, job.pool),
            None => (fullest, Basis::Ordinary),
        };
        // Batches shrink towards the end of a job, so that all nodes finish it together.
        // For the very shortest tasks, small batches cost too much while other jobs' tasks wait.
        let is_tiny = attempt.expected.is_some_and(|run| run < TINY_RUN);
        let left =
            u64::from(job.unfinished() - job.leased()).max(if is_tiny { tasks.ready() } else { 0 });
        let taper = left as f64 / (2 * eligible.nodes.len()) as f64;
        let count_for = |node| {
            let wanted = match attempt.dealt_ahead {
                true => (needs.copies_in(fleet.member(node).capacity()) * (depth - 1.0) / 4.0)
                    .max(if is_tiny { TINY_BATCH_MIN } else { 1.0 }),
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
            return Some(Target { node: best.node, count: count_for(best.node), basis });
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

/// The best fit among the candidates on which the task should finish soonest.
fn quickest(
    prospects: &Prospects<'_>,
    candidates: &[NodeId],
    fullest: Fit,
    pool: Option<PoolId>,
) -> (Fit, Basis) {
    let Prospects { fleet, needs, usual, .. } = prospects;
    let reachable = candidates.iter().filter(|node| fleet.member(**node).link_room().is_some());
    let ranked: Vec<_> = reachable.map(|node| (*node, prospects.rank(*node))).collect();
    let least = ranked.iter().map(|(_, rank)| *rank).fold(f32::MAX, f32::min);
    let tied = ranked.iter().filter(|(_, rank)| *rank == least).map(|(node, _)| *node);
    let Some(best) = best_fit(tied, needs, pool, fleet) else { return (fullest, Basis::Ordinary) };
    let basis = if prospects.slowdown(best.node) > 1.0 && prospects.backlog > 0.0 {
        Basis::Deliberate
    } else {
        let sooner = prospects.finish(fullest.node) - prospects.finish(best.node);
        Basis::Quicker(usual.mul_f32(sooner.clamp(0.0, 100.0)))
    };
    (best, basis)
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
