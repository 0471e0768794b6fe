//! How calls are named, cancelled and reported on.

use std::ops::Range;

use dunlin_protocol::api::JobRef;

use crate::collector::{Failure, Outcome};

/// The caller chooses each call's id. Only calls with consecutive ids can share a job.
pub type CallId = u64;

/// What a batcher reports to its caller.
#[derive(Debug)]
pub enum CallEvent {
    /// These calls are over. Every call is named in exactly one such event. A call that failed before
    /// it was stored is never sent afterwards.
    Settled(Vec<(CallId, Outcome)>),
    /// Some calls cannot start, for this reason.
    Waiting(String),
}

impl CallEvent {
    /// Says that all of these calls have ended in the same failure.
    pub(super) fn failed(ids: impl IntoIterator<Item = CallId>, failure: Failure) -> Self {
        Self::Settled(ids.into_iter().map(|id| (id, Err(failure.clone()))).collect())
    }
}

#[derive(Clone, Debug)]
pub struct Cancellation {
    pub calls: Range<CallId>,
    pub scope: CancelScope,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelScope {
    /// Even the calls that are running are ended.
    All,
    /// The calls that have started are left to finish.
    Unstarted,
}

impl Cancellation {
    /// Where the cancelled calls lie in `calls`, which must be in the order of their ids.
    pub fn positions_in<T>(&self, calls: &[T], id_of: impl Fn(&T) -> CallId) -> Range<usize> {
        let position = |id| calls.partition_point(|call| id_of(call) < id);
        position(self.calls.start)..position(self.calls.end)
    }
}

/// The task that a stored call has become.
#[derive(Clone, Copy, Debug)]
pub struct CallLocation {
    pub job: JobRef,
    pub task: u64,
}
