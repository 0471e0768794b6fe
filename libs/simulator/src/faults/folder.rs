//! A node's simulated folder of objects.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::ObjectId;

use super::ids::ProcessId;

/// Like the agent's own, it keeps an object that has arrived again since the node chose to drop it.
#[derive(Default)]
pub(super) struct Folder {
    held: BTreeSet<ObjectId>,
    /// The objects that have come and that the node has yet to hear of, with repeats.
    untold: Vec<ObjectId>,
    arriving: BTreeMap<ObjectId, Arrival>,
}

/// An object that is being fetched.
#[derive(Default)]
struct Arrival {
    length: u64,
    waiters: Vec<ProcessId>,
}

impl Folder {
    pub fn contains(&self, object: ObjectId) -> bool {
        self.held.contains(&object)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// How much of an object another node can read here, if this one has it or is fetching it.
    pub fn readable(&self, object: ObjectId) -> Option<u64> {
        let arrived = || Some(self.arriving.get(&object)?.length);
        self.contains(object).then_some(object.length()).or_else(arrived)
    }

    pub fn add(&mut self, object: ObjectId) {
        self.held.insert(object);
        self.untold.push(object);
    }

    pub fn on_told(&mut self, object: ObjectId) {
        if let Some(place) = self.untold.iter().position(|other| *other == object) {
            self.untold.swap_remove(place);
        }
    }

    /// Returns whether a copy was deleted.
    pub fn remove(&mut self, object: ObjectId) -> bool {
        !self.untold.contains(&object) && self.held.remove(&object)
    }

    pub fn is_arriving(&self, object: ObjectId) -> bool {
        self.arriving.contains_key(&object)
    }

    /// Has `waiter` woken when the fetch is over. Returns whether the fetch has yet to be started.
    pub fn await_arrival(&mut self, object: ObjectId, waiter: Option<ProcessId>) -> bool {
        let is_new = !self.is_arriving(object);
        self.arriving.entry(object).or_default().waiters.extend(waiter);
        is_new
    }

    pub fn set_progress(&mut self, object: ObjectId, length: u64) {
        if let Some(arrival) = self.arriving.get_mut(&object) {
            arrival.length = length;
        }
    }

    /// Returns the processes that waited for the fetch.
    pub fn end_arrival(&mut self, object: ObjectId) -> Vec<ProcessId> {
        self.arriving.remove(&object).unwrap_or_default().waiters
    }
}
