//! How a workload's jobs fared against their deadlines, and how much of their value was kept.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dunlin_protocol::{Deadline, Sensitivity};
use serde::Serialize;

use crate::arrival::{Arrival, Served};

/// How one job fared against its deadline.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineOutcome {
    pub deadline: Deadline,
    /// The value that the job states, or else its CPU-seconds.
    pub value: f64,
    /// The time from the job's first arrival to its last finish, or `Duration::MAX` if a task did
    /// not finish.
    pub taken: Duration,
}

/// The sums over all jobs that have a deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct DeadlineTotals {
    pub jobs: usize,
    pub met: usize,
    pub hard: usize,
    pub hard_met: usize,
    pub value: f64,
    pub value_kept: f64,
}

impl DeadlineOutcome {
    /// The outcome of each job that has a deadline. `served` has `None` for a task that did not finish.
    pub fn by_job(tasks: &[Arrival], served: &[Option<Served>]) -> BTreeMap<u32, Self> {
        let mut outcomes = BTreeMap::new();
        for (job, indices) in jobs_with_deadlines(tasks) {
            let first = &tasks[indices[0]];
            let deadline = first.deadline_spec.as_ref().expect("the job has a deadline").deadline;
            let finish = |&index: &usize| {
                served[index].map_or(Duration::MAX, |it| tasks[index].at - first.at + it.taken())
            };
            let taken = indices.iter().map(finish).fold(Duration::ZERO, Duration::max);
            let cpu_seconds = || indices.iter().map(|&index| tasks[index].cpu_seconds()).sum();
            let value = deadline.value.unwrap_or_else(cpu_seconds);
            outcomes.insert(job, Self { deadline, value, taken });
        }
        outcomes
    }

    pub fn is_met(&self) -> bool {
        self.taken <= self.deadline.allowed
    }

    pub fn is_hard(&self) -> bool {
        self.deadline.sensitivity == Sensitivity::Hard
    }
}

impl DeadlineTotals {
    /// Returns `None` if there are no outcomes.
    pub fn of(outcomes: impl IntoIterator<Item = DeadlineOutcome>) -> Option<Self> {
        let mut sum = Self::default();
        for outcome in outcomes {
            sum.jobs += 1;
            sum.met += usize::from(outcome.is_met());
            sum.hard += usize::from(outcome.is_hard());
            sum.hard_met += usize::from(outcome.is_hard() && outcome.is_met());
            sum.value += outcome.value;
            sum.value_kept += outcome.value * outcome.deadline.value_fraction(outcome.taken);
        }
        (sum.jobs > 0).then_some(sum)
    }
}

impl fmt::Display for DeadlineTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, met, hard, hard_met, value, value_kept } = self;
        write!(
            f,
            "deadlines: {met} of {jobs} met, {hard_met} of {hard} hard ones; value kept: \
             {value_kept:.1} of {value:.1}"
        )
    }
}

/// For each job whose first task has a deadline, the indices of its tasks.
pub(crate) fn jobs_with_deadlines(tasks: &[Arrival]) -> BTreeMap<u32, Vec<usize>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    // Most workloads have no deadlines, and are spared the grouping.
    if tasks.iter().all(|task| task.deadline_spec.is_none()) {
        return jobs;
    }
    for (index, task) in tasks.iter().enumerate() {
        jobs.entry(task.job).or_default().push(index);
    }
    jobs.retain(|_, indices| tasks[indices[0]].deadline_spec.is_some());
    jobs
}
