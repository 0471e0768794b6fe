//! A worker's end of the protocol in `docs/worker-protocol.md`, for functions that are called by name.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::{Buf, Bytes};
use dunlin_protocol::api::TaskRef;
use dunlin_protocol::{JobId, TaskId, limits};
use futures_util::{SinkExt, TryStreamExt};
use rustix::time::{ClockId, clock_gettime};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

/// The connection to the agent that started this process.
#[derive(Debug)]
pub struct Worker {
    frames: Framed<UnixStream, LengthDelimitedCodec>,
    function: String,
}

/// A call that a [`Worker`] is to answer.
#[derive(Debug)]
pub struct Invocation {
    pub function: String,
    /// A JSON list or map.
    pub arguments: Bytes,
    /// What the jobs that this call submits must give as their `parent`.
    pub task: TaskRef,
    /// It is 1 for the call's first run.
    pub attempt: u32,
}

impl Worker {
    /// Tells the agent that this process is ready for calls.
    pub async fn start() -> io::Result<Self> {
        let socket =
            std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(true)?;
        let frames = LengthDelimitedCodec::builder()
            .max_frame_length(limits::VALUE_BYTES as usize + 32)
            .new_framed(UnixStream::from_std(socket)?);
        let mut worker = Self { frames, function: String::new() };
        worker.send(b'H', b"1 turns objects").await?;
        Ok(worker)
    }

    /// Each call must be answered before the next is taken. There is none once the worker is to exit.
    pub async fn next_call(&mut self) -> io::Result<Option<Invocation>> {
        while let Some(mut frame) = self.frames.try_next().await? {
            match frame.try_get_u8()? {
                b'F' => self.function = String::from_utf8_lossy(&frame).into_owned(),
                b'K' | b'L' if is_past(frame.try_get_u64()?) => self.send(b'S', &[]).await?,
                b'K' | b'L' => {
                    let (job, ordinal) = (JobId(frame.try_get_u64()?), frame.try_get_u32()?);
                    let (function, task) = (self.function.clone(), TaskId { job, ordinal }.into());
                    let attempt = frame.try_get_u32()?;
                    return Ok(Some(Invocation {
                        function,
                        arguments: frame.freeze(),
                        task,
                        attempt,
                    }));
                }
                // The calls that follow are to a client's own code, which has no name.
                _ => self.function.clear(),
            }
        }
        Ok(None)
    }

    /// Gives the call's result, as JSON, or its error.
    pub async fn answer(&mut self, answer: Result<&[u8], &str>) -> io::Result<()> {
        match answer {
            Ok(result) => self.send(b'R', result).await,
            Err(error) => self.send(b'E', error.as_bytes()).await,
        }
    }

    /// Lends the call's CPUs to other tasks while it waits for calls of its own.
    pub async fn waiting<T>(&mut self, others: impl Future<Output = T>) -> io::Result<T> {
        self.send(b'W', &[]).await?;
        let outcome = others.await;
        self.send(b'G', &[]).await?;
        Ok(outcome)
    }

    async fn send(&mut self, letter: u8, body: &[u8]) -> io::Result<()> {
        self.frames.send(Bytes::from([&[letter], body].concat())).await
    }
}

fn is_past(deadline: u64) -> bool {
    Duration::try_from(clock_gettime(ClockId::Monotonic))
        .is_ok_and(|now| now > Duration::from_nanos(deadline))
}
