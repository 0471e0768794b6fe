//! The final states of one job's tasks.

use std::collections::BTreeSet;

use dunlin_protocol::api::TaskState;
use serde::{Deserialize, Serialize, Serializer};

/// A search for failures passes over any block of this many tasks that has none.
const BLOCK_TASKS: u32 = 256;
const FINAL_STATES: [TaskState; 4] =
    [TaskState::Succeeded, TaskState::Failed, TaskState::Cancelled, TaskState::Lost];

/// For each task, its final state and which of the job's entries has its result. Results themselves
/// stay in the journal, so a finished task costs four bytes of memory.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<Slot>")]
pub(super) struct ResultTable {
    /// One for each task, as far as the last task that has a final state.
    slots: Vec<Slot>,
    blocks_with_failures: BTreeSet<u32>,
}

/// The lowest three bits give the state, and the rest the entry. Each counts from 1, and 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Slot(pub u32);

impl ResultTable {
    /// The task's final state, and the index of the entry that has its result, if it has one.
    pub fn get(&self, ordinal: u32) -> Option<(TaskState, Option<usize>)> {
        self.slots.get(ordinal as usize)?.unpack()
    }

    pub fn close(&mut self, ordinal: u32, state: TaskState, entry: Option<usize>) {
        self.slots.resize(self.slots.len().max(ordinal as usize + 1), Slot::default());
        let slot = Slot::pack(state, entry);
        self.slots[ordinal as usize] = slot;
        if slot.is_failure() {
            self.blocks_with_failures.insert(ordinal / BLOCK_TASKS);
        }
    }

    pub fn reopen(&mut self, ordinal: u32) {
        self.slots[ordinal as usize] = Slot::default();
    }

    /// The ordinals of the tasks that have a final state.
    pub fn closed(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.slots).filter_map(|(ordinal, slot)| slot.unpack().map(|_| ordinal))
    }

    /// The ordinals of the tasks that failed or were lost, from `first` on.
    pub fn failures(&self, first: u32) -> impl Iterator<Item = u32> {
        let blocks = self.blocks_with_failures.range(first / BLOCK_TASKS..);
        blocks
            .flat_map(move |block| (block * BLOCK_TASKS).max(first)..(block + 1) * BLOCK_TASKS)
            .filter(|ordinal| self.slots.get(*ordinal as usize).is_some_and(|it| it.is_failure()))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}

impl From<Vec<Slot>> for ResultTable {
    fn from(slots: Vec<Slot>) -> Self {
        let blocks = (0..).zip(slots.chunks(BLOCK_TASKS as usize));
        let with_failures = blocks.filter(|(_, block)| block.iter().any(|it| it.is_failure()));
        Self { blocks_with_failures: with_failures.map(|(number, _)| number).collect(), slots }
    }
}

impl Serialize for ResultTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.slots.serialize(serializer)
    }
}

impl Slot {
    fn pack(state: TaskState, entry: Option<usize>) -> Self {
        let tag = FINAL_STATES.iter().position(|other| *other == state).expect("it is final");
        Self((entry.map_or(0, |entry| entry + 1) << 3 | (tag + 1)) as u32)
    }

    fn unpack(self) -> Option<(TaskState, Option<usize>)> {
        let state = FINAL_STATES.get((self.0 as usize & 7).checked_sub(1)?)?;
        Some((*state, (self.0 as usize >> 3).checked_sub(1)))
    }

    fn is_failure(self) -> bool {
        matches!(self.unpack(), Some((TaskState::Failed | TaskState::Lost, _)))
    }
}
