//! Labelling, which joins each logged decision with the outcome of its task and says how good it
//! was.

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Duration;

use dunlin_policy::{Action, cost, stretch};
use dunlin_protocol::log::{Decision, Labelled, LogRecord, Outcome, RunTimes, Sample};
use dunlin_protocol::{AttemptId, TaskId};
use rustc_hash::FxHashMap;

/// How many attempts the labeller remembers. Beyond that it forgets the oldest, whose decisions are
/// lost if its outcome never came.
const ATTEMPTS_MAX: usize = 1 << 16;

/// How decisions are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Labels {
    /// A wait or a hop is good if the task starts within two ticks, and a forward is good if it is
    /// accepted. Every other decision is bad.
    Plain,
    /// Goodness falls with the time that the task then took to finish, against what is usual for its
    /// kind, and with the harm that it did to other tasks.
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

/// Labels each decision once, as soon as both it and the outcome of its attempt have come. They
/// come from several nodes, in any order.
#[derive(Debug)]
pub struct Labeller {
    labels: Labels,
    attempts: FxHashMap<AttemptKey, AttemptLog>,
    oldest_first: VecDeque<AttemptKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct AttemptKey {
    task: TaskId,
    attempt: AttemptId,
}

#[derive(Debug)]
enum AttemptLog {
    AwaitingOutcome(Vec<Decision>),
    Ended(Outcome),
}

impl Labeller {
    pub fn new(labels: Labels) -> Self {
        Self { labels, attempts: FxHashMap::default(), oldest_first: VecDeque::new() }
    }

    /// Takes one record, and adds to `labelled` the samples that it completes.
    pub fn push(&mut self, record: LogRecord, labelled: &mut Labelled) {
        let labels = self.labels;
        match record {
            LogRecord::Decision(decision) => match self.log_of(decision.task, decision.attempt) {
                AttemptLog::AwaitingOutcome(decisions) => decisions.push(decision),
                AttemptLog::Ended(outcome) => {
                    labelled.samples.extend(labels.label(decision, outcome))
                }
            },
            LogRecord::Outcome(outcome) => {
                let log = self.log_of(outcome.task, outcome.attempt);
                // Only an attempt's first outcome counts.
                if let AttemptLog::AwaitingOutcome(decisions) = log {
                    let samples =
                        decisions.drain(..).filter_map(|made| labels.label(made, &outcome));
                    labelled.samples.extend(samples);
                    labelled.delays.extend(delay_of(&outcome));
                    *log = AttemptLog::Ended(outcome);
                }
            }
        }
    }

    /// What has come so far about an attempt. Starting a new log may push out the oldest.
    fn log_of(&mut self, task: TaskId, attempt: AttemptId) -> &mut AttemptLog {
        let key = AttemptKey { task, attempt };
        if !self.attempts.contains_key(&key) {
            if self.oldest_first.len() == ATTEMPTS_MAX
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.attempts.remove(&oldest);
            }
            self.oldest_first.push_back(key);
        }
        self.attempts.entry(key).or_insert(AttemptLog::AwaitingOutcome(Vec::new()))
    }
}

impl Labels {
    fn label(self, decision: Decision, outcome: &Outcome) -> Option<Sample> {
        let until_start = outcome.age.saturating_sub(decision.age);
        let goodness = match (self, Action::from_index(decision.choice.action.into())) {
            // However quick it was, a start on a node that could not run the task is bad.
            _ if !outcome.ran => 0.0,
            (Labels::Plain, Some(Action::Forward(_))) => {
                (outcome.accepted == Some(decision.turn)).into()
            }
            (Labels::Plain, _) => (until_start <= decision.tick.saturating_mul(2)).into(),
            (Labels::Timed, _) => 1.0 - cost(stretch(until_start, &outcome.run?, outcome.harm)),
        };
        Some(Sample { choice: decision.choice, goodness })
    }
}

/// How much longer than is normal for its kind a task took, from its deal to its end.
fn delay_of(Outcome { age, run, .. }: &Outcome) -> Option<Duration> {
    let RunTimes { took, usual, .. } = (*run)?;
    Some(age.saturating_add(took).saturating_sub(usual.saturating_add(usual / 2)))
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

    /// A decision at an age of 5 ms, on a node that ticks every 10 ms.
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
        let age = Duration::from_millis(5);
        let tick = Duration::from_millis(10);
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
            run: run(100, 0),
        }
    }

    /// A run of a kind that usually takes 100 ms.
    fn run(took: u64, delayed_others: u64) -> Option<RunTimes> {
        let [took, usual, delayed_others] = [took, 100, delayed_others].map(Duration::from_millis);
        Some(RunTimes { took, usual, delayed_others })
    }

    fn labels(labeller: &mut Labeller, records: impl IntoIterator<Item = LogRecord>) -> Vec<f32> {
        let mut labelled = Labelled::default();
        for record in records {
            labeller.push(record, &mut labelled);
        }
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
    fn timed_a_wait_a_slow_run_and_a_delay_to_others_all_count_alike() {
        let goodness =
            |wait, run| judge(Labels::Timed, Action::Wait, Outcome { run, ..start(0, wait) });
        assert_eq!(goodness(0, run(100, 0)), [0.5]);
        for (wait, run) in [(200, run(100, 0)), (0, run(300, 0)), (0, run(100, 200))] {
            assert_eq!(goodness(wait, run), [0.25]);
        }
        assert!(goodness(0, None).is_empty());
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
