//! Calls that were dealt ahead of an argument, which another call on this node is about to give.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::{TaskId, Time};

use crate::task::OwnedTask;

/// How often it is checked that each call's producer is still on this node.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

/// Holds each [chained](dunlin_protocol::Attempt::is_chained) call until its producer ends.
#[derive(Debug, Default)]
pub(crate) struct Chains {
    /// By producer. The controller chains at most one call to each.
    waiting: BTreeMap<TaskId, OwnedTask>,
    next_check: Time,
}

impl Chains {
    /// Returns any call that waited for the same producer, and has lost its place.
    pub fn add(&mut self, producer: TaskId, owned: OwnedTask, now: Time) -> Option<OwnedTask> {
        if self.is_empty() {
            self.next_check = now + CHECK_PERIOD;
        }
        self.waiting.insert(producer, owned)
    }

    pub fn take_consumer(&mut self, producer: TaskId) -> Option<OwnedTask> {
        self.waiting.remove(&producer)
    }

    /// Takes up to `count` calls that each take the value of the one before, starting from `first`.
    pub fn take_chain(
        &mut self,
        first: &OwnedTask,
        count: usize,
        may_follow: impl Fn(&OwnedTask) -> bool,
    ) -> Vec<OwnedTask> {
        let mut chain = Vec::new();
        let mut last = first.task.id;
        while chain.len() < count && self.waiting.get(&last).is_some_and(&may_follow) {
            let next = self.waiting.remove(&last).expect("it was just found");
            last = next.task.id;
            chain.push(next);
        }
        chain
    }

    /// If a check is due, takes the calls whose producers are neither here nor among `elsewhere`,
    /// which are the node's other tasks.
    pub fn take_orphans(
        &mut self,
        elsewhere: impl Iterator<Item = TaskId>,
        now: Time,
    ) -> Vec<OwnedTask> {
        if self.next_deadline().is_none_or(|check| now < check) {
            return Vec::new();
        }
        self.next_check = now + CHECK_PERIOD;
        let mut absent: BTreeSet<_> = self.waiting.keys().copied().collect();
        for task in self.tasks().map(|owned| owned.task.id).chain(elsewhere) {
            absent.remove(&task);
        }
        let mut orphans = Vec::new();
        while let Some(producer) = absent.pop_first() {
            if let Some(orphan) = self.waiting.remove(&producer) {
                absent.insert(orphan.task.id);
                orphans.push(orphan);
            }
        }
        orphans
    }

    pub fn remove_where(&mut self, is_chosen: impl Fn(&OwnedTask) -> bool) -> Vec<OwnedTask> {
        self.waiting.extract_if(.., |_, owned| is_chosen(owned)).map(|(_, owned)| owned).collect()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.waiting.values()
    }

    pub fn tasks_mut(&mut self) -> impl Iterator<Item = &mut OwnedTask> {
        self.waiting.values_mut()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.is_empty()).then_some(self.next_check)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
