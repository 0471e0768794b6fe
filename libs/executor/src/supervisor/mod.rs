//! The process that spawns an agent's tasks, and sees that none outlives the agent.

mod capture;
mod process;
mod tree;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::{self, User};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::process::Surroundings;
use self::tree::Reaper;
use crate::frames::{self, ToSupervisor};

/// Each running task takes two descriptors.
const DESCRIPTORS: u64 = 65_536;
/// How many frames may wait for the agent before tasks' pipes are left unread.
const OUTBOX_FRAMES: usize = 64;

/// Serves the agent at the other end of standard input until it goes, as `user` if one is given.
pub async fn run(user: Option<&str>) -> io::Result<()> {
    set_child_subreaper(Some(getpid()))?;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: current.max(Some(maximum.unwrap_or(u64::MAX).min(DESCRIPTORS))),
            maximum,
        },
    )?;
    let home = user.map(become_user).transpose()?.flatten();
    let scratch = tempfile::Builder::new().prefix("dunlin-").tempdir()?;

    let served = serve(scratch.path(), home).await;
    tree::kill_all_children();
    served
}

async fn serve(scratch: &Path, home: Option<String>) -> io::Result<()> {
    let (mut requests, writer) = frames::split(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let (agent, outbox) = mpsc::channel(OUTBOX_FRAMES);
    tokio::spawn(frames::send_all(outbox, writer));
    let mut exits = signal(SignalKind::child())?;
    // Neither ends this process: the agent still needs it, and will close the socket.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let surroundings = Arc::new(Surroundings {
        agent,
        reaper: Reaper::default(),
        scratch: scratch.to_owned(),
        home,
        signalled: Default::default(),
    });
    let mut stoppers = FxHashMap::default();
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = terminate.recv() => { surroundings.signalled.get_or_init(Instant::now); }
            _ = interrupt.recv() => { surroundings.signalled.get_or_init(Instant::now); }
            request = requests.next() => match request {
                Ok(Some(ToSupervisor::Start(id, spawn))) => {
                    let (stopper, stop) = oneshot::channel::<()>();
                    stoppers.insert(id, stopper);
                    tasks.spawn(process::run(id, spawn, stop, Arc::clone(&surroundings)));
                }
                Ok(Some(ToSupervisor::Stop(id))) => drop(stoppers.remove(&id)),
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => return Err(error),
                Ok(None) | Err(_) => return Ok(()),
            },
            _ = exits.recv() => surroundings.reaper.reap(),
            Some(ended) = tasks.join_next() => drop(stoppers.remove(&ended?)),
        }
    }
}

/// Drops privileges for good. Returns the user's home, unless nothing changed.
fn become_user(name: &str) -> io::Result<Option<String>> {
    let user = User::from_name(name)?
        .ok_or_else(|| io::Error::other(format!("there is no user `{name}` to run tasks as")))?;
    if user.uid == unistd::geteuid() {
        return Ok(None);
    }
    let switch = || {
        unistd::initgroups(&std::ffi::CString::new(name)?, user.gid)?;
        unistd::setgid(user.gid)?;
        io::Result::Ok(unistd::setuid(user.uid)?)
    };
    switch().map_err(|error| {
        io::Error::other(format!("cannot run tasks as `{name}` ({error}); that takes root"))
    })?;
    Ok(Some(user.dir.display().to_string()))
}
