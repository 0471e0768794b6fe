//! The agent's handle on its supervisor.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use dunlin_protocol::{Launch, Pool, PoolId, RunId, Usage};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, mpsc};

use crate::frames::{self, FrameReader, FrameWriter};
use crate::messages::{
    Finished, FromSupervisor, OutputChunk, Shortage, Supply, ToSupervisor, Wanted,
};
use crate::spool::Spool;
use crate::supervisor::process::{environment, tag};

/// An event that the agent must act on.
#[derive(Debug)]
pub enum ExecutorEvent {
    /// The first event, with the folder in which the supervisor's tasks keep objects.
    Ready(PathBuf),
    /// These runs are over, and their output has been stored.
    Finished(Vec<Finished>),
    /// A task needs this. The agent must fetch it and pass it to [`Executor::supply`].
    Wanted(Wanted),
    /// A call has begun to wait for calls of its own (`true`), or has ceased to.
    Lending(RunId, bool),
    /// What a run has used so far.
    Usage(RunId, Usage),
    /// These are all the pools that now have a worker on this node.
    Warm(Vec<PoolId>),
}

/// Starts and stops tasks through the supervisor. It reports that a run is over only once the run's
/// output has been stored.
#[derive(Debug)]
pub struct Executor {
    supervisor: Child,
    requests: mpsc::Sender<ToSupervisor>,
    messages: FrameReader,
    /// Requests wait here until the executor is [opened](Self::open).
    unopened: Option<(mpsc::Receiver<ToSupervisor>, FrameWriter)>,
    spool: Spool,
    /// Whether the supervisor was last told that the spool is full.
    is_spool_full: bool,
}

impl Executor {
    /// Spawns `supervisor`, which must be a command that calls [`crate::supervisor::run`].
    ///
    /// `store` is given the output that cannot travel inside a result, because there is too much of
    /// it or because its task is still running. It must return once the chunk is safely stored, or
    /// else give the reason why it never will be.
    pub fn new<F: Future<Output = Result<(), String>> + Send + 'static>(
        node: &str,
        mut supervisor: Command,
        store: impl Fn(OutputChunk) -> F + Send + 'static,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // Tasks inherit the supervisor's environment, so it gets only what they should have.
        supervisor.env_clear().envs(environment::for_supervisor()).env(environment::NODE, node);
        supervisor.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        // This queue needs no limit of its own. The node makes only a few requests for each task
        // that it has room to run.
        let (requests, outbox) = mpsc::channel(Semaphore::MAX_PERMITS);
        let (messages, writer) = frames::split(ours)?;
        Ok(Self {
            supervisor: supervisor.spawn()?,
            requests,
            messages,
            unopened: Some((outbox, writer)),
            spool: Spool::new(store)?,
            is_spool_full: false,
        })
    }

    /// Lets requests through to the supervisor. The agent does this once it has been told
    /// [`ExecutorEvent::Ready`], and serves that folder.
    pub fn open(&mut self) {
        if let Some((outbox, writer)) = self.unopened.take() {
            tokio::spawn(frames::send_all(outbox, writer));
        }
    }

    pub fn start(&self, launch: Launch) {
        self.send(ToSupervisor::Start(launch));
    }

    /// Ends a run's processes. The run is then reported as finished, like any other.
    pub fn stop(&mut self, id: RunId) {
        self.spool.truncate(id);
        self.send(ToSupervisor::Stop(id));
    }

    /// Says whether the node has lost contact with the controller.
    ///
    /// While it has, a task whose start was delayed is given back instead of being started, because
    /// the task may since have been cancelled or dealt to another node.
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.send(ToSupervisor::CutOff(is_cut_off));
    }

    pub fn set_pools(&self, pools: Vec<Arc<Pool>>) {
        self.send(ToSupervisor::Pools(pools));
    }

    /// Answers [`ExecutorEvent::Wanted`] in the background.
    pub fn supply(
        &self,
        wanted: Wanted,
        value: impl Future<Output = Result<Supply, Shortage>> + Send + 'static,
    ) {
        // A weak sender lets `close` close the socket while a fetch is still under way.
        let requests = self.requests.downgrade();
        tokio::spawn(async move {
            let fetched = ToSupervisor::Fetched(wanted, value.await);
            if let Some(requests) = requests.upgrade() {
                let _ = requests.try_send(fetched);
            }
        });
    }

    /// Waits for the next event. This is safe to cancel.
    ///
    /// After an error the supervisor is gone, and its tasks have been killed.
    pub async fn next(&mut self) -> io::Result<ExecutorEvent> {
        let event = self.receive().await;
        if event.is_err() {
            self.kill_supervisor_and_tasks();
        }
        event
    }

    /// Kills any tasks that are left, and returns when they are gone.
    pub async fn close(mut self) -> io::Result<()> {
        drop((self.requests, self.messages, self.unopened));
        self.supervisor.wait().await.map(drop)
    }

    async fn receive(&mut self) -> io::Result<ExecutorEvent> {
        loop {
            self.report_spool_state();
            let message = tokio::select! {
                message = self.messages.next() => message?,
                stored = self.spool.progress() => match stored? {
                    Some(finished) => return Ok(ExecutorEvent::Finished(vec![finished])),
                    None => continue,
                },
            };
            match message.ok_or_else(|| io::Error::other("the supervisor has exited"))? {
                FromSupervisor::Output(chunk) => self.spool.push(chunk)?,
                FromSupervisor::Finished(mut runs) => {
                    self.spool.hold_back(&mut runs);
                    return Ok(ExecutorEvent::Finished(runs));
                }
                FromSupervisor::Ready(folder) => return Ok(ExecutorEvent::Ready(folder)),
                FromSupervisor::Fetch(wanted) => return Ok(ExecutorEvent::Wanted(wanted)),
                FromSupervisor::Lending(run, is_lending) => {
                    return Ok(ExecutorEvent::Lending(run, is_lending));
                }
                FromSupervisor::Usage(run, usage) => return Ok(ExecutorEvent::Usage(run, usage)),
                FromSupervisor::Warm(pools) => return Ok(ExecutorEvent::Warm(pools)),
            }
        }
    }

    /// While the spool is full, the supervisor stops reading from the tasks that have written a
    /// lot, so those tasks block on their pipes.
    fn report_spool_state(&mut self) {
        let is_full = self.spool.is_full();
        if is_full != self.is_spool_full {
            self.is_spool_full = is_full;
            self.send(ToSupervisor::SpoolFull(is_full));
        }
    }

    /// Blocks instead of awaiting, so that it cannot be cancelled halfway.
    fn kill_supervisor_and_tasks(&mut self) {
        if self.supervisor.start_kill().is_ok() {
            while let Ok(None) = self.supervisor.try_wait() {
                std::thread::yield_now();
            }
        }
        tag::kill_abandoned_tasks();
    }

    fn send(&self, request: ToSupervisor) {
        // This fails only if the supervisor is gone, which `next` reports.
        let _ = self.requests.try_send(request);
    }
}
