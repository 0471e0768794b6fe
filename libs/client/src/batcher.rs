//! Many calls as few jobs. Each call is still a task of its own, with its own result.
//!
//! A call that comes alone is sent at once. Those that come while earlier ones are being stored
//! gather into one job, so nothing waits for a batch to fill.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::api::{Cancel, Submit, Submitted};
use dunlin_protocol::{Value, limits, wire};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::{Client, Error, Failure, Outcome};

/// A function up to this size travels with its calls. A larger one is uploaded, and fetched once by
/// each node. An upload is used for this long, which is far less than the cluster keeps it.
const INLINE_CODE_BYTES: usize = 4 << 10;
const UPLOAD_LIFE: Duration = Duration::from_hours(1);
/// Leaves room in a message for the rest of a submission.
const BATCH_BYTES: usize = wire::MESSAGE_BYTES * 3 / 4;
const BATCH_CALLS: usize = 16_384;
/// How many jobs are being stored at once: at most, and before further calls are left to gather.
const STORING_MAX: usize = 32;
const STORING_FREELY: usize = 2;

/// Chosen by the caller. Only calls with consecutive ids share a job.
pub type CallId = u64;

/// What calls have in common: a submission with all but their arguments.
#[derive(Debug)]
pub struct Target {
    submit: Submit,
    uploaded: Mutex<Option<(Instant, Value)>>,
}

#[derive(Debug)]
pub enum News {
    /// Every call is named in exactly one of these.
    Settled(Vec<(CallId, Outcome)>),
    /// Some calls cannot start, for this reason.
    Waiting(String),
}

/// Dropping it stops the news, but not the calls that have been stored.
#[derive(Debug)]
pub struct Batcher(mpsc::UnboundedSender<Order>);

#[derive(Debug)]
enum Order {
    Call(CallId, Arc<Target>, Bytes),
    Cancel(Range<CallId>),
}

struct Batch {
    first: CallId,
    target: Arc<Target>,
    arguments: Vec<Bytes>,
    bytes: usize,
    cancels: mpsc::UnboundedReceiver<Range<CallId>>,
}

impl Target {
    pub fn new(submit: Submit) -> Arc<Self> {
        Arc::new(Self { submit, uploaded: Mutex::default() })
    }

    /// Stores one job, with a call for each of `arguments`.
    pub async fn submit(&self, client: &Client, arguments: Vec<Bytes>) -> Result<Submitted, Error> {
        let values = stream::iter(arguments)
            .map(|bytes| self.place(client, bytes, limits::INLINE_VALUE_BYTES));
        let payloads = Some(values.buffered(4).try_collect().await?);
        let submit = Submit { code: self.code(client).await?, payloads, ..self.submit.clone() };
        client.submit(submit).await
    }

    async fn code(&self, client: &Client) -> Result<Option<Value>, Error> {
        let Some(Value::Inline(code)) = &self.submit.code else {
            return Ok(self.submit.code.clone());
        };
        let mut uploaded = self.uploaded.lock().await;
        if uploaded.as_ref().is_none_or(|(at, _)| at.elapsed() > UPLOAD_LIFE) {
            *uploaded =
                Some((Instant::now(), self.place(client, code.clone(), INLINE_CODE_BYTES).await?));
        }
        Ok(uploaded.as_ref().map(|(_, code)| code.clone()))
    }

    async fn place(
        &self,
        client: &Client,
        bytes: Bytes,
        inline_bytes: usize,
    ) -> Result<Value, Error> {
        if bytes.len() <= inline_bytes {
            return Ok(Value::Inline(bytes));
        }
        // A job with a key must be the same each time that it is sent.
        let repeatable = |key| wire::digest(&(key, inline_bytes, &bytes));
        let id = self.submit.key.as_ref().map_or_else(rand::random, repeatable);
        client.send_pieces(id, bytes, true).await.map(Value::Stored)
    }
}

impl Batcher {
    /// Must be called within a Tokio runtime, on which `tell` is then called.
    pub fn new(client: Client, tell: impl Fn(News) + Clone + Send + Sync + 'static) -> Self {
        let (orders, inbox) = mpsc::unbounded_channel();
        tokio::spawn(gather(client, inbox, tell));
        Self(orders)
    }

    pub fn call(&self, id: CallId, target: &Arc<Target>, arguments: Bytes) {
        let _ = self.0.send(Order::Call(id, Arc::clone(target), arguments));
    }

    /// Ends those of the calls that are not over.
    pub fn cancel(&self, calls: Range<CallId>) {
        let _ = self.0.send(Order::Cancel(calls));
    }
}

async fn gather(
    client: Client,
    mut inbox: mpsc::UnboundedReceiver<Order>,
    tell: impl Fn(News) + Clone + Send + Sync + 'static,
) {
    let (mut waiting, mut cancellers) = (VecDeque::<Batch>::new(), BTreeMap::new());
    let (mut storing, mut following) = (FuturesUnordered::new(), JoinSet::new());
    let mut orders = Vec::new();
    loop {
        tokio::select! {
            count = inbox.recv_many(&mut orders, BATCH_CALLS) => if count == 0 { return },
            Some((batch, count, job)) = storing.next() => drop(following.spawn(follow(batch, count, job, client.clone(), tell.clone()))),
            Some(Ok(first)) = following.join_next() => drop(cancellers.remove(&first)),
        }
        for order in orders.drain(..) {
            match order {
                Order::Call(id, target, arguments) => {
                    if !waiting.back().is_some_and(|batch| batch.takes(id, &target, &arguments)) {
                        let (canceller, cancels) = mpsc::unbounded_channel();
                        cancellers.insert(id, canceller);
                        waiting.push_back(Batch {
                            first: id,
                            target,
                            arguments: Vec::new(),
                            bytes: 0,
                            cancels,
                        });
                    }
                    let batch = waiting.back_mut().expect("there is one now");
                    batch.bytes += 8 + arguments.len();
                    batch.arguments.push(arguments);
                }
                Order::Cancel(calls) => {
                    let first = cancellers
                        .range(..=calls.start)
                        .next_back()
                        .map_or(calls.start, |(first, _)| *first);
                    cancellers
                        .range(first..calls.end.max(first))
                        .for_each(|(_, canceller)| drop(canceller.send(calls.clone())));
                }
            }
        }
        while storing.len() < if waiting.len() > 1 { STORING_MAX } else { STORING_FREELY }
            && let Some(mut batch) = waiting.pop_front()
        {
            let (client, arguments) = (&client, std::mem::take(&mut batch.arguments));
            storing.push(async move {
                let (count, job) =
                    (arguments.len() as u64, batch.target.submit(client, arguments).await);
                (batch, count, job)
            });
        }
    }
}

impl Batch {
    fn takes(&self, id: CallId, target: &Arc<Target>, arguments: &Bytes) -> bool {
        let has_room =
            self.bytes + arguments.len() < BATCH_BYTES && self.arguments.len() < BATCH_CALLS;
        has_room
            && id == self.first + self.arguments.len() as u64
            && Arc::ptr_eq(target, &self.target)
    }
}

/// Tells of each of a batch's calls as it is settled. Returns the first one's id.
async fn follow(
    Batch { first, mut cancels, .. }: Batch,
    count: u64,
    submitted: Result<Submitted, Error>,
    client: Client,
    tell: impl Fn(News),
) -> CallId {
    let mut is_open = vec![true; count as usize];
    let ending = async {
        let job = submitted?.job();
        let collecting = async {
            let (mut collector, mut has_told) = (client.collect(job), false);
            while let Some(mut outcomes) = collector.next().await? {
                for (index, _) in &mut outcomes {
                    is_open[*index as usize] = false;
                    *index += first;
                }
                tell(News::Settled(outcomes));
                if let Some(reason) = collector.obstacle().filter(|_| !has_told) {
                    has_told = true;
                    tell(News::Waiting(reason.to_owned()));
                }
            }
            Ok::<_, Error>(())
        };
        let cancelling = async {
            while let Some(calls) = cancels.recv().await {
                let tasks =
                    calls.start.saturating_sub(first)..calls.end.saturating_sub(first).min(count);
                let tasks: Vec<_> =
                    if tasks == (0..count) { vec![None] } else { tasks.map(Some).collect() };
                let client = &client;
                let cancel =
                    |task| async move { client.request(&Cancel { job, task }).await.map(drop) };
                stream::iter(tasks).map(Ok).try_for_each_concurrent(256, cancel).await?;
            }
            Ok(())
        };
        tokio::select! {
            ending = collecting => ending,
            ending = cancelling => ending,
        }
    };
    let failure = ending.await.map_or_else(Failure::from, |()| Failure::Cancelled);
    let rest: Vec<_> = (first..)
        .zip(is_open)
        .filter(|(_, is_open)| *is_open)
        .map(|(id, _)| (id, Err(failure.clone())))
        .collect();
    if !rest.is_empty() {
        tell(News::Settled(rest));
    }
    first
}
