//! Finds and ends all the processes of one task or one worker.

use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Timing, Usage};
use rustix::process::{self, Pid, Signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::container::{Container, RUNTIME_PROCESSES};
use super::procfs::{self, Stat};
use super::reaper::{OrphanTally, Reaped, Reaper, SweepGuard};
use super::tag::ProcessTag;

/// How long SIGKILL is waited for.
const KILL_WAIT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// A process that the supervisor spawned, called the leader, and all of its descendants. That
/// includes those that have left its process group or outlived it.
#[derive(Clone, Debug)]
pub(crate) struct ProcessTree {
    leader: Pid,
    tag: ProcessTag,
    reaper: Reaper,
    container: Option<Arc<(Container, OrphanTally)>>,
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
    pub(super) fn spawn(
        command: &mut Command,
        container: Option<Container>,
        reaper: &Reaper,
    ) -> io::Result<Spawned> {
        let (on_exit, exited) = oneshot::channel();
        let (child, tag) = reaper.spawn(command, on_exit)?;
        let container = container.map(|container| Arc::new((container, reaper.tally_orphans(tag))));
        let tree = Self { leader: Pid::from_child(&child), tag, reaper: reaper.clone(), container };
        Ok(Spawned { child, tree, exited })
    }

    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Lets the other processes outlive the leader, for as long as the guard is kept.
    pub fn guard_from_sweep(&self) -> SweepGuard<'_> {
        self.reaper.guard_from_sweep(self.tag)
    }

    /// What the processes have used that have exited without the leader's waiting for them. Those are
    /// counted only for a container, in which they may be all that matter.
    pub fn orphans_usage(&self) -> Usage {
        self.container.as_ref().map(|container| container.1.usage()).unwrap_or_default()
    }

    /// Sends SIGTERM to every process, and kills any that are left after the grace period.
    pub async fn terminate(self, grace: Option<Duration>) {
        let _guard = self.guard_from_sweep();
        // A stopped process acts on the SIGTERM only once it has been continued.
        let signals = [Signal::TERM, Signal::CONT];
        if self.container.is_none() {
            self.signal(&signals);
        } else {
            let is_runtime =
                |pid: &Pid| Stat::of(*pid).is_some_and(|it| RUNTIME_PROCESSES.contains(&&*it.name));
            for pid in self.processes().into_iter().filter(|pid| !is_runtime(pid)) {
                signals.iter().for_each(|signal| _ = process::kill_process(pid, *signal));
            }
        }
        let deadline = Instant::now() + grace.unwrap_or(Timing::GRACE);
        while (self.has_leader() || !self.is_empty()) && Instant::now() < deadline {
            sleep(POLL_PERIOD).await;
        }
        self.kill().await;
    }

    /// Kills every process, and returns when they are gone. It gives up on any that are stuck in
    /// the kernel.
    pub async fn kill(&self) {
        let deadline = Instant::now() + KILL_WAIT;
        let mut has_killed = false;
        while self.signal(&[Signal::KILL]) && Instant::now() < deadline {
            has_killed = true;
            sleep(POLL_PERIOD).await;
        }
        if let Some(mut clean_up) =
            self.container.as_ref().filter(|_| has_killed).and_then(|it| it.0.clean_up())
            && let Ok(cleaning) = Self::spawn(&mut clean_up, None, &self.reaper)
        {
            let _ = timeout(KILL_WAIT, cleaning.exited).await;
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
