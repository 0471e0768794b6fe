//! The workload's own time: when its tasks arrive and exit, and the idle stretches in between.
//!
//! A trace may span months, during most of which nodes would only send heartbeats. So when the
//! cluster has settled and the next arrival or exit is still far off, the timeline skips ahead to
//! it. The skipped time counts in the tasks' waits, but the state machines' clocks do not see it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use dunlin_protocol::{RunId, Time};

/// Shorter idle stretches are simulated in full.
const SKIP_MIN: Duration = Duration::from_secs(1);

/// Tasks are named by their index in the workload. At equal times, exits come before arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Milestone {
    Exit { task: usize, node: usize, run: RunId },
    Arrival { task: usize },
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Upcoming {
    at: Duration,
    milestone: Milestone,
}

/// A `Time` here is a reading of the state machines' clocks. A point on the timeline is a
/// `Duration` since the first arrival, which includes what was skipped.
#[derive(Debug)]
pub(super) struct Timeline {
    upcoming: BinaryHeap<Reverse<Upcoming>>,
    first_arrival: Time,
    skipped: Duration,
    /// How long the cluster takes to do everything that follows from a milestone.
    settling_time: Duration,
    /// Nothing is skipped before this time.
    settled_at: Time,
}

impl Timeline {
    /// A `settling_time` of `Duration::MAX` turns skipping off.
    pub fn new(first_arrival: Time, settling_time: Duration) -> Self {
        let first = Upcoming { at: Duration::ZERO, milestone: Milestone::Arrival { task: 0 } };
        Self {
            upcoming: [Reverse(first)].into(),
            first_arrival,
            skipped: Duration::ZERO,
            settling_time,
            settled_at: Time::MAX,
        }
    }

    pub fn elapsed(&self, now: Time) -> Duration {
        (now - self.first_arrival) + self.skipped
    }

    pub fn add(&mut self, at: Duration, milestone: Milestone, now: Time) {
        self.upcoming.push(Reverse(Upcoming { at, milestone }));
        self.settled_at = now + self.settling_time;
    }

    /// Returns when the next milestone is due, after skipping ahead to it if that is allowed.
    pub fn next_due(&mut self, now: Time) -> Time {
        let Some(Reverse(next)) = self.upcoming.peek() else { return Time::MAX };
        let remaining = next.at.saturating_sub(self.elapsed(now));
        if self.settled_at <= now && remaining > SKIP_MIN {
            self.skipped += remaining;
        }
        self.first_arrival + next.at.saturating_sub(self.skipped)
    }

    /// Removes the next milestone, which must be due.
    pub fn pop(&mut self, now: Time) -> Milestone {
        self.settled_at = now + self.settling_time;
        let Reverse(next) = self.upcoming.pop().expect("a milestone is due");
        next.milestone
    }
}
