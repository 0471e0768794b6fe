//! One multilayer perceptron, with its gradients and its optimiser.

use dunlin_policy::Random;
use ndarray::{Array, Array1, Array2, ArrayView2, Axis, Dimension, Zip};
use rand::RngExt;
use rand_distr::StandardNormal;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layer {
    /// This has a row for each input and a column for each output.
    pub weights: Array2<f32>,
    pub bias: Array1<f32>,
}

/// A ReLU follows every layer but the last, whose outputs are logits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network {
    pub layers: Vec<Layer>,
}

impl Network {
    /// A network with He's initialisation. `widths` has the width of each layer, from input to
    /// output.
    pub fn new(widths: &[usize], random: &mut Random) -> Self {
        let layers = widths.array_windows().map(|&[inputs, outputs]| {
            let spread = (2.0 / inputs as f32).sqrt();
            let draw = || spread * random.sample::<f32, _>(StandardNormal);
            Layer {
                weights: Array2::from_shape_simple_fn((inputs, outputs), draw),
                bias: Array1::zeros(outputs),
            }
        });
        Self { layers: layers.collect() }
    }

    pub fn logits(&self, rows: ArrayView2<f32>) -> Array2<f32> {
        self.activations(rows).pop().expect("a network has layers")
    }

    /// The gradient of a loss with respect to every weight and bias, by backpropagation.
    ///
    /// `loss_gradient` defines the loss. It is given the logits for `rows`, and must overwrite them
    /// with the gradient of the loss with respect to them.
    pub fn gradients(
        &self,
        rows: ArrayView2<f32>,
        loss_gradient: impl FnOnce(&mut Array2<f32>),
    ) -> Self {
        let mut activations = self.activations(rows);
        let mut error = activations.pop().expect("a network has layers");
        loss_gradient(&mut error);
        let mut layers = Vec::with_capacity(self.layers.len());
        for layer in self.layers.iter().rev() {
            let below = activations.pop();
            let input = below.as_ref().map_or(rows.view(), |values| values.view());
            layers.push(Layer { weights: input.t().dot(&error), bias: error.sum_axis(Axis(0)) });
            if let Some(below) = below {
                error = error.dot(&layer.weights.t());
                error.zip_mut_with(&below, |error, active| *error *= f32::from(*active > 0.0));
            }
        }
        layers.reverse();
        Self { layers }
    }

    /// The output of each layer, from the first to the last.
    fn activations(&self, rows: ArrayView2<f32>) -> Vec<Array2<f32>> {
        let mut activations: Vec<Array2<f32>> = Vec::with_capacity(self.layers.len());
        for (depth, layer) in self.layers.iter().enumerate() {
            let input = activations.last().map_or(rows.view(), |values| values.view());
            let mut output = input.dot(&layer.weights) + &layer.bias;
            if depth + 1 < self.layers.len() {
                output.mapv_inplace(|value| value.max(0.0));
            }
            activations.push(output);
        }
        activations
    }
}

/// Kingma and Ba's Adam optimiser, with decoupled weight decay (AdamW).
#[derive(Debug)]
pub(crate) struct Adam {
    /// The moving averages of each parameter's gradient, and of its square.
    mean: Network,
    square: Network,
    steps: i32,
}

impl Adam {
    const MEAN_DECAY: f32 = 0.9;
    const SQUARE_DECAY: f32 = 0.999;
    const WEIGHT_DECAY: f32 = 0.01;

    pub fn new(network: &Network) -> Self {
        let mut zeros = network.clone();
        for layer in &mut zeros.layers {
            layer.weights.fill(0.0);
            layer.bias.fill(0.0);
        }
        Self { mean: zeros.clone(), square: zeros, steps: 0 }
    }

    pub fn step(&mut self, network: &mut Network, gradients: &Network, rate: f32) {
        self.steps += 1;
        let bias_correction = (1.0 - Self::SQUARE_DECAY.powi(self.steps)).sqrt()
            / (1.0 - Self::MEAN_DECAY.powi(self.steps));
        let step_size = rate * bias_correction;
        let moments = self.mean.layers.iter_mut().zip(&mut self.square.layers);
        for ((layer, gradient), (mean, square)) in
            network.layers.iter_mut().zip(&gradients.layers).zip(moments)
        {
            layer.weights *= 1.0 - rate * Self::WEIGHT_DECAY;
            Self::update(
                &mut layer.weights,
                &gradient.weights,
                &mut mean.weights,
                &mut square.weights,
                step_size,
            );
            Self::update(
                &mut layer.bias,
                &gradient.bias,
                &mut mean.bias,
                &mut square.bias,
                step_size,
            );
        }
    }

    fn update<D: Dimension>(
        values: &mut Array<f32, D>,
        gradient: &Array<f32, D>,
        mean: &mut Array<f32, D>,
        square: &mut Array<f32, D>,
        step_size: f32,
    ) {
        // Adding 1e-20 keeps the averages of unused weights from decaying into subnormal numbers,
        // on which arithmetic is slow.
        Zip::from(values).and(gradient).and(mean).and(square).for_each(
            |value, gradient, mean, square| {
                *mean = Self::MEAN_DECAY * *mean + (1.0 - Self::MEAN_DECAY) * gradient + 1e-20;
                *square = Self::SQUARE_DECAY * *square
                    + (1.0 - Self::SQUARE_DECAY) * gradient * gradient
                    + 1e-20;
                *value -= step_size * *mean / (square.sqrt() + 1e-8);
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use dunlin_policy::Seed;

    use super::*;

    #[test]
    fn gradients_agree_with_finite_differences() {
        let mut random = Seed(3).stream("test");
        let network = Network::new(&[4, 6, 5, 3], &mut random);
        let rows = Array2::from_shape_simple_fn((7, 4), || random.random::<f32>());
        let loss =
            |network: &Network| network.logits(rows.view()).mapv(|logit| logit * logit / 2.0).sum();
        // The gradient of this loss is the logits themselves, so they need no change.
        let gradients = network.gradients(rows.view(), |_| {});

        for (depth, layer) in gradients.layers.iter().enumerate() {
            for (place, gradient) in layer.weights.indexed_iter() {
                let nudged = |by| {
                    let mut network = network.clone();
                    network.layers[depth].weights[place] += by;
                    loss(&network)
                };
                let measured = (nudged(1e-3) - nudged(-1e-3)) / 2e-3;
                assert!(
                    (measured - gradient).abs() < 0.02 * gradient.abs().max(1.0),
                    "{depth} {place:?}"
                );
            }
        }
    }
}
