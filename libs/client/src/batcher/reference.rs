//! The caller's hold on a call's value.

use std::sync::Arc;

use dunlin_protocol::TaskId;

use super::call::{Call, Delivery, Part, Returned, Stage};
use super::lineage::Lineage;
use crate::collector::Failure;

/// The value of a call, which may not have run yet, or a value that was [put](super::Batcher::put).
/// The cluster keeps a long value until every reference to it has been dropped.
#[derive(Debug)]
pub struct Reference {
    call: Arc<Call>,
    lineage: Arc<Lineage>,
}

impl Reference {
    pub(super) fn new(call: Arc<Call>, lineage: Arc<Lineage>) -> Self {
        call.state().references += 1;
        Self { call, lineage }
    }

    /// The value as a part of another call's arguments, for the same batcher. That call runs once this
    /// one is over, and fails in the same way if this one does.
    pub fn part(&self) -> Part {
        Part::Result(Arc::clone(&self.call))
    }

    /// Waits for the call, and fetches its value if that is elsewhere.
    pub async fn value(&self) -> Result<Returned, Failure> {
        self.lineage.value(&self.call).await
    }

    /// The task that the call has become, while that is not over.
    pub(super) fn stored_as(&self) -> Option<TaskId> {
        let state = self.call.state();
        state.task.filter(|_| matches!(state.stage, Stage::Stored))
    }

    /// Waits until the call is stored, and has the cluster keep its value for as long as its job, so that
    /// other processes can read it. Returns `None` if the value is only here by now.
    pub async fn share(&self) -> Result<Option<TaskId>, Failure> {
        loop {
            let (changed, stored) =
                (self.call.changed.notified(), self.lineage.batch_stored.notified());
            {
                let mut state = self.call.state();
                if state.is_object && !state.is_unreleased && !state.is_shared {
                    return Ok(None);
                }
                (state.is_shared, state.is_unreleased) = (true, false);
                match (&state.stage, state.task) {
                    (Stage::Unsent, _) => {}
                    (Stage::Failed(failure), None) => return Err(failure.clone()),
                    (_, task) => return Ok(task),
                }
            }
            tokio::select! {
                () = changed => {}
                () = stored => {}
            }
        }
    }

    /// Has a long value left in the cluster until it is asked for.
    pub fn fetch_on_demand(&self) {
        self.call.state().delivery = Delivery::OnDemand;
    }

    /// Has a long value fetched before the call is reported, unless it has been reported already.
    pub fn fetch_eagerly(&self) {
        self.call.state().delivery = Delivery::Eager;
    }
}

impl Clone for Reference {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.call), Arc::clone(&self.lineage))
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        let mut state = self.call.state();
        state.references -= 1;
        self.lineage.keeper.review(&mut state);
    }
}
