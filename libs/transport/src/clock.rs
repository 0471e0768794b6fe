//! The clock that live services give their state machines.

use dunlin_protocol::Time;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Time {
        Time::ZERO + self.0.elapsed()
    }

    pub fn instant(self, time: Time) -> Instant {
        self.0 + (time - Time::ZERO)
    }
}
