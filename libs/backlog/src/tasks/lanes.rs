//! The lanes of one group whose tasks need the same kinds of resource, in whatever amounts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use dunlin_protocol::{JobId, Resources, Time};

/// A lane of the fair queue holds the jobs whose tasks have exactly these needs and this priority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneId {
    pub needs: Resources,
    pub priority: i32,
}

/// A job's place in a lane. The least is dealt first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    /// The job's usage, divided by its weight.
    pub share_used: u64,
    pub time: Time,
    pub job: JobId,
}

/// A change of one job's place in a lane. `None` is outside the lane.
pub(super) struct LaneMove {
    pub lane: LaneId,
    pub from: Option<QueueKey>,
    pub to: Option<QueueKey>,
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    lanes: BTreeMap<LaneId, BTreeSet<QueueKey>>,
    /// The first job of each lane that is not set aside, in the order of dealing.
    fronts: BTreeSet<Front>,
    /// The lanes whose tasks fitted no node when that was last tried.
    set_aside: BTreeSet<LaneId>,
}

/// The first job of a lane.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Front {
    pub priority: Reverse<i32>,
    pub key: QueueKey,
    pub needs: Resources,
}

impl Lanes {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// The thousandths of a CPU that the smallest waiting tasks need.
    pub fn least_millicpus(&self) -> Option<u64> {
        self.lanes.keys().next().map(|lane| lane.needs.millicpus)
    }

    pub fn fronts(&self) -> impl Iterator<Item = &Front> {
        self.fronts.iter()
    }

    pub fn apply(&mut self, LaneMove { lane, from, to }: LaneMove) {
        self.remove_front(&lane);
        let keys = self.lanes.entry(lane.clone()).or_default();
        if let Some(from) = from {
            keys.remove(&from);
        }
        if let Some(to) = to {
            keys.insert(to);
        }
        if keys.is_empty() {
            self.lanes.remove(&lane);
            self.set_aside.remove(&lane);
        } else if !self.set_aside.contains(&lane) {
            self.insert_front(&lane);
        }
    }

    pub fn set_aside(&mut self, lane: LaneId) {
        self.remove_front(&lane);
        self.set_aside.insert(lane);
    }

    /// Undoes every [`set_aside`](Self::set_aside).
    pub fn bring_back(&mut self) {
        for lane in mem::take(&mut self.set_aside) {
            self.insert_front(&lane);
        }
    }

    fn insert_front(&mut self, lane: &LaneId) {
        if let Some(front) = self.front(lane) {
            self.fronts.insert(front);
        }
    }

    fn remove_front(&mut self, lane: &LaneId) {
        if let Some(front) = self.front(lane) {
            self.fronts.remove(&front);
        }
    }

    fn front(&self, lane: &LaneId) -> Option<Front> {
        let key = *self.lanes.get(lane)?.first()?;
        Some(Front { priority: Reverse(lane.priority), key, needs: lane.needs.clone() })
    }
}
