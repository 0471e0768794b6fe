//! Fetching the inputs of tasks that are still queued.

use std::collections::BTreeSet;

use dunlin_protocol::ObjectId;

use super::inventory::Inventory;
use crate::interface::Effect;
use crate::task::OwnedTask;

/// How far into the queue it looks.
const TASKS_AHEAD: usize = 64;
/// No further fetch begins while this much is on its way, so the next task's inputs come first.
const BYTES_AHEAD: u64 = 64 << 20;

/// Asks for each missing object once, in the order of the queue and as far as there is room.
#[derive(Debug, Default)]
pub(crate) struct Prefetcher {
    /// Whether a task that needs objects may be in the queue.
    is_needed: bool,
    asked_for: BTreeSet<ObjectId>,
}

impl Prefetcher {
    pub fn expect_objects(&mut self) {
        self.is_needed = true;
    }

    pub fn on_gained(&mut self, object: ObjectId) {
        self.asked_for.remove(&object);
    }

    /// `waiting` are the queued tasks that are to start on this node.
    pub fn advance<'a>(
        &mut self,
        waiting: impl Iterator<Item = &'a OwnedTask>,
        is_queue_empty: bool,
        inventory: &Inventory,
        effects: &mut Vec<Effect>,
    ) {
        if !self.is_needed {
            return;
        }
        if is_queue_empty {
            *self = Self::default();
            return;
        }
        let room = inventory.room().unwrap_or(0);
        let mut missing = BTreeSet::new();
        let mut bytes = 0;
        for object in waiting.take(TASKS_AHEAD).flat_map(|owned| owned.task.objects()) {
            if inventory.contains(object) || !missing.insert(object) {
                continue;
            }
            if bytes >= BYTES_AHEAD || bytes + object.length() > room {
                break;
            }
            bytes += object.length();
            if self.asked_for.insert(object) {
                effects.push(Effect::FetchObject(object));
            }
        }
        self.asked_for.retain(|object| missing.contains(object));
    }
}
