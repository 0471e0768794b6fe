//! The model. One network learns which actions went well, another learns which went badly, and a
//! fusion layer subtracts the second's opinion from the first's.
//!
//! A network looks at one node at a time: first the deciding node, and then each neighbour. It uses
//! the same weights for all of them, so what it learns about one neighbour holds for the others.

use dunlin_policy::features::{FEATURES, ROOM, TASK};
use dunlin_policy::{ACTIONS, Action, NEIGHBOURS, Random};
use ndarray::{Array2, ArrayViewMut1, Axis, concatenate};

use crate::network::Network;

/// How many nodes one decision is about: the deciding node and its neighbours.
pub(crate) const NODES: usize = 1 + NEIGHBOURS;
/// A network's input for one node has the features of the task, and then the room on three nodes:
/// the deciding node, the neighbour with the most room, and the node itself.
pub(crate) const INPUTS: usize = TASK.len() + 3 * ROOM.len();
/// A network's output for one node has a logit for each kind of action: wait, forward and hop.
pub(crate) const OUTPUTS: usize = 3;
/// The width of each of the two hidden layers.
const HIDDEN: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct DualNetwork {
    pub(crate) good: Network,
    pub(crate) bad: Network,
    /// How much the bad network counts against the good one.
    pub lambda: f32,
}

impl DualNetwork {
    pub(crate) const WIDTHS: [usize; 4] = [INPUTS, HIDDEN, HIDDEN, OUTPUTS];

    pub fn untrained(random: &mut Random) -> Self {
        Self {
            good: Network::new(&Self::WIDTHS, random),
            bad: Network::new(&Self::WIDTHS, random),
            lambda: 1.0,
        }
    }

    /// Returns [`ACTIONS`] probabilities for each row of [`FEATURES`] numbers.
    pub fn probabilities(&self, rows: &[f32]) -> Vec<f32> {
        let inputs = node_inputs(rows.chunks(FEATURES));
        let both =
            concatenate![Axis(1), self.good.logits(inputs.view()), self.bad.logits(inputs.view())];
        let shape = (rows.len() / FEATURES, NODES * 2 * OUTPUTS);
        let both = both.to_shape(shape).expect("every row has all of its features");
        let mut fused = both.dot(&self.fusion());
        fused.rows_mut().into_iter().for_each(softmax);
        fused.iter().copied().collect()
    }

    /// The weights of the linear layer that computes `good − λ·bad` for each action. Its input has,
    /// for each node in turn, the good network's outputs and then the bad network's.
    ///
    /// The layer combines logits, which differ from log-probabilities only by a constant that the
    /// softmax cancels. Combining the probabilities themselves would give an almost uniform result.
    pub(crate) fn fusion(&self) -> Array2<f32> {
        let mut weights = Array2::zeros((NODES * 2 * OUTPUTS, ACTIONS));
        for action in Action::all() {
            let [node, output] = logit_index(action);
            weights[(node * 2 * OUTPUTS + output, action.index())] = 1.0;
            weights[(node * 2 * OUTPUTS + OUTPUTS + output, action.index())] = -self.lambda;
        }
        weights
    }
}

/// The columns of a row of features that make up a network's input, for each node in turn.
pub(crate) fn input_columns() -> impl Iterator<Item = usize> + Clone {
    let shared = TASK.len() + 2 * ROOM.len();
    (0..NODES).flat_map(move |node| {
        let own = TASK.len() + node * ROOM.len();
        (0..shared).chain(own..own + ROOM.len())
    })
}

/// Turns each row of features into [`NODES`] rows of input to a network.
pub(crate) fn node_inputs<'a>(rows: impl Iterator<Item = &'a [f32]>) -> Array2<f32> {
    let columns: Vec<_> = input_columns().collect();
    let mut values = Vec::new();
    for row in rows {
        values.extend(columns.iter().map(|column| row[*column]));
    }
    let shape = (values.len() / INPUTS, INPUTS);
    Array2::from_shape_vec(shape, values).expect("every node has all of its inputs")
}

/// Where an action's logit is among a network's outputs for one decision, which have a row for each
/// node and a column for each kind of action.
pub(crate) fn logit_index(action: Action) -> [usize; 2] {
    match action {
        Action::Wait => [0, 0],
        Action::Forward(neighbour) => [1 + neighbour, 1],
        Action::Hop(neighbour) => [1 + neighbour, 2],
    }
}

pub(crate) fn softmax(mut logits: ArrayViewMut1<f32>) {
    let largest = logits.fold(f32::MIN, |largest, logit| largest.max(*logit));
    logits.mapv_inplace(|logit| (logit - largest).exp());
    let sum = logits.sum();
    logits /= sum;
}
