//! Keeping large transfers within what the link and the cluster's disks can do.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// How long a reply may take before its request is sent again. This does not count the time that
/// the request allows for its work, or any time in which the link is busy.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// The most that the timeout grows to for a large request, which is costly to repeat.
const REPLY_TIMEOUT_MAX: Duration = Duration::from_secs(24);
const WINDOW_INITIAL: usize = 2;
const WINDOW_MAX: usize = 32;
/// A reply that takes longer than this narrows the window, and any other widens it.
const SLOW_REPLY: Duration = Duration::from_secs(2);

/// Limits how many bulky replies are on their way at once. On a slow link, more of them would only
/// delay other replies, and NATS disconnects a client that falls too far behind.
#[derive(Debug)]
pub struct Window {
    slots: Semaphore,
    size: Mutex<usize>,
}

impl Window {
    pub fn new() -> Self {
        Self { slots: Semaphore::new(WINDOW_INITIAL), size: Mutex::new(WINDOW_INITIAL) }
    }

    /// Waits for a free slot. Dropping the slot frees it and leaves the window's size as it is.
    pub async fn acquire(&self) -> SemaphorePermit<'_> {
        self.slots.acquire().await.expect("the semaphore is never closed")
    }

    /// Frees the slot of a reply that came after `elapsed`, and resizes the window to suit.
    pub fn release(&self, slot: SemaphorePermit<'_>, elapsed: Duration) {
        let mut size = self.size.lock().expect("no holder panics");
        if elapsed > SLOW_REPLY && *size > 1 {
            *size -= 1;
            slot.forget();
        } else if elapsed <= SLOW_REPLY && *size < WINDOW_MAX {
            *size += 1;
            self.slots.add_permits(1);
        }
    }
}

/// How long to wait before a large request is sent again. It follows how long the last one took, so
/// that a cluster with slow disks is not given the same bytes to store several times.
#[derive(Debug)]
pub struct LargeRequestTimeout(Mutex<Duration>);

impl LargeRequestTimeout {
    pub fn new() -> Self {
        Self(Mutex::new(REPLY_TIMEOUT))
    }

    /// The timeout doubles for each earlier copy of the request whose reply is overdue.
    pub fn get(&self, overdue_copies: u32) -> Duration {
        let first = *self.0.lock().expect("no holder panics");
        first.saturating_mul(2_u32.saturating_pow(overdue_copies)).min(REPLY_TIMEOUT_MAX)
    }

    pub fn record_reply(&self, elapsed: Duration) {
        *self.0.lock().expect("no holder panics") = (elapsed * 2).max(REPLY_TIMEOUT);
    }
}
