//! The callers that are owed a reply: those that wait for a job, and those whose reply is due.

use std::mem;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::{JobId, Time};

use super::request::Query;
use super::waiters::Waiters;
use crate::ledger::{Change, Ledger, RetryChain};

/// The longest wait. The caller then gets the status so far, and may ask again.
const WAIT_MAX: Duration = Duration::from_hours(23);
const WAITERS_MAX: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Callers<C> {
    /// Those that wait for a job to end.
    for_end: Waiters<(C, Wait)>,
    /// Those that wait for a job's next results, or for its end.
    for_results: Waiters<(C, Wait)>,
    due: Vec<(C, Result<Query, ApiError>)>,
}

/// What a caller waits for.
#[derive(Debug)]
pub(crate) struct Wait {
    job: JobId,
    /// For a caller that waits for results: how many entries of results it has had.
    entries_seen: Option<usize>,
    /// The caller is the origin of a part.
    is_origin: bool,
    timeout: Duration,
}

/// How to reply once a request's record is stored.
#[derive(Debug)]
pub(crate) enum ReplyWith {
    Query(Query),
    /// With the job or model that the record created. With `wait`, only once that job is over.
    Created {
        wait: Option<Duration>,
    },
}

impl Wait {
    pub(super) fn for_end(job: JobId, timeout: Duration) -> Self {
        Self { job, entries_seen: None, is_origin: false, timeout }
    }

    pub(super) fn for_results(job: JobId, entries_seen: usize, timeout: Duration) -> Self {
        Self { job, entries_seen: Some(entries_seen), is_origin: false, timeout }
    }

    pub(super) fn for_part(job: JobId, entries_seen: usize, timeout: Duration) -> Self {
        Self { is_origin: true, ..Self::for_results(job, entries_seen, timeout) }
    }

    /// The job, if the caller waits for its results.
    pub fn collected_job(&self) -> Option<JobId> {
        self.entries_seen.map(|_| self.job)
    }

    fn query(&self) -> Query {
        match self.entries_seen {
            Some(from) if self.is_origin => Query::PartResults { job: self.job, from },
            Some(from) => Query::Results { job: self.job, from },
            None => Query::Status(self.job),
        }
    }
}

impl<C> Default for Callers<C> {
    fn default() -> Self {
        Self { for_end: Waiters::default(), for_results: Waiters::default(), due: Vec::new() }
    }
}

impl<C> Callers<C> {
    pub fn reply(&mut self, caller: C, reply: Result<Query, ApiError>) {
        self.due.push((caller, reply));
    }

    /// Replies once there is news for the caller, which may be at once, or at the timeout.
    pub fn wait(&mut self, caller: C, wait: Wait, ledger: &Ledger, now: Time) {
        let chain = match RetryChain::of(wait.job, ledger) {
            Ok(chain) => chain,
            Err(error) => return self.reply(caller, Err(error)),
        };
        let (latest_id, latest) = chain.latest();
        let entries: usize = chain.members.iter().map(|(_, job)| job.entries.len()).sum();
        if latest.is_over() || wait.entries_seen.is_some_and(|seen| entries > seen) {
            return self.reply(caller, Ok(wait.query()));
        }
        let waiters =
            if wait.entries_seen.is_some() { &mut self.for_results } else { &mut self.for_end };
        if waiters.len() >= WAITERS_MAX {
            let message =
                format!("too many requests are waiting; job {} is stored, so ask later", wait.job);
            return self.reply(caller, Err(ErrorCode::Full.because(message)));
        }
        let deadline = now + wait.timeout.min(WAIT_MAX);
        waiters.add((caller, wait), latest_id, deadline);
    }

    /// For a caller whose record has been stored and has made this change.
    pub fn on_stored(
        &mut self,
        caller: C,
        reply: ReplyWith,
        change: Result<Change, ApiError>,
        ledger: &Ledger,
        now: Time,
    ) {
        let query = match (reply, change) {
            (_, Err(error)) => return self.reply(caller, Err(error)),
            (ReplyWith::Query(query), Ok(_)) => query,
            (ReplyWith::Created { wait }, Ok(Change::JobAdded(job) | Change::JobRepeated(job))) => {
                if let Some(timeout) = wait {
                    return self.wait(caller, Wait::for_end(job, timeout), ledger, now);
                }
                Query::Submitted(job)
            }
            (ReplyWith::Created { .. }, Ok(Change::Models(change))) => Query::Model(change.version),
            (ReplyWith::Created { .. }, Ok(other)) => unreachable!("{other:?} creates nothing"),
        };
        self.reply(caller, Ok(query));
    }

    pub fn await_results_of(&self, job: JobId) -> bool {
        self.for_results.contains(job)
    }

    pub fn on_results(&mut self, job: JobId) {
        self.due.extend(self.for_results.take(job).map(into_reply));
    }

    pub fn on_end(&mut self, job: JobId) {
        self.due.extend(self.for_end.take(job).map(into_reply));
        self.on_results(job);
    }

    /// Makes the replies due of the callers whose timeouts have passed.
    pub fn time_out(&mut self, now: Time) {
        for waiters in [&mut self.for_end, &mut self.for_results] {
            while let Some(waiter) = waiters.pop_expired(now) {
                self.due.push(into_reply(waiter));
            }
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.for_end.next_deadline().min(self.for_results.next_deadline())
    }

    pub fn take_due(&mut self) -> Vec<(C, Result<Query, ApiError>)> {
        mem::take(&mut self.due)
    }
}

fn into_reply<C>((caller, wait): (C, Wait)) -> (C, Result<Query, ApiError>) {
    (caller, Ok(wait.query()))
}
