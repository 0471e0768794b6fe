//! What a node knows when it decides.

use std::time::Duration;

use crate::Legal;

/// One task's prospects. No resource is named: all is counted in copies of this task, so that new
/// kinds of resource need no new policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Situation {
    /// How long the task has been with nodes.
    pub age: Duration,
    pub moves: u16,
    /// How long tasks of its kind have run.
    pub expected_run: Option<Duration>,
    /// The share of the cluster that was spoken for when it was dealt.
    pub load: f32,
    /// How many nodes the controller would compare in dealing it.
    pub compared: u8,
    /// How many tasks like it this decision is about.
    pub alike: usize,
    /// The largest request that the node has seen lately.
    pub largest: f32,
    pub local: Room,
    /// Those that could ever run it, most room first.
    pub neighbours: Vec<Room>,
    pub legal: Legal,
}

/// What one node has to offer the task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    /// What could start now, less what this node has sent there since it last heard.
    pub free: f32,
    /// What is left once the queue is served. Negative on a node that is overbooked.
    pub spare: f32,
    /// What the node holds when empty.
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

    /// The figure by which neighbours are sorted.
    pub fn expected(&self) -> f32 {
        if self.fits() { self.free } else { self.spare }
    }
}

impl Situation {
    /// How many neighbours have room for the largest recent request.
    pub fn gaps(&self) -> usize {
        self.neighbours.iter().filter(|room| room.free >= self.largest).count()
    }
}
