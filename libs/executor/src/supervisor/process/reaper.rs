//! Keeps track of the supervisor's children, and reaps them.
//!
//! The supervisor is a subreaper, so it has two sorts of children. A *leader* is one that it spawned:
//! the first process of a task or a worker. An *orphan* is a descendant of a leader that became the
//! supervisor's child when its own parent exited.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use dunlin_protocol::Usage;
use nix::libc;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::sync::{Notify, oneshot};

use super::container::SHARED_PROCESSES;
use super::inheritance::OomScore;
use super::meter;
use super::procfs::{self, Stat};
use super::tag::ProcessTag;

/// Waits for all children in one place, because orphans have no handle to wait on. Clones share
/// their state.
#[derive(Clone, Debug)]
pub(crate) struct Reaper(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    children: Mutex<Children>,
    orphan_reaped: Notify,
    oom_score: Option<OomScore>,
}

#[derive(Debug, Default)]
struct Children {
    leaders: FxHashMap<Pid, Leader>,
    /// The orphans that have been noticed so far, each with its tag if that could be read.
    orphans: FxHashMap<Pid, Option<ProcessTag>>,
    /// How many [`SweepGuard`]s there are for each tag.
    guards: FxHashMap<ProcessTag, usize>,
    /// What the reaped orphans have used, for each tag that has an [`OrphanTally`].
    tallies: FxHashMap<ProcessTag, Usage>,
    spawn_count: u64,
}

#[derive(Debug)]
struct Leader {
    tag: ProcessTag,
    on_exit: oneshot::Sender<Reaped>,
}

/// How a process ended, and what it used along with the children that it waited for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reaped {
    pub status: ExitStatus,
    pub usage: Usage,
}

/// While this exists, [`Reaper::sweep`] spares the processes that have its tag, even if their leader
/// has exited.
#[derive(Debug)]
pub(crate) struct SweepGuard<'a> {
    reaper: &'a Reaper,
    tag: ProcessTag,
}

/// While this exists, the usage of the orphans that have its tag is added up as they are reaped.
#[derive(Debug)]
pub(super) struct OrphanTally {
    reaper: Reaper,
    tag: ProcessTag,
}

impl Reaper {
    pub fn new(oom_score: Option<OomScore>) -> Self {
        procfs::open_early();
        Self(Arc::new(Shared {
            children: Mutex::default(),
            orphan_reaped: Notify::new(),
            oom_score,
        }))
    }

    /// Reaps every child that has exited.
    pub fn reap(&self) {
        // An orphan's tag cannot be read once it has been reaped.
        let is_tallying = !self.children().tallies.is_empty();
        let mut children =
            if is_tallying { self.children_with_new_orphans() } else { self.children() };
        while let Some((child, reaped)) = reap_one() {
            if let Some(leader) = children.leaders.remove(&child) {
                let _ = leader.on_exit.send(reaped);
            } else {
                let tag = children.orphans.remove(&child).flatten();
                if let Some(tally) = tag.and_then(|tag| children.tallies.get_mut(&tag)) {
                    *tally = meter::together(*tally, reaped.usage);
                }
                self.0.orphan_reaped.notify_waiters();
            }
        }
    }

    /// Kills the orphans of tasks and workers that are over. Their children become orphans in turn,
    /// and a later sweep kills those.
    pub fn sweep(&self) {
        let Children { leaders, orphans, guards, .. } = &*self.children_with_new_orphans();
        let is_live = |tag: ProcessTag| {
            guards.contains_key(&tag) || leaders.values().any(|leader| leader.tag == tag)
        };
        for (orphan, tag) in orphans {
            if tag.is_some_and(|tag| !is_live(tag)) {
                let _ = process::kill_process(*orphan, Signal::KILL);
            }
        }
    }

    /// Spawns a leader with a new tag. Its exit status is sent to `on_exit` when it is reaped.
    pub(super) fn spawn(
        &self,
        command: &mut Command,
        on_exit: oneshot::Sender<Reaped>,
    ) -> io::Result<(Child, ProcessTag)> {
        let mut children = self.children();
        children.spawn_count += 1;
        let tag = ProcessTag::apply(children.spawn_count);
        let child = match &self.0.oom_score {
            Some(score) => score.while_raised(|| command.spawn())?,
            None => command.spawn()?,
        };
        children.leaders.insert(Pid::from_child(&child), Leader { tag, on_exit });
        Ok((child, tag))
    }

    pub(super) fn tally_orphans(&self, tag: ProcessTag) -> OrphanTally {
        self.children().tallies.insert(tag, Usage::default());
        OrphanTally { reaper: self.clone(), tag }
    }

    pub(super) fn guard_from_sweep(&self, tag: ProcessTag) -> SweepGuard<'_> {
        *self.children().guards.entry(tag).or_default() += 1;
        SweepGuard { reaper: self, tag }
    }

    /// Whether this leader has yet to be reaped. The tag tells it from a later one with the same id.
    pub(super) fn has_leader(&self, pid: Pid, tag: ProcessTag) -> bool {
        self.children().leaders.get(&pid).is_some_and(|leader| leader.tag == tag)
    }

    /// Calls `visit` with each orphan that has yet to be reaped, and with its tag if it has one.
    pub(super) fn visit_orphans(&self, mut visit: impl FnMut(Pid, Option<ProcessTag>)) {
        for (orphan, tag) in &self.children_with_new_orphans().orphans {
            visit(*orphan, *tag);
        }
    }

    pub(super) async fn wait_for_orphan(&self, orphan: Pid) {
        while self.children().orphans.contains_key(&orphan) {
            self.0.orphan_reaped.notified().await;
        }
    }

    /// No signal announces a new orphan, so this looks for them in `/proc`.
    fn children_with_new_orphans(&self) -> MutexGuard<'_, Children> {
        let mut children = self.children();
        for child in procfs::own_children() {
            if !children.leaders.contains_key(&child) {
                // Reading a tag can fail for lack of a descriptor, so a missing one is read again.
                let tag = children.orphans.entry(child).or_default();
                if Stat::of(child).is_some_and(|stat| SHARED_PROCESSES.contains(&&*stat.name)) {
                    *tag = None;
                } else if tag.is_none() {
                    *tag = ProcessTag::of(child);
                }
            }
        }
        children
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.0.children.lock().expect("nothing panics while it holds this lock")
    }
}

impl OrphanTally {
    pub fn usage(&self) -> Usage {
        self.reaper.children().tallies[&self.tag]
    }
}

impl Drop for OrphanTally {
    fn drop(&mut self) {
        self.reaper.children().tallies.remove(&self.tag);
    }
}

impl Drop for SweepGuard<'_> {
    fn drop(&mut self) {
        let guards = &mut self.reaper.children().guards;
        if let Some(count @ 2..) = guards.remove(&self.tag) {
            guards.insert(self.tag, count - 1);
        }
    }
}

/// Reaps a child that has exited, if there is one.
#[expect(unsafe_code, reason = "only `wait4` gives one child's usage, and no safe wrapper has it")]
fn reap_one() -> Option<(Pid, Reaped)> {
    let (mut status, mut used) = (0, libc::rusage::default());
    // SAFETY: Both pointers are to variables of the right types, which outlive the call.
    let child = unsafe { libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut used) };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, 1000 * time.tv_usec as u32);
    let usage = Usage {
        cpu: time(used.ru_utime) + time(used.ru_stime),
        peak_memory: 1024 * used.ru_maxrss as u64,
        read: 512 * used.ru_inblock as u64,
        written: 512 * used.ru_oublock as u64,
        ..Usage::default()
    };
    Some((Pid::from_raw(child.max(0))?, Reaped { status: ExitStatus::from_raw(status), usage }))
}

/// Kills and reaps this process's children until it has none. A killed child's own children become
/// this process's, so that reaches every descendant.
pub(crate) fn kill_all_descendants() {
    loop {
        for child in procfs::own_children() {
            let _ = process::kill_process_group(child, Signal::KILL);
            let _ = process::kill_process(child, Signal::KILL);
        }
        if process::wait(WaitOptions::empty()).is_err_and(|error| error != Errno::INTR) {
            return;
        }
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
}
