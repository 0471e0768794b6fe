//! Bounding the memory of calls that are not yet stored, and the disk space of those that are not over.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use dunlin_protocol::ObjectId;
use tokio::sync::Notify;

use super::call::Arguments;
use crate::objects::Objects;

const BUDGET_BYTES: usize = 64 << 20;
/// Roughly the memory that a call takes besides its arguments, here and with its caller.
const CALL_OVERHEAD_BYTES: usize = 256;

/// It never refuses a charge: callers keep within the budget by waiting for room.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    used_bytes: AtomicUsize,
    objects: Mutex<ObjectCharges>,
    are_objects_over: AtomicBool,
    refunded: Notify,
}

/// The objects among the arguments of the calls that are not over.
#[derive(Debug, Default)]
struct ObjectCharges {
    /// How many of those calls take each.
    takers: HashMap<ObjectId, usize>,
    bytes: u64,
    /// A quarter of the room that the disk had when the first was charged.
    limit: Option<u64>,
}

impl MemoryBudget {
    pub fn cost_of_call(arguments: &Arguments) -> usize {
        CALL_OVERHEAD_BYTES + arguments.bytes()
    }

    pub fn charge(&self, bytes: usize) {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn refund(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.refunded.notify_waiters();
    }

    pub fn charge_objects(&self, charged: impl Iterator<Item = ObjectId>, objects: &Objects) {
        for object in charged {
            let ObjectCharges { takers, bytes, limit } =
                &mut *self.objects.lock().expect("no holder panics");
            *takers.entry(object).or_insert_with(|| {
                *bytes += object.length();
                0
            }) += 1;
            let free = || objects.local().and_then(|local| local.free_bytes()).unwrap_or(0);
            // One object may be of any size, and be passed to any number of calls.
            let is_over = *bytes > *limit.get_or_insert_with(|| free() / 4) && takers.len() > 1;
            self.are_objects_over.store(is_over, Ordering::Relaxed);
        }
    }

    pub fn refund_objects(&self, refunded: impl Iterator<Item = ObjectId>) {
        for object in refunded {
            let ObjectCharges { takers, bytes, limit } =
                &mut *self.objects.lock().expect("no holder panics");
            let count = takers.get_mut(&object).expect("it was charged");
            *count -= 1;
            if *count == 0 {
                takers.remove(&object);
                *bytes -= object.length();
                self.are_objects_over
                    .store(Some(*bytes) > *limit && takers.len() > 1, Ordering::Relaxed);
                self.refunded.notify_waiters();
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.used_bytes.load(Ordering::Relaxed) < BUDGET_BYTES
            && !self.are_objects_over.load(Ordering::Relaxed)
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
