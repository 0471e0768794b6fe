//! The processes of `dunlin dev`: started, restarted when they die, and stopped.

use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, select_all};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};

/// How long a child has to stop by itself. An agent may need a few seconds to end its tasks.
const STOPPING_TIME: Duration = Duration::from_secs(8);
/// A child that dies at once is not restarted more often than this.
const RESTART_GAP: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Children(Vec<Kept>);

#[derive(Debug)]
struct Kept {
    name: String,
    command: Command,
    child: Child,
    started: Instant,
}

impl Children {
    pub fn start(&mut self, name: &str, mut command: std::process::Command) -> Result<()> {
        // In a group of its own, Ctrl-C reaches it only through `stop`, in the right order.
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
        self.0.push(Kept { name: name.to_owned(), command, child, started: Instant::now() });
        Ok(())
    }

    pub fn pids(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().filter_map(|kept| Some((kept.name.as_str(), kept.child.id()?)))
    }

    /// The next child to die: its place, its name and how.
    pub async fn next_exit(&mut self) -> Result<(usize, String, ExitStatus)> {
        let (status, place, _) =
            select_all(self.0.iter_mut().map(|kept| Box::pin(kept.child.wait()))).await;
        Ok((place, self.0[place].name.clone(), status?))
    }

    pub async fn restart(&mut self, place: usize) -> Result<()> {
        let kept = &mut self.0[place];
        sleep_until(kept.started + RESTART_GAP).await;
        kept.child =
            kept.command.spawn().with_context(|| format!("cannot restart {}", kept.name))?;
        kept.started = Instant::now();
        Ok(())
    }

    /// Stops those whose names pass `chosen`, together.
    pub async fn stop(&mut self, chosen: impl Fn(&str) -> bool) {
        let stopping = self.0.extract_if(.., |kept| chosen(&kept.name)).map(
            async |Kept { mut child, .. }| {
                if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
                    let _ = kill_process(pid, Signal::TERM);
                }
                if timeout(STOPPING_TIME, child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
            },
        );
        join_all(stopping).await;
    }
}
