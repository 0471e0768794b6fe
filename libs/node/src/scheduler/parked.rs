//! An index of the neighbours' probes that wait in this node's queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dunlin_protocol::message::ProbeId;
use dunlin_protocol::{NodeId, Time};
use rustc_hash::FxHashMap;

use super::entry::Rank;

/// Finds a parked probe's rank by its id, or by its deadline.
#[derive(Debug, Default)]
pub(super) struct ParkedIndex {
    by_id: FxHashMap<(NodeId, ProbeId), Rank>,
    by_deadline: BinaryHeap<Reverse<(Time, Rank)>>,
}

impl ParkedIndex {
    pub fn insert(&mut self, from: NodeId, probe: ProbeId, rank: Rank, deadline: Time) {
        self.by_id.insert((from, probe), rank);
        self.by_deadline.push(Reverse((deadline, rank)));
    }

    pub fn get(&self, from: NodeId, probe: ProbeId) -> Option<Rank> {
        self.by_id.get(&(from, probe)).copied()
    }

    /// The probe's deadline stays in the index until it has passed.
    pub fn remove(&mut self, from: NodeId, probe: ProbeId) {
        self.by_id.remove(&(from, probe));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_deadline.peek().map(|Reverse((deadline, _))| *deadline)
    }

    /// Returns a rank whose deadline has passed. Its probe may have left the queue already.
    pub fn pop_expired(&mut self, now: Time) -> Option<Rank> {
        if now < self.next_deadline()? {
            return None;
        }
        self.by_deadline.pop().map(|Reverse((_, rank))| rank)
    }
}
