//! Filters out the task batches that are repeated, too late or cancelled.

use std::collections::VecDeque;
use std::time::Duration;

use dunlin_protocol::{AttemptId, JobId, TaskId, Time, Timing};
use rustc_hash::FxHashSet;

use crate::scheduler::MOVE_TIMEOUT;
use crate::task::Delivery;

/// A batch whose permit lapsed longer ago than this is dropped. The controller then deals it again.
const LATENESS_MAX: Duration = Duration::from_secs(2);
/// How long a batch or a cancelled job is remembered. Any copy that comes after that is too late.
const MEMORY: Duration = MOVE_TIMEOUT.saturating_add(Timing::PERMIT).saturating_add(LATENESS_MAX);

/// Accepts each task batch at most once, and none of a job that was cancelled.
#[derive(Debug, Default)]
pub(crate) struct Admission {
    seen: FxHashSet<Seen>,
    /// The same items with the time when each was first seen, oldest first.
    by_age: VecDeque<(Time, Seen)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Seen {
    Batch { first: TaskId, attempt: AttemptId, moves: u16 },
    CancelledJob(JobId),
}

impl Admission {
    /// Returns whether the node should take the delivered tasks.
    pub fn accept(&mut self, delivery: &Delivery, now: Time) -> bool {
        let first = delivery.batch.first;
        let attempt = &delivery.batch.attempt;
        self.remember(Seen::Batch { first, attempt: attempt.id, moves: attempt.moves }, now)
            && now - delivery.permit_end() <= LATENESS_MAX
            && !self.seen.contains(&Seen::CancelledJob(first.job))
    }

    /// Refuses any task of this job that is still on its way here.
    pub fn cancel(&mut self, job: JobId, now: Time) {
        self.remember(Seen::CancelledJob(job), now);
    }

    /// Returns whether the item is new.
    fn remember(&mut self, item: Seen, now: Time) -> bool {
        while let Some((_, old)) = self.by_age.pop_front_if(|(at, _)| now - *at > MEMORY) {
            self.seen.remove(&old);
        }
        let is_new = self.seen.insert(item);
        if is_new {
            self.by_age.push_back((now, item));
        }
        is_new
    }
}
