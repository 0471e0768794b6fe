//! What the controller has learnt from results, as it tells that to nodes.
//!
//! A *slowness* is the natural logarithm of how many times longer than usual a task runs. It is exactly
//! zero unless the results leave no doubt that there is a difference.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{NodeId, PoolId};

/// The names of the classes into which kinds of task are grouped, by what their tasks use.
pub const CLASSES: [&str; 4] = ["computing", "waiting", "disk", "memory"];

/// A number of tasks for each of the [`CLASSES`].
pub type ClassCounts = [u16; CLASSES.len()];

/// A hash of the name of a kind of task.
pub type KindId = u32;

/// What is known of a task's kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub kind: KindId,
    /// Its place among the [`CLASSES`].
    pub class: u8,
    /// The typical run time of such a task, alone on a node that is not slow.
    pub usual: Duration,
    /// With `n` tasks of its class on its node, it runs `n` to this power times as long.
    pub crowding: f32,
}

/// How one node differs from the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub node: NodeId,
    pub slowness: f32,
    /// The further slowness of some kinds there.
    pub kinds: Vec<(KindId, f32)>,
    /// The pools that have workers there.
    pub warm: Vec<PoolId>,
}

impl Profile {
    /// The class as an index, which is valid whatever a message has said.
    pub fn class_index(&self) -> usize {
        usize::from(self.class) % CLASSES.len()
    }

    /// By how many times its own run time a task delays the others of its class, if there are `alike`
    /// of them in all.
    pub fn harm(&self, alike: f32) -> f32 {
        let others = (alike - 1.0).max(0.0);
        others * (1.0 - (others / (others + 1.0)).powf(self.crowding))
    }
}

impl Pace {
    /// The pace of a node that does not differ.
    pub fn usual(node: NodeId) -> Self {
        Self { node, slowness: 0.0, kinds: Vec::new(), warm: Vec::new() }
    }

    pub fn slowness_of(&self, kind: KindId) -> f32 {
        let own = self.kinds.iter().find(|(other, _)| *other == kind);
        self.slowness + own.map_or(0.0, |(_, slowness)| *slowness)
    }
}
