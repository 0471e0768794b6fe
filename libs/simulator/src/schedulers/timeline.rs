//! The workload's own time: when its tasks arrive and exit, and the idle stretches in between.
//!
//! A trace may span months, during most of which nodes would only send heartbeats. So when the
//! cluster has settled and the next arrival or exit is still far off, the timeline skips ahead to
//! it. The skipped time counts in the tasks' waits, but the state machines' clocks do not see it.

use std::time::Duration;

use dunlin_protocol::Time;

/// Shorter idle stretches are simulated in full.
const SKIP_MIN: Duration = Duration::from_secs(1);

/// A `Time` here is a reading of the state machines' clocks. A point on the timeline is a
/// `Duration` since the first arrival, which includes what was skipped.
#[derive(Debug)]
pub(super) struct Timeline {
    first_arrival: Time,
    skipped: Duration,
    /// How long the cluster takes to do everything that follows from an arrival, a start or an exit.
    settling_time: Duration,
    /// Nothing is skipped before this time.
    settled_at: Time,
}

impl Timeline {
    /// A `settling_time` of `Duration::MAX` turns skipping off.
    pub fn new(first_arrival: Time, settling_time: Duration) -> Self {
        Self { first_arrival, skipped: Duration::ZERO, settling_time, settled_at: Time::MAX }
    }

    pub fn elapsed(&self, now: Time) -> Duration {
        (now - self.first_arrival) + self.skipped
    }

    /// Notes that the cluster has something to do at this time.
    pub fn stir(&mut self, time: Time) {
        self.settled_at = time + self.settling_time;
    }

    /// Returns when the next arrival or exit is due, after skipping ahead to it if that is allowed.
    pub fn due(&mut self, next: Duration, now: Time) -> Time {
        let remaining = next.saturating_sub(self.elapsed(now));
        if self.settled_at <= now && remaining > SKIP_MIN {
            self.skipped += remaining;
        }
        self.first_arrival + next.saturating_sub(self.skipped)
    }
}
