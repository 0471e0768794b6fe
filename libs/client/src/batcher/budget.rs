//! Bounding the memory of calls that are not yet stored.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use tokio::sync::Notify;

const BUDGET_BYTES: usize = 64 << 20;
/// Roughly the memory that a call takes besides its arguments, here and with its caller.
const CALL_OVERHEAD_BYTES: usize = 256;

/// Counts the memory of the calls that are not yet stored. It never refuses a charge: callers keep
/// within the budget by waiting for room.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    used_bytes: AtomicUsize,
    refunded: Notify,
}

impl MemoryBudget {
    pub fn cost_of_call(arguments: &Bytes) -> usize {
        CALL_OVERHEAD_BYTES + arguments.len()
    }

    pub fn charge(&self, bytes: usize) {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn refund(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.refunded.notify_waiters();
    }

    pub fn has_room(&self) -> bool {
        self.used_bytes.load(Ordering::Relaxed) < BUDGET_BYTES
    }

    pub async fn wait_for_room(&self) {
        loop {
            // Listening starts before the check, so that a refund just after it is not missed.
            let refunded = self.refunded.notified();
            if self.has_room() {
                return;
            }
            refunded.await;
        }
    }
}
