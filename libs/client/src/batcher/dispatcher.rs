//! The batcher's task in the background, which decides when each batch is stored.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

use super::batches::Batches;
use super::budget::MemoryBudget;
use super::calls::{CallEvent, CallId, CallLocation, CancelScope, Cancellation};
use super::stored::StoredBatch;
use super::target::Target;
use super::unsent::BATCH_CALLS_MAX;
use crate::client::Client;

/// How many batches may be in the course of being stored at once.
const STORING_MAX: usize = 32;
/// The newest batch can still take calls, so it is left to grow while this many are being stored.
const STORING_MAX_FOR_NEWEST: usize = 2;

/// What a `Batcher` asks of its dispatcher.
#[derive(Debug)]
pub enum Command {
    Call {
        id: CallId,
        target: Arc<Target>,
        arguments: Bytes,
    },
    Cancel(Cancellation),
    /// Asks which task a call has become. The reply is `None` unless the call is stored.
    Locate {
        id: CallId,
        reply_to: oneshot::Sender<Option<CallLocation>>,
    },
}

/// How the storing of one batch ended.
struct StoreOutcome {
    first_id: CallId,
    cost_bytes: usize,
    /// `None` if all of the batch's calls have failed or been cancelled.
    stored: Option<StoredBatch>,
}

/// Runs until the `Batcher` is dropped.
pub async fn run(
    client: Client,
    mut inbox: mpsc::UnboundedReceiver<Command>,
    budget: Arc<MemoryBudget>,
    emit: impl Fn(CallEvent) + Clone + Send + Sync + 'static,
) {
    let retry_turn = Mutex::new(());
    let mut batches = Batches::default();
    let mut commands = Vec::new();
    let mut storing = FuturesUnordered::new();
    let mut following = JoinSet::new();
    loop {
        tokio::select! {
            count = inbox.recv_many(&mut commands, BATCH_CALLS_MAX) => if count == 0 { return },
            Some(StoreOutcome { first_id, cost_bytes, stored }) = storing.next() => {
                budget.refund(cost_bytes);
                match stored {
                    Some(stored) if batches.record_stored(first_id, &stored) => {
                        let settled = stored.follow(client.clone(), emit.clone());
                        following.spawn(settled.map(move |()| first_id));
                    }
                    _ => batches.forget(first_id),
                }
            }
            Some(Ok(first_id)) = following.join_next() => batches.forget(first_id),
        }

        let mut deferred = Vec::new();
        for command in commands.drain(..) {
            match command {
                Command::Call { id, target, arguments } => {
                    batches.add_call(id, target, arguments, &budget);
                }
                Command::Cancel(cancellation) => match cancellation.scope {
                    CancelScope::All => batches.cancel(&cancellation),
                    // As in a process pool, calls that can be sent at once get their chance to start.
                    CancelScope::Unstarted => deferred.push(cancellation),
                },
                Command::Locate { id, reply_to } => _ = reply_to.send(batches.locate(id)),
            }
        }

        while storing.len() < storing_limit(&batches)
            && let Some(mut batch) = batches.take_oldest_unsent()
        {
            batch.drop_cancelled(&emit);
            let first_id = batch.first_id();
            let cost_bytes = batch.cost_bytes();
            let stored = batch.store(&client, &retry_turn, &emit);
            storing.push(stored.map(move |stored| StoreOutcome { first_id, cost_bytes, stored }));
        }
        for cancellation in &deferred {
            batches.cancel(cancellation);
        }
    }
}

fn storing_limit(batches: &Batches) -> usize {
    if batches.unsent_count() > 1 { STORING_MAX } else { STORING_MAX_FOR_NEWEST }
}
