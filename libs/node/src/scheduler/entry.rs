//! What can wait in a node's queue, where it ranks, and what right it has to free room.

use std::cmp::Reverse;
use std::time::Duration;

use dunlin_protocol::message::Probe;
use dunlin_protocol::{NodeId, Resources, Strategy, Time};

use crate::task::OwnedTask;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most entries are tasks")]
pub(crate) enum Entry {
    Task(OwnedTask, Stage),
    Probe(ParkedProbe),
}

/// What the policy has decided about a queued task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The policy has yet to see the task, which may not start before then.
    Undecided,
    /// The task is to start here when there is room.
    Waiting,
    /// The task has a round of probes out.
    Probing,
}

/// A neighbour's probe that waits here for room.
#[derive(Debug)]
pub(crate) struct ParkedProbe {
    pub from: NodeId,
    pub probe: Probe,
    pub arrived: Time,
}

/// An entry's place in the queue, which never changes and so also names the entry. Higher priority
/// comes first, and then whatever has waited longest once its penalty is subtracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    /// In nanoseconds on this node's clock. It is signed because a task may be older than the node.
    waiting_since: i128,
    /// Counts the entries that were ever queued, so no two ranks are equal.
    arrival: u64,
}

impl Rank {
    pub(super) fn new(entry: &Entry, arrival: u64, now: Time) -> Self {
        let (priority, penalty) = match entry {
            Entry::Task(owned, _) => (owned.task.template.priority, owned.task.attempt.penalty),
            Entry::Probe(parked) => (parked.probe.priority, parked.probe.penalty),
        };
        let mut waiting_since = i128::from((now + penalty).as_nanos());
        if entry.strategy().queues_by_age {
            waiting_since -= entry.age(now).as_nanos() as i128;
        }
        Self { priority: Reverse(priority), waiting_since, arrival }
    }

    pub(super) fn arrival(self) -> u64 {
        self.arrival
    }
}

impl Entry {
    pub fn as_task(&self) -> Option<&OwnedTask> {
        match self {
            Self::Task(owned, _) => Some(owned),
            Self::Probe(_) => None,
        }
    }

    pub fn strategy(&self) -> Strategy {
        match self {
            Self::Task(owned, _) => owned.task.attempt.policy.strategy(),
            Self::Probe(parked) => parked.probe.policy.strategy(),
        }
    }

    pub fn age(&self, now: Time) -> Duration {
        match self {
            Self::Task(owned, _) => owned.age(now),
            Self::Probe(parked) => parked.probe.age.saturating_add(now - parked.arrived),
        }
    }

    /// For a task with a close deadline, the age at which it goes back to the controller.
    pub fn return_after(&self) -> Option<Duration> {
        self.as_task()?.task.attempt.return_after
    }

    /// Whether the entry is old or urgent enough that those behind it may not take the room that it
    /// is waiting for. Otherwise a stream of smaller tasks could starve it.
    pub fn holds_room(&self, hold_after: Duration, now: Time) -> bool {
        self.strategy().holds_room && (self.return_after().is_some() || self.age(now) >= hold_after)
    }

    /// Subtracts from `room` what this entry has a right to, and returns whether it fits.
    ///
    /// An entry that does not fit but holds room takes what there is of the resources that it
    /// needs. Tasks that need other resources can still pass it.
    pub fn take_room(&self, room: &mut Resources, hold_after: Duration, now: Time) -> bool {
        if !self.may_have_room(now) {
            return false;
        }
        let fits = self.needs().fits_in(room);
        if fits || self.holds_room(hold_after, now) {
            *room -= self.needs();
        }
        fits
    }

    fn may_have_room(&self, now: Time) -> bool {
        match self {
            Self::Task(_, Stage::Probing) if !self.strategy().starts_while_probing => false,
            Self::Task(owned, _) => owned.may_start_at(now),
            Self::Probe(_) => true,
        }
    }

    fn needs(&self) -> &Resources {
        match self {
            Self::Task(owned, _) => owned.needs(),
            Self::Probe(parked) => &parked.probe.needs,
        }
    }
}
