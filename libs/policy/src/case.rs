//! One decision about one task: the question, and how its answer is chosen.

use dunlin_protocol::log::Choice;
use dunlin_protocol::{ModelVersion, Policy, Score};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::action::Proposal;
use crate::{ACTIONS, Action, Legal, Random, Room, Situation, features, rules};

/// What Dunlin's own models add to the logit of the action that `rule` would take, times how firm it is.
/// A logit falls by 2 as the logarithm of the time to finish rises by 1, so for each margin another
/// action must seem 16% quicker.
pub const RULE_MARGIN: f32 = 0.3;
/// How many times slower a node must be before a model needs the rule's consent to use it.
const MUCH_SLOWER: f32 = 2.0;

/// A decision that is to be made.
#[derive(Clone, Debug)]
pub struct Case {
    pub situation: Situation,
    pub policy: Policy,
    exploring: Exploring,
    /// What `rule` would do.
    by_rule: Proposal,
}

/// How a node takes random actions in place of the policy's, so that training sees more than the
/// policy's own habits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exploring {
    /// The chance that a decision is random.
    pub rate: f32,
    /// A node is tried only if the task should run there for at most this many times as long as here.
    pub within: f32,
}

/// The decision that was made. Its action is always a legal one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub action: Action,
    /// For a forward, the other neighbour to probe.
    pub second_probe: Option<usize>,
    /// The model that was asked, and the probability that it gave `action`.
    pub scored: Option<Score>,
    /// If the model overrode `rule`, how many seconds it expects that to save.
    pub saving: Option<f32>,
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
    pub fn new(situation: Situation, policy: Policy, exploring: Exploring) -> Self {
        Self { by_rule: rules::rule(&situation), situation, policy, exploring }
    }

    /// The record of this case for the decision log.
    pub fn choice(&self, verdict: &Verdict) -> Choice {
        let mut row = Vec::with_capacity(features::FEATURES);
        self.append_row(&mut row);
        Choice {
            contract: features::CONTRACT,
            features: row,
            legal: self.situation.legal.0,
            action: verdict.action.index() as u8,
            probability: verdict.probability,
            explored: verdict.explored,
        }
    }

    pub(crate) fn append_row(&self, rows: &mut Vec<f32>) {
        features::append_row(&self.situation, self.by_rule.action, rows);
    }

    pub(crate) fn needs_model(&self) -> bool {
        self.policy == Policy::Learned && self.situation.legal != Legal::WAIT
    }

    /// Decides by the model's scores if there are any, and otherwise by a hand-written policy.
    pub(crate) fn decide(&self, scores: Option<Scores<'_>>, random: &mut Random) -> Verdict {
        let proposed = match (self.policy, scores) {
            (_, Some(scores)) => self.best_scored(scores.by_action),
            (Policy::Heuristic, None) => rules::heuristic(&self.situation, random),
            (Policy::Rule | Policy::Learned, None) => self.by_rule,
        };
        let rate = self.exploring.rate;
        let trials = if rate > 0.0 { self.worth_trying() } else { Legal::WAIT };
        let explored = rate > 0.0 && random.random::<f32>() < rate;
        let Proposal { action, second_probe } =
            if explored { at_random(trials, random) } else { proposed };
        let by_chance = f32::from(trials.allows(action)) * rate / trials.0.count_ones() as f32;
        let by_policy = if action == proposed.action { 1.0 - rate } else { 0.0 };
        let scored = scores.map(|scores| Score {
            model: scores.model,
            probability: scores.by_action[action.index()],
        });
        let overriding = scores.filter(|_| !explored && action != self.by_rule.action);
        let saving = overriding.map(|scores| self.saving(action, scores.by_action));
        Verdict {
            action,
            second_probe,
            scored,
            saving,
            explored,
            probability: by_chance + by_policy,
        }
    }

    fn best_scored(&self, scores: &[f32; ACTIONS]) -> Proposal {
        let legal = self.open_to_model();
        let first = match legal.best(scores) {
            action if action == self.by_rule.action => return self.by_rule,
            Action::Forward(first) => first,
            action => return action.into(),
        };
        let score = |neighbour: &usize| scores[Action::Forward(*neighbour).index()];
        let others = legal.forwards().filter(|other| *other != first);
        // `max_by` would choose the last of equals, and the first has more room.
        Proposal::forward(first, others.min_by(|a, b| score(b).total_cmp(&score(a))))
    }

    /// Reads the scores as those of Dunlin's own models, from which the ratio of two times follows.
    fn saving(&self, action: Action, scores: &[f32; ACTIONS]) -> f32 {
        let odds = scores[action.index()] / scores[self.by_rule.action.index()].max(1e-9);
        let margin = RULE_MARGIN * rules::firmness(&self.situation);
        let ratio = (odds * margin.exp()).sqrt().clamp(1.0, 16.0);
        self.situation.profile.map_or(0.0, |profile| profile.usual.as_secs_f32() * (ratio - 1.0))
    }

    /// The actions that a model may choose from. Left to itself, it may end a short wait on a much slower
    /// node. So it may choose such a node only if the queue here makes that quicker.
    fn open_to_model(&self) -> Legal {
        let situation = &self.situation;
        let mut open = self.actions_towards(|room| {
            room.kind_slowness - situation.local.kind_slowness < MUCH_SLOWER.ln()
                || situation.finish_factor(room) < situation.finish_factor(&situation.local)
        });
        open.allow(self.by_rule.action);
        open
    }

    fn worth_trying(&self) -> Legal {
        let slowest = self.exploring.within * self.situation.run_factor(&self.situation.local);
        self.actions_towards(|room| self.situation.run_factor(room) <= slowest)
    }

    /// Waiting, and the legal moves to the neighbours that are acceptable.
    fn actions_towards(&self, is_acceptable: impl Fn(&Room) -> bool) -> Legal {
        let mut actions = Legal::WAIT;
        for action in self.situation.legal.actions() {
            if let Action::Forward(index) | Action::Hop(index) = action
                && is_acceptable(&self.situation.neighbours[index])
            {
                actions.allow(action);
            }
        }
        actions
    }
}

fn at_random(legal: Legal, random: &mut Random) -> Proposal {
    match legal.actions().choose(random).unwrap_or(Action::Wait) {
        Action::Forward(first) => {
            Proposal::forward(first, legal.forwards().find(|other| *other != first))
        }
        action => action.into(),
    }
}
