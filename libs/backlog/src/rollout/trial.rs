//! A canary's trial: a quarter of the nodes run it, and its cost is compared with the active
//! model's.
//!
//! The two are compared within each period, so a burst of load counts against both. The nodes take
//! turns, so a slow or small node counts against both too.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use dunlin_protocol::evidence::Comparison;
use dunlin_protocol::message::Tally;
use dunlin_protocol::{ModelVersion, NodeId, Time};

/// One node in this many runs the canary.
const SHARE: usize = 4;
/// How long the same nodes run the canary.
const TURN: Duration = Duration::from_secs(1);
/// A period lasts for as many turns as it takes each model to place this many tasks.
const TASKS_PER_PERIOD: u64 = 10;
/// How many periods must pass before a canary can be rejected.
const PERIODS_TO_REJECT: usize = 4;
/// How many must pass before one can be promoted. By then every node has had two turns.
const PERIODS_TO_PROMOTE: usize = 2 * SHARE;
/// After this many, the trial ends even if it has shown no difference.
const PERIODS_MAX: usize = 120;

/// One value for each of the two models that are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sides<T> {
    pub canary: T,
    pub active: T,
}

#[derive(Debug)]
pub(super) struct Trial {
    versions: Sides<ModelVersion>,
    /// The nodes that run the canary in this turn.
    nodes: BTreeSet<NodeId>,
    turns: usize,
    next_turn: Time,
    this_period: Sides<Tally>,
    /// The mean costs of each earlier period.
    periods: Vec<Sides<f64>>,
    /// How many tasks the canary placed in those.
    tasks: u64,
}

impl Trial {
    pub fn new(versions: Sides<ModelVersion>, now: Time) -> Self {
        Self {
            versions,
            nodes: BTreeSet::new(),
            turns: 0,
            next_turn: now,
            this_period: Sides::default(),
            periods: Vec::new(),
            tasks: 0,
        }
    }

    pub fn versions(&self) -> Sides<ModelVersion> {
        self.versions
    }

    pub fn includes(&self, node: NodeId) -> bool {
        self.nodes.contains(&node)
    }

    pub fn count(&mut self, version: ModelVersion, tally: Tally) {
        if version == self.versions.canary {
            self.this_period.canary += tally;
        } else if version == self.versions.active {
            self.this_period.active += tally;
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
        self.turns += 1;
        self.next_turn = now + TURN;

        if self.this_period.canary.tasks.min(self.this_period.active.tasks) < TASKS_PER_PERIOD {
            return None;
        }
        let Sides { canary, active } = mem::take(&mut self.this_period);
        let mean = |tally: Tally| tally.cost / tally.tasks as f64;
        self.tasks = self.tasks.saturating_add(canary.tasks);
        self.periods.push(Sides { canary: mean(canary), active: mean(active) });
        self.so_far().filter(|so_far| match self.periods.len() {
            PERIODS_MAX.. => true,
            PERIODS_TO_PROMOTE.. => so_far.is_surely_worse() || so_far.is_surely_better(),
            PERIODS_TO_REJECT.. => so_far.is_surely_worse(),
            _ => false,
        })
    }

    pub fn so_far(&self) -> Option<Comparison> {
        if self.periods.len() < 2 {
            return None;
        }
        let count = self.periods.len() as f64;
        let candidate = self.periods.iter().map(|costs| costs.canary).sum::<f64>() / count;
        let active = self.periods.iter().map(|costs| costs.active).sum::<f64>() / count;
        let squares: f64 = self
            .periods
            .iter()
            .map(|costs| (costs.canary - costs.active - (candidate - active)).powi(2))
            .sum();
        let error = (squares / (count - 1.0) / count).sqrt();
        Some(Comparison {
            against: self.versions.active,
            candidate,
            active,
            error,
            count: self.tasks,
        })
    }
}
