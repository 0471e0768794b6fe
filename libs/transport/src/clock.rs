//! The clock that live services give their state machines.

use std::time::{Duration, SystemTime};

use dunlin_protocol::Time;
use rustix::time::{ClockId, clock_gettime};

/// Unlike the usual monotonic clock, it runs on while the machine is suspended: a node that wakes
/// must find that its permits have lapsed.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Duration,
    origin: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: since_boot(), origin: Time::ZERO }
    }

    /// It starts at the time since 1970, and takes no notice of later steps of the system's clock.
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
