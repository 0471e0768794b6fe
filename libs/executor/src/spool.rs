//! Output on its way to the store. It waits in one unnamed file, used as a ring, so that a slow or
//! absent store costs neither memory nor a file for each task.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use dunlin_protocol::{Attempt, Stream, TaskId};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Finished;

const RING_BYTES: u64 = 192 << 20;
/// A chunk takes whole blocks of the ring, which bounds how many can wait.
const BLOCK_BYTES: u64 = 4 << 10;
const CHUNKS_PER_WRITE: usize = 16;

/// Part of what one attempt wrote to one stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputChunk {
    pub task: TaskId,
    pub attempt: Attempt,
    pub stream: Stream,
    pub offset: u64,
    pub bytes: Bytes,
}

#[derive(Debug)]
pub(crate) struct Spool {
    file: File,
    /// Chunks that the store has not been given, emptied of their bytes, with where those are.
    waiting: VecDeque<(OutputChunk, Range<u64>)>,
    /// Tasks that are over, each with how many chunks must be stored before that may be said.
    finished: VecDeque<(u64, Finished)>,
    /// How many chunks have been pushed, given to the store, and stored.
    pushed: u64,
    given: u64,
    stored: u64,
    to_store: mpsc::Sender<Vec<OutputChunk>>,
    from_store: mpsc::Receiver<()>,
}

impl Spool {
    pub fn new<F: Future<Output = ()> + Send>(
        store: impl Fn(Vec<OutputChunk>) -> F + Send + 'static,
    ) -> io::Result<Self> {
        let (to_store, mut batches) = mpsc::channel(1);
        let (done, from_store) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some(batch) = batches.recv().await {
                store(batch).await;
                let _ = done.send(()).await;
            }
        });
        let (waiting, finished) = Default::default();
        Ok(Self {
            file: tempfile::tempfile()?,
            waiting,
            finished,
            pushed: 0,
            given: 0,
            stored: 0,
            to_store,
            from_store,
        })
    }

    /// Gives the chunk back if there is no room for it, in the ring or on the disk. That happens
    /// only while the store is busy, so [`progress`](Self::progress) will say when to try again.
    pub fn push(&mut self, chunk: OutputChunk) -> io::Result<Option<OutputChunk>> {
        if self.stored == self.pushed {
            (self.pushed, self.given) = (self.pushed + 1, self.given + 1);
            return self.to_store.try_send(vec![chunk]).map(|()| None).map_err(io::Error::other);
        }
        let place = self.room_for(chunk.bytes.len() as u64);
        let is_written =
            |place: &Range<u64>| self.file.write_all_at(&chunk.bytes, place.start).is_ok();
        let Some(place) = place.filter(is_written) else { return Ok(Some(chunk)) };
        self.pushed += 1;
        self.waiting.push_back((OutputChunk { bytes: Bytes::new(), ..chunk }, place));
        Ok(None)
    }

    /// Holds back the news of a task's end until all that was pushed before it is stored.
    pub fn push_behind(&mut self, finished: Finished) {
        self.finished.push_back((self.pushed, finished));
    }

    /// A task whose output is all stored, or `None` when room has been made. Safe to cancel.
    pub async fn progress(&mut self) -> io::Result<Option<Finished>> {
        if let Some((_, finished)) =
            self.finished.pop_front_if(|(behind, _)| *behind <= self.stored)
        {
            return Ok(Some(finished));
        }
        self.from_store
            .recv()
            .await
            .ok_or_else(|| io::Error::other("the output store has stopped"))?;
        self.stored = self.given;
        self.feed_store().map(|()| None)
    }

    fn feed_store(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut batch = Vec::new();
        for (chunk, place) in self.waiting.drain(..self.waiting.len().min(CHUNKS_PER_WRITE)) {
            let mut bytes = vec![0; (place.end - place.start) as usize];
            self.file.read_exact_at(&mut bytes, place.start)?;
            self.given += 1;
            batch.push(OutputChunk { bytes: bytes.into(), ..chunk });
        }
        self.to_store.try_send(batch).map_err(io::Error::other)
    }

    /// After the latest chunk, or else at the file's start, if that stops short of the earliest.
    fn room_for(&self, length: u64) -> Option<Range<u64>> {
        let (Some((_, earliest)), Some((_, latest))) = (self.waiting.front(), self.waiting.back())
        else {
            return Some(0..length);
        };
        let next = latest.end.next_multiple_of(BLOCK_BYTES);
        let gaps = match earliest.start < next {
            true => [next..RING_BYTES, 0..earliest.start],
            false => [next..earliest.start, 0..0],
        };
        let gap = gaps.into_iter().find(|gap| gap.start + length <= gap.end)?;
        Some(gap.start..gap.start + length)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dunlin_protocol::{Ending, Exit, JobId};

    use super::*;

    /// They go round the ring more than once.
    const CHUNKS: u64 = RING_BYTES / BLOCK_BYTES * 3 / 2;

    fn chunk(offset: u64) -> OutputChunk {
        let task = TaskId { job: JobId(1), ordinal: 0 };
        OutputChunk {
            task,
            attempt: Attempt::default(),
            stream: Stream::Stdout,
            offset,
            bytes: offset.to_string().repeat(1 + offset as usize % 7 * 150).into(),
        }
    }

    #[tokio::test]
    async fn a_full_spool_pushes_back_and_loses_nothing() {
        let (sink, mut stored) = mpsc::unbounded_channel();
        let store = move |batch| {
            sink.send(batch).unwrap();
            std::future::ready(())
        };
        let mut spool = Spool::new(store).unwrap();

        let mut refusals = 0;
        for offset in 0..CHUNKS {
            while spool.push(chunk(offset)).unwrap().is_some() {
                refusals += 1;
                assert!(spool.progress().await.unwrap().is_none());
            }
        }
        spool.push_behind(Finished {
            id: 7,
            exit: Exit::without_running(Ending::Exited(0)),
            startup: Duration::ZERO,
        });
        while spool.progress().await.unwrap().is_none() {}

        assert!((1..CHUNKS / CHUNKS_PER_WRITE as u64).contains(&refusals));
        let stored = std::iter::from_fn(|| stored.try_recv().ok())
            .flatten()
            .map(|chunk| (chunk.offset, chunk.bytes));
        assert!(stored.eq((0..CHUNKS).map(|offset| (offset, chunk(offset).bytes))));
    }
}
