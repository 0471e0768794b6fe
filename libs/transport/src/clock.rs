//! The clock that live services give their state machines.

use std::time::Duration;

use dunlin_protocol::Time;
use rustix::time::{ClockId, clock_gettime};

/// Unlike the usual monotonic clock, it runs on while the machine is suspended: a node that wakes
/// must find that its permits have lapsed.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Duration);

impl Clock {
    pub fn start() -> Self {
        Self(since_boot())
    }

    pub fn now(self) -> Time {
        Time::ZERO + (since_boot() - self.0)
    }

    pub async fn sleep_until(self, time: Time) {
        let wait = time - self.now();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is not negative")
}
