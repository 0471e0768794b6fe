//! The fair queue: the order in which jobs are dealt.
//!
//! The owner who holds least of the cluster comes first, and a [`GroupQueue`] orders that owner's jobs.
//! Only the operator's priorities count across owners. A group's cap is for all its owners together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::units::Rate;
use dunlin_protocol::users::OPERATOR;
use dunlin_protocol::{JobId, JobSpec, Resources};

use super::group_queue::{GroupQueue, Usage};
use super::lanes::LaneMove;
use crate::hold::Hold;
use crate::stored::Shares;

#[derive(Debug, Default)]
pub(crate) struct FairQueue {
    shares: Arc<Shares>,
    /// Those who have tasks waiting or leased.
    owners: BTreeMap<String, Owner>,
    /// How often any owner's usage has grown.
    turns: u64,
}

#[derive(Debug)]
struct Owner {
    queue: GroupQueue,
    usage: u64,
    /// The turn in which they were last dealt to. Owners who hold as much as each other take turns.
    last_turn: u64,
}

impl FairQueue {
    /// Why the group's cap lets no task with these needs be dealt, if it does not.
    pub fn hold(&self, group: &str, needs: &Resources) -> Option<Hold> {
        if self.allowance(group, needs)? > 0 {
            return None;
        }
        let cap = self.cap(group)?;
        let cpus = needs.cpus();
        Some(if cap < cpus { Hold::LargerThanGroupCap { cpus, cap } } else { Hold::GroupCap })
    }

    /// How many more tasks with these needs the group's cap allows, if it has one.
    pub fn allowance(&self, group: &str, needs: &Resources) -> Option<u32> {
        Some(copies(needs, self.cpus_left(group)?))
    }

    /// How many more CPUs the group's cap allows, if it has one.
    pub fn cpus_left(&self, group: &str) -> Option<f64> {
        Some(self.cap(group)? - self.usage_of(group).cpus())
    }

    pub fn cap(&self, group: &str) -> Option<f64> {
        self.shares.get(group)?.max_cpus
    }

    pub fn rate(&self, group: &str) -> Option<Rate> {
        self.shares.get(group)?.rate
    }

    pub fn usage_of(&self, group: &str) -> Usage {
        let each = self.owners.values().map(|owner| owner.queue.usage_of(group));
        each.fold(Usage::default(), |sum, it| Usage {
            all: sum.all + it.all,
            steady: sum.steady + it.steady,
        })
    }

    /// The highest priority among the jobs that are waiting.
    pub fn top_priority(&self) -> Option<i32> {
        let tops = self
            .owners
            .iter()
            .filter_map(|(name, it)| Some(across_owners(name, it.queue.top_priority()?)));
        tops.max()
    }

    pub fn set_shares(&mut self, shares: &Shares) {
        self.shares = Arc::new(shares.clone());
        self.owners.values_mut().for_each(|owner| owner.queue.set_shares(Arc::clone(&self.shares)));
    }

    /// See [`GroupQueue::observe`].
    pub fn observe(&mut self, spec: &JobSpec, ran: Duration, uncounted: f64) {
        if let Some(owner) = self.owners.get_mut(spec.owner()) {
            owner.queue.observe(&spec.options.group, ran, uncounted);
        }
    }

    /// See [`GroupQueue::rebalance`].
    pub fn rebalance(&mut self, elapsed: Duration, cpus: f64) {
        self.owners.values_mut().for_each(|owner| owner.queue.rebalance(elapsed, cpus));
    }

    /// The first job that has tasks which `hold` lets through, and the needs of those tasks.
    pub(super) fn first(
        &mut self,
        fleet_version: u64,
        mut hold: impl FnMut(&Resources, i32) -> Option<Hold>,
    ) -> Option<(JobId, Resources)> {
        // An owner's own queue sees only their part of what a group uses.
        let shared = self.shares.keys().filter(|_| self.owners.len() > 1);
        let cpus_left: BTreeMap<_, _> =
            shared.filter_map(|group| Some((group.as_str(), self.cpus_left(group)?))).collect();
        let firsts = self.owners.iter_mut().filter_map(|(name, owner)| {
            let (job, lane) = owner.queue.first(fleet_version, |group, needs, priority| {
                let is_capped = cpus_left.get(group).is_some_and(|cpus| copies(needs, *cpus) == 0);
                is_capped
                    .then_some(Hold::GroupCap)
                    .or_else(|| hold(needs, across_owners(name, priority)))
            })?;
            let rank = (Reverse(across_owners(name, lane.priority)), owner.usage, owner.last_turn);
            Some((rank, job, lane.needs))
        });
        firsts.min_by_key(|(rank, ..)| *rank).map(|(_, job, needs)| (job, needs))
    }

    /// See [`GroupQueue::update`].
    pub(super) fn update(
        &mut self,
        spec: &JobSpec,
        moves: impl Iterator<Item = LaneMove>,
        before: Usage,
        after: Usage,
    ) {
        if !self.owners.contains_key(spec.owner()) {
            let queue = GroupQueue::new(Arc::clone(&self.shares));
            self.owners.insert(spec.owner().to_owned(), Owner { queue, usage: 0, last_turn: 0 });
        }
        let owner = self.owners.get_mut(spec.owner()).expect("it was just made");
        owner.queue.update(&spec.options.group, moves, before, after);
        owner.usage = owner.usage - before.all + after.all;
        if after.all > before.all {
            self.turns += 1;
            owner.last_turn = self.turns;
        }
        if owner.queue.is_empty() {
            self.owners.remove(spec.owner());
        }
    }
}

fn across_owners(owner: &str, priority: i32) -> i32 {
    if owner == OPERATOR { priority } else { 0 }
}

fn copies(needs: &Resources, cpus: f64) -> u32 {
    (cpus / needs.cpus() + 1e-6) as u32
}
