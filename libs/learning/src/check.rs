//! Judging a model by logged decisions that it was not trained on.

use dunlin_policy::{ACTIONS, Legal, Model, ModelError};
use dunlin_protocol::ModelVersion;
use dunlin_protocol::evidence::Comparison;
use dunlin_protocol::log::Sample;

use crate::train::{is_usable, weight};

/// Samples are held back in runs of this length, which keeps a task's decisions on one side.
const RUN: usize = 50;
const HELD_BACK_ONE_IN: usize = 5;

/// The samples to train on, and those to hold back.
pub fn split<'a>(
    samples: impl IntoIterator<Item = &'a Sample>,
) -> (Vec<&'a Sample>, Vec<&'a Sample>) {
    let (mut training, mut held_back) = (Vec::new(), Vec::new());
    for (place, sample) in samples.into_iter().filter(|sample| is_usable(sample)).enumerate() {
        let is_held_back = (place / RUN + 1).is_multiple_of(HELD_BACK_ONE_IN);
        if is_held_back { &mut held_back } else { &mut training }.push(sample);
    }
    (training, held_back)
}

/// `None` if the log is too short, or has no decision in which one of the two would have acted as the node did.
pub fn compare(
    candidate: &mut dyn Model,
    (against, active): (ModelVersion, &mut dyn Model),
    samples: &[&Sample],
) -> Result<Option<Comparison>, ModelError> {
    if samples.len() < RUN {
        return Ok(None);
    }
    let Some((candidate, active)) = estimate(candidate, samples)?.zip(estimate(active, samples)?)
    else {
        return Ok(None);
    };
    let differences =
        candidate.influences.iter().zip(&active.influences).map(|(a, b)| (a - b).powi(2));
    Ok(Some(Comparison {
        against,
        candidate: candidate.cost,
        active: active.cost,
        error: differences.sum::<f64>().sqrt(),
        count: samples.len() as u64,
    }))
}

struct Estimate {
    cost: f64,
    /// How far each sample pulls `cost`, which gives its standard error.
    influences: Vec<f64>,
}

/// The mean cost of the decisions in which the model would have acted as the node did, each
/// weighted by how unlikely that action was: self-normalised inverse propensity scoring.
fn estimate(model: &mut dyn Model, samples: &[&Sample]) -> Result<Option<Estimate>, ModelError> {
    let mut scores = Vec::new();
    for batch in samples.chunks(256) {
        let rows: Vec<_> =
            batch.iter().flat_map(|sample| &sample.choice.features).copied().collect();
        model.score(&rows, &mut scores)?;
    }
    let weigh = |(Sample { choice, goodness }, scores): (&Sample, _)| {
        let agrees = Legal(choice.legal).best(scores).index() == usize::from(choice.action);
        (if agrees { weight(choice).into() } else { 0.0 }, 1.0 - f64::from(*goodness))
    };
    let weighted: Vec<(f64, f64)> =
        samples.iter().copied().zip(scores.as_chunks::<ACTIONS>().0).map(weigh).collect();
    let total: f64 = weighted.iter().map(|(weight, _)| weight).sum();
    Ok((total > 0.0).then(|| {
        let cost = weighted.iter().map(|(weight, cost)| weight * cost).sum::<f64>() / total;
        Estimate {
            cost,
            influences: weighted
                .iter()
                .map(|(weight, own)| weight * (own - cost) / total)
                .collect(),
        }
    }))
}

#[cfg(test)]
mod tests {
    use dunlin_policy::Action;
    use dunlin_policy::features::FEATURES;

    use super::*;
    use crate::train::tests::samples;

    /// Waits if the flag is as given, and otherwise takes the other action.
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
        let (training, held_back) = split(&samples);
        assert_eq!((training.len(), held_back.len()), (800, 200));
    }

    #[test]
    fn the_log_shows_what_each_model_would_cost_whatever_the_logging_policy_did() {
        let samples = samples();
        let samples: Vec<_> = samples.iter().collect();
        let against_never_waiting = |mut model| {
            compare(&mut model, (7, &mut WaitsAt(2.0, Action::Hop(0))), &samples).unwrap()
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
