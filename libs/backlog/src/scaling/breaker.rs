//! A source's failures in a row: how long it backs off, and when it gives up.

use std::time::Duration;

use dunlin_protocol::Time;

const FAILED_SUBMISSIONS_MAX: u32 = 10;
const FAILED_ALLOCATIONS_MAX: u32 = 3;
/// The pause after a failure doubles from the first of these up to the second.
const BACK_OFF_MIN: Duration = Duration::from_secs(1);
const BACK_OFF_MAX: Duration = Duration::from_mins(5);

#[derive(Debug, Default)]
pub(super) struct Breaker {
    failed_submissions: u32,
    failed_allocations: u32,
    no_submission_before: Time,
}

/// A step in getting a node.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// The batch system accepts the request.
    Submission,
    /// The node joins, and runs a task.
    Allocation,
}

impl Breaker {
    pub fn allows_submission(&self, now: Time) -> bool {
        self.no_submission_before <= now
    }

    pub fn on_success(&mut self, step: Step) {
        *self.failures(step) = 0;
    }

    /// Returns whether the source is to be paused.
    pub fn on_failure(&mut self, step: Step, now: Time) -> bool {
        *self.failures(step) += 1;
        self.no_submission_before =
            now + back_off(self.failed_submissions + self.failed_allocations);
        self.failed_submissions >= FAILED_SUBMISSIONS_MAX
            || self.failed_allocations >= FAILED_ALLOCATIONS_MAX
    }

    fn failures(&mut self, step: Step) -> &mut u32 {
        match step {
            Step::Submission => &mut self.failed_submissions,
            Step::Allocation => &mut self.failed_allocations,
        }
    }
}

pub(super) fn back_off(failures: u32) -> Duration {
    BACK_OFF_MIN.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(BACK_OFF_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_failed_submissions_pause_a_source_after_ever_longer_waits() {
        let mut breaker = Breaker::default();
        for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256] {
            assert!(!breaker.on_failure(Step::Submission, Time::ZERO));
            let allows =
                |seconds| breaker.allows_submission(Time::ZERO + Duration::from_secs(seconds));
            assert!(!allows(seconds - 1) && allows(seconds));
        }
        assert!(breaker.on_failure(Step::Submission, Time::ZERO));
    }

    #[test]
    fn only_a_node_that_is_used_makes_up_for_failed_allocations() {
        let fails_a_third_time = |between| {
            let mut breaker = Breaker::default();
            (0..2).for_each(|_| assert!(!breaker.on_failure(Step::Allocation, Time::ZERO)));
            breaker.on_success(between);
            breaker.on_failure(Step::Allocation, Time::ZERO)
        };
        assert_eq!([Step::Submission, Step::Allocation].map(fails_a_third_time), [true, false]);
    }
}
