//! Placing a task where its data is. A node is judged by its *cost*: the time of the transfers that
//! running the task there would cause.

use std::collections::BTreeSet;
use std::time::Duration;

use dunlin_protocol::{NodeId, ObjectId, Resources};

use super::footprint::{Footprint, Input};
use super::steering::Prospects;
use crate::fleet::Fleet;
use crate::objects::Holders;

/// Only the first holders of each input are looked at.
const HOLDERS_MAX: usize = 16;

/// The objects that nodes are about to fetch, for tasks that were dealt so lately that no node has
/// asked for them yet.
pub(super) type Expected = BTreeSet<(ObjectId, NodeId)>;

/// What each node would cost one task.
pub(super) struct Locality<'a> {
    pub footprint: &'a Footprint,
    pub needs: &'a Resources,
    /// How long the task is expected to run.
    pub run: Duration,
    pub holders: &'a Holders,
    pub expected: &'a Expected,
    pub fleet: &'a Fleet,
    pub prospects: Option<Prospects<'a>>,
}

/// A node, and how long a task may wait there before a node without its data would be as good.
pub(super) struct NearData {
    pub node: NodeId,
    pub worth_waiting: Duration,
}

impl Locality<'_> {
    /// Chooses the node with the least sum of wait and cost. `ordinary` is the node that the task would
    /// get without regard to its data, and wins a tie.
    pub fn improve_on(&self, ordinary: NodeId, is_eligible: impl Fn(NodeId) -> bool) -> NearData {
        // Tasks that waited in vain would scatter, and each fetch a copy. Dealt now, they share one.
        let largest = self.footprint.inputs.first();
        let may_wait = !largest.is_some_and(|input| self.is_worth_copies(input, ordinary));
        let has_room = |node| self.fleet.member(node).spare(self.needs) >= 1.0;
        let is_candidate = |node: &NodeId| is_eligible(*node) && (may_wait || has_room(*node));
        let candidates = self.candidates().into_iter().filter(is_candidate);
        let nodes = [ordinary].into_iter().chain(candidates);
        let node = nodes.min_by_key(|node| self.time_to_finish(*node));
        let node = node.unwrap_or(ordinary);

        let others = self.fleet.open_nodes().map(|(other, _)| other).take(HOLDERS_MAX);
        let dearest = others.chain([ordinary]).map(|other| self.cost(other)).max();
        NearData {
            node,
            worth_waiting: dearest.unwrap_or_default().saturating_sub(self.cost(node)),
        }
    }

    /// How much more this node would cost than the one that suits the task best.
    pub fn regret(&self, node: NodeId) -> Duration {
        let least = self.candidates().into_iter().map(|other| self.cost(other)).min();
        least.map_or(Duration::ZERO, |least| self.cost(node).saturating_sub(least))
    }

    /// The nodes that have, or are about to have, an input or a partner of the task.
    fn candidates(&self) -> BTreeSet<NodeId> {
        let mut nodes: BTreeSet<_> = self.footprint.partners.keys().copied().collect();
        for &Input { object, .. } in &self.footprint.inputs {
            let expected = self.expected.range((object, NodeId(0))..=(object, NodeId(u64::MAX)));
            let holders = self.holders.of(object).iter().chain(expected.map(|(_, node)| node));
            nodes.extend(holders.take(HOLDERS_MAX));
        }
        nodes.retain(|node| self.fleet.get(*node).is_some_and(|it| it.is_eligible(self.needs)));
        nodes
    }

    /// The tasks ahead are taken to be like this one. If they are longer, it moves on once it has waited
    /// for as long as its data is worth.
    fn time_to_finish(&self, node: NodeId) -> Duration {
        let slowdown = self.prospects.map_or(1.0, |prospects| prospects.slowdown(node));
        let rounds = 1.0 + self.fleet.member(node).rounds_ahead(self.needs);
        self.run.mul_f64(rounds * f64::from(slowdown.min(1e3))) + self.cost(node)
    }

    /// A node's slots share its link, so a transfer there may hold up a task in each of them. The tasks
    /// that take an input which is worth copies share its cost.
    fn cost(&self, node: NodeId) -> Duration {
        let Footprint { inputs, output_bytes, partners } = self.footprint;
        let slots = self.slots(node);
        let missing = inputs.iter().filter(|input| {
            !self.holders.is_at_hand(input.object, node)
                && !self.expected.contains(&(input.object, node))
        });
        let to_fetch = missing.map(|input| {
            let sharers = if self.is_worth_copies(input, node) { input.takers } else { 1 };
            input.object.length() as f64 / f64::from(sharers)
        });
        let elsewhere = 1.0 - partners.get(&node).copied().unwrap_or(0.0);
        let bytes = to_fetch.sum::<f64>() + *output_bytes as f64 * elsewhere;
        Duration::from_secs_f64(bytes * slots / ObjectId::TRANSFER_RATE)
    }

    /// Whether the tasks that take this input would keep one such node busy for more than one round, and
    /// for longer than a transfer.
    fn is_worth_copies(&self, input: &Input, node: NodeId) -> bool {
        let rounds = f64::from(input.takers) / self.slots(node);
        rounds > 1.0
            && rounds * self.run.as_secs_f64()
                > input.object.length() as f64 / ObjectId::TRANSFER_RATE
    }

    fn slots(&self, node: NodeId) -> f64 {
        self.needs.copies_in(self.fleet.member(node).capacity()).max(1.0)
    }
}
