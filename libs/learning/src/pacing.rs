//! Deciding when to train. The trainer works only while the p99 of the delays is over its target.

use std::mem;
use std::time::Duration;

use dunlin_protocol::ModelVersion;

/// The p99 of fewer delays than this is not worth acting on.
const DELAYS_MIN: usize = 100;
/// When this many delays have built up, the older half is dropped.
const DELAYS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TailStatus {
    /// Too few tasks have run to tell.
    Unknown,
    WithinTarget {
        p99: Duration,
    },
    OverTarget {
        p99: Duration,
    },
}

/// Trains less and less often while no candidate replaces the active model. Tasks that vary by their
/// nature miss the target for ever, and no model can help that.
#[derive(Debug, Default)]
pub struct BackOff {
    last_rival: Option<ModelVersion>,
    failures: u32,
    reviews_to_skip: u32,
}

impl BackOff {
    /// Counts a review at which training is called for, and returns whether it is to be skipped.
    pub fn is_pausing(&mut self) -> bool {
        self.reviews_to_skip.checked_sub(1).inspect(|left| self.reviews_to_skip = *left).is_some()
    }

    /// `rival` is the model that the new candidate was compared with.
    pub fn on_trained(&mut self, rival: Option<ModelVersion>) {
        let has_same_rival = mem::replace(&mut self.last_rival, rival) == rival;
        self.failures = if has_same_rival { self.failures + 1 } else { 0 };
        self.reviews_to_skip = (1 << self.failures.saturating_sub(1).min(5)) - 1;
    }
}

/// Collects delays, and compares their p99 with a target.
#[derive(Debug)]
pub struct TailMonitor {
    target: Duration,
    delays: Vec<Duration>,
}

impl TailMonitor {
    pub fn new(target_p99: Duration) -> Self {
        Self { target: target_p99, delays: Vec::new() }
    }

    pub fn observe(&mut self, delays: &[Duration]) {
        if self.delays.len() >= DELAYS_MAX {
            self.delays.drain(..DELAYS_MAX / 2);
        }
        self.delays.extend(delays);
    }

    /// Judges the delays that have been collected, and forgets them. If there are too few, it keeps
    /// them for the next review.
    pub fn review(&mut self) -> TailStatus {
        if self.delays.len() < DELAYS_MIN {
            return TailStatus::Unknown;
        }
        let mut delays = mem::take(&mut self.delays);
        let rank = (delays.len() * 99).div_ceil(100) - 1;
        let (_, &mut p99, _) = delays.select_nth_unstable(rank);
        if p99 <= self.target {
            TailStatus::WithinTarget { p99 }
        } else {
            TailStatus::OverTarget { p99 }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_p99_at_the_target_is_within_it_and_too_few_delays_are_kept_for_later() {
        let target = Duration::from_millis(10);
        let slow = Duration::from_millis(11);
        let mut monitor = TailMonitor::new(target);
        let mut review = |fast: usize, late: usize| {
            monitor.observe(&[vec![target; fast], vec![slow; late]].concat());
            monitor.review()
        };
        assert_eq!(review(198, 2), TailStatus::WithinTarget { p99: target });
        assert_eq!(review(197, 3), TailStatus::OverTarget { p99: slow });
        assert_eq!(review(200, 0), TailStatus::WithinTarget { p99: target });
        assert_eq!(review(0, 60), TailStatus::Unknown);
        assert_eq!(review(0, 60), TailStatus::OverTarget { p99: slow });
    }
}
