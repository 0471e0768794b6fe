//! The agent's queue of output that is on its way to the blob store.
//!
//! Streams are served round-robin, so a task with little output never waits for another task's
//! backlog. A flow-control window limits the writes in flight to what the link has shown that it
//! can carry. Small pieces that had to wait are joined into one write.

mod buffer;
mod queue;

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::time::Instant;
use std::{fmt, io};

use dunlin_protocol::flow::FlowWindow;
use dunlin_protocol::limits::CHUNK_BYTES;
use dunlin_protocol::{RunId, Stream};
use tokio::task::JoinSet;

use self::buffer::SpillBuffer;
use self::queue::StreamQueue;
use crate::messages::{Finished, OutputChunk};

const WINDOW_BYTES: RangeInclusive<usize> = CHUNK_BYTES..=16 * CHUNK_BYTES;
/// A write takes at least this much of the window, since each costs a sync however small it is.
const WRITE_BYTES_MIN: usize = CHUNK_BYTES / 8;

type StoreFuture = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Writes output to the store, and holds back each run's result until its output is there.
pub(crate) struct Spool {
    store: Box<dyn Fn(OutputChunk) -> StoreFuture + Send>,
    buffer: SpillBuffer,
    queues: BTreeMap<StreamKey, StreamQueue>,
    last_served: StreamKey,
    /// The runs that are over but whose output is not all stored yet.
    held_back: Vec<Finished>,
    writes: JoinSet<CompletedWrite>,
    window: FlowWindow,
    /// How much of the window the writes in flight take.
    in_flight_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct StreamKey {
    run: RunId,
    stream: Stream,
}

#[derive(Debug)]
struct CompletedWrite {
    key: StreamKey,
    offset: u64,
    window_bytes: usize,
    began: Instant,
    outcome: Result<(), String>,
}

impl Spool {
    pub fn new<F: Future<Output = Result<(), String>> + Send + 'static>(
        store: impl Fn(OutputChunk) -> F + Send + 'static,
    ) -> io::Result<Self> {
        Ok(Self {
            store: Box::new(move |chunk| Box::pin(store(chunk))),
            buffer: SpillBuffer::new()?,
            queues: BTreeMap::new(),
            last_served: StreamKey::default(),
            held_back: Vec::new(),
            writes: JoinSet::new(),
            window: FlowWindow::new(*WINDOW_BYTES.start(), WINDOW_BYTES),
            in_flight_bytes: 0,
        })
    }

    pub fn is_full(&self) -> bool {
        self.buffer.is_full()
    }

    /// Queues a chunk. Each stream's chunks must be pushed in order.
    pub fn push(&mut self, chunk: OutputChunk) -> io::Result<()> {
        let key = StreamKey { run: chunk.run, stream: chunk.stream };
        let queue = self.queues.entry(key).or_insert_with(|| StreamQueue::starting_at(&chunk));
        queue.push(chunk.bytes, &mut self.buffer);
        self.start_writes()
    }

    /// Takes from `runs` those that have output in the spool. [`progress`](Self::progress) returns
    /// each of them once its output is stored.
    pub fn hold_back(&mut self, runs: &mut Vec<Finished>) {
        let has_output = |run: &mut Finished| self.queues.range(streams_of(run.id)).count() > 0;
        self.held_back.extend(runs.extract_if(.., has_output));
    }

    /// Drops the backlog of a run that is no longer wanted, except for one more chunk of each stream.
    pub fn truncate(&mut self, run: RunId) {
        for (_, queue) in self.queues.range_mut(streams_of(run)) {
            queue.truncate(&mut self.buffer);
        }
    }

    /// Returns a run that was held back, if all of its output is now stored. Otherwise it waits for
    /// a write to end, and returns `None`. This is safe to cancel.
    pub async fn progress(&mut self) -> io::Result<Option<Finished>> {
        if let Some(finished) = self.take_stored_run() {
            return Ok(Some(finished));
        }
        let Some(write) = self.writes.join_next().await else {
            return std::future::pending().await;
        };
        self.finish_write(write?);
        self.start_writes()?;
        Ok(None)
    }

    fn take_stored_run(&mut self) -> Option<Finished> {
        let is_stored = |finished: &Finished| {
            self.queues.range(streams_of(finished.id)).all(|(_, queue)| queue.is_drained())
        };
        let index = self.held_back.iter().position(is_stored)?;
        let mut finished = self.held_back.swap_remove(index);
        for (_, queue) in self.queues.extract_if(streams_of(finished.id), |_, _| true) {
            queue.correct(&mut finished.exit);
        }
        Some(finished)
    }

    /// Starts writes until the window is full or no stream is ready.
    fn start_writes(&mut self) -> io::Result<()> {
        while self.in_flight_bytes < self.window.bytes()
            && let Some(key) = self.next_ready_stream()
        {
            let queue = self.queues.get_mut(&key).expect("the queue was just found");
            let chunk = queue.start_write(&mut self.buffer)?;
            let offset = chunk.offset;
            let window_bytes = chunk.bytes.len().max(WRITE_BYTES_MIN);
            self.last_served = key;
            self.in_flight_bytes += window_bytes;
            let began = Instant::now();
            let storing = (self.store)(chunk);
            self.writes.spawn(async move {
                CompletedWrite { key, offset, window_bytes, began, outcome: storing.await }
            });
        }
        Ok(())
    }

    /// The first stream after the one last served that is ready to write, wrapping around.
    fn next_ready_stream(&self) -> Option<StreamKey> {
        let later = self.queues.range((Excluded(self.last_served), Unbounded));
        let earlier = self.queues.range(..=self.last_served);
        later.chain(earlier).find(|(_, queue)| queue.is_ready_to_write()).map(|(key, _)| *key)
    }

    fn finish_write(&mut self, write: CompletedWrite) {
        self.window.observe(write.began.elapsed(), self.in_flight_bytes);
        self.in_flight_bytes -= write.window_bytes;
        let queue = self.queues.get_mut(&write.key).expect("a queue outlasts its writes");
        queue.finish_write(write.offset, write.outcome, &mut self.buffer);
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spool").field("queues", &self.queues).finish_non_exhaustive()
    }
}

fn streams_of(run: RunId) -> RangeInclusive<StreamKey> {
    StreamKey { run, stream: Stream::Stdout }..=StreamKey { run, stream: Stream::Stderr }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use dunlin_protocol::{AttemptId, Ending, Exit, JobId, Output, TaskId};
    use tokio::sync::mpsc;

    use super::*;

    /// A spool whose store refuses standard error, and passes every other chunk to the receiver.
    fn spool() -> (Spool, mpsc::UnboundedReceiver<OutputChunk>) {
        let (sink, stored) = mpsc::unbounded_channel();
        let store = move |chunk: OutputChunk| {
            std::future::ready(match chunk.stream {
                Stream::Stderr => Err("full".to_owned()),
                _ => sink.send(chunk).map_err(|error| error.to_string()),
            })
        };
        (Spool::new(store).unwrap(), stored)
    }

    /// Acts as a run that writes `bytes` in pieces of `size`, and then succeeds.
    fn run(spool: &mut Spool, run: RunId, stream: Stream, bytes: &Bytes, size: usize) {
        let task = TaskId { job: JobId(1), ordinal: 0 };
        let attempt = AttemptId::default();
        for start in (0..bytes.len()).step_by(size) {
            let offset = start as u64;
            let bytes = bytes.slice(start..bytes.len().min(start + size));
            spool.push(OutputChunk { run, task, attempt, stream, offset, bytes }).unwrap();
        }
        let output = Output { length: bytes.len() as u64, ..Output::default() };
        let mut exit = Exit::without_running(Ending::Exited(0));
        match stream {
            Stream::Stderr => exit.stderr = output,
            _ => exit.stdout = output,
        }
        spool.hold_back(&mut vec![Finished {
            drafts: Vec::new(),
            id: run,
            exit,
            startup: Duration::ZERO,
        }]);
    }

    async fn next_finished(spool: &mut Spool) -> Finished {
        loop {
            if let Some(finished) = spool.progress().await.unwrap() {
                return finished;
            }
        }
    }

    fn numbers(count: u32) -> Bytes {
        (0..count).flat_map(u32::to_be_bytes).collect()
    }

    #[tokio::test]
    async fn a_backlog_is_stored_once_in_few_writes_and_holds_up_no_other_task() {
        let (mut spool, mut stored) = spool();
        let long = numbers(1 << 21);
        run(&mut spool, 1, Stream::Stdout, &long, 100);
        assert!(spool.is_full());
        run(&mut spool, 2, Stream::Stdout, &numbers(10), 100);
        assert_eq!(
            [next_finished(&mut spool).await.id, next_finished(&mut spool).await.id],
            [2, 1]
        );
        assert!(!spool.is_full());

        let chunks = std::iter::from_fn(|| stored.try_recv().ok()).filter(|chunk| chunk.run == 1);
        let chunks: Vec<_> = chunks.map(|chunk| chunk.bytes).collect();
        assert!(chunks.len() < 16 && chunks.concat() == long, "{} writes", chunks.len());
    }

    #[tokio::test]
    async fn a_task_whose_output_is_truncated_or_refused_is_no_success() {
        let (mut spool, mut stored) = spool();
        let long = numbers(1 << 21);
        run(&mut spool, 1, Stream::Stdout, &long, 500_000);
        spool.truncate(1);
        let Exit { ending, stdout, .. } = next_finished(&mut spool).await.exit;
        let sent = std::iter::from_fn(|| stored.try_recv().ok()).map(|chunk| chunk.bytes.len());
        assert_eq!((ending, stdout.length), (Ending::Stopped, sent.sum::<usize>() as u64));
        assert!(stdout.cut > stdout.length && stdout.length + stdout.cut == long.len() as u64);

        run(&mut spool, 2, Stream::Stderr, &long, 500_000);
        let Exit { ending, stderr, .. } = next_finished(&mut spool).await.exit;
        assert_eq!((ending, stderr.length), (Ending::Incomplete("full".into()), 0));
    }
}
