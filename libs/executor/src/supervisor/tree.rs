//! Finding, ending and reaping the processes below this one.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::marks::Mark;

/// How long a task has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// Waits for all children in one place, since orphans are among them.
#[derive(Clone, Debug, Default)]
pub(super) struct Reaper(Arc<Mutex<Leaders>>);

/// The first process of each task and each worker.
#[derive(Debug, Default)]
struct Leaders {
    running: FxHashMap<Pid, (Mark, oneshot::Sender<ExitStatus>)>,
    /// The marks of those that are being ended, whose processes have their grace period.
    ending: Vec<Mark>,
    spawned: u64,
}

/// A first process, and all that come of it.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub leader: Pid,
    mark: Mark,
    reaper: Reaper,
}

impl Reaper {
    pub fn spawn(
        &self,
        command: &mut Command,
    ) -> io::Result<(Child, Tree, oneshot::Receiver<ExitStatus>)> {
        let mut leaders = self.leaders();
        leaders.spawned += 1;
        let (mark, child) = (Mark::put_on(leaders.spawned), command.spawn()?);
        let (leader, (sender, exited)) = (Pid::from_child(&child), oneshot::channel());
        leaders.running.insert(leader, (mark, sender));
        Ok((child, Tree { leader, mark, reaper: self.clone() }, exited))
    }

    pub fn reap(&self) {
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            if let Some((_, watcher)) = self.leaders().running.remove(&child) {
                let _ = watcher.send(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    /// Kills the daemons that tasks which are over have left. Their own children then come to us.
    pub fn sweep(&self) {
        for (orphan, mark) in self.orphans() {
            let Leaders { running, ending, .. } = &*self.leaders();
            if !running.values().map(|(mark, _)| mark).chain(ending).any(|live| *live == mark) {
                let _ = process::kill_process(orphan, Signal::KILL);
            }
        }
    }

    fn orphans(&self) -> Vec<(Pid, Mark)> {
        let (children, leaders) = (children(process::getpid()), self.leaders());
        let orphans = children.into_iter().filter(|child| !leaders.running.contains_key(child));
        orphans.filter_map(|orphan| Some((orphan, Mark::of(orphan)?))).collect()
    }

    fn leaders(&self) -> MutexGuard<'_, Leaders> {
        self.0.lock().expect("no holder panics")
    }
}

impl Tree {
    /// Ends every process: politely, and after the grace period by force.
    pub async fn terminate(self) {
        self.reaper.leaders().ending.push(self.mark);
        let strays = self.strays();
        self.send(Signal::TERM, &strays);
        let deadline = Instant::now() + GRACE;
        // SIGCONT finds out whether any are left, and lets those that were stopped see the SIGTERM.
        while self.send(Signal::CONT, &strays) && Instant::now() < deadline {
            sleep(POLL).await;
        }
        self.reaper.leaders().ending.retain(|mark| *mark != self.mark);
        self.kill().await;
    }

    /// Returns once none is left, unless some are stuck in the kernel.
    pub async fn kill(&self) {
        let deadline = Instant::now() + GRACE;
        while self.send(Signal::KILL, &self.strays()) && Instant::now() < deadline {
            sleep(POLL).await;
        }
    }

    pub fn processes(&self) -> Vec<Pid> {
        let orphans = self.reaper.orphans().into_iter().filter(|(_, mark)| *mark == self.mark);
        let mut found: Vec<_> = orphans.map(|(orphan, _)| orphan).collect();
        found.extend(
            self.reaper.leaders().running.contains_key(&self.leader).then_some(self.leader),
        );
        let mut visited = 0;
        while let Some(next) = found.get(visited) {
            found.extend(children(*next));
            visited += 1;
        }
        found
    }

    /// The processes that have left the leader's group.
    fn strays(&self) -> Vec<OwnedFd> {
        let has_strayed =
            |pid: &Pid| process::getpgid(Some(*pid)).is_ok_and(|group| group != self.leader);
        let strays = self.processes().into_iter().filter(has_strayed);
        strays.filter_map(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok()).collect()
    }

    /// Says whether it reached any process.
    fn send(&self, signal: Signal, strays: &[OwnedFd]) -> bool {
        let reached =
            strays.iter().filter(|stray| process::pidfd_send_signal(stray, signal).is_ok());
        (reached.count() > 0) | process::kill_process_group(self.leader, signal).is_ok()
    }
}

/// Whatever a killed child leaves becomes our child in turn, so this ends every descendant.
pub(super) fn kill_all_children() {
    loop {
        for child in children(process::getpid()) {
            let _ = process::kill_process_group(child, Signal::KILL);
            let _ = process::kill_process(child, Signal::KILL);
        }
        if process::wait(WaitOptions::empty()).is_err_and(|error| error != rustix::io::Errno::INTR)
        {
            return;
        }
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
