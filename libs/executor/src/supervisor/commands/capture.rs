//! Reads a command's standard output or standard error from its pipe.

use std::convert::Infallible;
use std::fs::File;
use std::future::pending;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::Output;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{Instant, timeout_at};

use crate::supervisor::output::OutputWriter;

/// How long output is held before it is sent, in case the task ends and it can go with the result.
const LINGER: Duration = Duration::from_millis(100);
/// The most that a pipe can hold. Anything more that is read after a task has ended comes from a
/// process that escaped it.
const PIPE_BYTES_MAX: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct PipeCapture<'a> {
    /// `None` once the pipe has been closed.
    pipe: Option<pipe::Receiver>,
    writer: OutputWriter<'a>,
}

impl<'a> PipeCapture<'a> {
    pub fn new(pipe: Option<impl Into<OwnedFd>>, writer: OutputWriter<'a>) -> Self {
        Self { pipe: pipe.and_then(|pipe| make_async(pipe.into())), writer }
    }

    /// Copies from the pipe to the writer for as long as it is polled. This is safe to cancel.
    pub async fn pump(&mut self) -> Infallible {
        let mut flush_at = Instant::now();
        while let Some(pipe) = &mut self.pipe {
            let read = if self.writer.has_unsent() {
                timeout_at(flush_at, pipe.read_buf(self.writer.buffer())).await
            } else {
                let read = pipe.read_buf(self.writer.buffer()).await;
                flush_at = Instant::now() + LINGER;
                Ok(read)
            };
            match read {
                Ok(Ok(0) | Err(_)) => self.pipe = None,
                Ok(Ok(_)) => self.writer.send_full_chunks().await,
                Err(_timed_out) => self.writer.flush().await,
            }
        }
        pending().await
    }

    /// Ends the stream with what is in the pipe now, even if some process still holds it open.
    pub async fn finish(self) -> Output {
        let mut rest = Vec::new();
        if let Some(pipe) = self.pipe.and_then(|pipe| pipe.into_nonblocking_fd().ok()) {
            let _would_block = File::from(pipe).take(PIPE_BYTES_MAX).read_to_end(&mut rest);
        }
        self.writer.close(Bytes::from(rest).into()).await
    }
}

fn make_async(pipe: OwnedFd) -> Option<pipe::Receiver> {
    rustix::io::ioctl_fionbio(&pipe, true).ok()?;
    pipe::Receiver::from_owned_fd_unchecked(pipe).ok()
}
