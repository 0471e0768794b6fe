//! Finding nodes for gangs, all at once or not at all.
//!
//! The gang that has waited longest reserves the nodes that should have room soonest. Those are then
//! *backfilled*: dealt only tasks that should be over before the last of the nodes is free anyway.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::{AttemptId, Length, NodeId, Resources, TaskId, Time};

use crate::fleet::{Fleet, Member};
use crate::hold::Hold;
use crate::tasks::TaskTable;

/// A gang that has not asked for nodes for this long is taken to want none.
const LAPSE: Duration = Duration::from_secs(2);
/// A reservation keeps its nodes for at least this long, and then for as long again as its gang has
/// waited. So it can leave a node that turns out to be slow, but in the end outlasts any task.
const STEADY_MIN: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Seating {
    waiting: BTreeMap<TaskId, Waiter>,
    reservation: Option<Reservation>,
}

#[derive(Debug)]
struct Waiter {
    priority: i32,
    since: Time,
    last_asked: Time,
}

#[derive(Debug)]
struct Reservation {
    task: TaskId,
    needs: Resources,
    nodes: BTreeSet<NodeId>,
    /// The last deal before the nodes were chosen.
    after: AttemptId,
    steady_until: Time,
    /// How long a task may be, to be backfilled.
    gap: Duration,
}

/// A gang that asks for nodes.
pub(super) struct Party<'a> {
    pub task: TaskId,
    pub length: Length,
    /// The nodes that it takes only if there are too few others.
    pub shunned: BTreeSet<NodeId>,
    pub tasks: &'a TaskTable,
    pub fleet: &'a Fleet,
    pub last_deal: AttemptId,
    pub now: Time,
}

impl Seating {
    pub fn has_reservation(&self) -> bool {
        self.reservation.is_some()
    }

    pub fn is_reserved(&self, node: NodeId) -> bool {
        self.reservation.as_ref().is_some_and(|it| it.nodes.contains(&node))
    }

    pub fn is_first(&self, task: TaskId) -> bool {
        let first = self.waiting.iter().min_by_key(|(_, it)| (Reverse(it.priority), it.since));
        first.is_some_and(|(first, _)| *first == task)
    }

    /// How many tasks with these needs a reserved node may be dealt, if each would be over within `time`.
    pub fn backfill(&self, member: &Member, needs: &Resources, time: Option<Duration>) -> Backfill {
        match &self.reservation {
            Some(it) if time.is_some_and(|time| time < it.gap) => Backfill::Freely,
            Some(it) => Backfill::Beside(member.spare_keeping(needs, it.needs.clone())),
            None => Backfill::Freely,
        }
    }

    /// Returns the gang's nodes if all have room now, and otherwise why it must wait.
    pub fn seat(&mut self, party: &Party<'_>) -> Result<Vec<NodeId>, Hold> {
        let &Party { task, length, tasks, fleet, now, .. } = party;
        let job = tasks.job(task.job);
        let (needs, wanted) = (job.needs_of(task.ordinal), job.template_of(task.ordinal).nodes());
        // The leader reaches the others by their names.
        let mut names = BTreeSet::new();
        let mut able: Vec<_> = fleet.eligible(needs).collect();
        let fitting = able.len();
        able.retain(|(_, it)| it.has_time_for(length, now));
        if able.len() < wanted as usize && fitting >= wanted as usize {
            self.forget(task);
            return Err(Hold::NoNodeLasts(length.run));
        }
        able.retain(|(_, it)| names.insert(&it.profile().name));
        if able.len() < wanted as usize {
            self.forget(task);
            return Err(Hold::TooFewNodes { wanted, found: able.len() as u32 });
        }

        let is_welcome = |(node, _): &(NodeId, &Member)| !party.shunned.contains(node);
        if able.iter().filter(|it| is_welcome(it)).count() >= wanted as usize {
            able.retain(is_welcome);
        }

        let waiter = Waiter { priority: job.priority(), since: now, last_asked: now };
        self.waiting.entry(task).or_insert(waiter).last_asked = now;
        let is_first = self.is_first(task);
        let mut ready: Vec<_> = (able.iter().map(|(node, member)| (*node, member.spare(needs))))
            .filter(|(node, spare)| *spare >= 1.0 && (is_first || !self.is_reserved(*node)))
            .collect();
        if ready.len() < wanted as usize {
            if is_first {
                self.reserve(party, able, wanted as usize);
            }
            return Err(Hold::Gathering(wanted));
        }
        self.forget(task);
        // The fullest nodes are taken, which keeps larger gaps open.
        ready.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        Ok(ready.into_iter().take(wanted as usize).map(|(node, _)| node).collect())
    }

    /// Forgets the gangs that have been cancelled, or that wait for something other than nodes.
    pub fn housekeep(&mut self, tasks: &TaskTable, now: Time) {
        self.waiting
            .retain(|task, it| now - it.last_asked < LAPSE && tasks.get(task.job).is_some());
        self.reservation.take_if(|it| !self.waiting.contains_key(&it.task));
    }

    fn forget(&mut self, task: TaskId) {
        self.waiting.remove(&task);
        self.reservation.take_if(|it| it.task == task);
    }

    fn reserve(&mut self, party: &Party<'_>, mut able: Vec<(NodeId, &Member)>, wanted: usize) {
        let &Party { task, tasks, fleet, last_deal, now, .. } = party;
        let needs = tasks.job(task.job).needs_of(task.ordinal);
        let wait = |member: &Member| member.expected_wait(needs, Duration::ZERO, now);
        let is_steady = |it: &Reservation| {
            let still_able = able.iter().filter(|(node, _)| it.nodes.contains(node));
            it.task == task && now < it.steady_until && still_able.count() == wanted
        };
        if !self.reservation.as_ref().is_some_and(is_steady) {
            able.sort_by_cached_key(|(node, it)| {
                (it.spare(needs) < 1.0, wait(it), !self.is_reserved(*node))
            });
            let nodes: BTreeSet<_> = able.iter().take(wanted).map(|(node, _)| *node).collect();
            let unchanged =
                self.reservation.take().filter(|old| old.task == task && old.nodes == nodes);
            self.reservation = Some(Reservation {
                task,
                needs: needs.clone(),
                nodes,
                after: unchanged.map_or(last_deal, |old| old.after),
                steady_until: now + STEADY_MIN.max(now - self.waiting[&task].since),
                gap: Duration::ZERO,
            });
        }
        let reservation = self.reservation.as_mut().expect("there is one by now");
        // A backfilled task that overruns makes no gap for more, or the gang could wait for ever.
        let has_earlier_tasks = (tasks.leases().iter()).any(|(_, it)| {
            it.attempt <= reservation.after && reservation.nodes.contains(&it.holder)
        });
        let waits = reservation.nodes.iter().map(|node| wait(fleet.member(*node)));
        reservation.gap = waits.max().filter(|_| has_earlier_tasks).unwrap_or_default() / 2;
    }
}

/// What a reserved node may be dealt.
pub(super) enum Backfill {
    /// As much as any other node.
    Freely,
    /// Only so many tasks, which fit beside the gang.
    Beside(f64),
}
