//! The simulated Redis, through which nodes learn their neighbours' state.

use std::collections::BTreeMap;

use dunlin_protocol::NodeId;
use dunlin_protocol::message::NodeState;

/// The latest state that each running node has published.
#[derive(Default)]
pub(super) struct Redis {
    states: BTreeMap<NodeId, NodeState>,
}

impl Redis {
    pub fn publish(&mut self, node: NodeId, state: NodeState) {
        self.states.insert(node, state);
    }

    pub fn remove(&mut self, node: NodeId) {
        self.states.remove(&node);
    }

    /// The states of those of `nodes` that have one.
    pub fn read(&self, nodes: &[NodeId]) -> Vec<(NodeId, NodeState)> {
        nodes.iter().filter_map(|node| Some((*node, self.states.get(node)?.clone()))).collect()
    }
}
