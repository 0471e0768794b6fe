//! The workload's own time: its arrivals and exits, and the quiet spells between them.
//!
//! A trace may span months, in which nodes would do little but send heartbeats. So once the
//! cluster has settled into a long spell with no arrival or exit, the rest of that spell is skipped.
//! Waits still count it; the state machines' clocks do not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use dunlin_protocol::{RunId, Time};

/// Shorter spells are simulated in full.
const WORTH_SKIPPING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Milestone {
    Exit { task: usize, node: usize, run: RunId },
    Arrival(usize),
}

/// A `Time` here is by the state machines' clocks, and a `Duration` counts from the first arrival.
#[derive(Debug)]
pub(crate) struct Timeline {
    milestones: BinaryHeap<Reverse<(Duration, Milestone)>>,
    origin: Time,
    skipped: Duration,
    /// How long the cluster takes to do all that a milestone gives rise to.
    settling: Duration,
    settled: Time,
}

impl Timeline {
    /// With `Duration::MAX` to settle in, nothing is skipped.
    pub fn new(origin: Time, settling: Duration) -> Self {
        let milestones = [Reverse((Duration::ZERO, Milestone::Arrival(0)))].into();
        Self { milestones, origin, skipped: Duration::ZERO, settling, settled: Time::MAX }
    }

    pub fn elapsed(&self, now: Time) -> Duration {
        (now - self.origin) + self.skipped
    }

    pub fn add(&mut self, at: Duration, milestone: Milestone, now: Time) {
        self.milestones.push(Reverse((at, milestone)));
        self.settled = now + self.settling;
    }

    /// When the next milestone comes.
    pub fn next(&mut self, now: Time) -> Time {
        let Some(&Reverse((at, _))) = self.milestones.peek() else { return Time::MAX };
        let left = at.saturating_sub(self.elapsed(now));
        if self.settled <= now && left > WORTH_SKIPPING {
            self.skipped += left;
        }
        self.origin + at.saturating_sub(self.skipped)
    }

    pub fn take(&mut self, now: Time) -> Milestone {
        self.settled = now + self.settling;
        self.milestones.pop().expect("one has come").0.1
    }
}
