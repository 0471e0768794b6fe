//! Tags each task's processes, so that they can be found however they have detached themselves.
//!
//! A process can leave its group and its session, lose its parent and clear its environment, but it
//! still passes its resource limits on to its children. Linux has ignored the limit on file locks
//! since 2.4, so each task is given a unique value for that limit.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};

use super::procfs::{self, Stat};

/// The top 16 bits of every tag.
const MAGIC: u64 = 0x444c;
const PID_BITS: u32 = 22;
const SERIAL_BITS: u32 = 26;

/// How many times abandoned tasks are looked for and killed, and the pause in between. A process
/// that is still there after that is stuck in the kernel, and cannot run again either.
const KILL_ROUNDS: usize = 200;
const KILL_PAUSE: Duration = Duration::from_millis(5);

/// From its top bits down, a tag holds [`MAGIC`], the supervisor's process id and a serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessTag(u64);

impl ProcessTag {
    /// Gives this process a new tag, which the processes that it spawns from now on inherit.
    pub fn apply(serial: u64) -> Self {
        let owner = MAGIC << PID_BITS | getpid().as_raw_pid() as u64;
        let tag = owner << SERIAL_BITS | (serial % (1 << SERIAL_BITS));
        // This fails if there is a hard limit, and processes then go untagged. Nobody has a reason
        // to set one.
        let limit = Rlimit { current: Some(tag), ..getrlimit(Resource::Locks) };
        let _ = setrlimit(Resource::Locks, limit);
        Self(tag)
    }

    /// Reads a process's tag. That still works after the process has exited, until it is reaped.
    pub fn of(pid: Pid) -> Option<Self> {
        let limit = procfs::numbers(&procfs::read(pid, "limits"), "Max file locks").next()?;
        (limit >> (PID_BITS + SERIAL_BITS) == MAGIC).then_some(Self(limit))
    }

    fn supervisor(self) -> Option<Pid> {
        Pid::from_raw(((self.0 >> SERIAL_BITS) % (1 << PID_BITS)) as i32)
    }
}

/// Kills the tasks of every supervisor on this host that died without killing them itself.
pub(crate) fn kill_abandoned_tasks() {
    for _ in 0..KILL_ROUNDS {
        let mut has_killed = false;
        for pid in procfs::all_processes() {
            if pid != getpid() && is_abandoned(pid) {
                has_killed |= kill_process(pid, Signal::KILL).is_ok();
            }
        }
        if !has_killed {
            return;
        }
        std::thread::sleep(KILL_PAUSE);
    }
}

fn is_abandoned(pid: Pid) -> bool {
    let Some(supervisor) = supervisor_of(pid) else { return false };
    // A live supervisor has a tag that names itself.
    let is_supervised = supervisor_of(supervisor) == Some(supervisor);
    // A tag from inside a container holds a process id of that container, which means nothing here.
    !is_supervised && pid_namespace(pid) == pid_namespace("self")
}

/// The supervisor that a process's tag names. It is `None` if the process has no tag or has exited.
fn supervisor_of(pid: Pid) -> Option<Pid> {
    let supervisor = ProcessTag::of(pid)?.supervisor()?;
    (!Stat::of(pid)?.has_exited()).then_some(supervisor)
}

fn pid_namespace(process: impl Display) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{process}/ns/pid")).ok()
}
