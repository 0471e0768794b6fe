//! What is believed of one node's speed: for all kinds of task, and further for each kind.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::{KindId, Time};

use super::belief::{Belief, Volatility};

/// The most kinds that are known on one node.
const KINDS_MAX: usize = 32;
/// A node's speed changes with what else it is doing, while how well it suits a kind seldom does.
const OF_NODE: Volatility = Volatility { per_run: 0.01, settled_after: Duration::from_secs(30) };
const OF_KIND: Volatility = Volatility { per_run: 0.001, settled_after: Duration::from_mins(4) };

#[derive(Debug)]
pub(super) struct NodeRecord {
    pub all_kinds: Belief,
    pub by_kind: BTreeMap<KindId, Belief>,
    /// When a task was last sent there to see whether it is still slow.
    pub last_trial: Time,
}

impl NodeRecord {
    pub fn new(now: Time) -> Self {
        // Runs of one kind cannot tell a slow node from one that does not suit them. The node is blamed.
        Self { all_kinds: Belief::new(4.0, now), by_kind: BTreeMap::new(), last_trial: Time::ZERO }
    }

    pub fn sum(&self, kind: KindId, of: impl Fn(&Belief) -> f32) -> f32 {
        of(&self.all_kinds) + self.by_kind.get(&kind).map_or(0.0, &of)
    }

    /// If the node seems slow for this kind, the chance that it is not.
    pub fn doubt(&self, kind: KindId, now: Time) -> Option<f32> {
        let own = self.by_kind.get(&kind).map(|belief| (belief, OF_KIND));
        let slow = own
            .into_iter()
            .chain([(&self.all_kinds, OF_NODE)])
            .filter(|(it, _)| it.slowness() > 0.0);
        slow.map(|(belief, volatility)| belief.doubt(volatility, now)).reduce(|a, b| a * b)
    }

    /// `seen` is the slowness of one run, and `spread` the standard deviation of such figures.
    pub fn observe(&mut self, kind: KindId, seen: f32, spread: f32, now: Time) {
        if self.by_kind.len() >= KINDS_MAX && !self.by_kind.contains_key(&kind) {
            let stalest = self.by_kind.iter().max_by_key(|(_, belief)| belief.silence(now));
            stalest.map(|(kind, _)| *kind).map(|kind| self.by_kind.remove(&kind));
        }
        let own = self.by_kind.entry(kind).or_insert_with(|| Belief::new(1.0, now));
        own.age(OF_KIND, now);
        self.all_kinds.age(OF_NODE, now);
        Belief::observe([&mut self.all_kinds, own], seen, spread);
    }
}
