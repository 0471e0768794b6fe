//! Deciding when to train. The trainer works only while the p99 of the waits is over its target.

use std::mem;
use std::time::Duration;

/// The p99 of fewer waits than this is not worth acting on.
const WAITS_MIN: usize = 100;
/// When this many waits have built up, the older half is dropped.
const WAITS_MAX: usize = 1 << 20;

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

/// Collects waits, and compares their p99 with a target.
#[derive(Debug)]
pub struct TailMonitor {
    target: Duration,
    waits: Vec<Duration>,
}

impl TailMonitor {
    pub fn new(target_p99: Duration) -> Self {
        Self { target: target_p99, waits: Vec::new() }
    }

    pub fn observe(&mut self, waits: &[Duration]) {
        if self.waits.len() >= WAITS_MAX {
            self.waits.drain(..WAITS_MAX / 2);
        }
        self.waits.extend(waits);
    }

    /// Judges the waits that have been collected, and forgets them. If there are too few, it keeps
    /// them for the next review.
    pub fn review(&mut self) -> TailStatus {
        if self.waits.len() < WAITS_MIN {
            return TailStatus::Unknown;
        }
        let mut waits = mem::take(&mut self.waits);
        let rank = (waits.len() * 99).div_ceil(100) - 1;
        let (_, &mut p99, _) = waits.select_nth_unstable(rank);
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
    fn a_p99_at_the_target_is_within_it_and_too_few_waits_are_kept_for_later() {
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
