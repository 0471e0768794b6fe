//! What a node knows when it decides.

use std::time::Duration;

use crate::Legal;

/// What a policy is told about one task.
///
/// Every amount of room is counted in copies of that task. No resource is named, so a new kind of
/// resource needs no new policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Situation {
    /// How long the task has been with nodes.
    pub age: Duration,
    pub moves: u16,
    /// How long tasks of its kind have run.
    pub expected_run: Option<Duration>,
    /// The share of the cluster that had been given work when the task was dealt.
    pub load: f32,
    /// How many nodes the controller compares when it deals such a task.
    pub compared: u8,
    /// How many similar tasks this decision is about, this one included.
    pub alike: usize,
    /// The size of the largest request that the node has seen lately. It is at least 1.
    pub largest: f32,
    pub local: Room,
    /// The neighbours that are large enough for the task, with the most room first.
    pub neighbours: Vec<Room>,
    pub legal: Legal,
}

/// The room that one node has, counted in copies of the task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    /// How many could start there now, less what the deciding node has sent there since it last
    /// heard from it.
    pub free: f32,
    /// How many would fit once the node's queue is served. It is negative on an overbooked node.
    pub spare: f32,
    /// How many fit when the node is empty.
    pub capacity: f32,
    /// How much the task would rather be there, from 0 to 1.
    pub preference: f32,
    /// How old these figures are.
    pub age: Duration,
}

impl Room {
    pub fn fits(&self) -> bool {
        self.free >= 1.0
    }

    /// Neighbours are sorted by this, highest first.
    pub fn sort_key(&self) -> f32 {
        if self.fits() { self.free } else { self.spare }
    }
}

impl Situation {
    /// How many neighbours have room for the largest recent request.
    pub fn gaps(&self) -> usize {
        self.neighbours.iter().filter(|room| room.free >= self.largest).count()
    }
}
