//! The judge's own record of which tasks and jobs are over, worked out from what the journal
//! stored.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::api::Submit;
use dunlin_protocol::{AttemptId, Ending, JobId, TaskId, TaskResult, Time};

use crate::faults::plan::{JobPlan, graph_parents};

/// The first final state that a task gets is the one that counts, unless the task is reopened.
#[derive(Default)]
pub(super) struct Outcomes {
    /// The jobs whose ids a client has been told.
    acknowledged: BTreeSet<JobId>,
    /// The number of tasks in each job that has been acknowledged or has started a task.
    task_counts: BTreeMap<JobId, u32>,
    /// What was submitted as each of those jobs.
    options: BTreeMap<JobId, Submit>,
    /// How many jobs the journal has stored under each key.
    jobs_by_key: BTreeMap<String, u32>,
    /// When each job was cancelled, by a client or by reaching its `max_fails`.
    cancelled_at: BTreeMap<JobId, Time>,
    /// When each of a job's failures was stored.
    failures: BTreeMap<JobId, Vec<Time>>,
    succeeded: BTreeSet<TaskId>,
    final_states: BTreeMap<TaskId, FinalState>,
    /// The results that were taken back because their outputs were lost.
    reopened: BTreeSet<(TaskId, AttemptId)>,
}

struct FinalState {
    stored_at: Time,
    /// The attempt that gave the result, or `None` if a client cancelled the task.
    attempt: Option<AttemptId>,
}

impl Outcomes {
    /// Remembers what was submitted as `job`. A task may start before its job is acknowledged, so
    /// the judge may learn this from either.
    pub fn note_options(&mut self, job: JobId, plan: &JobPlan) {
        self.options.entry(job).or_insert_with(|| plan.submit.clone());
        self.task_counts.insert(job, plan.task_count);
        self.apply_max_fails(job);
    }

    /// Returns whether this is the first that any client has heard of the job.
    pub fn on_acknowledged(&mut self, job: JobId, plan: &JobPlan) -> bool {
        self.note_options(job, plan);
        self.acknowledged.insert(job)
    }

    pub fn on_submitted(&mut self, key: String) {
        *self.jobs_by_key.entry(key).or_default() += 1;
    }

    /// Returns whether the result counts.
    pub fn on_result(&mut self, result: &TaskResult, now: Time) -> bool {
        let task = result.task;
        // A task that is reopened after its parent has failed is not withdrawn, but fails.
        let is_doomed = matches!(result.exit.ending, Ending::InputFailed(_));
        if self.is_final(task) || (self.is_over(task) && !is_doomed) {
            return false;
        }
        self.final_states
            .insert(task, FinalState { stored_at: now, attempt: Some(result.attempt) });
        if self.is_cancelled(task.job) {
            return false;
        }
        if result.exit.ending.is_success() {
            self.succeeded.insert(task);
        } else {
            self.count_failure(task.job, now);
        }
        true
    }

    /// Returns whether the task is to run again, which it is not if its job is over.
    pub fn on_reopened(&mut self, task: TaskId) -> bool {
        if self.is_complete(task.job) || !self.succeeded.remove(&task) {
            return false;
        }
        let attempt = self.final_states.remove(&task).and_then(|state| state.attempt);
        self.reopened.extend(attempt.map(|attempt| (task, attempt)));
        true
    }

    /// A client has cancelled one task.
    pub fn on_withdrawn(&mut self, task: TaskId, now: Time) {
        if !self.is_cancelled(task.job) && !self.is_over(task) {
            self.final_states.entry(task).or_insert(FinalState { stored_at: now, attempt: None });
        }
    }

    pub fn on_cancelled(&mut self, job: JobId, now: Time) {
        self.cancelled_at.entry(job).or_insert(now);
    }

    pub fn acknowledged_jobs(&self) -> impl Iterator<Item = JobId> {
        self.acknowledged.iter().copied()
    }

    pub fn submission(&self, job: JobId) -> &Submit {
        &self.options[&job]
    }

    /// The tasks of a job, which must have been acknowledged or have started a task.
    pub fn tasks_of(&self, job: JobId) -> impl Iterator<Item = TaskId> {
        (0..self.task_counts[&job]).map(move |ordinal| TaskId { job, ordinal })
    }

    pub fn jobs_with_key(&self, key: &str) -> u32 {
        self.jobs_by_key.get(key).copied().unwrap_or(0)
    }

    pub fn is_cancelled(&self, job: JobId) -> bool {
        self.cancelled_at.contains_key(&job)
    }

    /// Whether a job is cancelled, or is known and has no task that could still run.
    pub fn is_complete(&self, job: JobId) -> bool {
        self.is_cancelled(job)
            || (self.options.contains_key(&job) && self.tasks_of(job).all(|it| self.is_over(it)))
    }

    /// Whether a task has a final state, or can never run because of one that it depends on.
    pub fn is_over(&self, task: TaskId) -> bool {
        let is_graph = || self.options.get(&task.job).is_some_and(|it| !it.tasks.is_empty());
        let has_failed = |parent| !self.has_succeeded(parent) && self.is_over(parent);
        let mut parents = graph_parents(task.ordinal).map(|ordinal| TaskId { ordinal, ..task });
        self.is_final(task) || (is_graph() && parents.any(has_failed))
    }

    /// Whether the task has succeeded, even if it has been reopened since.
    pub fn has_ever_succeeded(&self, task: TaskId) -> bool {
        self.has_succeeded(task) || self.reopened.iter().any(|(other, _)| *other == task)
    }

    /// Whether this attempt's result is the task's final one, or was until the task was reopened.
    pub fn was_final(&self, task: TaskId, attempt: AttemptId) -> bool {
        self.final_attempt(task) == Some(attempt) || self.reopened.contains(&(task, attempt))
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
        self.failures.entry(job).or_default().push(now);
        self.apply_max_fails(job);
    }

    /// Tasks whose inputs have failed never start, so the options may be learned after the failures.
    fn apply_max_fails(&mut self, job: JobId) {
        if let Some(max) = self.options.get(&job).and_then(|submit| submit.max_fails)
            && let Some(&at) = self.failures.get(&job).and_then(|it| it.get(max as usize - 1))
        {
            self.on_cancelled(job, at);
        }
    }
}
