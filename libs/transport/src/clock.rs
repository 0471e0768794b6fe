//! The clock that live services give their state machines.

use std::time::{Duration, SystemTime};

use dunlin_protocol::Time;
use rustix::time::{ClockId, clock_gettime};

/// A monotonic clock that, unlike the usual one, keeps running while the machine is suspended. A node
/// that wakes up must find that its permits have lapsed.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Duration,
    origin: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: since_boot(), origin: Time::ZERO }
    }

    /// Starts a clock at the time since 1970. Later changes to the system's date do not affect it.
    pub fn start_at_date() -> Self {
        Self {
            origin: Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            ..Self::start()
        }
    }

    pub fn now(self) -> Time {
        self.origin + (since_boot() - self.started)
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
