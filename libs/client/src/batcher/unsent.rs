//! A batch of calls that is yet to be stored, and that waits while the cluster is full.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use dunlin_protocol::api::JobRef;
use dunlin_protocol::{Value, limits, wire};
use tokio::sync::{Mutex, MutexGuard, mpsc};
use tokio::time::{Instant, sleep};

use super::budget::MemoryBudget;
use super::calls::{CallEvent, CallId, Cancellation};
use super::stored::StoredBatch;
use super::target::{Target, UPLOAD_REUSE};
use crate::client::Client;
use crate::collector::Failure;
use crate::error::{Error, FULL_BACKOFF};

/// This leaves room in one message for the rest of the submission.
const BATCH_BYTES_MAX: usize = wire::MESSAGE_BYTES * 3 / 4;
pub const BATCH_CALLS_MAX: usize = 16_384;
/// Roughly what each call adds to a message besides its arguments.
const CALL_FRAMING_BYTES: usize = 8;

/// Calls to one target, with consecutive ids, that are few enough to be stored as one job.
pub struct UnsentBatch {
    first_id: CallId,
    target: Arc<Target>,
    /// The calls that have not been cancelled, in the order of their ids.
    calls: Vec<Call>,
    /// How much of a message the calls take.
    message_bytes: usize,
    /// What the calls and their function count for in the [`MemoryBudget`].
    cost_bytes: usize,
    cancellations: mpsc::UnboundedReceiver<Cancellation>,
    uploads: Uploads,
}

struct Call {
    id: CallId,
    arguments: Bytes,
}

/// What has been uploaded for a batch, so that trying again takes no more room in the cluster.
struct Uploads {
    began: Instant,
    /// The id of the function's upload. The ids of the calls' uploads follow it.
    code_id: u64,
    arguments: Vec<UploadedArguments>,
}

struct UploadedArguments {
    call: CallId,
    value: Value,
}

impl Uploads {
    fn new() -> Self {
        Self { began: Instant::now(), code_id: rand::random(), arguments: Vec::new() }
    }
}

impl UnsentBatch {
    pub fn new(
        first_id: CallId,
        target: Arc<Target>,
        cancellations: mpsc::UnboundedReceiver<Cancellation>,
    ) -> Self {
        Self {
            first_id,
            cost_bytes: target.code_bytes(),
            target,
            calls: Vec::new(),
            message_bytes: 0,
            cancellations,
            uploads: Uploads::new(),
        }
    }

    /// The id that the batch is known by. It stays the same if that call is cancelled.
    pub fn first_id(&self) -> CallId {
        self.first_id
    }

    pub fn cost_bytes(&self) -> usize {
        self.cost_bytes
    }

    pub fn can_take(&self, id: CallId, target: &Arc<Target>, arguments: &Bytes) -> bool {
        self.message_bytes + arguments.len() < BATCH_BYTES_MAX
            && self.calls.len() < BATCH_CALLS_MAX
            && id == self.first_id + self.calls.len() as u64
            && Arc::ptr_eq(target, &self.target)
    }

    pub fn push(&mut self, id: CallId, arguments: Bytes) {
        self.message_bytes += CALL_FRAMING_BYTES + arguments.len();
        self.cost_bytes += MemoryBudget::cost_of_call(&arguments);
        self.calls.push(Call { id, arguments });
    }

    /// Removes and settles the calls that have been cancelled so far.
    pub fn drop_cancelled(&mut self, emit: &impl Fn(CallEvent)) {
        while let Ok(cancellation) = self.cancellations.try_recv() {
            self.cancel(&cancellation, emit);
        }
    }

    /// Stores the calls as one job. Returns `None` if they have all been settled instead, because
    /// they were cancelled or could not be stored.
    ///
    /// Batches that find the cluster full queue for `retry_turn`, and only its holder keeps asking.
    pub async fn store(
        mut self,
        client: &Client,
        retry_turn: &Mutex<()>,
        emit: &impl Fn(CallEvent),
    ) -> Option<StoredBatch> {
        let mut turn = None;
        while !self.calls.is_empty() {
            match self.try_to_store(client).await {
                Ok(job) => {
                    return Some(StoredBatch::new(job, self.ids().collect(), self.cancellations));
                }
                Err(error) if !error.is_full() => {
                    emit(CallEvent::failed(self.ids(), error.into()));
                    return None;
                }
                Err(_) if turn.is_some() => sleep(FULL_BACKOFF).await,
                Err(full) => {
                    emit(CallEvent::Waiting(full.to_string()));
                    turn = self.wait_for_turn(retry_turn, emit).await;
                }
            }
            self.drop_cancelled(emit);
        }
        None
    }

    /// Returns `None` if all of the calls are cancelled before the turn comes.
    async fn wait_for_turn<'a>(
        &mut self,
        retry_turn: &'a Mutex<()>,
        emit: &impl Fn(CallEvent),
    ) -> Option<MutexGuard<'a, ()>> {
        let mut queuing = pin!(retry_turn.lock());
        while !self.calls.is_empty() {
            tokio::select! {
                turn = &mut queuing => return Some(turn),
                Some(cancellation) = self.cancellations.recv() => self.cancel(&cancellation, emit),
            }
        }
        None
    }

    async fn try_to_store(&mut self, client: &Client) -> Result<JobRef, Error> {
        if self.uploads.began.elapsed() > UPLOAD_REUSE {
            self.uploads = Uploads::new();
        }
        let Uploads { code_id, arguments: uploaded, .. } = &mut self.uploads;
        let mut payloads = Vec::with_capacity(self.calls.len());
        for Call { id, arguments } in &self.calls {
            if arguments.len() <= limits::INLINE_VALUE_BYTES {
                payloads.push(Value::Inline(arguments.clone()));
            } else if let Some(earlier) = uploaded.iter().find(|upload| upload.call == *id) {
                payloads.push(earlier.value.clone());
            } else {
                let upload_id = code_id.wrapping_add(1 + id - self.first_id);
                let value =
                    self.target.prepare_arguments(client, arguments.clone(), upload_id).await?;
                uploaded.push(UploadedArguments { call: *id, value: value.clone() });
                payloads.push(value);
            }
        }
        Ok(self.target.submit_prepared(client, payloads, *code_id).await?.job())
    }

    /// None of these calls has started, so the cancellation's scope makes no difference.
    fn cancel(&mut self, cancellation: &Cancellation, emit: &impl Fn(CallEvent)) {
        let positions = cancellation.positions_in(&self.calls, |call| call.id);
        let cancelled = self.calls.drain(positions).map(|call| call.id);
        emit(CallEvent::failed(cancelled, Failure::Cancelled));
    }

    fn ids(&self) -> impl Iterator<Item = CallId> {
        self.calls.iter().map(|call| call.id)
    }
}
