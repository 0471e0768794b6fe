//! Joins each decision with what became of its task, and calls it good or bad.

use std::collections::VecDeque;
use std::str::FromStr;

use dunlin_policy::{Action, cost};
use dunlin_protocol::log::{Decision, Labelled, LogRecord, Outcome, Sample};
use dunlin_protocol::{AttemptId, TaskId};
use rustc_hash::FxHashMap;

/// How many tasks are remembered. Past that the oldest is forgotten, unlabelled if it never ended.
const TASKS_MAX: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Labels {
    /// Good is a wait or hop after which the task starts within two ticks, or a forward that is
    /// accepted.
    Plain,
    /// A decision is the less good, the longer the task then took to start and the more it got
    /// in the way of larger tasks.
    Timed,
}

impl FromStr for Labels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "plain" => Ok(Self::Plain),
            "timed" => Ok(Self::Timed),
            _ => Err(format!("`{text}` is not a way of labelling; use plain or timed")),
        }
    }
}

#[derive(Debug)]
pub struct Labeller {
    labels: Labels,
    tasks: FxHashMap<(TaskId, AttemptId), Story>,
    by_age: VecDeque<(TaskId, AttemptId)>,
}

/// A task's records come from several nodes, in any order.
#[derive(Debug)]
enum Story {
    Open(Vec<Decision>),
    Ended(Outcome),
}

impl Labeller {
    pub fn new(labels: Labels) -> Self {
        Self { labels, tasks: FxHashMap::default(), by_age: VecDeque::new() }
    }

    /// Adds to `labelled` whatever `record` completes.
    pub fn push(&mut self, record: LogRecord, labelled: &mut Labelled) {
        let key = match &record {
            LogRecord::Decision(decision) => (decision.task, decision.attempt),
            LogRecord::Outcome(outcome) => (outcome.task, outcome.attempt),
        };
        let story = self.tasks.remove(&key).unwrap_or_else(|| {
            if self.by_age.len() == TASKS_MAX {
                self.by_age.pop_front().map(|oldest| self.tasks.remove(&oldest));
            }
            self.by_age.push_back(key);
            Story::Open(Vec::new())
        });
        let story = match (story, record) {
            (Story::Open(mut decisions), LogRecord::Decision(decision)) => {
                decisions.push(decision);
                Story::Open(decisions)
            }
            (Story::Open(decisions), LogRecord::Outcome(outcome)) => {
                labelled
                    .samples
                    .extend(decisions.into_iter().map(|decision| self.label(decision, &outcome)));
                labelled.waits.push(outcome.age);
                Story::Ended(outcome)
            }
            (Story::Ended(outcome), LogRecord::Decision(decision)) => {
                labelled.samples.push(self.label(decision, &outcome));
                Story::Ended(outcome)
            }
            (ended @ Story::Ended(_), LogRecord::Outcome(_)) => ended,
        };
        self.tasks.insert(key, story);
    }

    fn label(&self, decision: Decision, outcome: &Outcome) -> Sample {
        let until_start = outcome.age.saturating_sub(decision.age);
        let goodness = match (self.labels, Action::from_index(decision.choice.action.into())) {
            // A quick start on a node that cannot run the task is no success.
            _ if !outcome.ran => 0.0,
            (Labels::Plain, Some(Action::Forward(_))) => {
                (outcome.accepted == Some(decision.turn)).into()
            }
            (Labels::Plain, _) => (until_start <= decision.tick.saturating_mul(2)).into(),
            (Labels::Timed, _) => 1.0 - cost(until_start, outcome.harm),
        };
        Sample { choice: decision.choice, goodness }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dunlin_protocol::JobId;
    use dunlin_protocol::log::Choice;

    use super::*;

    fn task(ordinal: u32) -> TaskId {
        TaskId { job: JobId(1), ordinal }
    }

    /// A decision at an age of 5 ms, on a node that ticks every 10.
    fn decision(ordinal: u32, turn: u16, action: Action) -> LogRecord {
        let action = action.index() as u8;
        let choice = Choice {
            contract: 1,
            features: vec![],
            legal: !0,
            action,
            probability: 1.0,
            explored: false,
        };
        let (age, tick) = (Duration::from_millis(5), Duration::from_millis(10));
        LogRecord::Decision(Decision {
            task: task(ordinal),
            attempt: AttemptId::default(),
            turn,
            age,
            tick,
            choice,
        })
    }

    fn start(ordinal: u32, millis_later: u64) -> Outcome {
        Outcome {
            task: task(ordinal),
            attempt: AttemptId::default(),
            age: Duration::from_millis(5 + millis_later),
            accepted: None,
            ran: true,
            harm: 0.0,
        }
    }

    fn labels(labeller: &mut Labeller, records: impl IntoIterator<Item = LogRecord>) -> Vec<f32> {
        let mut labelled = Labelled::default();
        records.into_iter().for_each(|record| labeller.push(record, &mut labelled));
        labelled.samples.iter().map(|sample| sample.goodness).collect()
    }

    fn judge(rule: Labels, action: Action, outcome: Outcome) -> Vec<f32> {
        labels(&mut Labeller::new(rule), [decision(0, 0, action), LogRecord::Outcome(outcome)])
    }

    #[test]
    fn plain_a_wait_or_hop_is_good_if_the_task_starts_within_two_ticks() {
        for action in [Action::Wait, Action::Hop(3)] {
            assert_eq!(judge(Labels::Plain, action, start(0, 20)), [1.0]);
            assert_eq!(judge(Labels::Plain, action, start(0, 21)), [0.0]);
        }
    }

    #[test]
    fn plain_a_forward_is_good_if_it_is_accepted_however_late() {
        let accepted = |turn, outcome| Outcome { accepted: Some(turn), ..outcome };
        assert_eq!(judge(Labels::Plain, Action::Forward(0), accepted(0, start(0, 900))), [1.0]);
        assert_eq!(judge(Labels::Plain, Action::Forward(0), accepted(1, start(0, 1))), [0.0]);
        assert_eq!(judge(Labels::Plain, Action::Forward(0), start(0, 1)), [0.0]);
    }

    #[test]
    fn timed_a_slower_start_is_less_good_even_if_the_forward_was_accepted() {
        let after = |millis| {
            judge(
                Labels::Timed,
                Action::Forward(0),
                Outcome { accepted: Some(0), ..start(0, millis) },
            )[0]
        };
        assert_eq!((after(0), after(1000)), (1.0, 0.0));
        assert!(after(1) > after(15) && after(15) > after(200));
    }

    #[test]
    fn timed_a_task_that_got_in_the_way_was_less_well_placed() {
        let with = |harm| judge(Labels::Timed, Action::Wait, Outcome { harm, ..start(0, 0) })[0];
        assert!(with(0.0) > with(1.0) && with(1.0) > with(3.0));
    }

    #[test]
    fn a_quick_start_on_a_broken_node_is_bad() {
        for rule in [Labels::Plain, Labels::Timed] {
            assert_eq!(judge(rule, Action::Hop(0), Outcome { ran: false, ..start(0, 0) }), [0.0]);
        }
    }

    #[test]
    fn records_join_in_any_order_and_only_with_their_own_task() {
        let records = [
            decision(1, 0, Action::Hop(0)),
            LogRecord::Outcome(start(2, 50)),
            decision(3, 0, Action::Wait),
            decision(2, 0, Action::Hop(0)),
            LogRecord::Outcome(start(1, 1)),
        ];
        assert_eq!(labels(&mut Labeller::new(Labels::Plain), records), [0.0, 1.0]);
    }
}
