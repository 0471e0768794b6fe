//! One of a task's output streams.
//!
//! The little that most tasks write stays here, and leaves with the result. Anything longer or
//! older is sent ahead in chunks, so that memory is bounded and output can be followed live.

use std::convert::Infallible;
use std::fs::File;
use std::future::pending;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use dunlin_protocol::{AttemptId, Output, Run, RunId, Stream, TaskId, limits};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{Instant, timeout_at};

use super::Surroundings;
use crate::OutputChunk;
use crate::frames::FromSupervisor;

/// How long output is kept back in the hope that the task is about to end.
const LINGER: Duration = Duration::from_millis(100);
/// The most that a pipe can hold. More than this after the end is from a stray process.
const PIPE_BYTES_MAX: u64 = 1 << 20;

/// How much of a stream travels inside the result once its job has had its share of the journal.
const SPARING_BYTES: usize = 256;

/// Reads a pipe into an outlet.
#[derive(Debug)]
pub(super) struct Capture<'a> {
    /// `None` once it has ended.
    pipe: Option<pipe::Receiver>,
    outlet: Outlet<'a>,
}

#[derive(Debug)]
pub(super) struct Outlet<'a> {
    run: RunId,
    task: TaskId,
    attempt: AttemptId,
    stream: Stream,
    around: &'a Surroundings,
    /// How much may travel inside the result.
    inline_bytes: usize,
    unsent: BytesMut,
    sent: u64,
    /// The end of what has been sent of standard error, which goes with the result too.
    stderr_tail: Vec<u8>,
    cut: u64,
}

impl<'a> Capture<'a> {
    pub fn new(pipe: Option<OwnedFd>, outlet: Outlet<'a>) -> Self {
        let pipe = pipe.filter(|pipe| rustix::io::ioctl_fionbio(pipe, true).is_ok());
        Self {
            pipe: pipe.and_then(|pipe| pipe::Receiver::from_owned_fd_unchecked(pipe).ok()),
            outlet,
        }
    }

    /// Reads for as long as it is polled. Safe to cancel.
    pub async fn pump(&mut self) -> Infallible {
        let (mut send_by, outlet) = (Instant::now(), &mut self.outlet);
        while let Some(pipe) = &mut self.pipe {
            // A task that has written much will write more, and gets reads to match.
            if outlet.sent > 0 || !outlet.unsent.is_empty() {
                outlet
                    .unsent
                    .reserve((outlet.sent as usize + outlet.unsent.len()).clamp(4096, 1 << 16));
            }
            let read = if outlet.unsent.is_empty() {
                let read = pipe.read_buf(&mut outlet.unsent).await;
                send_by = Instant::now() + LINGER;
                Ok(read)
            } else {
                timeout_at(send_by, pipe.read_buf(&mut outlet.unsent)).await
            };
            match read {
                Ok(Ok(0) | Err(_)) => self.pipe = None,
                Ok(Ok(_)) => outlet.send_down_to(limits::CHUNK_BYTES - 1).await,
                Err(_lingered) => outlet.send_down_to(0).await,
            }
        }
        pending().await
    }

    /// Takes what is left in the pipe, without waiting for whoever else may hold it open.
    pub async fn finish(self) -> Output {
        let mut rest = Vec::new();
        if let Some(pipe) = self.pipe.and_then(|pipe| pipe.into_nonblocking_fd().ok()) {
            let _would_block = File::from(pipe).take(PIPE_BYTES_MAX).read_to_end(&mut rest);
        }
        self.outlet.close(Bytes::from(rest).into()).await
    }
}

impl<'a> Outlet<'a> {
    pub fn new(run: &Run, stream: Stream, spares_journal: bool, around: &'a Surroundings) -> Self {
        let Run { task, attempt, .. } = *run;
        Self {
            run: run.id,
            task,
            attempt,
            stream,
            around,
            inline_bytes: if spares_journal { SPARING_BYTES } else { limits::OUTPUT_INLINE_BYTES },
            unsent: BytesMut::new(),
            sent: 0,
            stderr_tail: Vec::new(),
            cut: 0,
        }
    }

    /// Ends the stream with `last`.
    pub async fn close(mut self, last: BytesMut) -> Output {
        self.unsent.unsplit(last);
        self.send_down_to(self.inline_bytes).await;
        let length = self.sent + self.unsent.len() as u64;
        let tail = match self.stderr_tail.is_empty() {
            true => self.unsent.freeze(),
            false => [&self.stderr_tail[..], &self.unsent].concat().into(),
        };
        Output { length, cut: self.cut, tail }
    }

    /// Sends chunks until at most `bytes` are left.
    async fn send_down_to(&mut self, bytes: usize) {
        let allowed = self.unsent.len().min((limits::OUTPUT_BYTES - self.sent) as usize);
        self.cut += (self.unsent.len() - allowed) as u64;
        self.unsent.truncate(allowed);
        while self.unsent.len() > bytes {
            // A stream's first chunk always goes, so a task with little output never waits for one with much.
            if self.sent >= limits::CHUNK_BYTES as u64 {
                let _ = self.around.is_spool_full.subscribe().wait_for(|is_full| !is_full).await;
            }
            let Ok(slot) = self.around.agent.reserve().await else { return self.unsent.clear() };
            let bytes = self.unsent.split_to(self.unsent.len().min(limits::CHUNK_BYTES)).freeze();
            let Self { run, task, attempt, stream, sent: offset, .. } = *self;
            self.sent += bytes.len() as u64;
            if stream == Stream::Stderr {
                self.stderr_tail.extend_from_slice(
                    &bytes[bytes.len().saturating_sub(limits::STDERR_TAIL_BYTES)..],
                );
                self.stderr_tail
                    .drain(..self.stderr_tail.len().saturating_sub(limits::STDERR_TAIL_BYTES));
            }
            slot.send(FromSupervisor::Output(OutputChunk {
                run,
                task,
                attempt,
                stream,
                offset,
                bytes,
            }));
        }
    }
}
