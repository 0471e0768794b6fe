//! One task's process, from spawn to exit.

use std::fs;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dunlin_protocol::{Ending, Exit, RunId, Stream};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::capture::Capture;
use super::tree::{self, Reaper};
use crate::frames::{FromSupervisor, Spawn};

/// How long to let other tasks finish when the system is out of processes or descriptors.
const THROTTLE: Duration = Duration::from_millis(50);

/// A service manager signals every process of a unit, so a task that fails this soon after the
/// supervisor was signalled has been interrupted, and is not to blame.
const SHUTDOWN: Duration = Duration::from_secs(5);

/// What all tasks share.
#[derive(Debug)]
pub(super) struct Surroundings {
    pub agent: mpsc::Sender<FromSupervisor>,
    pub reaper: Reaper,
    pub scratch: PathBuf,
    /// The tasks' user's, if that is not the agent's.
    pub home: Option<String>,
    /// When this process got SIGTERM or SIGINT.
    pub signalled: OnceLock<Instant>,
}

/// Runs a task and reports its end. Dropping the other end of `stop` stops it.
pub(super) async fn run(
    id: RunId,
    spawn: Spawn,
    mut stop: oneshot::Receiver<()>,
    around: Arc<Surroundings>,
) -> RunId {
    let folder =
        spawn.cwd.as_ref().map_or_else(|| around.scratch.join(id.to_string()), PathBuf::from);
    let mut exit = loop {
        let started = Instant::now();
        match launch(&spawn, &folder, &around) {
            Ok(child) => break watch(id, child, started, spawn.timeout, stop, &around).await,
            Err(error) if is_passing(&error) => tokio::select! {
                () = sleep(THROTTLE) => {}
                _ = &mut stop => break Exit::without_running(Ending::Stopped),
            },
            Err(error) => {
                break Exit::without_running(Ending::Unstartable(explain(&error, &spawn, &folder)));
            }
        }
    };
    let is_shutting_down = around.signalled.get().is_some_and(|at| at.elapsed() < SHUTDOWN);
    if is_shutting_down && matches!(exit.ending, Ending::Signalled(_) | Ending::Exited(1..)) {
        exit.ending = Ending::Stopped;
    }
    let _ = around.agent.send(FromSupervisor::Exited(id, exit)).await;
    if spawn.cwd.is_none() && fs::remove_dir(&folder).is_err() {
        tokio::task::spawn_blocking(|| fs::remove_dir_all(folder));
    }
    id
}

/// Nothing here forces the standard library to fork, which is many times slower than its vfork.
fn launch(spawn: &Spawn, folder: &Path, around: &Surroundings) -> io::Result<Child> {
    if spawn.cwd.is_none() {
        fs::create_dir_all(folder)?;
    }
    let (program, arguments) = spawn.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    Command::new(program)
        .args(arguments)
        .envs(around.home.iter().map(|home| ("HOME", home)))
        .envs(spawn.env.iter().map(|(name, value)| (name, value)))
        .current_dir(folder)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

async fn watch(
    id: RunId,
    mut child: Child,
    started: Instant,
    timeout: Option<Duration>,
    stop: oneshot::Receiver<()>,
    around: &Surroundings,
) -> Exit {
    let leader = Pid::from_child(&child);
    let exited = around.reaper.watch(leader);
    let mut stdout =
        Capture::new(id, Stream::Stdout, child.stdout.take().map(Into::into), &around.agent);
    let mut stderr =
        Capture::new(id, Stream::Stderr, child.stderr.take().map(Into::into), &around.agent);

    let life = async {
        let mut exited = std::pin::pin!(exited);
        let overdue = async {
            match timeout {
                Some(timeout) => sleep(timeout).await,
                None => pending().await,
            }
        };
        let ending = tokio::select! {
            biased;
            Ok(status) = &mut exited => {
                return status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited);
            }
            _ = stop => Ending::Stopped,
            () = overdue => Ending::TimedOut,
        };
        tree::terminate(leader).await;
        let _ = exited.await;
        ending
    };
    let ending = tokio::select! {
        biased;
        ending = life => ending,
        never = stdout.pump() => match never {},
        never = stderr.pump() => match never {},
    };
    let ran = started.elapsed();
    // The task is its first process. What that left running would hold room that is now free.
    let _ = kill_process_group(leader, Signal::KILL);
    Exit { ending, ran, stdout: stdout.finish().await, stderr: stderr.finish().await }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::MFILE | Errno::NFILE | Errno::NOMEM)
    )
}

fn explain(error: &io::Error, spawn: &Spawn, folder: &Path) -> String {
    let program = spawn.argv.first().map_or("", String::as_str);
    // Looking inside the folder takes the same rights as entering it.
    match (fs::metadata(folder.join(".")), error.kind()) {
        (Err(error), _) => format!(
            "cannot enter the folder `{:.200}` ({}); choose another with --cwd",
            folder.to_string_lossy(),
            error
        ),
        (_, ErrorKind::NotFound) if program.contains(' ') => {
            format!(
                "the program `{program:.200}` was not found; give each argument separately, or use sh -c"
            )
        }
        (_, ErrorKind::NotFound) => {
            format!("the program `{program:.200}` was not found; install it or give its full path")
        }
        _ => format!("cannot run `{program:.200}`: {error}"),
    }
}
