//! The processes of a head, which are started, restarted when they die, and stopped.

use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, select_all};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};

/// How long a child has to stop before it is killed. An agent may need seconds to end its tasks.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// A child that keeps dying is not started more often than this.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildKind {
    /// NATS or Redis.
    Server,
    /// One of Dunlin's services, other than an agent.
    Service,
    Agent,
}

#[derive(Debug, Default)]
pub struct Children(Vec<Process>);

#[derive(Debug)]
struct Process {
    name: String,
    kind: ChildKind,
    command: Command,
    child: Child,
    started_at: Instant,
}

/// A child that has died.
#[derive(Debug)]
pub struct ChildExit {
    pub name: String,
    pub kind: ChildKind,
    pub status: ExitStatus,
    position: usize,
}

impl Children {
    pub fn start(
        &mut self,
        name: &str,
        kind: ChildKind,
        mut command: std::process::Command,
    ) -> Result<()> {
        // In a process group of its own, the child does not get the terminal's Ctrl-C. That leaves
        // `stop_all` free to stop the children in the right order.
        command.process_group(0);
        #[expect(
            unsafe_code,
            reason = "there is no safe way to ask for a signal at a parent's death"
        )]
        // SAFETY: the hook makes one system call, which is sound between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
        }
        let mut command = Command::from(command);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        self.0.push(Process {
            name: name.into(),
            kind,
            command,
            child,
            started_at: Instant::now(),
        });
        Ok(())
    }

    /// The name and process id of each child that is running.
    pub fn pids(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().filter_map(|process| Some((process.name.as_str(), process.child.id()?)))
    }

    pub fn agent_pids(&self) -> Vec<u32> {
        let agents = self.0.iter().filter(|process| process.kind == ChildKind::Agent);
        agents.filter_map(|process| process.child.id()).collect()
    }

    /// Waits for any child to die.
    pub async fn next_exit(&mut self) -> Result<ChildExit> {
        let (status, position, _) =
            select_all(self.0.iter_mut().map(|process| Box::pin(process.child.wait()))).await;
        let Process { name, kind, .. } = &self.0[position];
        Ok(ChildExit { name: name.clone(), kind: *kind, status: status?, position })
    }

    pub async fn restart(&mut self, exit: ChildExit) -> Result<()> {
        let process = &mut self.0[exit.position];
        sleep_until(process.started_at + RESTART_INTERVAL).await;
        process.child =
            process.command.spawn().with_context(|| format!("cannot restart {}", process.name))?;
        process.started_at = Instant::now();
        Ok(())
    }

    /// The agents stop first, while there is still a controller to take their tasks back. The servers
    /// stop last, since all the others use them.
    pub async fn stop_all(mut self) {
        for kind in [ChildKind::Agent, ChildKind::Service, ChildKind::Server] {
            join_all(self.0.extract_if(.., |process| process.kind == kind).map(Process::stop))
                .await;
        }
    }
}

impl Process {
    async fn stop(mut self) {
        if let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        if timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}
