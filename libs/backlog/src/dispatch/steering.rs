//! Dealing to the node on which a task should finish soonest, where nodes are known to differ.
//!
//! This goes only by each node's slowness and its room. What else is on a node changes too quickly for
//! the controller to follow, and is left to the nodes.

use std::time::Duration;

use dunlin_policy::Speeds;
use dunlin_protocol::{KindId, NodeId, Resources, Time};

use crate::fleet::Fleet;

/// At most one task in this many is sent to a slow node, to see whether it has recovered.
const TASKS_PER_TRIAL: f32 = 500.0;
/// A node is tried only if the chance of that is at least this.
const DOUBT_TO_TRY: f32 = 0.15;
/// What a node counts for less, for each other kind that it does not suit. The nodes that do suit those
/// kinds are so kept for them.
const UNSUITED_BONUS: f32 = 0.002;

/// Allows the trials of slow nodes, and keeps count of what avoiding them has saved.
#[derive(Debug, Default)]
pub(crate) struct Steering {
    trials_earned: f32,
    pub steered: u64,
    pub saved: Duration,
}

/// How soon the tasks of one deal would finish on each node.
#[derive(Clone, Copy)]
pub(super) struct Prospects<'a> {
    pub speeds: &'a Speeds,
    pub fleet: &'a Fleet,
    /// It is `None` for a kind that has not run yet.
    pub kind: Option<KindId>,
    pub usual: Duration,
    pub needs: &'a Resources,
    /// How many more tasks wait to be dealt, for each slot of the cluster.
    pub backlog: f32,
}

impl Prospects<'_> {
    /// How many times as long as usual such a task runs there.
    pub fn slowdown(&self, node: NodeId) -> f32 {
        self.speeds.slowness(self.kind, node).exp()
    }

    /// How many usual run times it would take to finish there.
    ///
    /// A task that queues for a fast node delays all that are still to come. So slow nodes are used while
    /// much work is left, and a job's last tasks wait for fast ones.
    pub fn finish(&self, node: NodeId) -> f32 {
        let ahead = self.fleet.member(node).rounds_ahead(self.needs) as f32;
        let rounds = if ahead > 0.0 { ahead + self.backlog } else { 0.0 };
        self.slowdown(node) * (1.0 + rounds)
    }

    /// Nodes are compared by this, and the least is best.
    pub fn rank(&self, node: NodeId) -> f32 {
        self.finish(node) - UNSUITED_BONUS * self.speeds.unsuited_kinds(node).min(4) as f32
    }
}

impl Steering {
    /// The slow node among these that is to be tried now, if one is.
    pub(super) fn trial(
        &self,
        prospects: &Prospects<'_>,
        nodes: impl Iterator<Item = NodeId>,
        now: Time,
    ) -> Option<NodeId> {
        if self.trials_earned < 1.0 {
            return None;
        }
        let Prospects { speeds, fleet, kind, usual, needs, .. } = prospects;
        let with_room = nodes.filter(|node| fleet.member(*node).spare(needs) >= 1.0);
        let slow =
            with_room.filter_map(|node| Some((speeds.doubt((*kind)?, *usual, node, now)?, node)));
        let (doubt, node) = slow.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (doubt >= DOUBT_TO_TRY).then_some(node)
    }

    pub(super) fn on_trial(&mut self) {
        self.trials_earned -= 1.0;
    }

    /// `saved` is how much sooner each of these tasks should finish than on the fullest node.
    pub(super) fn on_dealt(&mut self, tasks: u32, saved: Duration) {
        self.trials_earned = (self.trials_earned + tasks as f32 / TASKS_PER_TRIAL).min(3.0);
        if !saved.is_zero() {
            self.steered += u64::from(tasks);
            self.saved = self.saved.saturating_add(saved.saturating_mul(tasks));
        }
    }
}
