//! Jobs with deadlines, and how much of their value a run kept.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dunlin_protocol::{Deadline, Sensitivity};
use serde::Serialize;

use crate::Arrival;

/// What is said of a whole job. It is taken from the job's first task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stake {
    /// From the first task's arrival.
    pub deadline: Deadline,
    pub estimate: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Takings {
    /// The jobs that have a deadline, and those that met it.
    pub jobs: usize,
    pub met: usize,
    pub hard: usize,
    pub hard_met: usize,
    pub value: f64,
    pub value_kept: f64,
}

/// One job with a deadline.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub deadline: Deadline,
    pub value: f64,
    /// `Duration::MAX` if a task did not finish.
    pub taken: Duration,
}

impl Outcome {
    /// By job. `waits` has each task's wait, or `None` if it did not finish.
    pub fn of(tasks: &[Arrival], waits: &[Option<Duration>]) -> BTreeMap<u32, Self> {
        let mut outcomes = BTreeMap::new();
        for places in jobs_at_stake(tasks).into_values() {
            let first = &tasks[places[0]];
            let deadline = first.stake.as_ref().expect("the job has one").deadline;
            let end = |place: &usize| {
                let Arrival { at, duration, .. } = tasks[*place];
                waits[*place].map_or(Duration::MAX, |wait| at - first.at + wait + duration)
            };
            let value = deadline
                .value
                .unwrap_or_else(|| places.iter().map(|place| tasks[*place].work()).sum());
            outcomes.insert(
                first.job,
                Self {
                    deadline,
                    value,
                    taken: places.iter().map(end).fold(Duration::ZERO, Duration::max),
                },
            );
        }
        outcomes
    }

    pub fn is_met(&self) -> bool {
        self.taken <= self.deadline.allowed
    }
}

impl Takings {
    pub fn of(outcomes: impl IntoIterator<Item = Outcome>) -> Option<Self> {
        let mut sum = Self::default();
        for outcome in outcomes {
            let is_hard = outcome.deadline.sensitivity == Sensitivity::Hard;
            sum.jobs += 1;
            sum.met += usize::from(outcome.is_met());
            sum.hard += usize::from(is_hard);
            sum.hard_met += usize::from(is_hard && outcome.is_met());
            sum.value += outcome.value;
            sum.value_kept += outcome.value * outcome.deadline.kept(outcome.taken);
        }
        (sum.jobs > 0).then_some(sum)
    }
}

impl fmt::Display for Takings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, met, hard, hard_met, value, value_kept } = self;
        write!(
            f,
            "deadlines: {met} of {jobs} met, {hard_met} of {hard} hard ones; value kept: {value_kept:.1} of {value:.1}"
        )
    }
}

/// The places of the tasks of each job whose first task has a stake.
pub(crate) fn jobs_at_stake(tasks: &[Arrival]) -> BTreeMap<u32, Vec<usize>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    if tasks.iter().any(|task| task.stake.is_some()) {
        tasks
            .iter()
            .enumerate()
            .for_each(|(place, task)| jobs.entry(task.job).or_default().push(place));
    }
    jobs.retain(|_, places| tasks[places[0]].stake.is_some());
    jobs
}
