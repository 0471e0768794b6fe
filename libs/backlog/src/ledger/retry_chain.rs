//! A job together with the jobs that `dunlin retry` made of it, which users see as one.
//!
//! Each retry has every task of the job before it that did not succeed. So a task's outcome is the
//! one in the last job that has it, and the chain has succeeded once its latest job has.

use dunlin_protocol::api::{ApiError, Counts, ErrorCode, Retry};
use dunlin_protocol::{Dependency, JobId, JobSpec, TaskId};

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
            next = ledger.jobs().retry_of(id);
        }
        let chain = Self { members };
        // A further retry may be in a segment of the archive that is not loaded yet.
        let (_, latest) = chain.latest();
        if latest.is_over() && !latest.has_succeeded() && latest.epoch < ledger.epoch() {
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

    /// Finds the task that has this ordinal in the first job, in the last job that has it.
    pub fn task(&self, ordinal: u32) -> (TaskId, &'a Job) {
        let (id, first) = self.first();
        let mut found = (TaskId { job: id, ordinal }, first);
        for &(id, retry) in &self.members[1..] {
            match retry.spec.inputs.ordinal_of(first.spec.inputs.index(ordinal)) {
                Some(ordinal) => found = (TaskId { job: id, ordinal }, retry),
                None => break,
            }
        }
        found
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

    /// The ordinals, in the first job, of the tasks that failed or were lost, from `from` on.
    pub fn failures(&self, from: u32) -> impl Iterator<Item = u32> {
        let (_, latest) = self.latest();
        let (all, retried) = (&self.first().1.spec.inputs, &latest.spec.inputs);
        let failures = latest.failures(retried.ordinal_of(all.index(from)).unwrap_or(0));
        let in_first = failures.filter_map(|ordinal| all.ordinal_of(retried.index(ordinal)));
        in_first.skip_while(move |ordinal| *ordinal < from)
    }

    pub fn counts(&self) -> Counts {
        let (_, first) = self.first();
        let (_, latest) = self.latest();
        let earlier = first.spec.inputs.count() - latest.spec.inputs.count();
        Counts { succeeded: earlier + latest.succeeded, ..latest.counts() }
    }

    /// Whether the latest job is over without having succeeded.
    pub fn has_failed(&self) -> bool {
        let (_, latest) = self.latest();
        latest.is_over() && !latest.has_succeeded()
    }

    /// Makes the spec of a job that runs every task again that has not succeeded.
    pub fn retry(&self, mut retry: Retry, ledger: &Ledger) -> Result<JobSpec, ApiError> {
        let conflict = |message| Err(ErrorCode::Conflict.because(message));
        // A request that is sent again must give the same spec as the first time, for its key to
        // match. So it retries the job before the one that it created.
        let mut pairs = self.members.windows(2);
        let repeated = pairs.find(|pair| retry.key.is_some() && pair[1].1.spec.key == retry.key);
        let (id, job) = repeated.map_or(self.latest(), |pair| pair[0]);
        if !job.is_over() {
            return conflict(format!("job {id} is not over; wait for it, or cancel it"));
        }
        if job.has_succeeded() {
            let since = if id == retry.job.0 {
                String::new()
            } else {
                format!(", since job {id} ran the rest")
            };
            return conflict(format!("job {} has no task that did not succeed{since}", retry.job));
        }
        for other in &retry.after {
            if RetryChain::of(ledger.resolve(other.0), ledger)?.latest().0 == self.latest().0 {
                return conflict(format!(
                    "a retry cannot wait for job {other}, which is the job that it retries or another retry of that"
                ));
            }
        }
        let names_others = !retry.after.is_empty();
        retry.job.0 = id;
        let ordinals =
            (0..job.spec.inputs.count()).filter(|ordinal| !job.has_task_succeeded(*ordinal));
        let mut spec = retry.into_spec(&job.spec, ordinals)?;
        if names_others {
            return Ok(spec);
        }
        spec.after.extend(job.spec.after.iter().filter(|other| job.awaits.contains(&other.job)));
        if repeated.is_some() {
            return Ok(spec);
        }
        for &Dependency { job: other, must_succeed } in &spec.after {
            if must_succeed && RetryChain::of(other, ledger)?.has_failed() {
                return conflict(format!(
                    "job {id} follows job {other}, which did not succeed; retry that first, or name \
                     another job with --after"
                ));
            }
        }
        Ok(spec)
    }
}
