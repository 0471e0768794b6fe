//! The model: a network that has learnt what went well, one that has learnt what went badly, and
//! the layer that sets one against the other.

use dunlin_policy::ACTIONS;
use dunlin_policy::features::FEATURES;
use ndarray::{Array2, ArrayView2, ArrayViewMut1, Axis, concatenate};

use crate::network::Network;

#[derive(Clone, Debug, PartialEq)]
pub struct DualNetwork {
    pub(crate) good: Network,
    pub(crate) bad: Network,
    /// How much the bad network counts against the good one.
    pub lambda: f32,
}

impl DualNetwork {
    /// [`ACTIONS`] probabilities for each row of [`FEATURES`] numbers.
    pub fn probabilities(&self, rows: &[f32]) -> Vec<f32> {
        let rows = ArrayView2::from_shape((rows.len() / FEATURES, FEATURES), rows)
            .expect("rows are whole");
        let both = concatenate![Axis(1), self.good.logits(rows), self.bad.logits(rows)];
        let mut fused = both.dot(&self.fusion());
        fused.rows_mut().into_iter().for_each(softmax);
        fused.iter().copied().collect()
    }

    /// The weights of the linear layer that makes `good − λ·bad` of the two outputs side by side.
    ///
    /// Those outputs are logits, which are log-probabilities but for a constant that the softmax
    /// cancels. Fusing the probabilities themselves would leave the result almost uniform.
    pub(crate) fn fusion(&self) -> Array2<f32> {
        let identity = Array2::eye(ACTIONS);
        concatenate![Axis(0), identity, &identity * -self.lambda]
    }
}

pub(crate) fn softmax(mut logits: ArrayViewMut1<f32>) {
    let largest = logits.fold(f32::MIN, |largest, logit| largest.max(*logit));
    logits.mapv_inplace(|logit| (logit - largest).exp());
    let sum = logits.sum();
    logits /= sum;
}
