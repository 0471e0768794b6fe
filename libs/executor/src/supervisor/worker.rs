//! One warm worker, and the protocol that `docs/workers.md` describes.

use std::cell::RefCell;
use std::fs;
use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use dunlin_protocol::units::Size;
use dunlin_protocol::{Function, Pool, limits};
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

use super::Surroundings;
use super::folders::Folder;
use super::process;
use super::tree::Tree;

/// How long a worker may take to say that it is ready.
const STARTING_TIME: Duration = Duration::from_mins(2);
/// A worker that has grown by this much since its first calls is taken to leak.
const GROWTH_MAX: u64 = 256 << 20;
/// Small, so that a first frame with its length in the wrong byte order is refused at once.
const HELLO_BYTES: usize = 64;
/// How much of what a worker printed last is quoted when it dies.
const STDERR_TAIL_BYTES: usize = 400;

#[derive(Debug)]
pub(super) enum Answer {
    Result(BytesMut),
    Error(BytesMut),
    /// An error as text, and as an exception in the client's encoding.
    Exception {
        text: BytesMut,
        encoded: BytesMut,
    },
    Skipped,
    /// It starts no more calls, and exits.
    Quit,
}

/// What a worker is started with. It serves only calls that were granted the same, since its thread
/// limits and its GPUs are fixed, and what one call leaves in memory counts against the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Grant {
    /// Rounded up to whole ones.
    pub cpus: u64,
    /// In bytes, or 0 for no limit.
    pub memory: u64,
    pub gpus: Option<String>,
}

/// Its processes are ended when it is dropped.
#[derive(Debug)]
pub(super) struct Worker {
    pub pool: Arc<Pool>,
    /// It understands deadlines, and so may be sent calls ahead.
    pub takes_turns: bool,
    pub grant: Grant,
    pub function: Option<Function>,
    answers: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    requests: OwnedWriteHalf,
    unsent: BytesMut,
    pub tree: Tree,
    ended: watch::Receiver<Option<ExitStatus>>,
    printed: Rc<RefCell<Vec<u8>>>,
    printing: JoinHandle<()>,
    /// Other ends of its socket and of the pipe that it prints to, which work without the runtime.
    socket: UnixStream,
    prints: PipeReader,
    first_size: Option<u64>,
    _folder: Folder,
}

impl Worker {
    /// Returns once it is ready, or else says why it never was.
    pub async fn start(
        pool: Arc<Pool>,
        grant: Grant,
        around: &Surroundings,
    ) -> Result<Self, String> {
        let folder =
            Folder::new(&pool.worker, &format!("worker-{}", around.pools.next_number()), around);
        let spawn = || {
            let ((ours, theirs), (prints, output)) = (UnixStream::pair()?, io::pipe()?);
            let mut command =
                process::prepare(&pool.worker, None, grant.cpus, &grant.gpus, &folder, around)?;
            command.stdin(OwnedFd::from(theirs)).stdout(output.try_clone()?).stderr(output);
            let (spare, (status, ended)) = (ours.try_clone()?, watch::channel(None));
            let (_, tree, exited) = around.reaper.spawn(&mut command)?;
            spawn_local(mourn(tree.leader, exited, spare, status));
            ours.set_nonblocking(true)?;
            Ok((
                tree,
                ended,
                tokio::net::UnixStream::from_std(ours.try_clone()?)?,
                pipe::Receiver::from_owned_fd(prints.try_clone()?.into())?,
                ours,
                prints,
            ))
        };
        let (tree, ended, stream, receiver, socket, prints) =
            spawn().map_err(|error| folder.explain(&error, &pool.worker.argv[0]))?;
        let ((answers, requests), printed) = (stream.into_split(), Rc::default());
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(HELLO_BYTES);
        let mut worker = Self {
            pool,
            takes_turns: false,
            grant,
            function: None,
            answers: FramedRead::new(answers, codec),
            requests,
            unsent: BytesMut::new(),
            tree,
            ended,
            printing: spawn_local(pass_on(receiver, Rc::clone(&printed))),
            socket,
            prints,
            printed,
            first_size: None,
            _folder: folder,
        };
        match timeout(STARTING_TIME, worker.answers.next()).await {
            Ok(Some(Ok(hello))) if hello == b"H1"[..] || hello == b"H1 turns"[..] => {
                worker.answers.decoder_mut().set_max_frame_length(1 + limits::VALUE_BYTES as usize);
                worker.takes_turns = hello.ends_with(b"turns");
                Ok(worker)
            }
            Ok(None) => {
                Err(format!("the worker ended before it was ready: {}", worker.fate().await))
            }
            Ok(Some(_)) => {
                Err("the worker's first frame is not that of version 1 of the worker protocol"
                    .into())
            }
            Err(_) => Err(format!("the worker was not ready within {STARTING_TIME:?}")),
        }
    }

    pub fn set_function(&mut self, function: &Function, bytes: &[u8]) {
        self.function = Some(function.clone());
        self.push(if matches!(function, Function::Named(_)) { b'F' } else { b'P' }, &[], bytes);
    }

    /// `deadline` is by [`clock`].
    pub fn call(&mut self, arguments: &[u8], deadline: Option<u64>) {
        match deadline {
            None => self.push(b'C', &[], arguments),
            Some(deadline) => self.push(b'T', &deadline.to_be_bytes(), arguments),
        }
    }

    fn push(&mut self, kind: u8, head: &[u8], body: &[u8]) {
        self.unsent.put_u32((1 + head.len() + body.len()) as u32);
        self.unsent.put_u8(kind);
        self.unsent.put_slice(head);
        self.unsent.put_slice(body);
    }

    /// Sends what is waiting, until there is an answer. An error says what the worker did in its
    /// place, unless that was to close its socket. Safe to cancel.
    pub async fn answer(&mut self) -> Result<Answer, Option<String>> {
        let frame = loop {
            tokio::select! {
                biased;
                sent = self.requests.write_all_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    // A large buffer is let go. If the worker is gone, reading will say so.
                    if sent.is_err() || self.unsent.try_reclaim(1 << 20) {
                        self.unsent = BytesMut::new();
                    }
                }
                frame = self.answers.next() => break frame,
            }
        };
        let mut frame = frame.ok_or(None)?.map_err(|error| {
            let is_long =
                error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>());
            is_long.then(|| {
                format!(
                    "the worker's answer is over {}, or is not a frame",
                    Size(limits::VALUE_BYTES)
                )
            })
        })?;
        match frame.try_get_u8() {
            Ok(b'R') => Ok(Answer::Result(frame)),
            Ok(b'E') => Ok(Answer::Error(frame)),
            Ok(b'X') => match frame.try_get_u32().map(|length| length as usize) {
                Ok(length) if length <= frame.len() => {
                    Ok(Answer::Exception { text: frame.split_to(length), encoded: frame })
                }
                _ => Err(Some("the worker's `X` frame is shorter than the text in it".into())),
            },
            Ok(b'S') => Ok(Answer::Skipped),
            Ok(b'Q') => Ok(Answer::Quit),
            _ => Err(Some("the worker's answer is not one of the worker protocol".into())),
        }
    }

    /// Whether an answer has reached the socket, though the runtime may not have noticed.
    pub fn has_answered(&self) -> bool {
        !self.answers.read_buffer().is_empty()
            || rustix::io::ioctl_fionread(self.answers.get_ref().as_ref())
                .is_ok_and(|bytes| bytes > 0)
    }

    pub fn is_alive(&self) -> bool {
        self.ended.borrow().is_none()
    }

    /// Closes its socket, which tells a worker that has no call to tidy up and exit.
    pub fn dismiss(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Whether it has exited, for when the runtime has stopped. Passes on what it has printed.
    pub fn poll_exit(&self) -> bool {
        let is_running = self.is_alive()
            && matches!(waitpid(Some(self.tree.leader), WaitOptions::NOHANG), Ok(None));
        let _would_block = io::copy(&mut (&self.prints).take(1 << 16), &mut io::stderr());
        !is_running
    }

    pub fn has_leaked(&mut self) -> bool {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.tree.leader)).ok();
        let pages: u64 = pages.and_then(|pages| pages.split(' ').nth(1)?.parse().ok()).unwrap_or(0);
        let size = pages * rustix::param::page_size() as u64;
        size > *self.first_size.get_or_insert(size) + GROWTH_MAX
    }

    /// Ends it if need be, and says how it ended and what it printed last.
    pub async fn fate(&mut self) -> String {
        let _ = timeout(Duration::from_millis(200), self.ended.wait_for(Option::is_some)).await;
        let status = self.end().await;
        let _ = timeout(Duration::from_millis(100), &mut self.printing).await;
        let printed = String::from_utf8_lossy(&self.printed.borrow()).trim().to_owned();
        let status = status.map_or("unknown status".into(), |status| status.to_string());
        if printed.is_empty() { status } else { format!("{status}, after printing: {printed}") }
    }

    /// Returns when its processes are gone.
    pub async fn end(&mut self) -> Option<ExitStatus> {
        if self.is_alive() {
            self.tree.clone().terminate().await;
        }
        *self.ended.wait_for(Option::is_some).await.ok()?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.is_alive() {
            tokio::spawn(self.tree.clone().terminate());
        }
    }
}

/// A worker is its first process. What that leaves must neither run on nor keep its socket open.
async fn mourn(
    leader: Pid,
    exited: oneshot::Receiver<ExitStatus>,
    socket: UnixStream,
    status: watch::Sender<Option<ExitStatus>>,
) {
    let exited = exited.await;
    let _ = kill_process_group(leader, Signal::KILL);
    let _ = socket.shutdown(Shutdown::Both);
    status.send_replace(exited.ok());
}

/// `time` by the clock that workers read, in nanoseconds. It errs on the early side.
pub(super) fn clock(time: Instant) -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    (now + time.duration_since(Instant::now())).as_nanos() as u64
}

/// Whatever a worker prints goes to the agent's log.
async fn pass_on(mut prints: pipe::Receiver, printed: Rc<RefCell<Vec<u8>>>) {
    let mut buffer = Vec::with_capacity(4096);
    while let Ok(1..) = prints.read_buf(&mut buffer).await {
        let _ = io::stderr().write_all(&buffer);
        let mut printed = printed.borrow_mut();
        printed.append(&mut buffer);
        let excess = printed.len().saturating_sub(STDERR_TAIL_BYTES);
        printed.drain(..excess);
    }
}
