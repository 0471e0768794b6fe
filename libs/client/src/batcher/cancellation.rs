//! Which calls are to be cancelled.

use std::ops::Range;

use super::call::CallId;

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
