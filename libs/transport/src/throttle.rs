//! Doing something at most once in a while.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug)]
pub struct Throttle {
    interval: Duration,
    last_allowed: Option<Instant>,
}

impl Throttle {
    pub fn new(interval: Duration) -> Self {
        Self { interval, last_allowed: None }
    }

    /// Returns true, unless it has already done so within the last interval.
    pub fn allow(&mut self) -> bool {
        if self.last_allowed.is_some_and(|last| last.elapsed() < self.interval) {
            return false;
        }
        self.last_allowed = Some(Instant::now());
        true
    }
}
