//! Guarded starts. A guarded task may start only once the journal records that it may have started.

use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};

use super::allocator::{Allocated, Allocator};
use crate::task::OwnedTask;

/// The guarded tasks that wait to be cleared. Each holds its room, so it can start as soon as it is.
#[derive(Debug, Default)]
pub(crate) struct GuardedStarts {
    waiting: Vec<Allocated<OwnedTask>>,
}

impl GuardedStarts {
    pub fn add(&mut self, owned: OwnedTask, allocator: &mut Allocator) {
        self.waiting.push(allocator.allocate(owned));
    }

    /// Removes the chosen tasks, and frees their room.
    pub fn remove_where(
        &mut self,
        is_chosen: impl Fn(&OwnedTask) -> bool,
        allocator: &mut Allocator,
    ) -> Vec<OwnedTask> {
        let chosen = self.waiting.extract_if(.., |owned| is_chosen(owned));
        chosen.map(|owned| allocator.release(owned)).collect()
    }

    /// These claims ask the controller for clearance, in every heartbeat until it answers.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.waiting.iter().map(|owned| owned.claim(Progress::Asking, Duration::ZERO))
    }

    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.waiting.iter().map(|owned| &**owned)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
