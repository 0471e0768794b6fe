//! Fitting the two networks.

use std::collections::BTreeMap;

use dunlin_policy::{Action, Legal, Random, Seed};
use dunlin_protocol::log::Sample;
use ndarray::{Array2, Axis, concatenate};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::IteratorRandom;

use crate::check::{self, Split};
use crate::dual::{self, DualNetwork};
use crate::network::{Adam, Network};
use crate::samples::{importance, is_usable};

/// A model that was fitted to fewer samples than this would learn only noise.
const SAMPLES_MIN: usize = 200;
/// No sample counts as more than this many times quicker or slower than usual.
const STRETCH_MAX: f32 = 20.0;
/// The most points in a network's loss curve.
const CURVE_POINTS: usize = 40;
const KEPT_OUT_MAX: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Hyperparameters {
    /// How much the bad network counts against the good one in the trained model.
    pub lambda: f32,
    /// Training takes one step for this many samples, but no more than `steps_max` steps.
    pub samples_per_step: usize,
    pub steps_max: usize,
    pub batch_size: usize,
    /// A log says little of the actions that nodes seldom take. So each batch also has this many random
    /// actions, for which a network is taught what it thought before. Too many of them would outweigh
    /// what the log shows of a rare effect.
    pub rehearsed: usize,
    /// The learning rate of the first step. It falls in a straight line to zero.
    pub learning_rate: f32,
}

/// The defaults are for adapting a model that is already good to one cluster's own log.
impl Default for Hyperparameters {
    fn default() -> Self {
        Self {
            lambda: 1.0,
            samples_per_step: 2,
            steps_max: 2000,
            batch_size: 128,
            rehearsed: 32,
            learning_rate: 0.002,
        }
    }
}

#[derive(Debug)]
pub struct Trained {
    pub model: DualNetwork,
    /// Sample counts and final losses, by name.
    pub figures: BTreeMap<String, f64>,
    /// For each network by name, its loss at evenly spaced steps.
    pub curves: BTreeMap<String, Vec<f32>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there are {0} labelled decisions, and training needs {SAMPLES_MIN}. A quarter of the tasks that take \
     5 ms or more are logged; run more of those, or raise that share with the agents' --trace-rate"
)]
pub struct TooFewSamples(usize);

/// Trains `model` further. Samples that do not follow this build's contract are skipped.
pub fn train<'a>(
    mut model: DualNetwork,
    samples: impl IntoIterator<Item = &'a Sample>,
    hyperparameters: &Hyperparameters,
    seed: Seed,
) -> Result<Trained, TooFewSamples> {
    let samples: Vec<_> = samples.into_iter().filter(|sample| is_usable(sample)).collect();
    if samples.len() < SAMPLES_MIN {
        return Err(TooFewSamples(samples.len()));
    }
    let good: f64 = samples.iter().map(|sample| f64::from(sample.goodness)).sum();
    let mut figures = BTreeMap::from([
        ("good_samples".into(), good.round()),
        ("bad_samples".into(), samples.len() as f64 - good.round()),
    ]);
    let mut curves = BTreeMap::new();
    let mut fit_and_record = |name: &str, network: &mut Network, target: fn(&Sample) -> f32| {
        let curve = fit(network, &samples, target, hyperparameters, &mut seed.stream(name));
        let loss = curve.iter().copied().fold(f32::MAX, f32::min);
        curves.insert(name.to_owned(), curve);
        figures.insert(format!("{name}_loss"), (f64::from(loss) * 1e4).round() / 1e4);
    };
    fit_and_record("good", &mut model.good, |sample| 1.0 / stretch_of(sample));
    fit_and_record("bad", &mut model.bad, stretch_of);
    Ok(Trained { model: DualNetwork { lambda: hyperparameters.lambda, ..model }, figures, curves })
}

/// The odds of a sample's bad share against its good one, which is the stretch that it was labelled by.
fn stretch_of(Sample { goodness, .. }: &Sample) -> f32 {
    ((1.0 - goodness) / goodness).clamp(1.0 / STRETCH_MAX, STRETCH_MAX)
}

/// Teaches a network the logarithm of the mean of `target`, for the action that was taken. Samples of
/// unlikely actions are drawn more often. Returns the loss curve.
///
/// A short log is soon learnt by heart. So the curve is measured on samples that are kept out of the
/// training, and the network is left as it was when it did best on those.
fn fit(
    network: &mut Network,
    samples: &[&Sample],
    target: fn(&Sample) -> f32,
    hyperparameters: &Hyperparameters,
    random: &mut Random,
) -> Vec<f32> {
    let Hyperparameters {
        samples_per_step, steps_max, batch_size, rehearsed, learning_rate, ..
    } = *hyperparameters;
    let steps = (samples.len() / samples_per_step).min(steps_max);
    let Split { training: samples, held_back } = check::split(samples.iter().copied());
    let kept_out = held_back.into_iter().sample(random, KEPT_OUT_MAX);
    let kept_out_inputs = inputs_of(&kept_out);
    let loss_of = |network: &Network| {
        gamma_deviance(
            &mut network.logits(kept_out_inputs.view()),
            kept_out.iter().map(|it| target(it)),
        )
    };

    let odds = samples.iter().map(|sample| f64::from(importance(&sample.choice)).powf(0.25));
    let distribution =
        WeightedIndex::new(odds).expect("there are samples, and each has some weight");
    let mut optimiser = Adam::new(network);
    let (original, mut trained) = (network.clone(), network.clone());
    let mut curve = vec![loss_of(network)];
    for step in 0..steps {
        let batch: Vec<_> =
            (0..batch_size).map(|_| samples[random.sample(&distribution)]).collect();
        let untaken = batch.iter().take(rehearsed).filter_map(|Sample { choice, .. }| {
            Some((&choice.features[..], Legal(choice.legal).actions().choose(random)?))
        });
        let untaken = inputs_for(untaken);
        let opinions = original.logits(untaken.view());
        let opinions = opinions.axis_chunks_iter(Axis(0), 2).map(|pair| (pair.sum() / 2.0).exp());
        let inputs = concatenate![Axis(0), inputs_of(&batch), untaken];
        let gradients = trained.gradients(inputs.view(), |outputs| {
            gamma_deviance(outputs, batch.iter().map(|sample| target(sample)).chain(opinions));
        });
        optimiser.step(
            &mut trained,
            &gradients,
            learning_rate * (1.0 - step as f32 / steps as f32),
        );
        if (steps - 1 - step).is_multiple_of(steps.div_ceil(CURVE_POINTS)) {
            let loss = loss_of(&trained);
            if curve.iter().all(|earlier| loss < *earlier) {
                network.clone_from(&trained);
            }
            curve.push(loss);
        }
    }
    curve
}

fn inputs_of(samples: &[&Sample]) -> Array2<f32> {
    inputs_for(samples.iter().map(|Sample { choice, .. }| {
        (
            &choice.features[..],
            Action::from_index(choice.action.into()).expect("the sample is usable"),
        )
    }))
}

/// Each action gives two rows of input, for the two nodes that it is about.
fn inputs_for<'a>(actions: impl Iterator<Item = (&'a [f32], Action)>) -> Array2<f32> {
    dual::node_inputs(
        actions.flat_map(|(row, action)| dual::nodes_of(action).map(|node| (row, node))),
    )
}

/// Returns the batch's mean loss, and overwrites `outputs` with its gradient. Each sample has two
/// outputs, whose mean is the prediction. This loss suits targets whose noise grows with their size.
fn gamma_deviance(outputs: &mut Array2<f32>, targets: impl Iterator<Item = f32>) -> f32 {
    let count = outputs.nrows() as f32 / 2.0;
    let mut loss = 0.0;
    for (mut pair, target) in outputs.axis_chunks_iter_mut(Axis(0), 2).zip(targets) {
        let error = (target.ln() - pair.sum() / 2.0).min(2.0 * STRETCH_MAX.ln());
        loss += error.exp() - error - 1.0;
        pair.fill((1.0 - error.exp()) / 2.0 / count);
    }
    loss / count
}

#[cfg(test)]
pub(crate) mod tests {
    use dunlin_policy::Model;
    use dunlin_policy::features::{CONTRACT, FEATURES, NODE_FEATURES, TASK};
    use dunlin_protocol::log::Choice;

    use super::*;

    fn row(flag: bool) -> Vec<f32> {
        let mut row = vec![0.5; FEATURES];
        row[0] = flag.into();
        // The first neighbour differs from the deciding node.
        row[TASK.len() + NODE_FEATURES] = -1.0;
        row
    }

    /// Waiting is good when the flag is up and action 9 when it is down, but the logging policy
    /// takes action 9 two times in three regardless.
    pub fn samples() -> Vec<Sample> {
        let mut random = Seed(1).stream("samples");
        let sample = |_| {
            let flag = random.random();
            let action = if random.random_ratio(2, 3) { 9 } else { 0 };
            let choice = Choice {
                contract: CONTRACT,
                features: row(flag),
                legal: 1 << 9 | 0b11,
                action,
                probability: if action == 9 { 2.0 / 3.0 } else { 1.0 / 3.0 },
                explored: true,
            };
            Sample {
                choice,
                goodness: ((flag == (action == 0)) == random.random_ratio(9, 10)).into(),
            }
        };
        (0..1000).map(sample).collect()
    }

    fn trained(samples: &[Sample], seed: u64) -> Result<DualNetwork, TooFewSamples> {
        let hyperparameters = Hyperparameters {
            samples_per_step: 3,
            batch_size: 32,
            rehearsed: 0,
            learning_rate: 0.01,
            ..Hyperparameters::default()
        };
        let untrained = DualNetwork::untrained(&mut Seed(1).stream("weights"));
        train(untrained, samples, &hyperparameters, Seed(seed)).map(|trained| trained.model)
    }

    #[test]
    fn the_model_prefers_what_went_well_to_what_was_common() {
        let mut model = trained(&samples(), 1).unwrap();
        let (mut up, mut down) = (Vec::new(), Vec::new());
        model.score(&row(true), &mut up).unwrap();
        model.score(&row(false), &mut down).unwrap();
        assert!(up[0] > 3.0 * up[9], "{up:?}");
        assert!(down[9] > 3.0 * down[0], "{down:?}");
    }

    #[test]
    fn one_seed_gives_one_model() {
        let model = |seed| trained(&samples(), seed).unwrap();
        assert_eq!(model(1), model(1));
        assert_ne!(model(1), model(2));
    }

    #[test]
    fn samples_of_another_contract_do_not_count() {
        let mut samples = samples();
        for sample in &mut samples[100..] {
            sample.choice.contract += 1;
        }
        let error = trained(&samples, 1).unwrap_err();
        assert!(error.to_string().starts_with("there are 100 labelled decisions"), "{error}");
    }
}
