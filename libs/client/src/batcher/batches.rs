//! Which batch each call is in.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::budget::MemoryBudget;
use super::calls::{CallId, CallLocation, Cancellation};
use super::stored::{CallJob, StoredBatch};
use super::target::Target;
use super::unsent::UnsentBatch;

/// Puts calls in batches, and can reach each batch until all of its calls are settled.
#[derive(Default)]
pub struct Batches {
    /// The batches that wait to be stored, oldest first. Only the newest takes more calls.
    unsent: VecDeque<UnsentBatch>,
    /// Every batch that has unsettled calls, by the id of its first call.
    live: BTreeMap<CallId, BatchHandle>,
}

struct BatchHandle {
    cancellations: mpsc::UnboundedSender<Cancellation>,
    /// `None` until the batch is stored.
    job: Option<CallJob>,
}

impl Batches {
    /// Adds the call to the newest batch, or else starts a batch for it. The call itself has been
    /// charged to `budget` already, but a new batch is also charged for its function.
    pub fn add_call(
        &mut self,
        id: CallId,
        target: Arc<Target>,
        arguments: Bytes,
        budget: &MemoryBudget,
    ) {
        if let Some(newest) = self.unsent.back_mut()
            && newest.can_take(id, &target, &arguments)
        {
            return newest.push(id, arguments);
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        self.live.insert(id, BatchHandle { cancellations: sender, job: None });
        let mut batch = UnsentBatch::new(id, target, receiver);
        budget.charge(batch.cost_bytes());
        batch.push(id, arguments);
        self.unsent.push_back(batch);
    }

    pub fn unsent_count(&self) -> usize {
        self.unsent.len()
    }

    pub fn take_oldest_unsent(&mut self) -> Option<UnsentBatch> {
        self.unsent.pop_front()
    }

    /// Returns false if no live batch begins with `first_id`.
    pub fn record_stored(&mut self, first_id: CallId, stored: &StoredBatch) -> bool {
        let Some(batch) = self.live.get_mut(&first_id) else { return false };
        batch.job = Some(stored.job().clone());
        true
    }

    /// To be called once all of a batch's calls are settled.
    pub fn forget(&mut self, first_id: CallId) {
        self.live.remove(&first_id);
    }

    /// Passes the cancellation to each batch that may hold one of its calls.
    pub fn cancel(&self, cancellation: &Cancellation) {
        let Range { start, end } = cancellation.calls;
        let first_id = self.live.range(..=start).next_back().map_or(start, |(id, _)| *id);
        for (_, batch) in self.live.range(first_id..end.max(first_id)) {
            // A batch that has just ended has nothing left to cancel.
            let _ = batch.cancellations.send(cancellation.clone());
        }
    }

    /// Returns `None` unless the call is stored, in a batch that is still live.
    pub fn locate(&self, id: CallId) -> Option<CallLocation> {
        let (_, batch) = self.live.range(..=id).next_back()?;
        batch.job.as_ref()?.locate(id)
    }
}
