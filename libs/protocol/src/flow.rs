//! Flow control, which limits how many bytes may be in flight over one link.

use std::ops::RangeInclusive;
use std::time::Duration;

/// An answer that takes longer than this must have queued behind data. The time is well within a
/// permit.
const DELAY_MAX: Duration = Duration::from_millis(500);

/// How many bytes may be in flight. The number doubles while the window is in use and answers are
/// prompt, and halves when they are late. So a link of any speed is kept busy, and little ever
/// queues on it.
#[derive(Clone, Debug)]
pub struct FlowWindow {
    bytes: usize,
    bounds: RangeInclusive<usize>,
}

impl FlowWindow {
    pub fn new(bytes: usize, bounds: RangeInclusive<usize>) -> Self {
        Self { bytes, bounds }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether this much traffic fills enough of the window to show that the link can carry it.
    pub fn is_used_by(&self, traffic: usize) -> bool {
        traffic >= self.bytes / 2
    }

    /// Adjusts the window after an answer that took `delay`, while `traffic` bytes were on the
    /// link.
    pub fn observe(&mut self, delay: Duration, traffic: usize) {
        if delay > DELAY_MAX {
            self.bytes = (self.bytes / 2).max(*self.bounds.start());
        } else if self.is_used_by(traffic) {
            self.bytes = (self.bytes * 2).min(*self.bounds.end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_at_what_the_link_carries_in_the_delay_allowed() {
        let mut window = FlowWindow::new(1000, 1000..=1 << 30);
        let rate = 100_000.0;
        window.observe(Duration::ZERO, 0);
        assert_eq!(window.bytes(), 1000, "an idle link proves nothing");
        for round in 0..50 {
            let sent = window.bytes();
            window.observe(Duration::from_secs_f64(sent as f64 / rate), sent);
            assert!(round < 10 || (25_000..=100_000).contains(&window.bytes()));
        }
    }
}
