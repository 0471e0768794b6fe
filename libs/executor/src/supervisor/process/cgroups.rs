//! Limits memory with control groups (version 2). Each command that has a limit gets its own group.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use dunlin_protocol::RunId;
use rustix::process::{getpid, getppid};

const MOUNT: &str = "/sys/fs/cgroup";
const AGENT: &str = "dunlin-agent";
const PREFIX: &str = "dunlin-tasks-";

/// The group under which this supervisor makes the groups of its tasks.
#[derive(Debug)]
pub(crate) struct CgroupRoot(PathBuf);

/// One task's group. When this is dropped, its processes are killed and the group is removed.
#[derive(Debug)]
pub(crate) struct Cgroup(PathBuf);

/// The folder of the control group that this process is in.
pub fn own_cgroup() -> Option<PathBuf> {
    let all = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(all.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

impl CgroupRoot {
    /// Makes the group under the agent's, and moves this process into it. `owner` is the user that
    /// this process is about to become.
    ///
    /// The agent's group must be writable, and must either be the root group or hold no process
    /// but the agent and its supervisor. Otherwise this returns `None`.
    pub fn create(owner: Option<u32>) -> Option<Self> {
        let mut base = own_cgroup()?;
        // Another of the agent's supervisors has been here already.
        if base.ends_with(AGENT) {
            base.pop();
        }
        let supervisor = getpid().to_string();
        let agent = getppid()?.to_string();
        let lists_memory = |file| read(&base, file).split_whitespace().any(|word| word == "memory");
        // Only the root group can both hold processes and enable a controller for its children.
        let is_root = lists_memory("cgroup.subtree_control");
        let is_alone =
            read(&base, "cgroup.procs").lines().all(|pid| pid == supervisor || pid == agent);
        if !lists_memory("cgroup.controllers") || !(is_root || is_alone) {
            return None;
        }
        remove_abandoned(&base);
        let tasks = base.join(format!("{PREFIX}{supervisor}"));
        let set_up = || {
            // Both processes move to leaf groups, so that their parents can enable the controller.
            move_into(&tasks.join("unlimited"), &supervisor)?;
            if !is_root {
                move_into(&base.join(AGENT), &agent)?;
                fs::write(base.join("cgroup.subtree_control"), "+memory")?;
            }
            fs::write(tasks.join("cgroup.subtree_control"), "+memory")?;
            chown(&tasks, owner, None)?;
            chown(tasks.join("cgroup.procs"), owner, None)
        };
        set_up().ok()?;
        Some(Self(tasks))
    }

    /// Makes `command` start in a new group that has this many bytes of memory, and no swap.
    pub fn confine(&self, command: &mut Command, run: RunId, bytes: u64) -> io::Result<Cgroup> {
        let cgroup = Cgroup(self.0.join(run.to_string()));
        fs::create_dir_all(&cgroup.0)?;
        fs::write(cgroup.0.join("memory.max"), bytes.to_string())?;
        fs::write(cgroup.0.join("memory.oom.group"), "1")?;
        // This file does not exist if the kernel does not account for swap.
        let _ = fs::write(cgroup.0.join("memory.swap.max"), "0");
        let mut members = File::options().write(true).open(cgroup.0.join("cgroup.procs"))?;
        #[expect(unsafe_code, reason = "the task must be in its group before it runs")]
        // SAFETY: the hook makes one system call, which is sound between fork and exec.
        unsafe {
            command.pre_exec(move || members.write_all(b"0"));
        }
        Ok(cgroup)
    }
}

impl Cgroup {
    pub fn ran_out_of_memory(&self) -> bool {
        let events = read(&self.0, "memory.events");
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if fs::remove_dir(&self.0).is_err() {
            let path = std::mem::take(&mut self.0);
            let _ = fs::write(path.join("cgroup.kill"), "1");
            tokio::spawn(async {
                tokio::time::sleep(Duration::from_secs(1)).await;
                fs::remove_dir(path)
            });
        }
    }
}

fn read(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

fn move_into(cgroup: &Path, pid: &str) -> io::Result<()> {
    fs::create_dir_all(cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), pid)
}

/// Removes the groups of supervisors that are gone.
fn remove_abandoned(base: &Path) {
    let entries =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_ours = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    for tasks in entries(base).filter(is_ours) {
        if read(&tasks, "cgroup.events").contains("populated 0") {
            for cgroup in entries(&tasks) {
                let _ = fs::remove_dir(cgroup);
            }
            let _ = fs::remove_dir(&tasks);
        }
    }
}
