//! Output on its way to the store.
//!
//! Streams take turns, so a task with little output never waits for another's backlog. Only as much
//! is sent as the link has shown that it can carry, and pieces that have waited go together.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::time::Instant;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use dunlin_protocol::flow::FlowWindow;
use dunlin_protocol::limits::CHUNK_BYTES;
use dunlin_protocol::{Artifact, AttemptId, Ending, Output, RunId, Stream, TaskId};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::Finished;
use crate::overflow::{Overflow, Piece};

const WINDOW_BYTES: RangeInclusive<usize> = CHUNK_BYTES..=16 * CHUNK_BYTES;
/// A write takes at least this much of the window, since each costs a sync however small it is.
const WRITE_BYTES_MIN: usize = CHUNK_BYTES / 8;

/// Part of what one attempt wrote to one stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputChunk {
    pub run: RunId,
    pub task: TaskId,
    pub attempt: AttemptId,
    pub stream: Stream,
    pub offset: u64,
    pub bytes: Bytes,
}

type Key = (RunId, Stream);
type Storing = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

pub(crate) struct Spool {
    store: Box<dyn Fn(OutputChunk) -> Storing + Send>,
    overflow: Overflow,
    queues: BTreeMap<Key, Queue>,
    /// The stream that was last served.
    turn: Key,
    /// Tasks that are over, until their output is stored.
    finished: Vec<Finished>,
    writes: JoinSet<(Write, Result<(), String>)>,
    window: FlowWindow,
    /// How much of the window those writes take.
    in_flight: usize,
}

/// What one stream has waiting.
#[derive(Debug)]
struct Queue {
    /// The next chunk to be sent, without its bytes.
    next: OutputChunk,
    pieces: VecDeque<Piece>,
    waiting_bytes: usize,
    writes: usize,
    /// Nothing at or past this offset is stored.
    end: u64,
    /// Why the store would not have it.
    refusal: Option<String>,
}

#[derive(Debug)]
struct Write {
    key: Key,
    offset: u64,
    window_bytes: usize,
    began: Instant,
}

impl Spool {
    pub fn new<F: Future<Output = Result<(), String>> + Send + 'static>(
        store: impl Fn(OutputChunk) -> F + Send + 'static,
    ) -> io::Result<Self> {
        Ok(Self {
            store: Box::new(move |chunk| Box::pin(store(chunk))),
            overflow: Overflow::new()?,
            queues: BTreeMap::new(),
            turn: Key::default(),
            finished: Vec::new(),
            writes: JoinSet::new(),
            window: FlowWindow::new(*WINDOW_BYTES.start(), WINDOW_BYTES),
            in_flight: 0,
        })
    }

    pub fn is_full(&self) -> bool {
        self.overflow.is_full()
    }

    /// A stream's chunks must come in order.
    pub fn push(&mut self, chunk: OutputChunk) -> io::Result<()> {
        let queue = self.queues.entry((chunk.run, chunk.stream)).or_insert_with(|| Queue {
            next: OutputChunk { bytes: Bytes::new(), ..chunk },
            pieces: VecDeque::new(),
            waiting_bytes: 0,
            writes: 0,
            end: u64::MAX,
            refusal: None,
        });
        queue.waiting_bytes += chunk.bytes.len();
        queue.pieces.push_back(self.overflow.put(chunk.bytes));
        queue.drop_past_end(&mut self.overflow);
        self.send()
    }

    /// Takes out the tasks that have output here, whose ends are news only once that is stored.
    pub fn hold_back(&mut self, all: &mut Vec<Finished>) {
        let has_output = |ended: &mut Finished| self.queues.range(streams_of(ended.id)).count() > 0;
        self.finished.extend(all.extract_if(.., has_output));
    }

    /// Gives up the backlog of a task that is no longer wanted. One more chunk of each stream is kept.
    pub fn curtail(&mut self, run: RunId) {
        for (_, queue) in self.queues.range_mut(streams_of(run)) {
            queue.end = queue.end.min(queue.next.offset + CHUNK_BYTES as u64);
            queue.drop_past_end(&mut self.overflow);
        }
    }

    /// A task whose output is all stored, or `None` when a write has ended. Safe to cancel.
    pub async fn progress(&mut self) -> io::Result<Option<Finished>> {
        let is_stored = |finished: &Finished| {
            let mut queues = self.queues.range(streams_of(finished.id));
            queues.all(|(_, queue)| queue.pieces.is_empty() && queue.writes == 0)
        };
        if let Some(place) = self.finished.iter().position(is_stored) {
            let mut finished = self.finished.swap_remove(place);
            for (_, queue) in self.queues.extract_if(streams_of(finished.id), |_, _| true) {
                queue.correct(&mut finished);
            }
            return Ok(Some(finished));
        }
        let Some(ended) = self.writes.join_next().await else {
            return std::future::pending().await;
        };
        let (write, outcome) = ended?;
        self.window.observe(write.began.elapsed(), self.in_flight);
        self.in_flight -= write.window_bytes;
        let queue = self.queues.get_mut(&write.key).expect("a queue outlasts its writes");
        queue.writes -= 1;
        if let Err(refusal) = outcome {
            (queue.end, queue.refusal) = (queue.end.min(write.offset), Some(refusal));
            queue.drop_past_end(&mut self.overflow);
        }
        self.send().map(|()| None)
    }

    fn send(&mut self) -> io::Result<()> {
        while self.in_flight < self.window.bytes() {
            let later = self.queues.range(self.turn..).filter(|(key, _)| **key != self.turn);
            let mut queues = later.chain(self.queues.range(..=self.turn));
            let Some((&key, _)) = queues.find(|(_, queue)| queue.is_due()) else { break };
            let queue = self.queues.get_mut(&key).expect("it was just found");
            let chunk = queue.next_chunk(&mut self.overflow)?;
            let window_bytes = chunk.bytes.len().max(WRITE_BYTES_MIN);
            let write = Write { key, offset: chunk.offset, window_bytes, began: Instant::now() };
            (self.turn, self.in_flight) = (key, self.in_flight + window_bytes);
            let storing = (self.store)(chunk);
            self.writes.spawn(async { (write, storing.await) });
        }
        Ok(())
    }
}

impl Queue {
    /// While one write is under way, small pieces gather for the next.
    fn is_due(&self) -> bool {
        !self.pieces.is_empty() && (self.writes == 0 || self.waiting_bytes >= CHUNK_BYTES)
    }

    fn next_chunk(&mut self, overflow: &mut Overflow) -> io::Result<OutputChunk> {
        let first = self.pieces.pop_front().expect("it is due");
        let mut bytes = overflow.take(first)?;
        while let Some(piece) =
            self.pieces.pop_front_if(|next| bytes.len() + next.len() <= CHUNK_BYTES)
        {
            let mut joined = BytesMut::from(bytes);
            joined.extend_from_slice(&overflow.take(piece)?);
            bytes = joined.freeze();
        }
        let offset = self.next.offset;
        self.next.offset += bytes.len() as u64;
        self.waiting_bytes -= bytes.len();
        self.writes += 1;
        Ok(OutputChunk { offset, bytes, ..self.next })
    }

    /// Drops whole pieces, and moves the end back to where they began.
    fn drop_past_end(&mut self, overflow: &mut Overflow) {
        while self.next.offset + self.waiting_bytes as u64 > self.end
            && let Some(piece) = self.pieces.pop_back()
        {
            self.waiting_bytes -= piece.len();
            self.end = self.end.min(self.next.offset + self.waiting_bytes as u64);
            overflow.discard(piece);
        }
    }

    /// Makes a result say no more than was stored. A task that lost some of its output is no success.
    fn correct(self, Finished { exit, .. }: &mut Finished) {
        let output = match self.next.stream {
            Stream::Stdout => Some(&exit.stdout),
            Stream::Stderr => Some(&exit.stderr),
            Stream::Files | Stream::Value => exit.artifact.output(),
        };
        let Some(output) = output.filter(|output| output.stored() > self.end) else { return };
        let kept = Output {
            length: self.end,
            cut: output.cut + output.length - self.end,
            tail: Bytes::new(),
        };
        match self.next.stream {
            Stream::Stdout => exit.stdout = kept,
            Stream::Stderr => exit.stderr = kept,
            Stream::Files | Stream::Value => exit.artifact = Artifact::Abandoned,
        }
        match self.refusal {
            None => exit.ending = Ending::Stopped,
            Some(refusal) if exit.ending.is_success() => exit.ending = Ending::Incomplete(refusal),
            Some(_) => {}
        }
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spool").field("queues", &self.queues).finish_non_exhaustive()
    }
}

fn streams_of(run: RunId) -> RangeInclusive<Key> {
    (run, Stream::Stdout)..=(run, Stream::Value)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dunlin_protocol::{Exit, JobId};
    use tokio::sync::mpsc;

    use super::*;

    /// The store refuses files, and shows every other chunk to the receiver.
    fn spool() -> (Spool, mpsc::UnboundedReceiver<OutputChunk>) {
        let (sink, stored) = mpsc::unbounded_channel();
        let store = move |chunk: OutputChunk| {
            std::future::ready(match chunk.stream {
                Stream::Files => Err("full".to_owned()),
                _ => sink.send(chunk).map_err(|error| error.to_string()),
            })
        };
        (Spool::new(store).unwrap(), stored)
    }

    /// Has a run write `bytes` in pieces of `size`, and succeed.
    fn run(spool: &mut Spool, run: RunId, stream: Stream, bytes: &Bytes, size: usize) {
        let (task, attempt) = (TaskId { job: JobId(1), ordinal: 0 }, AttemptId::default());
        for start in (0..bytes.len()).step_by(size) {
            let (offset, bytes) = (start as u64, bytes.slice(start..bytes.len().min(start + size)));
            spool.push(OutputChunk { run, task, attempt, stream, offset, bytes }).unwrap();
        }
        let output = Output { length: bytes.len() as u64, ..Output::default() };
        let mut exit = Exit::without_running(Ending::Exited(0));
        match stream {
            Stream::Files => exit.artifact = Artifact::Files(output),
            _ => exit.stdout = output,
        }
        spool.hold_back(&mut vec![Finished { id: run, exit, startup: Duration::ZERO }]);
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
        let ((mut spool, mut stored), long) = (spool(), numbers(1 << 21));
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
    async fn a_task_whose_output_is_curtailed_or_refused_is_no_success() {
        let ((mut spool, mut stored), long) = (spool(), numbers(1 << 21));
        run(&mut spool, 1, Stream::Stdout, &long, 500_000);
        spool.curtail(1);
        let Exit { ending, stdout, .. } = next_finished(&mut spool).await.exit;
        let sent = std::iter::from_fn(|| stored.try_recv().ok()).map(|chunk| chunk.bytes.len());
        assert_eq!((ending, stdout.length), (Ending::Stopped, sent.sum::<usize>() as u64));
        assert!(stdout.cut > stdout.length && stdout.length + stdout.cut == long.len() as u64);

        run(&mut spool, 2, Stream::Files, &long, 500_000);
        let Exit { ending, artifact, .. } = next_finished(&mut spool).await.exit;
        assert_eq!((ending, artifact), (Ending::Incomplete("full".into()), Artifact::Abandoned));
    }
}
