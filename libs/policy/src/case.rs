//! One decision about one task: the question, and how its answer is chosen.

use dunlin_protocol::Score;
use dunlin_protocol::log::Choice;
use dunlin_protocol::{ModelVersion, Policy};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::action::Proposal;
use crate::{ACTIONS, Action, Legal, Random, Situation, features, rules};

/// A decision that is to be made.
#[derive(Clone, Debug)]
pub struct Case {
    pub situation: Situation,
    pub policy: Policy,
    /// The chance of taking a random action in place of the policy's. Such actions give training
    /// something to compare the policy with.
    pub explore_rate: f32,
}

/// The decision that was made. Its action is always a legal one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub action: Action,
    /// For a forward, the other neighbour to probe.
    pub second_probe: Option<usize>,
    /// The model that was asked, and the probability that it gave `action`.
    pub scored: Option<Score>,
    /// The action was drawn at random.
    explored: bool,
    /// The chance that this action would be taken, by the policy or by exploring.
    probability: f32,
}

/// A model's output for one case.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scores<'a> {
    pub model: ModelVersion,
    pub by_action: &'a [f32; ACTIONS],
}

impl Case {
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

    pub(crate) fn needs_model(&self) -> bool {
        self.policy == Policy::Learned && self.situation.legal != Legal::WAIT
    }

    /// Decides by the model's scores if there are any, and otherwise by a hand-written policy.
    pub(crate) fn decide(&self, scores: Option<Scores<'_>>, random: &mut Random) -> Verdict {
        let legal = self.situation.legal;
        let proposed = match (self.policy, scores) {
            (_, Some(scores)) => best_scored(legal, scores.by_action),
            (Policy::Heuristic, None) => rules::heuristic(&self.situation, random),
            (Policy::Rule | Policy::Learned, None) => rules::rule(&self.situation),
        };
        let explored = self.explore_rate > 0.0 && random.random::<f32>() < self.explore_rate;
        let Proposal { action, second_probe } =
            if explored { at_random(legal, random) } else { proposed };
        let by_chance = self.explore_rate / legal.0.count_ones() as f32;
        let by_policy = if action == proposed.action { 1.0 - self.explore_rate } else { 0.0 };
        let scored = scores.map(|scores| Score {
            model: scores.model,
            probability: scores.by_action[action.index()],
        });
        Verdict { action, second_probe, scored, explored, probability: by_chance + by_policy }
    }
}

fn best_scored(legal: Legal, scores: &[f32; ACTIONS]) -> Proposal {
    let action = legal.best(scores);
    let Action::Forward(first) = action else { return action.into() };
    let score = |neighbour: &usize| scores[Action::Forward(*neighbour).index()];
    let others = legal.forwards().filter(|other| *other != first);
    // `max_by` would choose the last of equals, and the first has more room.
    Proposal::forward(first, others.min_by(|a, b| score(b).total_cmp(&score(a))))
}

fn at_random(legal: Legal, random: &mut Random) -> Proposal {
    match legal.actions().choose(random).unwrap_or(Action::Wait) {
        Action::Forward(first) => {
            Proposal::forward(first, legal.forwards().find(|other| *other != first))
        }
        action => action.into(),
    }
}
