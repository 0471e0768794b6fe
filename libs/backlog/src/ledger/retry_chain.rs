//! A job together with the jobs that `dunlin retry` made of it, which users see as one.
//!
//! A full retry has every task that had not succeeded before it, and a partial one has only some. A
//! task's outcome is the one in the last job that has it.

use dunlin_protocol::api::{ApiError, Counts, ErrorCode, TaskState};
use dunlin_protocol::{JobId, TaskId};

use super::state::Ledger;
use crate::stored::Job;

#[derive(Debug)]
pub(crate) struct RetryChain<'a> {
    /// The job that was asked about, and then its retries in order.
    pub members: Vec<(JobId, &'a Job)>,
}

impl<'a> RetryChain<'a> {
    pub fn of(id: JobId, ledger: &'a Ledger) -> Result<Self, ApiError> {
        let mut members = Vec::new();
        let mut next = Some(id);
        while let Some(id) = next {
            members.push((id, ledger.job(id)?));
            // The retries after a partial one may have tasks that it lacks, so it is shown by itself.
            next =
                ledger.jobs().retry_of(id).filter(|_| !members[0].1.spec.options.is_partial_retry);
        }
        let chain = Self { members };
        // A further retry may be in a segment of the archive that is not loaded yet.
        let (_, latest) = chain.latest();
        if chain.has_failed() && latest.epoch < ledger.epoch() {
            ledger.check_loaded()?;
        }
        Ok(chain)
    }

    pub fn first(&self) -> (JobId, &'a Job) {
        self.members[0]
    }

    pub fn latest(&self) -> (JobId, &'a Job) {
        self.members[self.members.len() - 1]
    }

    /// The chain from its latest full retry on, or all of it if it has none.
    pub fn since_last_full(&self) -> Self {
        let start = self.members.iter().rposition(|(_, job)| !job.spec.options.is_partial_retry);
        Self { members: self.members[start.unwrap_or(0)..].to_vec() }
    }

    /// Finds the task that has this ordinal in the first job, in the last job that has it.
    pub fn task(&self, ordinal: u32) -> (TaskId, &'a Job) {
        self.runs_of(ordinal).last().expect("the first job has it")
    }

    /// The same task in each job that has it, oldest first.
    pub fn runs_of(&self, ordinal: u32) -> impl Iterator<Item = (TaskId, &'a Job)> {
        let (id, first) = self.first();
        let retried = self.members[1..].iter().filter_map(move |&(job, retry)| {
            let ordinal = retry.spec.inputs.ordinal_of(first.spec.inputs.index(ordinal))?;
            Some((TaskId { job, ordinal }, retry))
        });
        [(TaskId { job: id, ordinal }, first)].into_iter().chain(retried)
    }

    pub fn has_task_succeeded(&self, ordinal: u32) -> bool {
        let (task, job) = self.task(ordinal);
        job.has_task_succeeded(task.ordinal)
    }

    /// The ordinal, in the first job, of the task with this index.
    pub fn ordinal_of(&self, index: u64) -> Result<u32, ApiError> {
        let (id, job) = self.first();
        let inputs = &job.spec.inputs;
        inputs.ordinal_of(index).ok_or_else(|| {
            let (first, last) = (inputs.index(0), inputs.index(inputs.count() - 1));
            let some = if last - first >= inputs.count().into() { "some of " } else { "" };
            ErrorCode::NotFound.because(format!(
                "job {id} has no task {index}; its tasks are {some}{first} to {last}"
            ))
        })
    }

    /// Some ordinals in the first job, from `from` on, among which are all that failed or were lost.
    pub fn possible_failures(&self, from: u32) -> Box<dyn Iterator<Item = u32> + 'a> {
        let (_, latest) = self.latest();
        let (all, retried) = (&self.first().1.spec.inputs, &latest.spec.inputs);
        if latest.spec.options.is_partial_retry {
            return Box::new(from..all.count());
        }
        let failures = latest.failures(retried.ordinal_of(all.index(from)).unwrap_or(0));
        let in_first = failures.filter_map(|ordinal| all.ordinal_of(retried.index(ordinal)));
        Box::new(in_first.skip_while(move |ordinal| *ordinal < from))
    }

    pub fn counts(&self) -> Counts {
        let Self { members } = self.since_last_full();
        let mut counts = members[0].1.counts();
        counts.succeeded += self.first().1.spec.inputs.count() - members[0].1.spec.inputs.count();
        for (position, (_, partial)) in members.iter().enumerate().skip(1) {
            for ordinal in 0..partial.spec.inputs.count() {
                let index = partial.spec.inputs.index(ordinal);
                let mut earlier = members[..position].iter().rev();
                let before = earlier
                    .find_map(|(_, job)| Some(job.result(job.spec.inputs.ordinal_of(index)?)));
                *counts.of(before.flatten().map_or(TaskState::Cancelled, |(state, _)| state)) -= 1;
            }
            counts += partial.counts();
        }
        counts
    }

    pub fn has_succeeded(&self) -> bool {
        let succeeded: u32 = self.members.iter().map(|(_, job)| job.succeeded).sum();
        succeeded == self.first().1.spec.inputs.count()
    }

    /// Whether the latest job is over, and some task has not succeeded.
    pub fn has_failed(&self) -> bool {
        self.latest().1.is_over() && !self.has_succeeded()
    }
}
