//! The model: a network that has learnt what went well, one that has learnt what went badly, and
//! the layer that sets one against the other.
//!
//! Each network looks at one node at a time, the deciding node and then each neighbour, with the
//! same weights. What it learns of one neighbour therefore holds for all.

use dunlin_policy::features::{FEATURES, ROOM, TASK};
use dunlin_policy::{ACTIONS, Action, NEIGHBOURS, Random};
use ndarray::{Array2, ArrayViewMut1, Axis, concatenate};

use crate::network::Network;

/// The deciding node and its neighbours.
pub(crate) const NODES: usize = 1 + NEIGHBOURS;
/// For each of those a network sees the task, the deciding node, the neighbour with most room and
/// that node itself. It gives a logit for each kind of action.
pub(crate) const INPUTS: usize = TASK.len() + 3 * ROOM.len();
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

    /// [`ACTIONS`] probabilities for each row of [`FEATURES`] numbers.
    pub fn probabilities(&self, rows: &[f32]) -> Vec<f32> {
        let views = views(rows.chunks(FEATURES));
        let both =
            concatenate![Axis(1), self.good.logits(views.view()), self.bad.logits(views.view())];
        let both =
            both.to_shape((rows.len() / FEATURES, NODES * 2 * OUTPUTS)).expect("rows are whole");
        let mut fused = both.dot(&self.fusion());
        fused.rows_mut().into_iter().for_each(softmax);
        fused.iter().copied().collect()
    }

    /// The weights of the linear layer that makes `good − λ·bad` for each action, from the two
    /// networks' outputs side by side, node after node.
    ///
    /// Those outputs are logits, which are log-probabilities but for a constant that the softmax
    /// cancels. Fusing the probabilities themselves would leave the result almost uniform.
    pub(crate) fn fusion(&self) -> Array2<f32> {
        let mut weights = Array2::zeros((NODES * 2 * OUTPUTS, ACTIONS));
        for action in Action::all() {
            let (node, output) = logit_of(action);
            weights[(node * 2 * OUTPUTS + output, action.index())] = 1.0;
            weights[(node * 2 * OUTPUTS + OUTPUTS + output, action.index())] = -self.lambda;
        }
        weights
    }
}

/// The columns of a row that make up a network's input, for each node in turn.
pub(crate) fn view_columns() -> impl Iterator<Item = usize> + Clone {
    let shared = TASK.len() + 2 * ROOM.len();
    (0..NODES).flat_map(move |node| {
        (0..shared)
            .chain((0..ROOM.len()).map(move |column| TASK.len() + node * ROOM.len() + column))
    })
}

/// [`NODES`] inputs for each of `rows`.
pub(crate) fn views<'a>(rows: impl Iterator<Item = &'a [f32]>) -> Array2<f32> {
    let (columns, mut values): (Vec<_>, _) = (view_columns().collect(), Vec::new());
    rows.for_each(|row| values.extend(columns.iter().map(|column| row[*column])));
    Array2::from_shape_vec((values.len() / INPUTS, INPUTS), values).expect("rows are whole")
}

/// Which node's outputs have an action's logit, and which of them it is.
pub(crate) fn logit_of(action: Action) -> (usize, usize) {
    match action {
        Action::Wait => (0, 0),
        Action::Forward(neighbour) => (1 + neighbour, 1),
        Action::Hop(neighbour) => (1 + neighbour, 2),
    }
}

pub(crate) fn softmax(mut logits: ArrayViewMut1<f32>) {
    let largest = logits.fold(f32::MIN, |largest, logit| largest.max(*logit));
    logits.mapv_inplace(|logit| (logit - largest).exp());
    let sum = logits.sum();
    logits /= sum;
}
