//! Reading one of a task's output streams.
//!
//! The little that most tasks write stays here, and leaves with the result. Anything longer or
//! older is sent ahead in chunks, so that memory is bounded and output can be followed live.

use std::convert::Infallible;
use std::fs::File;
use std::future::pending;
use std::io::Read;
use std::mem;
use std::os::fd::OwnedFd;
use std::time::Duration;

use dunlin_protocol::{Output, RunId, Stream, limits};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::frames::FromSupervisor;

/// How long output is kept back in the hope that the task is about to end.
const LINGER: Duration = Duration::from_millis(100);
/// The most that a pipe can hold. More than this after the end is from a stray process.
const PIPE_BYTES_MAX: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Capture<'a> {
    id: RunId,
    stream: Stream,
    agent: &'a mpsc::Sender<FromSupervisor>,
    /// `None` once it has ended.
    pipe: Option<pipe::Receiver>,
    unsent: Vec<u8>,
    sent: u64,
    cut: u64,
}

impl<'a> Capture<'a> {
    pub fn new(
        id: RunId,
        stream: Stream,
        pipe: Option<OwnedFd>,
        agent: &'a mpsc::Sender<FromSupervisor>,
    ) -> Self {
        let pipe = pipe.and_then(|pipe| pipe::Receiver::from_owned_fd(pipe).ok());
        Self { id, stream, agent, pipe, unsent: Vec::new(), sent: 0, cut: 0 }
    }

    /// Reads for as long as it is polled. Safe to cancel.
    pub async fn pump(&mut self) -> Infallible {
        let mut send_by = Instant::now();
        while let Some(pipe) = &mut self.pipe {
            // A task that has written much will write more, and gets reads to match.
            if self.sent > 0 || !self.unsent.is_empty() {
                self.unsent.reserve(self.sent.clamp(4096, 1 << 16) as usize);
            }
            let read = if self.unsent.is_empty() {
                let read = pipe.read_buf(&mut self.unsent).await;
                send_by = Instant::now() + LINGER;
                Ok(read)
            } else {
                timeout_at(send_by, pipe.read_buf(&mut self.unsent)).await
            };
            match read {
                Ok(Ok(0) | Err(_)) => self.pipe = None,
                Ok(Ok(_)) => self.send_down_to(limits::CHUNK_BYTES - 1).await,
                Err(_lingered) => self.send_down_to(0).await,
            }
        }
        pending().await
    }

    /// Takes what is left in the pipe, without waiting for whoever else may hold it open.
    pub async fn finish(mut self) -> Output {
        if let Some(pipe) = self.pipe.take().and_then(|pipe| pipe.into_nonblocking_fd().ok()) {
            let _would_block = File::from(pipe).take(PIPE_BYTES_MAX).read_to_end(&mut self.unsent);
        }
        self.send_down_to(limits::OUTPUT_INLINE_BYTES).await;
        Output {
            length: self.sent + self.unsent.len() as u64,
            cut: self.cut,
            tail: self.unsent.into(),
        }
    }

    /// Sends chunks until at most `bytes` are left.
    async fn send_down_to(&mut self, bytes: usize) {
        let allowed = self.unsent.len().min((limits::OUTPUT_BYTES - self.sent) as usize);
        self.cut += (self.unsent.len() - allowed) as u64;
        self.unsent.truncate(allowed);
        while self.unsent.len() > bytes {
            let Ok(slot) = self.agent.reserve().await else { return self.unsent.clear() };
            let rest = self.unsent.split_off(self.unsent.len().min(limits::CHUNK_BYTES));
            let chunk = mem::replace(&mut self.unsent, rest);
            let offset = self.sent;
            self.sent += chunk.len() as u64;
            slot.send(FromSupervisor::Output {
                id: self.id,
                stream: self.stream,
                offset,
                bytes: chunk.into(),
            });
        }
    }
}
