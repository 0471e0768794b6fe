//! Running one command of a batch system.

use std::env;
use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use dunlin_protocol::units::Span;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::timeout;

/// How much of a command's error or of a log is passed on.
const MESSAGE_BYTES: usize = 600;

#[derive(Clone, Copy, Debug)]
pub struct Tools {
    pub timeout: Duration,
}

impl Tools {
    /// Returns the standard output. If the command fails, the error has its own words.
    pub async fn run(self, mut command: Command) -> Result<String> {
        let name = command.as_std().get_program().display().to_string();
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.with_context(|| format!("the allocator cannot run {name}"))?;
        let group = Group::of(&child);
        let Ok(output) = timeout(self.timeout, child.wait_with_output()).await else {
            group.signal(Signal::KILL);
            bail!("{name} did not answer within {}", Span(self.timeout));
        };
        let output = output?;
        if !output.status.success() {
            let words = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
            bail!("{name} failed ({}): {}", output.status, last_words(words));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A command in a process group of its own.
///
/// A job inherits its submitter's variables. It gets none of the allocator's settings, which would
/// override its agent's, and none from a batch job that the allocator itself may be running in.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        let is_of_job = ["SLURM_", "SLURMD_"].iter().any(|it| text.starts_with(it))
            && !matches!(&*text, "SLURM_CONF" | "SLURM_CONF_SERVER" | "SLURM_CLUSTERS");
        if text.starts_with("DUNLIN_") && !matches!(&*text, "DUNLIN_TOOLS" | "DUNLIN_ONNXRUNTIME")
            || is_of_job
            || text.ends_with("_VISIBLE_DEVICES")
        {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).process_group(0);
    command
}

/// The process group of a [`command`].
#[derive(Clone, Copy, Debug)]
pub struct Group(Option<Pid>);

impl Group {
    pub fn of(child: &tokio::process::Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id as i32)))
    }

    pub fn signal(self, signal: Signal) {
        self.0.map(|leader| kill_process_group(leader, signal));
    }
}

/// The end of what a program printed, on one line.
pub fn last_words(printed: &[u8]) -> String {
    let text = String::from_utf8_lossy(&printed[printed.len().saturating_sub(MESSAGE_BYTES)..]);
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" / ")
}
