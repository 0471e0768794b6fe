//! Runs a node's model on batches of cases, and falls back when the model fails.

use std::fmt::Debug;

use dunlin_protocol::ModelVersion;

use crate::case::Scores;
use crate::{ACTIONS, Case, Random, Verdict, features};

/// Scores actions. The `inference` crate implements this with ONNX Runtime.
pub trait Model: Debug + Send {
    /// For each row of [`features::FEATURES`] numbers in `rows`, appends [`ACTIONS`] probabilities.
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError>;
}

/// Why a model cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

/// Always reaches a verdict. If the model in use fails, the one before it takes over, and with no
/// model left the hand-written rule does.
#[derive(Debug)]
pub struct Decider {
    /// At most two, of which the last is in use.
    models: Vec<LoadedModel>,
    refused: Option<(ModelVersion, String)>,
    random: Random,
    /// The model's input and output, kept so that their memory is reused.
    rows: Vec<f32>,
    probabilities: Vec<f32>,
}

#[derive(Debug)]
struct LoadedModel {
    version: ModelVersion,
    model: Box<dyn Model>,
}

impl Decider {
    pub fn new(random: Random) -> Self {
        Self {
            models: Vec::new(),
            refused: None,
            random,
            rows: Vec::new(),
            probabilities: Vec::new(),
        }
    }

    /// The version of the model in use.
    pub fn version(&self) -> Option<ModelVersion> {
        self.models.last().map(|loaded| loaded.version)
    }

    /// The last model that failed to load or to score, and why.
    pub fn refused(&self) -> Option<&(ModelVersion, String)> {
        self.refused.as_ref()
    }

    /// Uses `model` from the next decision on. If it did not load, the old one stays in use.
    pub fn swap(&mut self, version: ModelVersion, model: Result<Box<dyn Model>, ModelError>) {
        match model {
            Ok(model) => {
                if self.models.len() == 2 {
                    self.models.remove(0);
                }
                self.models.push(LoadedModel { version, model });
            }
            Err(ModelError(cause)) => self.refused = Some((version, cause)),
        }
    }

    /// Uses `version` from the next decision on, and returns false if that is not loaded. During a
    /// canary trial, a node switches back and forth between two models.
    pub fn switch_to(&mut self, version: ModelVersion) -> bool {
        let Some(index) = self.models.iter().position(|loaded| loaded.version == version) else {
            return false;
        };
        self.models[index..].rotate_left(1);
        true
    }

    /// Returns one verdict for each case. The model scores all the cases in one batch.
    pub fn decide(&mut self, cases: &[Case]) -> Vec<Verdict> {
        let model = self.score(cases);
        let mut rows = self.probabilities.as_chunks::<ACTIONS>().0.iter();
        let mut verdicts = Vec::with_capacity(cases.len());
        for case in cases {
            let scores = match model {
                Some(model) if case.needs_model() => {
                    rows.next().map(|by_action| Scores { model, by_action })
                }
                _ => None,
            };
            verdicts.push(case.decide(scores, &mut self.random));
        }
        verdicts
    }

    /// Fills `probabilities` for the cases that need a model, and returns which model did so.
    fn score(&mut self, cases: &[Case]) -> Option<ModelVersion> {
        if self.models.is_empty() {
            return None;
        }
        self.rows.clear();
        for case in cases.iter().filter(|case| case.needs_model()) {
            case.append_row(&mut self.rows);
        }
        if self.rows.is_empty() {
            return None;
        }
        while let Some(loaded) = self.models.last_mut() {
            match loaded.score_and_check(&self.rows, &mut self.probabilities) {
                Ok(()) => return Some(loaded.version),
                Err(ModelError(cause)) => self.refused = Some((loaded.version, cause)),
            }
            self.models.pop();
        }
        None
    }
}

impl LoadedModel {
    fn score_and_check(
        &mut self,
        rows: &[f32],
        probabilities: &mut Vec<f32>,
    ) -> Result<(), ModelError> {
        probabilities.clear();
        self.model.score(rows, probabilities)?;
        if probabilities.len() != rows.len() / features::FEATURES * ACTIONS {
            return Err(ModelError("its output has the wrong shape".into()));
        }
        if !probabilities.iter().all(|probability| probability.is_finite()) {
            return Err(ModelError("it gave NaN or an infinity".into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dunlin_protocol::Policy;

    use super::*;
    use crate::{Action, Exploring, Legal, Room, Seed, Situation};

    /// Gives every row the same scores.
    #[derive(Debug)]
    struct Fixed([f32; ACTIONS]);

    impl Model for Fixed {
        fn score(&mut self, rows: &[f32], out: &mut Vec<f32>) -> Result<(), ModelError> {
            out.extend(rows.chunks(features::FEATURES).flat_map(|_| self.0));
            Ok(())
        }
    }

    fn favouring(ranked: &[Action]) -> Result<Box<dyn Model>, ModelError> {
        let mut scores = [0.0; ACTIONS];
        for (place, action) in ranked.iter().enumerate() {
            scores[action.index()] = 0.5 / (1 + place) as f32;
        }
        Ok(Box::new(Fixed(scores)))
    }

    /// A full node, with three neighbours that have room and may be probed or hopped to.
    fn case(policy: Policy) -> Case {
        let mut legal = Legal::WAIT;
        for neighbour in 0..3 {
            legal.allow(Action::Forward(neighbour));
            legal.allow(Action::Hop(neighbour));
        }
        let situation = Situation {
            age: Duration::ZERO,
            moves: 0,
            expected_run: None,
            profile: None,
            load: 0.5,
            compared: 1,
            alike: 1,
            largest: 1.0,
            local: Room { capacity: 4.0, ..Room::default() },
            neighbours: vec![Room { free: 1.0, spare: 1.0, capacity: 4.0, ..Room::default() }; 3],
            legal,
        };
        Case::new(situation, policy, Exploring::default())
    }

    fn decider() -> Decider {
        Decider::new(Seed(1).stream("test"))
    }

    #[test]
    fn the_best_legal_action_wins_and_the_next_best_forward_is_probed_too() {
        let mut decider = decider();
        decider.swap(
            1,
            favouring(&[Action::Hop(7), Action::Forward(2), Action::Wait, Action::Forward(1)]),
        );
        let verdict = decider.decide(&[case(Policy::Learned)])[0];
        assert_eq!((verdict.action, verdict.second_probe), (Action::Forward(2), Some(1)));
        assert_eq!(verdict.scored, Some(dunlin_protocol::Score { model: 1, probability: 0.25 }));
    }

    #[test]
    fn a_model_uses_a_much_slower_node_only_to_avoid_a_long_queue() {
        let verdict = |queued: f32| {
            let mut situation = case(Policy::Learned).situation;
            situation.local.spare = -queued;
            situation.neighbours[2].kind_slowness = 4.0_f32.ln();
            situation.neighbours[2].slowness = 4.0_f32.ln();
            let mut decider = decider();
            decider.swap(1, favouring(&[Action::Hop(2), Action::Forward(2), Action::Forward(1)]));
            decider.decide(&[Case::new(situation, Policy::Learned, Exploring::default())])[0]
        };
        assert_eq!((verdict(1.0).action, verdict(1.0).second_probe), (Action::Forward(1), Some(0)));
        assert_eq!(verdict(20.0).action, Action::Hop(2));
    }

    #[test]
    fn only_learned_tasks_ask_the_model() {
        let mut decider = decider();
        decider.swap(1, favouring(&[Action::Wait]));
        let verdicts =
            decider.decide(&[Policy::Rule, Policy::Learned, Policy::Heuristic].map(case));
        assert_eq!((verdicts[0].action, verdicts[0].scored), (Action::Hop(0), None));
        assert_eq!(
            (verdicts[1].action, verdicts[1].scored),
            (Action::Wait, Some(dunlin_protocol::Score { model: 1, probability: 0.5 }))
        );
        assert!(
            matches!(verdicts[2], Verdict { action: Action::Forward(a), second_probe: Some(b), .. } if a != b)
        );
    }

    #[test]
    fn a_model_that_gives_nan_yields_to_the_one_before() {
        let mut decider = decider();
        decider.swap(1, favouring(&[Action::Hop(2)]));
        decider.swap(2, Ok(Box::new(Fixed([f32::NAN; ACTIONS]))));
        assert_eq!(decider.decide(&[case(Policy::Learned)])[0].action, Action::Hop(2));
        assert_eq!(decider.version(), Some(1));
        assert!(matches!(decider.refused(), Some((2, cause)) if cause.contains("NaN")));
    }

    #[test]
    fn exploring_tries_every_legal_action_and_states_its_chance() {
        let mut decider = decider();
        let exploring = Exploring { rate: 0.7, within: 1.0 };
        let case = Case::new(case(Policy::Rule).situation, Policy::Rule, exploring);
        let mut tried = Legal(0);
        for verdict in decider.decide(&vec![case.clone(); 200]) {
            tried.allow(verdict.action);
            let chance = if verdict.action == Action::Hop(0) { 0.4 } else { 0.1 };
            assert!((case.choice(&verdict).probability - chance).abs() < 1e-6);
        }
        assert_eq!(tried, case.situation.legal);
    }
}
