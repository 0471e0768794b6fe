//! The model. One network learns how well an action goes, another learns how badly, and a fusion layer
//! subtracts the second's opinion from the first's.
//!
//! A network looks at one node at a time: first the deciding node, and then each neighbour. It uses
//! the same weights for all of them, so what it learns about one node holds for the others.

use dunlin_policy::features::{FEATURES, NODE_FEATURES, ROOM, TASK};
use dunlin_policy::{ACTIONS, Action, Model, ModelError, NEIGHBOURS, RULE_MARGIN, Random};
use dunlin_protocol::log::Sample;
use ndarray::{Array2, ArrayView2, ArrayViewMut1, Axis, concatenate};

use crate::network::Network;

/// How many nodes one decision is about: the deciding node and its neighbours.
pub(crate) const NODES: usize = 1 + NEIGHBOURS;
/// How many of a node's features a network sees. The other two say what `rule` would do.
const SEEN: usize = ROOM.len() + 1;
/// A network's input for one node has the features of the task, and then those of the node.
pub(crate) const INPUTS: usize = TASK.len() + SEEN;
/// The width of each of the two hidden layers.
const HIDDEN: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct DualNetwork {
    /// Gives the logarithm of the mean of the inverse of a task's stretch, which the usual case decides.
    pub(crate) good: Network,
    /// Gives the logarithm of the mean stretch, in which the worst cases count for much.
    pub(crate) bad: Network,
    /// How much the bad network counts against the good one.
    pub lambda: f32,
}

impl DualNetwork {
    pub(crate) const WIDTHS: [usize; 4] = [INPUTS, HIDDEN, HIDDEN, 1];

    pub fn untrained(random: &mut Random) -> Self {
        Self {
            good: Network::new(&Self::WIDTHS, random),
            bad: Network::new(&Self::WIDTHS, random),
            lambda: 1.0,
        }
    }

    /// Has the networks ignore each input that is zero in all of these samples. After training from scratch
    /// on them, such an input still has its random weights.
    pub fn ignore_unseen_inputs(&mut self, samples: &[Sample]) {
        for input in 0..INPUTS {
            let columns: Vec<_> =
                (0..NODES).filter_map(|node| input_columns(node).nth(input)).collect();
            let shows_it = |it: &Sample| columns.iter().any(|at| it.choice.features[*at] != 0.0);
            if !samples.iter().any(shows_it) {
                for network in [&mut self.good, &mut self.bad] {
                    network.layers[0].weights.row_mut(input).fill(0.0);
                }
            }
        }
    }

    /// The weights of the linear layer that computes `good − λ·bad` for each action, and adds a margin
    /// to the action of `rule`. Its input has the two networks' outputs for each node in turn, and then
    /// the [`rule_columns`].
    pub(crate) fn fusion(&self) -> Array2<f32> {
        let mut weights = Array2::zeros((4 * NODES, ACTIONS));
        for action in Action::all() {
            let nodes = nodes_of(action);
            for node in nodes {
                weights[(2 * node, action.index())] += 0.5;
                weights[(2 * node + 1, action.index())] -= 0.5 * self.lambda;
            }
            let is_probe = usize::from(matches!(action, Action::Forward(_)));
            weights[(2 * NODES + 2 * nodes[1] + is_probe, action.index())] = RULE_MARGIN;
        }
        weights
    }
}

/// It gives what its ONNX graph does.
impl Model for DualNetwork {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        let count = rows.len() / FEATURES;
        let views = rows.chunks(FEATURES).flat_map(|row| (0..NODES).map(move |node| (row, node)));
        let inputs = node_inputs(views);
        let both =
            concatenate![Axis(1), self.good.logits(inputs.view()), self.bad.logits(inputs.view())];
        let both = both.to_shape((count, 2 * NODES)).expect("each node has two outputs");
        let rows = ArrayView2::from_shape((count, FEATURES), rows).expect("the rows are whole");
        let by_rule = rows.select(Axis(1), &rule_columns().collect::<Vec<_>>());
        let mut fused = concatenate![Axis(1), both, by_rule].dot(&self.fusion());
        fused.rows_mut().into_iter().for_each(softmax);
        probabilities.extend(fused.iter());
        Ok(())
    }
}

/// An action is worth the mean of what these two nodes are. A task that probes may start on either.
pub(crate) fn nodes_of(action: Action) -> [usize; 2] {
    match action {
        Action::Wait => [0, 0],
        Action::Forward(neighbour) => [0, 1 + neighbour],
        Action::Hop(neighbour) => [1 + neighbour; 2],
    }
}

/// The columns of a row of features that make up a network's input for one node.
pub(crate) fn input_columns(node: usize) -> impl Iterator<Item = usize> {
    let own = TASK.len() + node * NODE_FEATURES;
    (0..TASK.len()).chain(own..own + SEEN)
}

/// For each node in turn, the two columns that say whether `rule` would send the task there or probe it.
pub(crate) fn rule_columns() -> impl Iterator<Item = usize> {
    let starts = (0..NODES).map(|node| TASK.len() + node * NODE_FEATURES + SEEN);
    starts.flat_map(|start| [start, start + 1])
}

/// Makes a row of input to a network from each row of features and node.
pub(crate) fn node_inputs<'a>(views: impl Iterator<Item = (&'a [f32], usize)>) -> Array2<f32> {
    let mut values = Vec::new();
    for (row, node) in views {
        values.extend(input_columns(node).map(|column| row[column]));
    }
    let shape = (values.len() / INPUTS, INPUTS);
    Array2::from_shape_vec(shape, values).expect("every node has all of its inputs")
}

fn softmax(mut logits: ArrayViewMut1<f32>) {
    let largest = logits.fold(f32::MIN, |largest, logit| largest.max(*logit));
    logits.mapv_inplace(|logit| (logit - largest).exp());
    let sum = logits.sum();
    logits /= sum;
}
