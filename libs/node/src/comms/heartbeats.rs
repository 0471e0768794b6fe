//! When heartbeats are sent.

use std::time::Duration;

use dunlin_protocol::{Time, Timing};

/// The time between heartbeats while claims are changing. It keeps `dunlin status` current.
const BUSY_PERIOD: Duration = Duration::from_millis(100);
/// The least time between heartbeats, however many things call for one.
const PERIOD_MIN: Duration = Duration::from_millis(2);

/// Numbers and schedules heartbeats. The next one can be brought forward, but never put off.
#[derive(Debug)]
pub(crate) struct Heartbeats {
    sent: u64,
    last_sent: Option<Time>,
    next_due: Time,
}

impl Heartbeats {
    pub fn new(now: Time) -> Self {
        Self { sent: 0, last_sent: None, next_due: now }
    }

    pub fn next_number(&self) -> u64 {
        self.sent + 1
    }

    pub fn next_due(&self) -> Time {
        self.next_due
    }

    pub fn mark_claims_changed(&mut self) {
        self.shorten_period(BUSY_PERIOD);
    }

    /// Makes the next heartbeat due as soon as one is allowed.
    pub fn hurry(&mut self) {
        self.shorten_period(PERIOD_MIN);
    }

    /// Records that a heartbeat is being sent, and returns its number.
    pub fn begin(&mut self, was_ever_answered: bool, now: Time) -> u64 {
        self.sent += 1;
        self.last_sent = Some(now);
        self.next_due = now + if was_ever_answered { Timing::HEARTBEAT } else { BUSY_PERIOD };
        self.sent
    }

    fn shorten_period(&mut self, period: Duration) {
        if let Some(last_sent) = self.last_sent {
            self.next_due = self.next_due.min(last_sent + period);
        }
    }
}
