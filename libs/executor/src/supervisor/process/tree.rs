//! Finds and ends all the processes of one task or one worker.

use std::io;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{self, Pid, Signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::procfs;
use super::reaper::{Reaped, Reaper, SweepGuard};
use super::tag::ProcessTag;

/// How long processes have between SIGTERM and SIGKILL, and how long SIGKILL is then waited for.
const GRACE: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// A process that the supervisor spawned, called the leader, and all of its descendants. That
/// includes those that have left its process group or outlived it.
#[derive(Clone, Debug)]
pub(crate) struct ProcessTree {
    leader: Pid,
    tag: ProcessTag,
    reaper: Reaper,
}

#[derive(Debug)]
pub(crate) struct Spawned {
    /// The leader's pipes. It must not be waited for through this, since the reaper does that.
    pub child: Child,
    pub tree: ProcessTree,
    /// Receives the leader's exit status.
    pub exited: oneshot::Receiver<Reaped>,
}

impl ProcessTree {
    pub(super) fn spawn(command: &mut Command, reaper: &Reaper) -> io::Result<Spawned> {
        let (on_exit, exited) = oneshot::channel();
        let (child, tag) = reaper.spawn(command, on_exit)?;
        let tree = Self { leader: Pid::from_child(&child), tag, reaper: reaper.clone() };
        Ok(Spawned { child, tree, exited })
    }

    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Lets the other processes outlive the leader, for as long as the guard is kept.
    pub fn guard_from_sweep(&self) -> SweepGuard<'_> {
        self.reaper.guard_from_sweep(self.tag)
    }

    /// Sends SIGTERM to every process, and kills any that are left after the grace period.
    pub async fn terminate(self) {
        let _guard = self.guard_from_sweep();
        // A stopped process acts on the SIGTERM only once it has been continued.
        self.signal(&[Signal::TERM, Signal::CONT]);
        let deadline = Instant::now() + GRACE;
        while (self.has_leader() || !self.is_empty()) && Instant::now() < deadline {
            sleep(POLL_PERIOD).await;
        }
        self.kill().await;
    }

    /// Kills every process, and returns when they are gone. It gives up on any that are stuck in
    /// the kernel.
    pub async fn kill(&self) {
        let deadline = Instant::now() + GRACE;
        while self.signal(&[Signal::KILL]) && Instant::now() < deadline {
            sleep(POLL_PERIOD).await;
        }
    }

    /// Whether all of the processes have exited and been reaped.
    pub fn is_empty(&self) -> bool {
        self.roots().is_empty()
    }

    /// The leader must have been reaped before this is called.
    pub async fn wait_until_empty(&self) {
        // When a root exits, its children become new roots.
        while let Some(root) = self.roots().pop() {
            self.reaper.wait_for_orphan(root).await;
        }
    }

    pub fn processes(&self) -> Vec<Pid> {
        let mut found = self.roots();
        let mut visited = 0;
        while let Some(next) = found.get(visited) {
            found.extend(procfs::children(*next));
            visited += 1;
        }
        found
    }

    /// The tree's processes that are children of the supervisor. All its others descend from these.
    fn roots(&self) -> Vec<Pid> {
        let mut roots = Vec::new();
        if self.has_leader() {
            roots.push(self.leader);
        }
        self.reaper.visit_orphans(|orphan, tag| {
            let is_ours = match tag {
                Some(tag) => tag == self.tag,
                None => self.is_in_group(orphan),
            };
            if is_ours {
                roots.push(orphan);
            }
        });
        roots
    }

    fn has_leader(&self) -> bool {
        self.reaper.has_leader(self.leader, self.tag)
    }

    fn is_in_group(&self, pid: Pid) -> bool {
        process::getpgid(Some(pid)) == Ok(self.leader)
    }

    /// Sends each signal to every process. Returns whether any process was there to receive one.
    fn signal(&self, signals: &[Signal]) -> bool {
        let (in_group, outside_group): (Vec<_>, Vec<_>) =
            self.processes().into_iter().partition(|pid| self.is_in_group(*pid));
        let mut was_delivered = false;
        for signal in signals {
            // An empty group is not signalled, because another task may have its number by now.
            if !in_group.is_empty() {
                was_delivered |= process::kill_process_group(self.leader, *signal).is_ok();
            }
            for pid in &outside_group {
                was_delivered |= process::kill_process(*pid, *signal).is_ok();
            }
        }
        was_delivered
    }
}
