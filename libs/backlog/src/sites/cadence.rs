//! When the origin is to review its jobs. A job that comes between two reviews is placed on its own.

use std::time::Duration;

use dunlin_protocol::{JobId, Time};

/// The time between reviews grows by this for each job and part, so that they take a small share of it.
const TIME_EACH: Duration = Duration::from_micros(10);
const PERIOD_MIN: Duration = Duration::from_millis(2);
const PERIOD_MAX: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Cadence {
    /// The jobs that have not been placed yet.
    new_jobs: Vec<JobId>,
    next_review: Time,
    /// Something has happened since the last review.
    is_review_owed: bool,
}

pub(super) enum Due {
    Review,
    Jobs(Vec<JobId>),
}

impl Cadence {
    pub fn on_job(&mut self, id: JobId) {
        self.new_jobs.push(id);
    }

    pub fn has_new_jobs(&self) -> bool {
        !self.new_jobs.is_empty()
    }

    pub fn hurry(&mut self) {
        self.next_review = Time::ZERO;
    }

    /// For when nothing can be placed. The next review sees every job.
    pub fn rest(&mut self) {
        self.is_review_owed = false;
        self.new_jobs.clear();
    }

    pub fn next_deadline(&self) -> Time {
        if self.is_review_owed { self.next_review } else { Time::MAX }
    }

    /// `size` is how many jobs and parts a review would look at.
    pub fn take_due(&mut self, size: u32, now: Time) -> Due {
        if now < self.next_review {
            self.is_review_owed = true;
            return Due::Jobs(std::mem::take(&mut self.new_jobs));
        }
        self.rest();
        self.next_review = now + (TIME_EACH * size).clamp(PERIOD_MIN, PERIOD_MAX);
        Due::Review
    }
}
