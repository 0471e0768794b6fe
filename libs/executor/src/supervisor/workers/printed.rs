//! What a worker's processes write to their standard output and error.
//!
//! While the worker has calls, that is kept for the call that is running. At other times it goes to the
//! agent's log.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::process::Command;
use std::rc::Rc;

use dunlin_protocol::Stream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};

/// How much of the end of a worker's output is quoted when it dies.
const TAIL_BYTES: usize = 400;
const READ_BYTES: usize = 1 << 16;
/// With this many reads waiting, the worker's writes block.
const READS_MAX: usize = 16;

#[derive(Debug)]
pub(crate) struct Printed {
    /// Duplicates of the pipes, which unlike the originals still work when the runtime has stopped.
    pipes: Vec<(Stream, PipeReader)>,
    shared: Rc<Shared>,
    captured: mpsc::Receiver<(Stream, Vec<u8>)>,
    forwarders: JoinSet<()>,
}

#[derive(Debug, Default)]
struct Shared {
    is_captured: Cell<bool>,
    tail: RefCell<Vec<u8>>,
}

impl Printed {
    /// Gives the command pipes to write to.
    pub(super) fn of(command: &mut Command) -> io::Result<Self> {
        let (sender, captured) = mpsc::channel(READS_MAX);
        let mut printed =
            Self { pipes: Vec::new(), shared: Rc::default(), captured, forwarders: JoinSet::new() };
        for stream in Stream::BOTH {
            let (ours, theirs) = io::pipe()?;
            if stream == Stream::Stdout {
                command.stdout(theirs)
            } else {
                command.stderr(theirs)
            };
            let pipe = pipe::Receiver::from_owned_fd(ours.try_clone()?.into())?;
            printed.forwarders.spawn_local(forward(
                pipe,
                stream,
                Rc::clone(&printed.shared),
                sender.clone(),
            ));
            printed.pipes.push((stream, ours));
        }
        Ok(printed)
    }

    pub fn capture(&self) {
        self.shared.is_captured.set(true);
    }

    pub fn release(&mut self) {
        self.shared.is_captured.set(false);
        while let Ok((_, bytes)) = self.captured.try_recv() {
            let _ = io::stderr().write_all(&bytes);
        }
    }

    /// Waits for something to be captured. This is safe to cancel.
    pub async fn next(&mut self) -> Option<(Stream, Vec<u8>)> {
        self.captured.recv().await
    }

    /// What has been captured. If `is_thorough`, the pipes are read too, which takes system calls.
    pub fn take(&mut self, is_thorough: bool) -> Vec<(Stream, Vec<u8>)> {
        let mut taken = Vec::from_iter(std::iter::from_fn(|| self.captured.try_recv().ok()));
        for (stream, pipe) in self.pipes.iter().filter(|_| is_thorough) {
            let mut rest = Vec::new();
            let _would_block = pipe.take(READ_BYTES as u64).read_to_end(&mut rest);
            if !rest.is_empty() {
                self.note(&rest);
                taken.push((*stream, rest));
            }
        }
        taken
    }

    /// Adds to the [tail](Self::tail) what the worker has printed by way of its socket.
    pub fn note(&self, bytes: &[u8]) {
        self.shared.note(bytes);
    }

    pub(super) fn tail(&self) -> String {
        String::from_utf8_lossy(&self.shared.tail.borrow()).trim().to_owned()
    }

    /// Returns once no process can write any more.
    pub(super) async fn closed(&mut self) {
        while self.forwarders.join_next().await.is_some() {}
    }

    /// Copies what is in the pipes to the agent's log, even if the runtime has stopped.
    pub(super) fn forward_now(&self) {
        for (_, pipe) in &self.pipes {
            let _would_block = io::copy(&mut pipe.take(READ_BYTES as u64), &mut io::stderr());
        }
    }
}

/// A worker that is dropped may still print as it ends.
impl Drop for Printed {
    fn drop(&mut self) {
        self.release();
        self.forwarders.detach_all();
    }
}

impl Shared {
    fn note(&self, bytes: &[u8]) {
        let mut tail = self.tail.borrow_mut();
        tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

async fn forward(
    pipe: pipe::Receiver,
    stream: Stream,
    shared: Rc<Shared>,
    captured: mpsc::Sender<(Stream, Vec<u8>)>,
) {
    while pipe.readable().await.is_ok() {
        // Nothing is read until it can be passed on, so that `take` gets all of it, and in order.
        let slot = captured.reserve().await.ok().filter(|_| shared.is_captured.get());
        let mut bytes = Vec::with_capacity(READ_BYTES);
        match pipe.try_read_buf(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Ok(0) | Err(_) => return,
            Ok(_) => shared.note(&bytes),
        }
        match slot {
            Some(slot) => slot.send((stream, bytes)),
            None => _ = io::stderr().write_all(&bytes),
        }
        yield_now().await;
    }
}
