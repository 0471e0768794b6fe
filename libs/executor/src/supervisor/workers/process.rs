//! A worker's processes, from their start to their end.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::printed::Printed;
use crate::supervisor::process::reaper::Reaped;
use crate::supervisor::process::spawner::{Prepared, Spawner};
use crate::supervisor::process::tree::{ProcessTree, Spawned};

/// A worker that has grown by more than this since its first calls is assumed to leak memory.
const GROWTH_BYTES_MAX: u64 = 256 << 20;
/// Its size is read at most this often, since that takes longer than a short call.
const MEASURING_PERIOD: Duration = Duration::from_millis(50);
/// How long a worker whose connection was lost has to exit by itself, and so give its own status.
const EXIT_WAIT: Duration = Duration::from_millis(200);
/// How long the last of a dead worker's output is waited for.
const OUTPUT_WAIT: Duration = Duration::from_millis(100);

/// The processes are ended when this is dropped.
#[derive(Debug)]
pub(crate) struct WorkerProcess {
    tree: ProcessTree,
    exit_status: watch::Receiver<Option<ExitStatus>>,
    pub printed: Printed,
    /// A duplicate of the worker's socket, which unlike the original works when the runtime has stopped.
    socket: UnixStream,
    /// The first process's resident size after its first calls, in bytes.
    baseline_size: Option<u64>,
    next_measurement: Instant,
}

impl WorkerProcess {
    /// Spawns `command` with a socket as its standard input, and also returns the other end of that.
    pub(super) fn spawn(
        mut command: Prepared,
        spawner: &Spawner,
    ) -> io::Result<(Self, tokio::net::UnixStream)> {
        let (socket, their_socket) = UnixStream::pair()?;
        let printed = Printed::of(&mut command.process)?;
        command.process.stdin(OwnedFd::from(their_socket));
        let socket_to_close = socket.try_clone()?;
        let Spawned { tree, exited, .. } = spawner.spawn(&mut command)?;
        let (status_sender, exit_status) = watch::channel(None);
        spawn_local(clean_up_after_exit(tree.leader(), exited, socket_to_close, status_sender));

        socket.set_nonblocking(true)?;
        let async_socket = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        let process = Self {
            tree,
            exit_status,
            printed,
            socket,
            baseline_size: None,
            next_measurement: Instant::now(),
        };
        Ok((process, async_socket))
    }

    pub fn tree(&self) -> &ProcessTree {
        &self.tree
    }

    pub fn tree_and_printed(&mut self) -> (&ProcessTree, &mut Printed) {
        (&self.tree, &mut self.printed)
    }

    pub fn is_alive(&self) -> bool {
        self.exit_status.borrow().is_none()
    }

    /// Whether the worker has grown too much since this was first asked.
    pub fn has_leaked(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_measurement {
            return false;
        }
        self.next_measurement = now + MEASURING_PERIOD;
        let size = resident_bytes(self.tree.leader()).unwrap_or(0);
        size > *self.baseline_size.get_or_insert(size) + GROWTH_BYTES_MAX
    }

    /// Closes the worker's socket, which tells an idle worker to clean up and exit.
    pub(super) fn ask_to_exit(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Forwards what the worker has printed, and returns whether it has exited. Unlike
    /// [`is_alive`](Self::is_alive), this works when the runtime has stopped.
    pub(super) fn poll_exit(&self) -> bool {
        let is_running = self.is_alive()
            && matches!(waitpid(Some(self.tree.leader()), WaitOptions::NOHANG), Ok(None));
        self.printed.forward_now();
        !is_running
    }

    /// Ends the worker if it is still alive, and returns once its processes are gone.
    pub async fn end(&mut self, grace: Option<Duration>) -> Option<ExitStatus> {
        if self.is_alive() {
            self.tree.clone().terminate(grace).await;
        }
        *self.exit_status.wait_for(Option::is_some).await.ok()?
    }

    /// Like [`end`](Self::end), but returns a message with the worker's exit status and what it
    /// printed last.
    pub async fn end_and_describe(&mut self) -> String {
        let _ = timeout(EXIT_WAIT, self.exit_status.wait_for(Option::is_some)).await;
        let status =
            self.end(None).await.map_or("unknown status".into(), |status| status.to_string());
        let _ = timeout(OUTPUT_WAIT, self.printed.closed()).await;
        match self.printed.tail().as_str() {
            "" => status,
            printed => format!("{status}, after printing: {printed}"),
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        if self.is_alive() {
            tokio::spawn(self.tree.clone().terminate(None));
        }
    }
}

/// A worker is over when its first process exits. Any children that it leaves must not go on
/// running, nor keep its socket open.
async fn clean_up_after_exit(
    leader: Pid,
    exited: oneshot::Receiver<Reaped>,
    socket: UnixStream,
    exit_status: watch::Sender<Option<ExitStatus>>,
) {
    let exited = exited.await;
    let _ = kill_process_group(leader, Signal::KILL);
    let _ = socket.shutdown(Shutdown::Both);
    exit_status.send_replace(exited.ok().map(|reaped| reaped.status));
}

fn resident_bytes(pid: Pid) -> Option<u64> {
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages = |field| statm.split(' ').nth(field)?.parse::<u64>().ok();
    // Pages that are mapped from files, as objects are, are not the worker's own.
    Some(pages(1)?.saturating_sub(pages(2)?) * rustix::param::page_size() as u64)
}
