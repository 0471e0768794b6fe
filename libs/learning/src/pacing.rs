//! When to train: only while the tail is worse than the target.

use std::mem;
use std::time::Duration;

/// A p99 is not worth acting on with fewer waits than this.
const WAITS_MIN: usize = 100;
/// Only the latest are kept of more than this.
const WAITS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Too few tasks have run since the last review to tell.
    Quiet,
    Rest {
        p99: Duration,
    },
    Train {
        p99: Duration,
    },
}

#[derive(Debug)]
pub struct Pacer {
    target: Duration,
    waits: Vec<Duration>,
}

impl Pacer {
    pub fn new(target_p99: Duration) -> Self {
        Self { target: target_p99, waits: Vec::new() }
    }

    pub fn observe(&mut self, waits: &[Duration]) {
        if self.waits.len() >= WAITS_MAX {
            self.waits.drain(..WAITS_MAX / 2);
        }
        self.waits.extend(waits);
    }

    /// Judges the waits since the last review that had enough of them.
    pub fn review(&mut self) -> Pace {
        if self.waits.len() < WAITS_MIN {
            return Pace::Quiet;
        }
        let mut waits = mem::take(&mut self.waits);
        let rank = (waits.len() * 99).div_ceil(100) - 1;
        match *waits.select_nth_unstable(rank).1 {
            p99 if p99 <= self.target => Pace::Rest { p99 },
            p99 => Pace::Train { p99 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rests_at_the_target_and_resumes_above_it() {
        let (target, slow) = (Duration::from_millis(10), Duration::from_millis(11));
        let mut pacer = Pacer::new(target);
        let mut review = |fast: usize, late: usize| {
            pacer.observe(&[vec![target; fast], vec![slow; late]].concat());
            pacer.review()
        };
        assert_eq!(review(198, 2), Pace::Rest { p99: target });
        assert_eq!(review(197, 3), Pace::Train { p99: slow });
        assert_eq!(review(200, 0), Pace::Rest { p99: target });
        assert_eq!(review(0, 60), Pace::Quiet);
        assert_eq!(review(0, 60), Pace::Train { p99: slow });
    }
}
