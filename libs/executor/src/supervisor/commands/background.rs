//! Decides how long to wait for the processes that are still running when their command exits.
//!
//! Some are part of the work, like the `gzip` in `> >(gzip > out.gz)`. Others would never exit, like
//! a server that the command started for its own use. The only way to tell them apart is to watch
//! what they do, so the more active they are, the longer they are given.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use rustc_hash::FxHashSet;
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use tokio::time::{Instant, timeout};

use crate::supervisor::agent::AgentLink;
use crate::supervisor::process::procfs::{self, Stat, numbers};
use crate::supervisor::process::tree::ProcessTree;

/// Activity is measured over periods of this length. Idle processes are given one period.
const PERIOD: Duration = Duration::from_secs(5);
/// How long processes that are occasionally active are given.
const GRACE: Duration = Duration::from_secs(30);
/// Busy processes are given as long as their command ran, but between [`GRACE`] and this.
const BUSY_GRACE_MAX: Duration = Duration::from_mins(10);
/// Processes are busy if they use more than this share of a CPU.
const BUSY_CPU: f64 = 0.1;
/// They are also busy if they read and write this many bytes in a period.
const BUSY_BYTES: u64 = 1 << 20;
/// The most programs that a result lists by name.
const NAMES_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    /// The processes write something or start a process now and then, as a monitor does. Or they
    /// have read all of their input and are waiting, as an upload does for its reply.
    Occasional,
    Busy,
}

/// The processes that are left in a tree after its leader has exited.
#[derive(Debug)]
pub(super) struct BackgroundProcesses<'a> {
    tree: &'a ProcessTree,
    /// Their state at the start of the current period.
    sample: Sample,
}

#[derive(Clone, Debug)]
struct Sample {
    at: Instant,
    processes: FxHashSet<Pid>,
    /// The processes that are running, or that have a standard stream with data waiting in its pipe.
    occupied: FxHashSet<Pid>,
    /// Whether some process is a filter whose input has ended: its standard input is a closed pipe.
    has_filter: bool,
    cpu: Duration,
    read: u64,
    written: u64,
}

impl<'a> BackgroundProcesses<'a> {
    pub fn of(tree: &'a ProcessTree) -> Self {
        Self { tree, sample: Sample::of(tree) }
    }

    /// Returns `None` when the processes have all exited. If their time runs out first, it returns
    /// how active they were then. `ran` is how long their command ran.
    pub async fn wait(&mut self, ran: Duration, agent: &AgentLink) -> Option<Activity> {
        let mut waited = Duration::ZERO;
        while timeout(PERIOD, self.tree.wait_until_empty()).await.is_err() {
            let activity = self.activity();
            // A period does not count against busy processes if the node could not take their output.
            let is_held_up = activity == Activity::Busy && agent.is_spool_full();
            if !is_held_up {
                waited += PERIOD;
            }
            if waited >= activity.grace(ran) {
                return Some(activity);
            }
        }
        None
    }

    /// Ends the current period, and returns how active the processes were in it.
    pub fn activity(&mut self) -> Activity {
        let before = std::mem::replace(&mut self.sample, Sample::of(self.tree));
        self.sample.activity_since(&before)
    }

    /// The names of the programs that are still running.
    pub fn names(&self) -> Vec<String> {
        let stats = self.tree.processes().into_iter().filter_map(Stat::of);
        let distinct: BTreeSet<_> = stats
            .filter(|stat| !stat.has_exited())
            .map(|stat| stat.name.replace(char::is_control, "?"))
            .collect();
        let mut names = Vec::from_iter(distinct);
        if names.len() > NAMES_MAX {
            let unlisted = names.len() - NAMES_MAX;
            names.truncate(NAMES_MAX);
            names.push(format!("{unlisted} more"));
        }
        names
    }
}

impl Activity {
    /// How long processes that are this active are waited for, if their command ran for `ran`.
    fn grace(self, ran: Duration) -> Duration {
        match self {
            Self::Idle => PERIOD,
            Self::Occasional => GRACE,
            Self::Busy => ran.clamp(GRACE, BUSY_GRACE_MAX),
        }
    }
}

impl Sample {
    fn empty() -> Self {
        Self {
            at: Instant::now(),
            processes: FxHashSet::default(),
            occupied: FxHashSet::default(),
            has_filter: false,
            cpu: Duration::ZERO,
            read: 0,
            written: 0,
        }
    }

    fn of(tree: &ProcessTree) -> Self {
        let mut sample = Self::empty();
        let ticks_per_second = rustix::param::clock_ticks_per_second();
        for pid in tree.processes() {
            let Some(stat) = Stat::of(pid) else { continue };
            let io = procfs::read(pid, "io");
            sample.processes.insert(pid);
            let pipes = [0, 1, 2].map(|stream| poll_pipe(pid, stream).unwrap_or(0));
            sample.has_filter |= pipes[0] & libc::POLLHUP != 0;
            if stat.is_active() || pipes.iter().any(|events| events & libc::POLLIN != 0) {
                sample.occupied.insert(pid);
            }
            sample.cpu += Duration::from_millis(stat.ticks * 1000 / ticks_per_second);
            sample.read += numbers(&io, "rchar:").sum::<u64>();
            sample.written += numbers(&io, "wchar:").sum::<u64>();
        }
        sample
    }

    fn activity_since(&self, before: &Self) -> Activity {
        // The totals can fall, since a process that has exited no longer counts in them.
        let bytes = (self.read + self.written).saturating_sub(before.read + before.written);
        let cpu = self.cpu.saturating_sub(before.cpu);
        if cpu > (self.at - before.at).mul_f64(BUSY_CPU)
            || bytes >= BUSY_BYTES
            || !self.occupied.is_disjoint(&before.occupied)
        {
            Activity::Busy
        } else if self.processes != before.processes
            || self.written != before.written
            || self.has_filter
        {
            Activity::Occasional
        } else {
            Activity::Idle
        }
    }
}

/// If this descriptor of a process is a pipe, returns the events that `poll` reports to its reader.
#[expect(unsafe_code, reason = "the standard library cannot poll a pipe without reading it")]
fn poll_pipe(pid: Pid, descriptor: u8) -> Option<libc::c_short> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    if !fs::read_link(&path).ok()?.to_string_lossy().starts_with("pipe:") {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    let pipe = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    let mut entry = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one entry, whose descriptor is open.
    unsafe { libc::poll(&mut entry, 1, 0) };
    Some(entry.revents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_processes_get_longer_the_more_they_do() {
        let pids = |pid| FxHashSet::from_iter(Pid::from_raw(pid));
        let before = Sample { processes: pids(7), occupied: pids(7), ..Sample::empty() };
        let grace = |change: &dyn Fn(&mut Sample), ran| {
            let mut after =
                Sample { at: before.at + PERIOD, processes: pids(7), ..Sample::empty() };
            change(&mut after);
            after.activity_since(&before).grace(Duration::from_secs(ran)).as_secs()
        };
        // A server's timers use a little CPU, and may read a little.
        assert_eq!(grace(&|after| (after.cpu, after.read) = (PERIOD / 100, 9000), 100), 5);
        assert_eq!(grace(&|after| after.has_filter = true, 100), 30);
        assert_eq!(grace(&|after| after.written = 2, 100), 30);
        assert_eq!(grace(&|after| after.processes = pids(8), 100), 30);
        assert_eq!(grace(&|after| after.read = 2 << 20, 100), 100);
        assert_eq!(grace(&|after| after.occupied = pids(7), 1), 30);
        assert_eq!(grace(&|after| after.cpu = PERIOD, 10_000), 600);
    }
}
