//! A batch of calls that is yet to be stored, and that waits while the cluster is full.

use std::collections::BTreeSet;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use dunlin_protocol::api::{Data, JobRef, Submit, Submitted};
use dunlin_protocol::{ObjectId, TaskId, wire};
use tokio::sync::{Mutex, MutexGuard, mpsc};
use tokio::time::sleep;

use super::arguments::Encoder;
use super::budget::MemoryBudget;
use super::call::{Call, CallId, Recipe, Stage};
use super::cancellation::Cancellation;
use super::outbox::Outbox;
use super::stored::StoredBatch;
use super::target::Target;
use crate::collector::{Ended, Failure};
use crate::error::{Error, FULL_BACKOFF};

/// This leaves room in one message for the rest of the submission.
const BATCH_BYTES_MAX: usize = wire::MESSAGE_BYTES * 3 / 4;
pub const BATCH_CALLS_MAX: usize = 16_384;
/// A job starts only once all of its objects have been sent, so it is not given many more than this.
const BATCH_OBJECT_BYTES: u64 = 16 << 20;
/// Roughly what each call adds to a message besides its arguments.
const CALL_FRAMING_BYTES: usize = 8;

/// Calls to one target that are few enough to be stored as one job.
pub(super) struct UnsentBatch {
    number: u64,
    target: Arc<Target>,
    /// The calls that have not been cancelled, in the order of their ids.
    calls: Vec<Arc<Call>>,
    /// The calls in other batches whose values these take, and that may be unsent.
    awaited: Vec<Arc<Call>>,
    /// How much of a message the calls take.
    message_bytes: usize,
    /// The objects among their arguments, and the size of those.
    objects: BTreeSet<ObjectId>,
    object_bytes: u64,
    /// What the calls and their function count for in the [`MemoryBudget`].
    cost_bytes: usize,
    cancellations: mpsc::UnboundedReceiver<Cancellation>,
}

impl UnsentBatch {
    pub fn new(
        number: u64,
        target: Arc<Target>,
        cancellations: mpsc::UnboundedReceiver<Cancellation>,
    ) -> Self {
        Self {
            number,
            cost_bytes: target.code_bytes(),
            target,
            calls: Vec::new(),
            awaited: Vec::new(),
            message_bytes: 0,
            objects: BTreeSet::new(),
            object_bytes: 0,
            cancellations,
        }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn cost_bytes(&self) -> usize {
        self.cost_bytes
    }

    pub fn is_for(&self, target: &Arc<Target>) -> bool {
        Arc::ptr_eq(target, &self.target)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.is_for(&other.target)
    }

    pub fn can_take(&self, id: CallId, recipe: &Recipe) -> bool {
        self.message_bytes + recipe.arguments.bytes() < BATCH_BYTES_MAX
            && self.calls.len() < BATCH_CALLS_MAX
            && self.calls.last().is_none_or(|last| last.id < id)
            && (self.object_bytes < BATCH_OBJECT_BYTES || self.repeats_objects(recipe))
    }

    pub fn push(&mut self, call: Arc<Call>, recipe: &Recipe) {
        self.message_bytes += CALL_FRAMING_BYTES + recipe.arguments.bytes();
        self.cost_bytes += MemoryBudget::cost_of_call(&recipe.arguments);
        for object in recipe.arguments.objects() {
            self.object_bytes += if self.objects.insert(object) { object.length() } else { 0 };
        }
        let is_elsewhere = |producer: &&Arc<Call>| producer.state().batch != self.number;
        self.awaited.extend(recipe.producers().filter(is_elsewhere).cloned());
        self.calls.push(call);
    }

    /// Whether each call that these take a value from has a task that they can name.
    pub fn is_ready(&mut self) -> bool {
        while self.awaited.pop_if(|producer| !producer.is_unsent()).is_some() {}
        self.awaited.is_empty()
    }

    /// Removes and settles the calls that have been cancelled so far.
    pub fn drop_cancelled(&mut self, outbox: &Outbox) {
        while let Ok(cancellation) = self.cancellations.try_recv() {
            self.cancel(&cancellation, outbox);
        }
    }

    /// Stores the calls as one job. Returns `None` if they have all been settled instead, because
    /// they were cancelled, could not be stored or have returned already.
    ///
    /// Batches that find the cluster full queue for `retry_turn`, and only its holder keeps asking.
    pub async fn store(mut self, retry_turn: &Mutex<()>, outbox: &Outbox) -> Option<StoredBatch> {
        let mut turn = None;
        while !self.calls.is_empty() {
            match self.try_to_store(outbox).await {
                Ok(None) => {}
                Ok(Some(job)) => {
                    for (ordinal, call) in (0..).zip(&self.calls) {
                        let mut state = call.state();
                        state.task = Some(TaskId { job: job.0, ordinal });
                        state.stage = Stage::Stored;
                    }
                    outbox.lineage.batch_stored.notify_waiters();
                    return Some(StoredBatch::new(
                        job,
                        self.target.kind(),
                        self.calls,
                        self.cancellations,
                    ));
                }
                Err(error) if !error.is_full() => {
                    outbox.fail(self.calls, &error.into());
                    return None;
                }
                Err(_) if turn.is_some() => sleep(FULL_BACKOFF).await,
                Err(full) => {
                    outbox.waiting(full.to_string());
                    turn = self.wait_for_turn(retry_turn, outbox).await;
                }
            }
            self.drop_cancelled(outbox);
        }
        None
    }

    /// Returns `None` if all of the calls are cancelled before the turn comes.
    async fn wait_for_turn<'a>(
        &mut self,
        retry_turn: &'a Mutex<()>,
        outbox: &Outbox,
    ) -> Option<MutexGuard<'a, ()>> {
        let mut queuing = pin!(retry_turn.lock());
        while !self.calls.is_empty() {
            tokio::select! {
                turn = &mut queuing => return Some(turn),
                Some(cancellation) = self.cancellations.recv() => self.cancel(&cancellation, outbox),
            }
        }
        None
    }

    /// First settles each call whose arguments cannot be had. Returns `None` if no call is left.
    async fn try_to_store(&mut self, outbox: &Outbox) -> Result<Option<JobRef>, Error> {
        let client = &outbox.lineage.client;
        let mut encoder = Encoder::new(client.objects());
        let mut payloads = Vec::with_capacity(self.calls.len());
        for call in mem::take(&mut self.calls) {
            let encoded = {
                let state = call.state();
                let recipe = state.recipe.as_ref().expect("an unsent call has its recipe");
                encoder.encode(&recipe.arguments, &self.calls)
            };
            match encoded {
                Ok(payload) => {
                    payloads.push(payload);
                    self.calls.push(call);
                }
                Err(failure) => outbox.fail([call], &failure),
            }
        }
        if payloads.is_empty() {
            return Ok(None);
        }
        let epoch = outbox.lineage.epoch.get().filter(|_| payloads.len() == 1);
        let submit = self.target.submission(payloads, client.objects(), &mut encoder.shared)?;
        let submitting = client.submit(Submit { transient: true, epoch, ..submit });
        let submitted =
            client.objects().offer_then(encoder.single, encoder.shared, submitting).await?;
        match submitted {
            Submitted::Returned { job, value: Data(value) } => {
                outbox.lineage.epoch.confirm(epoch);
                let call = self.calls.pop().expect("the job has one call");
                call.state().task = Some(TaskId { job: job.0, ordinal: 0 });
                outbox.settle([(call, Ended::With(Ok(value)))]);
                return Ok(None);
            }
            Submitted::Stored { epoch, .. } => outbox.lineage.epoch.confirm(epoch),
            Submitted::Awaited(_) => {}
        }
        Ok(Some(submitted.job()))
    }

    fn repeats_objects(&self, recipe: &Recipe) -> bool {
        recipe.arguments.objects().all(|object| self.objects.contains(&object))
    }

    /// None of these calls has started, so the cancellation's scope makes no difference.
    fn cancel(&mut self, cancellation: &Cancellation, outbox: &Outbox) {
        let positions = cancellation.positions_in(&self.calls, |call| call.id);
        outbox.fail(self.calls.drain(positions), &Failure::Cancelled);
    }
}
