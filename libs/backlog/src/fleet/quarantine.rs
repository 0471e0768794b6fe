//! Quarantine, for a node that fails every task while the others do not.
//!
//! Such a node is always the first with room, so left alone it would fail a whole job.

use std::time::Duration;

use dunlin_protocol::{AttemptId, Ending, JobId, TaskResult, Time};

/// A node is suspected once it has failed this many tasks in a row.
const SUSPECT_TASKS: u32 = 16;
/// Those must come from this many deals, since one deal may be a bad stretch of a sweep.
const SUSPECT_DEALS: u32 = 4;
/// How long a first quarantine lasts. Each further one with no success between lasts twice as long.
const FIRST_QUARANTINE: Duration = Duration::from_secs(30);
const DOUBLINGS_MAX: u32 = 5;

/// How a node's tasks have lately ended.
#[derive(Debug, Default)]
pub(super) struct TrackRecord {
    failures: Option<Failures>,
    last_failure: Option<Time>,
    last_success: Option<(Time, JobId)>,
    /// How many quarantines it has had since its last success.
    quarantines: u32,
    quarantined_until: Time,
}

/// Failures with no success between them.
#[derive(Clone, Copy, Debug)]
struct Failures {
    began: Time,
    tasks: u32,
    deals: u32,
    last_deal: AttemptId,
}

impl TrackRecord {
    pub fn observe(&mut self, TaskResult { task, attempt, exit, .. }: &TaskResult, now: Time) {
        if exit.ending.is_success() {
            self.failures = None;
            self.last_success = Some((now, task.job));
            self.quarantines = 0;
        } else if exit.ending.is_failure() || matches!(exit.ending, Ending::Unstartable(_)) {
            self.last_failure = Some(now);
            let fresh =
                Failures { began: now, tasks: 0, deals: 0, last_deal: AttemptId::default() };
            let failures = self.failures.get_or_insert(fresh);
            failures.tasks = failures.tasks.saturating_add(1);
            if *attempt > failures.last_deal {
                failures.deals = failures.deals.saturating_add(1);
                failures.last_deal = *attempt;
            }
        }
    }

    /// When its failures began, if they are enough to suspect the node.
    pub fn suspect_since(&self) -> Option<Time> {
        let failures = self.failures?;
        (failures.tasks >= SUSPECT_TASKS && failures.deals >= SUSPECT_DEALS)
            .then_some(failures.began)
    }

    pub fn has_failed_since(&self, since: Time) -> bool {
        self.last_failure.is_some_and(|at| at >= since)
    }

    /// Whether its last success was a task of this job, at or after this time.
    pub fn has_succeeded_since(&self, since: Time, job: JobId) -> bool {
        self.last_success.is_some_and(|(at, other)| at >= since && other == job)
    }

    pub fn quarantine(&mut self, now: Time) {
        self.quarantined_until =
            now + FIRST_QUARANTINE * (1 << self.quarantines.min(DOUBLINGS_MAX));
        self.quarantines += 1;
        self.failures = None;
    }

    pub fn is_quarantined(&self, now: Time) -> bool {
        now < self.quarantined_until
    }
}
