//! Finding, ending and reaping the processes below this one.

use std::cell::RefCell;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// How long a task has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// Waits for all children in one place, since orphans are among them.
#[derive(Debug, Default)]
pub(super) struct Reaper(RefCell<FxHashMap<Pid, oneshot::Sender<ExitStatus>>>);

impl Reaper {
    /// Must be called before the runtime's one thread next yields, or the exit could be missed.
    pub fn watch(&self, child: Pid) -> oneshot::Receiver<ExitStatus> {
        let (sender, receiver) = oneshot::channel();
        self.0.borrow_mut().insert(child, sender);
        receiver
    }

    pub fn reap(&self) {
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            if let Some(watcher) = self.0.borrow_mut().remove(&child) {
                let _ = watcher.send(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }
}

/// Ends a task's process group, and its descendants that have left the group: politely, and
/// after the grace period by force.
pub(super) async fn terminate(leader: Pid) {
    let has_strayed = |pid: &Pid| process::getpgid(Some(*pid)).is_ok_and(|group| group != leader);
    let strays = descendants(leader).into_iter().filter(has_strayed);
    let strays: Vec<OwnedFd> =
        strays.filter_map(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok()).collect();
    let send = |signal| {
        let reached =
            strays.iter().filter(|stray| process::pidfd_send_signal(stray, signal).is_ok()).count();
        process::kill_process_group(leader, signal).is_ok() || reached > 0
    };

    send(Signal::TERM);
    let deadline = Instant::now() + GRACE;
    // SIGCONT finds out whether any are left, and lets those that were stopped see the SIGTERM.
    while send(Signal::CONT) && Instant::now() < deadline {
        sleep(Duration::from_millis(5)).await;
    }
    send(Signal::KILL);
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

fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut visited = 0;
    while let Some(next) = found.get(visited) {
        found.extend(children(*next));
        visited += 1;
    }
    found
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
