//! Waiters, which can be found by their job and by their deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use dunlin_protocol::{JobId, Time};

#[derive(Debug)]
pub(crate) struct Waiters<T> {
    by_job: BTreeMap<WaiterId, (Time, T)>,
    by_deadline: BTreeSet<(Time, WaiterId)>,
    added: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WaiterId {
    job: JobId,
    serial: u64,
}

impl WaiterId {
    fn all_of(job: JobId) -> RangeInclusive<Self> {
        Self { job, serial: 0 }..=Self { job, serial: u64::MAX }
    }
}

impl<T> Default for Waiters<T> {
    fn default() -> Self {
        Self { by_job: BTreeMap::new(), by_deadline: BTreeSet::new(), added: 0 }
    }
}

impl<T> Waiters<T> {
    pub fn add(&mut self, waiter: T, job: JobId, deadline: Time) {
        self.added += 1;
        let id = WaiterId { job, serial: self.added };
        self.by_job.insert(id, (deadline, waiter));
        self.by_deadline.insert((deadline, id));
    }

    pub fn contains(&self, job: JobId) -> bool {
        self.by_job.range(WaiterId::all_of(job)).next().is_some()
    }

    /// Removes all that wait for this job, in the order in which they came.
    pub fn take(&mut self, job: JobId) -> impl Iterator<Item = T> {
        self.by_job.extract_if(WaiterId::all_of(job), |_, _| true).map(
            |(id, (deadline, waiter))| {
                self.by_deadline.remove(&(deadline, id));
                waiter
            },
        )
    }

    pub fn pop_expired(&mut self, now: Time) -> Option<T> {
        if now < self.next_deadline() {
            return None;
        }
        let (_, id) = self.by_deadline.pop_first()?;
        self.by_job.remove(&id).map(|(_, waiter)| waiter)
    }

    /// Returns [`Time::MAX`] if nobody waits.
    pub fn next_deadline(&self) -> Time {
        self.by_deadline.first().map_or(Time::MAX, |(deadline, _)| *deadline)
    }

    pub fn len(&self) -> usize {
        self.by_job.len()
    }
}
