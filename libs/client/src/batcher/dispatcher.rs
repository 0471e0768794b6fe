//! The batcher's task in the background, which decides when each batch is stored.

use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

use super::batches::Batches;
use super::cancellation::CancelScope;
use super::lineage::Command;
use super::outbox::Outbox;
use super::stored::StoredBatch;
use super::unsent::BATCH_CALLS_MAX;

/// How many batches may be in the course of being stored at once.
const STORING_MAX: usize = 32;
/// A batch that can still take calls is left to grow while this many are being stored.
const STORING_MAX_FOR_OPEN: usize = 2;

/// Runs until the `Batcher` is dropped.
pub(super) async fn run(mut inbox: mpsc::UnboundedReceiver<Command>, outbox: Outbox) {
    let lineage = &outbox.lineage;
    let retry_turn = Mutex::new(());
    let mut batches = Batches::default();
    let mut commands = Vec::new();
    let mut storing = FuturesUnordered::new();
    let mut following = JoinSet::new();
    let mut keeping = pin!(lineage.keeper.run(&lineage.client));
    loop {
        tokio::select! {
            _ = inbox.recv_many(&mut commands, BATCH_CALLS_MAX) => {}
            Some((number, cost_bytes, stored)) = storing.next() => {
                lineage.budget.refund(cost_bytes);
                match stored {
                    Some(stored) => _ = following.spawn(StoredBatch::follow(stored, outbox.clone()).map(move |()| number)),
                    None => batches.forget(number),
                }
            }
            Some(Ok(number)) = following.join_next() => batches.forget(number),
            () = &mut keeping => {}
        }

        let mut deferred = Vec::new();
        for command in commands.drain(..) {
            match command {
                Command::Call(call) => batches.add_call(call, &lineage.budget),
                Command::Calls(calls) => {
                    calls.into_iter().for_each(|call| batches.add_call(call, &lineage.budget));
                }
                Command::Resubmit(call) => batches.add_resubmission(call, &lineage.budget),
                Command::Cancel(cancellation) => match cancellation.scope {
                    CancelScope::All => batches.cancel(&cancellation),
                    // As in a process pool, calls that can be sent at once get their chance to start.
                    CancelScope::Unstarted => deferred.push(cancellation),
                },
                Command::Stop => {
                    let lineage = Arc::clone(lineage);
                    tokio::spawn(async move { lineage.keeper.flush(&lineage.client).await });
                    return;
                }
            }
        }

        while storing.len() < STORING_MAX
            && let Some(mut batch) = batches.take_ready(storing.len() < STORING_MAX_FOR_OPEN)
        {
            batch.drop_cancelled(&outbox);
            let (number, cost_bytes) = (batch.number(), batch.cost_bytes());
            storing.push(
                batch.store(&retry_turn, &outbox).map(move |stored| (number, cost_bytes, stored)),
            );
        }
        for cancellation in &deferred {
            batches.cancel(cancellation);
        }
    }
}
