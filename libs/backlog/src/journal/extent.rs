//! How full the journal is.

use dunlin_protocol::{Position, wire};

/// What the journal holds just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Everything before this position has been trimmed.
    pub first: Position,
    pub bytes: u64,
    pub budget: u64,
}

impl Extent {
    pub const EMPTY: Self = Self { first: 1, bytes: 0, budget: u64::MAX };

    /// How large an entry may grow. There must always be room to relocate one to the journal's end.
    pub(super) fn entry_bytes_max(&self) -> usize {
        (self.budget / 32).min(wire::MESSAGE_BYTES as u64) as usize
    }

    /// How much memory the live jobs may take, so that there is room for a checkpoint of them.
    pub(super) fn live_bytes_max(&self) -> u64 {
        self.budget / 16
    }

    /// No new job is taken, since the room that is left is needed for results.
    pub(super) fn is_crowded(&self) -> bool {
        self.bytes > self.budget / 4 * 3
    }

    /// No task is dealt, since the room that is left is needed for the results of running tasks, for
    /// cancels and for a checkpoint.
    pub(super) fn is_full(&self) -> bool {
        self.bytes > self.budget / 8 * 7
    }
}
