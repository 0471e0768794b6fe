//! Runs tasks as processes.
//!
//! The agent spawns nothing itself. A small [`supervisor`] process does: it is quick to spawn
//! from, can run as another user, holds none of the agent's secrets, and is still there to end
//! the tasks if the agent is killed.

pub mod supervisor;

mod frames;
mod spool;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use dunlin_protocol::{Attempt, Body, Exit, Launch, RunId, TaskId, placeholder};
use rustc_hash::FxHashMap;
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, mpsc};

use crate::frames::{FrameReader, FromSupervisor, Spawn, ToSupervisor};
pub use crate::spool::OutputChunk;
use crate::spool::Spool;

/// A task that is over, and whose output has been stored.
#[derive(Debug)]
pub struct Finished {
    pub id: RunId,
    pub exit: Exit,
    /// How long it was with the executor without running.
    pub startup: Duration,
}

#[derive(Debug)]
pub struct Executor {
    node: String,
    supervisor: Child,
    requests: mpsc::Sender<ToSupervisor>,
    frames: FrameReader,
    spool: Spool,
    runs: FxHashMap<RunId, Run>,
    /// Output that has been read, and is waiting for room in the spool.
    held: Option<OutputChunk>,
}

#[derive(Debug)]
struct Run {
    task: TaskId,
    attempt: Attempt,
    asked: Instant,
}

impl Executor {
    /// `supervisor` must end up calling [`supervisor::run`]. `store` is given output that is too
    /// long or too early to travel with a result, and returns once that is safe.
    pub fn new<F: Future<Output = ()> + Send>(
        node: String,
        mut supervisor: Command,
        store: impl Fn(Vec<OutputChunk>) -> F + Send + 'static,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // Tasks inherit the supervisor's environment, so it gets only what they should have.
        let inherited =
            ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        supervisor
            .env_clear()
            .envs(inherited)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0);
        // The node bounds this queue: it makes at most two requests for each task that has room.
        let (requests, outbox) = mpsc::channel(Semaphore::MAX_PERMITS);
        let (frames, writer) = frames::split(ours)?;
        tokio::spawn(frames::send_all(outbox, writer));
        Ok(Self {
            node,
            supervisor: supervisor.spawn()?,
            requests,
            frames,
            spool: Spool::new(store)?,
            runs: FxHashMap::default(),
            held: None,
        })
    }

    pub fn start(&mut self, Launch { id, task, attempt, run, template, input }: Launch) {
        let Body::Command(command) = &template.body;
        let own = [
            ("DUNLIN_JOB", task.job.to_string()),
            ("DUNLIN_INDEX", input.index.to_string()),
            ("DUNLIN_ATTEMPT", run.to_string()),
            ("DUNLIN_NODE", self.node.clone()),
            ("DUNLIN_INPUT", input.line.clone().unwrap_or_default()),
        ];
        let spawn = Spawn {
            argv: command.argv.iter().map(|argument| placeholder::fill(argument, &input)).collect(),
            env: command
                .env
                .clone()
                .into_iter()
                .chain(own.map(|(name, value)| (name.to_owned(), value)))
                .collect(),
            cwd: command.cwd.clone(),
            timeout: template.timeout,
        };
        self.runs.insert(id, Run { task, attempt, asked: Instant::now() });
        self.send(ToSupervisor::Start(id, spawn));
    }

    /// Ends a task's processes. It is then reported as finished, like any other.
    pub fn stop(&self, id: RunId) {
        self.send(ToSupervisor::Stop(id));
    }

    /// The next task to finish. An error means that the supervisor is gone. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Finished> {
        loop {
            if let Some(chunk) = self.held.take() {
                self.held = self.spool.push(chunk)?;
            }
            // While the spool is full nothing more is read, so tasks block on their pipes.
            let frame = tokio::select! {
                frame = self.frames.next(), if self.held.is_none() => frame?,
                stored = self.spool.progress() => match stored? {
                    Some(finished) => return Ok(finished),
                    None => continue,
                },
            };
            match frame.ok_or_else(|| io::Error::other("the supervisor has exited"))? {
                FromSupervisor::Output { id, stream, offset, bytes } => {
                    let Run { task, attempt, .. } = self.runs[&id];
                    self.held = Some(OutputChunk { task, attempt, stream, offset, bytes });
                }
                FromSupervisor::Exited(id, exit) => {
                    let run = self.runs.remove(&id).expect("the supervisor reports each run once");
                    let finished = Finished {
                        id,
                        startup: run.asked.elapsed().saturating_sub(exit.ran),
                        exit,
                    };
                    if finished.exit.stdout.stored() + finished.exit.stderr.stored() == 0 {
                        return Ok(finished);
                    }
                    self.spool.push_behind(finished);
                }
            }
        }
    }

    /// Kills any tasks that are left, and returns when they are gone.
    pub async fn close(mut self) -> io::Result<()> {
        drop((self.requests, self.frames));
        self.supervisor.wait().await.map(drop)
    }

    fn send(&self, request: ToSupervisor) {
        // If the supervisor is gone, `next` says so.
        let _ = self.requests.try_send(request);
    }
}
