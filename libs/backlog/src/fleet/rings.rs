//! Which nodes are neighbours.
//!
//! Every node sits on several rings, each in its own pseudo-random order, and its neighbours are
//! the nodes beside it. One ring keeps the graph connected, and several make its paths short. A
//! node that comes or goes changes the neighbours only of those that it sits between.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use dunlin_policy::Seed;
use dunlin_protocol::NodeId;
use rand::Rng;

#[derive(Debug)]
pub(super) struct Rings {
    rings: Vec<BTreeSet<(u64, NodeId)>>,
    degree: usize,
}

impl Rings {
    pub fn new(degree: usize) -> Self {
        Self { rings: vec![BTreeSet::new(); degree.div_ceil(2)], degree }
    }

    pub fn insert(&mut self, node: NodeId) {
        for (number, ring) in self.rings.iter_mut().enumerate() {
            ring.insert(ring_key(number, node));
        }
    }

    pub fn remove(&mut self, node: NodeId) {
        for (number, ring) in self.rings.iter_mut().enumerate() {
            ring.remove(&ring_key(number, node));
        }
    }

    /// Returns as many nodes as the degree, or all other nodes if there are fewer. Where two rings
    /// give the same neighbour, nodes further along the rings make up the number.
    pub fn neighbours(&self, node: NodeId) -> Vec<NodeId> {
        let mut walks: Vec<Box<dyn Iterator<Item = &(u64, NodeId)>>> = Vec::new();
        for (number, ring) in self.rings.iter().enumerate() {
            let own = ring_key(number, node);
            let around = ring.range((Excluded(own), Unbounded)).chain(ring.range(..own));
            walks.push(Box::new(around.clone()));
            walks.push(Box::new(around.rev()));
        }
        let mut neighbours = Vec::with_capacity(self.degree);
        for turn in (0..walks.len()).cycle() {
            match walks[turn].next() {
                Some((_, other)) if neighbours.contains(other) => {}
                Some((_, other)) if neighbours.len() < self.degree => neighbours.push(*other),
                _ => break,
            }
        }
        neighbours
    }
}

/// Where a node sits on a ring.
fn ring_key(ring: usize, node: NodeId) -> (u64, NodeId) {
    (Seed(node.0).stream(ring).next_u64(), node)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::RngExt;
    use rand::seq::IteratorRandom;

    use super::*;

    fn assert_connected_and_balanced(rings: &Rings, nodes: &BTreeSet<NodeId>) {
        let graph: BTreeMap<_, _> =
            nodes.iter().map(|node| (*node, rings.neighbours(*node))).collect();
        let degree = rings.degree.min(nodes.len() - 1);
        for (node, neighbours) in &graph {
            let distinct: BTreeSet<_> =
                neighbours.iter().filter(|other| *other != node).copied().collect();
            assert!(
                distinct.len() == degree && distinct.is_subset(nodes),
                "{node}: {neighbours:?}"
            );
            let chosen_by = graph.values().filter(|others| others.contains(node)).count();
            assert!((degree.min(2)..=2 * degree).contains(&chosen_by), "{node} serves {chosen_by}");
        }
        let mut reached = BTreeSet::new();
        let mut frontier = vec![*nodes.first().unwrap()];
        while let Some(node) = frontier.pop() {
            if reached.insert(node) {
                frontier.extend(&graph[&node]);
            }
        }
        assert_eq!(reached, *nodes);
    }

    #[test]
    fn the_graph_stays_connected_and_balanced_from_1_node_to_200_and_back() {
        for degree in [2, 5, 8] {
            let mut random = Seed(degree as u64).stream("churn");
            let (mut rings, mut nodes) = (Rings::new(degree), BTreeSet::new());
            for step in 0..399 {
                if step < 200 {
                    let node = NodeId(random.random());
                    nodes.insert(node);
                    rings.insert(node);
                } else {
                    let node = *nodes.iter().choose(&mut random).unwrap();
                    nodes.remove(&node);
                    rings.remove(node);
                }
                if nodes.len() < 20 || nodes.len() % 50 == 0 {
                    assert_connected_and_balanced(&rings, &nodes);
                }
            }
        }
    }

    #[test]
    fn a_newcomer_disturbs_few() {
        let mut rings = Rings::new(8);
        (0..200).for_each(|id| rings.insert(NodeId(id)));
        let before: Vec<_> = (0..200).map(|id| rings.neighbours(NodeId(id))).collect();
        rings.insert(NodeId(200));
        let changed = (0..200).filter(|id| rings.neighbours(NodeId(*id)) != before[*id as usize]);
        assert!((1..=12).contains(&changed.count()));
    }
}
