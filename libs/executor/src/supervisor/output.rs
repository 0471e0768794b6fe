//! Sends a run's standard output or error to the agent.
//!
//! Most tasks write so little that it all travels inside their result. Longer output is sent ahead
//! in chunks, which keeps the supervisor's memory bounded and lets users follow it live.

use bytes::BytesMut;
use dunlin_protocol::{AttemptId, Output, Run, RunId, Stream, TaskId, limits};

use super::agent::AgentLink;
use crate::messages::{FromSupervisor, OutputChunk};

/// Each byte of the stream is sent in a chunk, left in the result, or counted as over the limit.
#[derive(Debug)]
pub(super) struct OutputWriter<'a> {
    run: RunId,
    task: TaskId,
    attempt: AttemptId,
    stream: Stream,
    agent: &'a AgentLink,
    /// How much may travel inside the result.
    inline_bytes: usize,
    unsent: BytesMut,
    sent_bytes: u64,
    /// For standard error, the end of what has been sent. The result has a copy of it.
    stderr_tail: Vec<u8>,
    /// How much was dropped for being over the limit on output.
    cut_bytes: u64,
}

impl<'a> OutputWriter<'a> {
    pub fn new(run: &Run, stream: Stream, inline_bytes: usize, agent: &'a AgentLink) -> Self {
        Self {
            run: run.id,
            task: run.task,
            attempt: run.attempt,
            stream,
            agent,
            inline_bytes,
            unsent: BytesMut::new(),
            sent_bytes: 0,
            stderr_tail: Vec::new(),
            cut_bytes: 0,
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// The buffer to append more output to. A task that has written a lot is likely to write more,
    /// so the spare room grows with the stream, which makes for fewer reads.
    pub fn buffer(&mut self) -> &mut BytesMut {
        let length = self.sent_bytes as usize + self.unsent.len();
        if length > 0 {
            self.unsent.reserve(length.clamp(4096, 1 << 16));
        }
        &mut self.unsent
    }

    pub async fn send_full_chunks(&mut self) {
        self.send_down_to(limits::CHUNK_BYTES - 1).await;
    }

    pub async fn flush(&mut self) {
        self.send_down_to(0).await;
    }

    /// Appends `last` and ends the stream. Returns the stream's part of the run's result.
    pub async fn close(mut self, last: BytesMut) -> Output {
        self.unsent.unsplit(last);
        self.send_down_to(self.inline_bytes).await;
        let length = self.sent_bytes + self.unsent.len() as u64;
        let tail = if self.stderr_tail.is_empty() {
            self.unsent.freeze()
        } else {
            [&self.stderr_tail[..], &self.unsent].concat().into()
        };
        Output { length, cut: self.cut_bytes, tail, object: None }
    }

    /// Sends chunks until at most `bytes_left` are unsent. This is safe to cancel.
    async fn send_down_to(&mut self, bytes_left: usize) {
        self.drop_excess();
        while self.unsent.len() > bytes_left {
            // A stream's first chunk is sent even if the spool is full, so a task with little output
            // never waits for one with a lot.
            if self.sent_bytes >= limits::CHUNK_BYTES as u64 {
                self.agent.wait_for_spool_room().await;
            }
            let Some(slot) = self.agent.reserve().await else { return self.unsent.clear() };
            slot.send(FromSupervisor::Output(self.take_chunk()));
        }
    }

    fn drop_excess(&mut self) {
        let allowed = self.unsent.len().min((limits::OUTPUT_BYTES - self.sent_bytes) as usize);
        self.cut_bytes += (self.unsent.len() - allowed) as u64;
        self.unsent.truncate(allowed);
    }

    fn take_chunk(&mut self) -> OutputChunk {
        let bytes = self.unsent.split_to(self.unsent.len().min(limits::CHUNK_BYTES)).freeze();
        let Self { run, task, attempt, stream, sent_bytes: offset, .. } = *self;
        self.sent_bytes += bytes.len() as u64;
        if stream == Stream::Stderr {
            let start_of_tail = |length: usize| length.saturating_sub(limits::STDERR_TAIL_BYTES);
            self.stderr_tail.extend_from_slice(&bytes[start_of_tail(bytes.len())..]);
            self.stderr_tail.drain(..start_of_tail(self.stderr_tail.len()));
        }
        OutputChunk { run, task, attempt, stream, offset, bytes }
    }
}
