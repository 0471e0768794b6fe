//! The offline check, which judges a model by logged decisions that it was not trained on.

use dunlin_policy::{ACTIONS, Legal, Model, ModelError};
use dunlin_protocol::ModelVersion;
use dunlin_protocol::evidence::Comparison;
use dunlin_protocol::log::Sample;

use crate::samples::{importance, is_usable};

/// Samples are held back in blocks of this many, so that the decisions about one task, which are
/// next to each other in the log, mostly fall on the same side of the split.
const BLOCK_SAMPLES: usize = 40;
const HELD_BACK_ONE_IN: usize = 5;
/// How many samples a model scores in one call.
const SCORING_BATCH: usize = 256;

#[derive(Debug, Default)]
pub struct Split<'a> {
    pub training: Vec<&'a Sample>,
    pub held_back: Vec<&'a Sample>,
}

/// Holds back a fifth of the usable samples, and leaves the others for training.
pub fn split<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Split<'a> {
    let mut split = Split::default();
    for (index, sample) in samples.into_iter().filter(|sample| is_usable(sample)).enumerate() {
        if (index / BLOCK_SAMPLES + 1).is_multiple_of(HELD_BACK_ONE_IN) {
            split.held_back.push(sample);
        } else {
            split.training.push(sample);
        }
    }
    split
}

/// Estimates what each model's decisions would cost. Returns `None` if there are too few samples,
/// or if one of the models would never have chosen the action that the node took.
pub fn compare(
    candidate: &mut dyn Model,
    active: &mut dyn Model,
    active_version: ModelVersion,
    samples: &[&Sample],
) -> Result<Option<Comparison>, ModelError> {
    if samples.len() < BLOCK_SAMPLES {
        return Ok(None);
    }
    let candidate = estimate(candidate, samples)?;
    let active = estimate(active, samples)?;
    let (Some(candidate), Some(active)) = (candidate, active) else { return Ok(None) };
    let influences = candidate.influences.iter().zip(&active.influences);
    let variance: f64 = influences.map(|(a, b)| (a - b).powi(2)).sum();
    Ok(Some(Comparison {
        against: active_version,
        candidate: candidate.cost,
        active: active.cost,
        error: variance.sqrt(),
        count: samples.len() as u64,
    }))
}

struct Estimate {
    cost: f64,
    /// How far each sample moves `cost`. The standard error is worked out from these.
    influences: Vec<f64>,
}

/// What one sample adds to an estimate.
struct Observation {
    /// This is 0 if the model would have chosen another action than the node did.
    importance: f64,
    cost: f64,
}

/// Estimates a model's cost by self-normalised inverse propensity scoring. That is the mean cost of
/// the decisions in which the model would have acted as the node did, where a decision counts for
/// more the less likely its action was.
fn estimate(model: &mut dyn Model, samples: &[&Sample]) -> Result<Option<Estimate>, ModelError> {
    let mut scores = Vec::new();
    for batch in samples.chunks(SCORING_BATCH) {
        let rows: Vec<_> =
            batch.iter().flat_map(|sample| &sample.choice.features).copied().collect();
        model.score(&rows, &mut scores)?;
    }
    let (scores, _) = scores.as_chunks::<ACTIONS>();

    let mut observations = Vec::with_capacity(samples.len());
    for (Sample { choice, goodness }, scores) in samples.iter().zip(scores) {
        let agrees = Legal(choice.legal).best(scores).index() == usize::from(choice.action);
        observations.push(Observation {
            importance: if agrees { importance(choice).into() } else { 0.0 },
            cost: 1.0 - f64::from(*goodness),
        });
    }
    let total: f64 = observations.iter().map(|seen| seen.importance).sum();
    if total == 0.0 {
        return Ok(None);
    }
    let cost = observations.iter().map(|seen| seen.importance * seen.cost).sum::<f64>() / total;
    let influences = observations.iter().map(|seen| seen.importance * (seen.cost - cost) / total);
    Ok(Some(Estimate { cost, influences: influences.collect() }))
}

#[cfg(test)]
mod tests {
    use dunlin_policy::Action;
    use dunlin_policy::features::FEATURES;

    use super::*;
    use crate::train::tests::samples;

    /// Waits if the first feature has the given value, and otherwise takes the given action.
    #[derive(Debug)]
    struct WaitsAt(f32, Action);

    impl Model for WaitsAt {
        fn score(&mut self, rows: &[f32], scores: &mut Vec<f32>) -> Result<(), ModelError> {
            for row in rows.chunks(FEATURES) {
                let chosen = if row[0] == self.0 { Action::Wait } else { self.1 };
                scores.extend(Action::all().map(|action| f32::from(action == chosen)));
            }
            Ok(())
        }
    }

    #[test]
    fn a_fifth_is_held_back() {
        let samples = samples();
        let Split { training, held_back } = split(&samples);
        assert_eq!((training.len(), held_back.len()), (800, 200));
    }

    #[test]
    fn the_log_shows_what_each_model_would_cost_whatever_the_logging_policy_did() {
        let samples = samples();
        let samples: Vec<_> = samples.iter().collect();
        let against_never_waiting = |mut model| {
            compare(&mut model, &mut WaitsAt(2.0, Action::Hop(0)), 7, &samples).unwrap()
        };

        let right = against_never_waiting(WaitsAt(1.0, Action::Hop(0))).unwrap();
        assert!(
            (right.candidate - 0.1).abs() < 0.04 && (right.active - 0.5).abs() < 0.04,
            "{right}"
        );
        assert!(right.is_surely_better());
        assert!(against_never_waiting(WaitsAt(0.0, Action::Hop(0))).unwrap().is_surely_worse());
        assert_eq!(against_never_waiting(WaitsAt(2.0, Action::Forward(0))), None);
    }
}
