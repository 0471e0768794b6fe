//! Fitting the two networks.

use std::collections::BTreeMap;

use dunlin_policy::features::{CONTRACT, FEATURES};
use dunlin_policy::{ACTIONS, Action, Legal, Random, Seed};
use dunlin_protocol::log::{Choice, Sample};
use ndarray::Array2;
use rand::seq::IndexedRandom;

use crate::DualNetwork;
use crate::dual::softmax;
use crate::network::{Adam, Network};

/// Fewer samples than this would make a model of noise.
const SAMPLES_MIN: usize = 200;

#[derive(Clone, Debug)]
pub struct Recipe {
    /// The width of each of the two hidden layers.
    pub hidden: usize,
    pub lambda: f32,
    /// Passes over the samples, within the bounds of `steps`.
    pub epochs: usize,
    pub steps: (usize, usize),
    pub batch: usize,
    pub rate: f32,
    /// The share of the bad network's target that is spread over all legal actions. Without it,
    /// an action that was never tried would seem never to fail.
    pub doubt: f32,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            hidden: 48,
            lambda: 0.5,
            epochs: 10,
            steps: (600, 4000),
            batch: 128,
            rate: 0.003,
            doubt: 0.1,
        }
    }
}

#[derive(Debug)]
pub struct Trained {
    pub model: DualNetwork,
    /// Sample counts and final losses, by name.
    pub figures: BTreeMap<String, f64>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there are {0} labelled decisions, and training needs {SAMPLES_MIN} with some good ones; \
     run more tasks on two or more nodes"
)]
pub struct TooFewSamples(usize);

/// Samples that follow another contract than this build's are passed over.
pub fn train<'a>(
    samples: impl IntoIterator<Item = &'a Sample>,
    recipe: &Recipe,
    seed: Seed,
) -> Result<Trained, TooFewSamples> {
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for sample in samples.into_iter().filter(|sample| is_usable(&sample.choice)) {
        if sample.good { &mut good } else { &mut bad }.push(&sample.choice);
    }
    if good.is_empty() || good.len() + bad.len() < SAMPLES_MIN {
        return Err(TooFewSamples(good.len() + bad.len()));
    }

    let mut figures = BTreeMap::new();
    let mut fit = |name: &str, choices: &[&Choice], doubt| {
        let (network, loss) = fit(choices, doubt, recipe, &mut seed.stream(name));
        figures.insert(format!("{name}_samples"), choices.len() as f64);
        figures.insert(format!("{name}_loss"), (f64::from(loss) * 1e4).round() / 1e4);
        network
    };
    let lambda = if bad.is_empty() { 0.0 } else { recipe.lambda };
    let model =
        DualNetwork { good: fit("good", &good, 0.0), bad: fit("bad", &bad, recipe.doubt), lambda };
    Ok(Trained { model, figures })
}

fn is_usable(choice: &Choice) -> bool {
    let is_legal = Action::from_index(choice.action.into())
        .is_some_and(|action| Legal(choice.legal).allows(action));
    let is_whole =
        choice.features.len() == FEATURES && choice.features.iter().all(|value| value.is_finite());
    choice.contract == CONTRACT && is_legal && is_whole
}

/// Teaches a network to predict the action taken. Returns it with its loss at the end.
fn fit(choices: &[&Choice], doubt: f32, recipe: &Recipe, random: &mut Random) -> (Network, f32) {
    let mut network = Network::new(&[FEATURES, recipe.hidden, recipe.hidden, ACTIONS], random);
    let mut optimiser = Adam::new(&network);
    let steps =
        (recipe.epochs * choices.len() / recipe.batch).clamp(recipe.steps.0, recipe.steps.1);
    let mut recent_loss = 0.0;
    for step in 0..steps {
        let Some(draws) = choices.choose_iter(random) else { break };
        let batch: Vec<&Choice> = draws.take(recipe.batch).copied().collect();
        let rows = batch.iter().flat_map(|choice| &choice.features).copied().collect();
        let rows = Array2::from_shape_vec((batch.len(), FEATURES), rows).expect("rows are whole");
        let gradients = network.gradients(rows.view(), |logits| {
            recent_loss += (cross_entropy(logits, &batch, doubt) - recent_loss) / 50.0;
        });
        optimiser.step(&mut network, &gradients, recipe.rate * (1.0 - step as f32 / steps as f32));
    }
    (network, recent_loss)
}

/// The mean cross-entropy among each row's legal actions. Its gradient replaces the logits.
fn cross_entropy(logits: &mut Array2<f32>, batch: &[&Choice], doubt: f32) -> f32 {
    let mut loss = 0.0;
    for (mut row, choice) in logits.rows_mut().into_iter().zip(batch) {
        let is_legal = |action: usize| choice.legal >> action & 1 == 1;
        (0..ACTIONS)
            .filter(|action| !is_legal(*action))
            .for_each(|action| row[action] = f32::NEG_INFINITY);
        softmax(row.view_mut());
        loss -= row[usize::from(choice.action)].max(1e-9).ln();

        let spread = doubt / choice.legal.count_ones() as f32;
        (0..ACTIONS).filter(|action| is_legal(*action)).for_each(|action| row[action] -= spread);
        row[usize::from(choice.action)] -= 1.0 - doubt;
    }
    *logits /= batch.len() as f32;
    loss / batch.len() as f32
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    fn row(flag: bool) -> Vec<f32> {
        let mut row = vec![0.5; FEATURES];
        row[0] = flag.into();
        row
    }

    /// Waiting is good when the flag is up and action 9 when it is down, but the logging policy
    /// takes action 9 two times in three regardless.
    fn samples() -> Vec<Sample> {
        let mut random = Seed(1).stream("samples");
        let sample = |_| {
            let (flag, action) = (random.random(), if random.random_ratio(2, 3) { 9 } else { 0 });
            let choice = Choice {
                contract: CONTRACT,
                features: row(flag),
                legal: 1 << 9 | 0b11,
                action,
                probability: 0.5,
                explored: true,
            };
            Sample { choice, good: (flag == (action == 0)) == random.random_ratio(9, 10) }
        };
        (0..1000).map(sample).collect()
    }

    fn quick() -> Recipe {
        Recipe { hidden: 16, steps: (300, 300), batch: 32, ..Recipe::default() }
    }

    #[test]
    fn the_model_prefers_what_went_well_to_what_was_common_or_untried() {
        let model = train(&samples(), &quick(), Seed(1)).unwrap().model;
        let (up, down) = (model.probabilities(&row(true)), model.probabilities(&row(false)));
        assert!(up[0] > 3.0 * up[9] && up[0] > 3.0 * up[1], "{up:?}");
        assert!(down[9] > 3.0 * down[0] && down[9] > 3.0 * down[1], "{down:?}");
    }

    #[test]
    fn one_seed_gives_one_model() {
        let model = |seed| train(&samples(), &quick(), Seed(seed)).unwrap().model;
        assert_eq!(model(1), model(1));
        assert_ne!(model(1), model(2));
    }

    #[test]
    fn samples_of_another_contract_do_not_count() {
        let mut samples = samples();
        samples[100..].iter_mut().for_each(|sample| sample.choice.contract += 1);
        let error = train(&samples, &quick(), Seed(1)).unwrap_err();
        assert!(error.to_string().starts_with("there are 100 labelled decisions"), "{error}");
    }
}
