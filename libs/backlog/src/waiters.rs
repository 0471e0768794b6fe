//! Callers who are waiting for news of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use dunlin_protocol::{JobId, Time};

#[derive(Debug)]
pub(crate) struct Waiters<C> {
    by_job: BTreeMap<(JobId, u64), (Time, C)>,
    by_deadline: BTreeSet<(Time, JobId, u64)>,
    added: u64,
}

impl<C> Default for Waiters<C> {
    fn default() -> Self {
        Self { by_job: BTreeMap::new(), by_deadline: BTreeSet::new(), added: 0 }
    }
}

impl<C> Waiters<C> {
    pub fn add(&mut self, caller: C, job: JobId, deadline: Time) {
        self.added += 1;
        self.by_job.insert((job, self.added), (deadline, caller));
        self.by_deadline.insert((deadline, job, self.added));
    }

    pub fn take(&mut self, job: JobId) -> impl Iterator<Item = C> {
        let waiting = self.by_job.extract_if((job, 0)..=(job, u64::MAX), |_, _| true);
        waiting.map(|((job, number), (deadline, caller))| {
            self.by_deadline.remove(&(deadline, job, number));
            caller
        })
    }

    pub fn take_expired(&mut self, now: Time) -> impl Iterator<Item = C> {
        iter::from_fn(move || {
            self.next_deadline().filter(|deadline| *deadline <= now)?;
            let (_, job, number) = self.by_deadline.pop_first()?;
            self.by_job.remove(&(job, number)).map(|(_, caller)| caller)
        })
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_deadline.first().map(|(deadline, ..)| *deadline)
    }

    pub fn len(&self) -> usize {
        self.by_job.len()
    }
}
