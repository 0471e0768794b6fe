//! Placing a task where its data is. A node is judged by its *cost*: the time of the transfers that
//! running the task there would cause.

use std::collections::BTreeSet;
use std::time::Duration;

use dunlin_protocol::{NodeId, ObjectId, Resources};

use super::footprint::{Footprint, Input};
use crate::fleet::Fleet;
use crate::objects::Holders;

/// The rate that a transfer is assumed to have, in bytes a second.
const TRANSFER_RATE: f64 = 100e6;
/// Only the first holders of each input are looked at.
const HOLDERS_MAX: usize = 16;

/// The objects that nodes are about to fetch, for tasks that were dealt so lately that no node has
/// asked for them yet.
pub(super) type Expected = BTreeSet<(ObjectId, NodeId)>;

/// What each node would cost one task.
pub(super) struct Locality<'a> {
    pub footprint: &'a Footprint,
    pub needs: &'a Resources,
    pub holders: &'a Holders,
    pub expected: &'a Expected,
    pub fleet: &'a Fleet,
}

/// A node, and how long a task may wait there before a node without its data would be as good.
pub(super) struct NearData {
    pub node: NodeId,
    pub worth_waiting: Duration,
}

impl Locality<'_> {
    /// Chooses the node with the least sum of wait and cost. `ordinary` is the node that the task would
    /// get without regard to its data, and wins a tie.
    pub fn improve_on(
        &self,
        ordinary: NodeId,
        is_eligible: impl Fn(NodeId) -> bool,
        run: Duration,
    ) -> NearData {
        let candidates = self.candidates().into_iter().filter(|node| is_eligible(*node));
        let nodes = [ordinary].into_iter().chain(candidates);
        let node = nodes.min_by_key(|node| self.wait(*node, run) + self.cost(*node));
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
    fn wait(&self, node: NodeId, run: Duration) -> Duration {
        let ahead = (1.0 - self.fleet.member(node).spare(self.needs)).max(0.0);
        run.mul_f64(ahead / self.slots(node))
    }

    /// A node's slots share its link, so a transfer there may hold up a task in each of them. An input
    /// that more tasks take than the node has slots is worth a copy, so they share its cost.
    fn cost(&self, node: NodeId) -> Duration {
        let Footprint { inputs, output_bytes, partners } = self.footprint;
        let slots = self.slots(node);
        let missing = inputs.iter().filter(|input| {
            !self.holders.is_at_hand(input.object, node)
                && !self.expected.contains(&(input.object, node))
        });
        let to_fetch = missing.map(|&Input { object, takers }| match f64::from(takers) {
            takers if takers > slots => object.length() as f64 / takers,
            _ => object.length() as f64,
        });
        let elsewhere = 1.0 - partners.get(&node).copied().unwrap_or(0.0);
        let bytes = to_fetch.sum::<f64>() + *output_bytes as f64 * elsewhere;
        Duration::from_secs_f64(bytes * slots / TRANSFER_RATE)
    }

    fn slots(&self, node: NodeId) -> f64 {
        self.needs.copies_in(self.fleet.member(node).capacity()).max(1.0)
    }
}
