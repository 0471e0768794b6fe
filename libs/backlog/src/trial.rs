//! A canary's trial: a quarter of the nodes run it, and its cost is set against the active model's.
//!
//! The two are compared within each period, so a burst of load counts against both; and the nodes
//! take turns, so a slow or small one does too.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use dunlin_protocol::evidence::Comparison;
use dunlin_protocol::message::Tally;
use dunlin_protocol::{ModelVersion, NodeId, Time};

/// One node in this many runs the canary.
const SHARE: usize = 4;
const TURN: Duration = Duration::from_secs(1);
/// A period lasts for as many turns as it takes each model to place this many tasks.
const TASKS_PER_PERIOD: u64 = 10;
/// How many periods it takes to reject a canary, to promote one, and to give up on one.
const PERIODS_TO_REJECT: usize = 4;
const PERIODS_TO_PROMOTE: usize = 2 * SHARE;
const PERIODS_MAX: usize = 120;

#[derive(Debug)]
pub(crate) struct Trial {
    /// The canary's version and the active one. Pairs below are in that order too.
    pub versions: [ModelVersion; 2],
    nodes: BTreeSet<NodeId>,
    turns: usize,
    next_turn: Time,
    open: [Tally; 2],
    /// Each closed period's mean costs.
    periods: Vec<[f64; 2]>,
    tasks: u64,
}

impl Trial {
    pub fn new(versions: [ModelVersion; 2], now: Time) -> Self {
        let (nodes, open, periods) = Default::default();
        Self { versions, nodes, turns: 0, next_turn: now, open, periods, tasks: 0 }
    }

    pub fn includes(&self, node: NodeId) -> bool {
        self.nodes.contains(&node)
    }

    pub fn count(&mut self, version: ModelVersion, tally: Tally) {
        if let Some(side) = self.versions.iter().position(|other| *other == version) {
            self.open[side] += tally;
        }
    }

    /// Moves the canary on to other nodes if it is time to. Returns the verdict once there is one.
    pub fn advance(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        now: Time,
    ) -> Option<Comparison> {
        if now < self.next_turn {
            return None;
        }
        let nodes: Vec<_> = nodes.collect();
        let stride = nodes.len().clamp(2, SHARE);
        self.nodes = nodes.into_iter().skip(self.turns % stride).step_by(stride).collect();
        (self.turns, self.next_turn) = (self.turns + 1, now + TURN);

        if self.open.iter().any(|tally| tally.tasks < TASKS_PER_PERIOD) {
            return None;
        }
        let closed = mem::take(&mut self.open);
        self.tasks = self.tasks.saturating_add(closed[0].tasks);
        self.periods.push(closed.map(|tally| tally.cost / tally.tasks as f64));
        self.so_far().filter(|so_far| match self.periods.len() {
            PERIODS_MAX.. => true,
            PERIODS_TO_PROMOTE.. => so_far.is_surely_worse() || so_far.is_surely_better(),
            PERIODS_TO_REJECT.. => so_far.is_surely_worse(),
            _ => false,
        })
    }

    pub fn so_far(&self) -> Option<Comparison> {
        let count = Some(self.periods.len() as f64).filter(|count| *count >= 2.0)?;
        let [candidate, active] =
            [0, 1].map(|side| self.periods.iter().map(|costs| costs[side]).sum::<f64>() / count);
        let squares: f64 = self
            .periods
            .iter()
            .map(|costs| (costs[0] - costs[1] - (candidate - active)).powi(2))
            .sum();
        let error = (squares / (count - 1.0) / count).sqrt();
        Some(Comparison { against: self.versions[1], candidate, active, error, count: self.tasks })
    }
}
