//! The judge's own record of which tasks and jobs are over, worked out from what the journal
//! stored.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use dunlin_protocol::api::Submit;
use dunlin_protocol::{AttemptId, JobId, TaskId, TaskResult, Time};

use crate::faults::plan::graph_parent;

/// The first final state that a task gets is the one that counts, and nothing here changes it.
#[derive(Default)]
pub(super) struct Outcomes {
    /// The number of tasks in each job whose id a client has been told.
    task_counts: BTreeMap<JobId, u32>,
    /// What was submitted, for each job that has been acknowledged or has started a task.
    options: BTreeMap<JobId, Submit>,
    /// How many jobs the journal has stored under each key.
    jobs_by_key: BTreeMap<String, u32>,
    /// When each job was cancelled, by a client or by reaching its `max_fails`.
    cancelled_at: BTreeMap<JobId, Time>,
    failure_counts: BTreeMap<JobId, u32>,
    succeeded: BTreeSet<TaskId>,
    final_states: BTreeMap<TaskId, FinalState>,
}

struct FinalState {
    stored_at: Time,
    /// The attempt that gave the result, or `None` if a client cancelled the task.
    attempt: Option<AttemptId>,
}

impl Outcomes {
    /// Remembers what was submitted as `job`. A task may start before its job is acknowledged, so
    /// the judge may learn this from either.
    pub fn note_options(&mut self, job: JobId, submit: &Submit) {
        self.options.entry(job).or_insert_with(|| submit.clone());
    }

    pub fn on_acknowledged(&mut self, job: JobId, submit: &Submit, task_count: u32) {
        self.note_options(job, submit);
        self.task_counts.insert(job, task_count);
    }

    pub fn on_submitted(&mut self, key: String) {
        *self.jobs_by_key.entry(key).or_default() += 1;
    }

    pub fn on_result(&mut self, result: &TaskResult, now: Time) {
        let task = result.task;
        if self.is_final(task) {
            return;
        }
        self.final_states
            .insert(task, FinalState { stored_at: now, attempt: Some(result.attempt) });
        if self.is_cancelled(task.job) {
            return;
        }
        if result.exit.ending.is_success() {
            self.succeeded.insert(task);
        } else {
            self.count_failure(task.job, now);
        }
    }

    /// A client has cancelled one task.
    pub fn on_withdrawn(&mut self, task: TaskId, now: Time) {
        if !self.is_cancelled(task.job) {
            self.final_states.entry(task).or_insert(FinalState { stored_at: now, attempt: None });
        }
    }

    pub fn on_cancelled(&mut self, job: JobId, now: Time) {
        self.cancelled_at.entry(job).or_insert(now);
    }

    pub fn acknowledged_jobs(&self) -> impl Iterator<Item = JobId> {
        self.task_counts.keys().copied()
    }

    pub fn is_acknowledged(&self, job: JobId) -> bool {
        self.task_counts.contains_key(&job)
    }

    /// The tasks of a job, which must have been acknowledged.
    pub fn tasks_of(&self, job: JobId) -> impl Iterator<Item = TaskId> {
        (0..self.task_counts[&job]).map(move |ordinal| TaskId { job, ordinal })
    }

    pub fn jobs_with_key(&self, key: &str) -> u32 {
        self.jobs_by_key.get(key).copied().unwrap_or(0)
    }

    pub fn is_cancelled(&self, job: JobId) -> bool {
        self.cancelled_at.contains_key(&job)
    }

    /// Whether a job is cancelled, or is acknowledged and has no task that could still run.
    pub fn is_complete(&self, job: JobId) -> bool {
        let is_over = |task| self.is_final(task) || self.has_unsuccessful_ancestor(task);
        self.is_cancelled(job) || (self.is_acknowledged(job) && self.tasks_of(job).all(is_over))
    }

    pub fn is_final(&self, task: TaskId) -> bool {
        self.final_states.contains_key(&task)
    }

    pub fn has_succeeded(&self, task: TaskId) -> bool {
        self.succeeded.contains(&task)
    }

    pub fn is_withdrawn(&self, task: TaskId) -> bool {
        self.final_states.get(&task).is_some_and(|state| state.attempt.is_none())
    }

    pub fn final_attempt(&self, task: TaskId) -> Option<AttemptId> {
        self.final_states.get(&task)?.attempt
    }

    /// When a task got its final state or, if it has none, when its job was cancelled.
    pub fn over_at(&self, task: TaskId) -> Option<Time> {
        match self.final_states.get(&task) {
            Some(state) => Some(state.stored_at),
            None => self.cancelled_at.get(&task.job).copied(),
        }
    }

    fn count_failure(&mut self, job: JobId, now: Time) {
        let failures = self.failure_counts.entry(job).or_default();
        *failures += 1;
        let max_fails = self.options.get(&job).and_then(|submit| submit.max_fails);
        if max_fails.is_some_and(|max| *failures >= max) {
            self.on_cancelled(job, now);
        }
    }

    /// Whether a task of a graph can never run, because one that it depends on ended without
    /// success.
    fn has_unsuccessful_ancestor(&self, task: TaskId) -> bool {
        let is_graph = self.options.get(&task.job).is_some_and(|submit| !submit.tasks.is_empty());
        let ordinals = iter::successors(graph_parent(task.ordinal), |child| graph_parent(*child));
        let mut ancestors = ordinals.map(|ordinal| TaskId { ordinal, ..task });
        is_graph && ancestors.any(|other| self.is_final(other) && !self.has_succeeded(other))
    }
}
