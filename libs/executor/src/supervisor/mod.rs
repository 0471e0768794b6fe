//! The process that spawns an agent's tasks, and makes sure that none outlives the agent.
//!
//! `server` reads the agent's requests, and gives each launch a `RunQueue`. `commands` works through
//! such a queue by spawning a process for each run, and `calls` by sending the runs to one of the
//! warm `workers`. `process` has what both need in order to start, watch and end processes.

pub(crate) mod process;

mod agent;
mod calls;
mod commands;
mod context;
mod output;
mod run_queue;
mod server;
mod shutdown;
mod user;
mod values;
mod workers;

use std::io;
use std::rc::Rc;

use dunlin_objects::scratch::ScratchRoot;
use nix::unistd::geteuid;
use rustix::process::{Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit};
use tokio::task::LocalSet;

pub use self::commands::gang::{MEMBER, NODE_FILE, REMOTE_SHELL};
use self::process::cgroups::CgroupRoot;
pub use self::process::environment::{self, VISIBLE_GPUS};
use self::process::inheritance::{self, OomScore};
use self::process::reaper::{self, Reaper};
use self::process::spawner::Spawner;
use self::process::tag::{self, ProcessTag};
pub use self::user::{find as find_user, switch_to};

/// How many open files the supervisor asks to be allowed. Each running task takes two.
const DESCRIPTORS: u64 = 65_536;

/// Serves the agent whose socket is standard input, until the agent closes it. If `user` is given,
/// this process and its tasks run as that user.
pub async fn run(user: Option<&str>) -> io::Result<()> {
    inheritance::restore_signals();
    set_child_subreaper(Some(getpid()))?;
    raise_descriptor_limit()?;
    // This comes first, so that no new task shares the node with those of a killed supervisor.
    tag::kill_abandoned_tasks();
    ProcessTag::apply(0);

    let user = user.map(user::find).transpose()?.filter(|user| user.uid != geteuid());
    // These two need privileges that the change of user gives up.
    let cgroups = CgroupRoot::create(user.as_ref().map(|user| user.uid.as_raw()));
    let reaper = Reaper::new(OomScore::open());
    if let Some(user) = &user {
        user::assume(user)?;
    }
    let scratch = ScratchRoot::new()?;
    let environment = environment::Environment::new(user.is_none(), scratch.parent());
    let spawner = Rc::new(Spawner::new(reaper.clone(), cgroups, scratch, environment)?);

    let served = LocalSet::new().run_until(server::serve(reaper, Rc::clone(&spawner))).await;
    reaper::kill_all_descendants();
    // This deletes the scratch folders, now that no process can write in them.
    drop(spawner);
    served
}

fn raise_descriptor_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(DESCRIPTORS);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: current.max(Some(wanted)), maximum })?)
}
