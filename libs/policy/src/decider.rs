//! Chooses actions: by model where there is one, by rule where there is not, and now and then at
//! random, so that there is something to learn from.

use std::fmt::Debug;

use dunlin_protocol::log::Choice;
use dunlin_protocol::{ModelVersion, Policy};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::rules::{self, Proposal};
use crate::{ACTIONS, Action, Legal, Random, Situation, features};

/// Scores actions. The `inference` crate implements this with ONNX Runtime.
pub trait Model: Debug + Send {
    /// For each row of [`features::FEATURES`] numbers in `rows`, appends [`ACTIONS`] probabilities.
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError>;
}

/// Why a model cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

/// One decision to make.
#[derive(Clone, Debug)]
pub struct Case {
    pub situation: Situation,
    pub policy: Policy,
    /// The chance of taking a random action in place of the policy's.
    pub exploring: f32,
}

/// Always a legal action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub action: Action,
    /// For a forward, the other neighbour to probe.
    pub second: Option<usize>,
    /// The model that was asked, and its probability for `action`.
    pub scored: Option<(ModelVersion, f32)>,
    explored: bool,
    probability: f32,
}

#[derive(Debug)]
pub struct Decider {
    /// The model in use is last. The one before it takes over if that fails.
    models: Vec<(ModelVersion, Box<dyn Model>)>,
    refused: Option<(ModelVersion, String)>,
    random: Random,
    rows: Vec<f32>,
    probabilities: Vec<f32>,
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

    pub fn version(&self) -> Option<ModelVersion> {
        self.models.last().map(|(version, _)| *version)
    }

    /// The last model that failed to load or to score, and why.
    pub fn refused(&self) -> Option<&(ModelVersion, String)> {
        self.refused.as_ref()
    }

    /// Uses `model` from the next decision on. If it did not load, the old one stays.
    pub fn swap(&mut self, version: ModelVersion, model: Result<Box<dyn Model>, ModelError>) {
        match model {
            Ok(model) => {
                self.models.drain(..self.models.len().saturating_sub(1));
                self.models.push((version, model));
            }
            Err(ModelError(cause)) => self.refused = Some((version, cause)),
        }
    }

    /// Uses `version` from the next decision on if it is loaded, and says whether it is. In a
    /// trial a node goes back and forth between two.
    pub fn switch_to(&mut self, version: ModelVersion) -> bool {
        let place = self.models.iter().position(|(loaded, _)| *loaded == version);
        place.inspect(|place| self.models[*place..].rotate_left(1)).is_some()
    }

    /// One verdict for each case, from at most one run of the model.
    pub fn decide(&mut self, cases: &[Case]) -> Vec<Verdict> {
        let version = self.score(cases);
        let mut rows = self.probabilities.as_chunks::<ACTIONS>().0.iter();
        let verdicts = cases.iter().map(|case| {
            let scores = if case.is_for_model() { version.zip(rows.next()) } else { None };
            case.settle(scores, &mut self.random)
        });
        verdicts.collect()
    }

    /// Fills `probabilities`, and says which model did.
    fn score(&mut self, cases: &[Case]) -> Option<ModelVersion> {
        self.version()?;
        self.rows.clear();
        for case in cases.iter().filter(|case| case.is_for_model()) {
            features::append_row(&case.situation, &mut self.rows);
        }
        let expected = self.rows.len() / features::FEATURES * ACTIONS;
        while let Some((version, model)) = self.models.last_mut().filter(|_| expected > 0) {
            self.probabilities.clear();
            let cause = match model.score(&self.rows, &mut self.probabilities) {
                Err(ModelError(cause)) => cause,
                Ok(()) if self.probabilities.len() != expected => {
                    "its output has the wrong shape".into()
                }
                Ok(()) if self.probabilities.iter().all(|p| p.is_finite()) => {
                    return Some(*version);
                }
                Ok(()) => "it gave NaN or an infinity".into(),
            };
            self.refused = Some((*version, cause));
            self.models.pop();
        }
        None
    }
}

impl Case {
    fn is_for_model(&self) -> bool {
        self.policy == Policy::Learned && self.situation.legal != Legal::WAIT
    }

    fn settle(
        &self,
        scores: Option<(ModelVersion, &[f32; ACTIONS])>,
        random: &mut Random,
    ) -> Verdict {
        let legal = self.situation.legal;
        let proposal = match (self.policy, scores) {
            (_, Some((_, scores))) => best_scored(legal, scores),
            (Policy::Heuristic, None) => rules::heuristic(&self.situation, random),
            (Policy::Rule | Policy::Learned, None) => rules::rule(&self.situation),
        };
        let explored = self.exploring > 0.0 && random.random::<f32>() < self.exploring;
        let (action, second) = if explored { at_random(legal, random) } else { proposal };
        let by_chance = self.exploring / legal.0.count_ones() as f32;
        let by_policy = if action == proposal.0 { 1.0 - self.exploring } else { 0.0 };
        let scored = scores.map(|(version, scores)| (version, scores[action.index()]));
        Verdict { action, second, scored, explored, probability: by_chance + by_policy }
    }

    /// The record of this case for the decision log.
    pub fn choice(&self, verdict: &Verdict) -> Choice {
        let mut row = Vec::with_capacity(features::FEATURES);
        features::append_row(&self.situation, &mut row);
        Choice {
            contract: features::CONTRACT,
            features: row,
            legal: self.situation.legal.0,
            action: verdict.action.index() as u8,
            probability: verdict.probability,
            explored: verdict.explored,
        }
    }
}

fn best_scored(legal: Legal, scores: &[f32; ACTIONS]) -> Proposal {
    let action = legal.best(scores);
    let Action::Forward(first) = action else { return (action, None) };
    let score = |neighbour: &usize| scores[Action::Forward(*neighbour).index()];
    (
        action,
        legal
            .forwards()
            .filter(|other| *other != first)
            .min_by(|a, b| score(b).total_cmp(&score(a))),
    )
}

fn at_random(legal: Legal, random: &mut Random) -> Proposal {
    match legal.actions().choose(random).unwrap_or(Action::Wait) {
        Action::Forward(first) => {
            (Action::Forward(first), legal.forwards().find(|other| *other != first))
        }
        action => (action, None),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Room, Seed};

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
        (0..3).flat_map(|n| [Action::Forward(n), Action::Hop(n)]).for_each(|a| legal.allow(a));
        let situation = Situation {
            age: Duration::ZERO,
            moves: 0,
            expected_run: None,
            load: 0.5,
            compared: 1,
            alike: 1,
            largest: 1.0,
            local: Room { capacity: 4.0, ..Room::default() },
            neighbours: vec![Room { free: 1.0, spare: 1.0, capacity: 4.0, ..Room::default() }; 3],
            legal,
        };
        Case { situation, policy, exploring: 0.0 }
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
        assert_eq!((verdict.action, verdict.second), (Action::Forward(2), Some(1)));
        assert_eq!(verdict.scored, Some((1, 0.25)));
    }

    #[test]
    fn only_learned_tasks_ask_the_model() {
        let mut decider = decider();
        decider.swap(1, favouring(&[Action::Wait]));
        let verdicts =
            decider.decide(&[Policy::Rule, Policy::Learned, Policy::Heuristic].map(case));
        assert_eq!((verdicts[0].action, verdicts[0].scored), (Action::Hop(0), None));
        assert_eq!((verdicts[1].action, verdicts[1].scored), (Action::Wait, Some((1, 0.5))));
        assert!(
            matches!(verdicts[2], Verdict { action: Action::Forward(a), second: Some(b), .. } if a != b)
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
        let case = Case { exploring: 0.7, ..case(Policy::Rule) };
        let mut tried = Legal(0);
        for verdict in decider.decide(&vec![case.clone(); 200]) {
            tried.allow(verdict.action);
            let chance = if verdict.action == Action::Hop(0) { 0.4 } else { 0.1 };
            assert!((case.choice(&verdict).probability - chance).abs() < 1e-6);
        }
        assert_eq!(tried, case.situation.legal);
    }
}
