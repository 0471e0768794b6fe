//! Fitting the two networks.

use std::collections::BTreeMap;

use dunlin_policy::features::{CONTRACT, FEATURES};
use dunlin_policy::{Action, Legal, Random, Seed};
use dunlin_protocol::log::{Choice, Sample};
use ndarray::{Array2, ArrayViewMut1, Axis};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;

use crate::DualNetwork;
use crate::dual::{self, NODES, softmax};
use crate::network::{Adam, Network};

/// Fewer samples than this would make a model of noise.
const SAMPLES_MIN: usize = 200;

/// How much of the logging policy's habits the good network keeps, from 0 to 1. With none, noise
/// decides between actions that cost about the same, and the model does worse than its teacher.
const HABIT: f32 = 0.6;
const CURVE_POINTS: usize = 40;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub lambda: f32,
    /// A step is taken for this many samples, up to `steps_max`.
    pub samples_per_step: usize,
    pub steps_max: usize,
    pub batch: usize,
    pub rate: f32,
}

/// For adjusting a model that is already good to a cluster's own log.
impl Default for Recipe {
    fn default() -> Self {
        Self { lambda: 1.0, samples_per_step: 20, steps_max: 3000, batch: 128, rate: 0.002 }
    }
}

#[derive(Debug)]
pub struct Trained {
    pub model: DualNetwork,
    /// Sample counts and final losses, by name.
    pub figures: BTreeMap<String, f64>,
    /// Each network's loss on the way, by its name.
    pub curves: BTreeMap<String, Vec<f32>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there are {0} labelled decisions, and training needs {SAMPLES_MIN}. They come from a share of \
     the tasks that had a choice of nodes, which those of a sweep that fills the cluster have not; \
     `dunlin replay` on several nodes makes many, and the agents' --trace-rate sets the share"
)]
pub struct TooFewSamples(usize);

/// Trains `model` further. Samples that follow another contract than this build's are passed over.
pub fn train<'a>(
    mut model: DualNetwork,
    samples: impl IntoIterator<Item = &'a Sample>,
    recipe: &Recipe,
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
    let mut fit = |name: &str, network: &mut Network, share: fn(&Sample) -> f32| {
        let curve = fit(network, &samples, share, recipe, &mut seed.stream(name));
        let loss = curve.last().copied().unwrap_or_default();
        curves.insert(name.to_owned(), curve);
        figures.insert(format!("{name}_loss"), (f64::from(loss) * 1e4).round() / 1e4);
    };
    fit("good", &mut model.good, |sample| sample.goodness * sample.choice.probability.powf(HABIT));
    fit("bad", &mut model.bad, |sample| 1.0 - sample.goodness);
    Ok(Trained { model: DualNetwork { lambda: recipe.lambda, ..model }, figures, curves })
}

pub(crate) fn is_usable(Sample { choice, goodness }: &Sample) -> bool {
    let is_legal = Action::from_index(choice.action.into())
        .is_some_and(|action| Legal(choice.legal).allows(action));
    let is_whole =
        choice.features.len() == FEATURES && choice.features.iter().all(|value| value.is_finite());
    choice.contract == CONTRACT && is_legal && is_whole && (0.0..=1.0).contains(goodness)
}

/// How much a decision counts: the less likely its action was, the more. That makes up for the
/// logging policy's habits, which the networks would otherwise mostly copy.
pub(crate) fn weight(choice: &Choice) -> f32 {
    1.0 / choice.probability.max(0.001)
}

/// Teaches a network to predict the action taken, from its `share` of each sample. Returns its
/// loss at even steps, up to the end.
fn fit(
    network: &mut Network,
    samples: &[&Sample],
    share: fn(&Sample) -> f32,
    recipe: &Recipe,
    random: &mut Random,
) -> Vec<f32> {
    let weights = samples.iter().map(|sample| f64::from(share(sample) * weight(&sample.choice)));
    let Ok(draw) = WeightedIndex::new(weights) else { return Vec::new() };
    let mut optimiser = Adam::new(network);
    let steps = (samples.len() / recipe.samples_per_step).min(recipe.steps_max);
    let (mut recent_loss, mut curve) = (0.0, Vec::new());
    for step in 0..steps {
        let batch: Vec<_> =
            (0..recipe.batch).map(|_| &samples[random.sample(&draw)].choice).collect();
        let views = dual::views(batch.iter().map(|choice| &choice.features[..]));
        let gradients = network.gradients(views.view(), |logits| {
            recent_loss +=
                (cross_entropy(logits, &batch) - recent_loss) / (step + 1).min(100) as f32;
        });
        optimiser.step(network, &gradients, recipe.rate * (1.0 - step as f32 / steps as f32));
        curve.extend(
            ((steps - 1 - step).is_multiple_of(steps.div_ceil(CURVE_POINTS)))
                .then_some(recent_loss),
        );
    }
    curve
}

/// The mean cross-entropy among each decision's legal actions. Its gradient replaces the logits.
fn cross_entropy(logits: &mut Array2<f32>, batch: &[&Choice]) -> f32 {
    let (mut loss, mut probabilities) = (0.0, Vec::new());
    for (mut logits, choice) in logits.axis_chunks_iter_mut(Axis(0), NODES).zip(batch) {
        let legal = Legal(choice.legal).actions();
        probabilities.clear();
        probabilities.extend(legal.clone().map(|action| logits[dual::logit_of(action)]));
        softmax(ArrayViewMut1::from(&mut probabilities));

        logits.fill(0.0);
        for (action, probability) in legal.zip(&probabilities) {
            let is_taken = action.index() == usize::from(choice.action);
            loss -= if is_taken { probability.max(1e-9).ln() } else { 0.0 };
            logits[dual::logit_of(action)] =
                (probability - f32::from(is_taken)) / batch.len() as f32;
        }
    }
    loss / batch.len() as f32
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    fn row(flag: bool) -> Vec<f32> {
        let mut row = vec![0.5; FEATURES];
        row[0] = flag.into();
        row
    }

    /// Waiting is good when the flag is up and action 9 when it is down, but the logging policy
    /// takes action 9 two times in three regardless.
    pub fn samples() -> Vec<Sample> {
        let mut random = Seed(1).stream("samples");
        let sample = |_| {
            let (flag, action) = (random.random(), if random.random_ratio(2, 3) { 9 } else { 0 });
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
        let recipe = Recipe { samples_per_step: 3, batch: 32, rate: 0.01, ..Recipe::default() };
        let untrained = DualNetwork::untrained(&mut Seed(1).stream("weights"));
        train(untrained, samples, &recipe, Seed(seed)).map(|trained| trained.model)
    }

    #[test]
    fn the_model_prefers_what_went_well_to_what_was_common() {
        let model = trained(&samples(), 1).unwrap();
        let (up, down) = (model.probabilities(&row(true)), model.probabilities(&row(false)));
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
        samples[100..].iter_mut().for_each(|sample| sample.choice.contract += 1);
        let error = trained(&samples, 1).unwrap_err();
        assert!(error.to_string().starts_with("there are 100 labelled decisions"), "{error}");
    }
}
