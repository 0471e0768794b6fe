//! Control groups, version 2: one for each task that states its memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::{getpid, getppid};

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "dunlin-tasks-";

/// The group under which this supervisor may make others.
#[derive(Debug)]
pub(super) struct Cgroups(PathBuf);

/// Its processes are killed, and it is removed, when it is dropped.
#[derive(Debug)]
pub(super) struct Cgroup(PathBuf);

/// The folder of this process's group.
pub fn own_cgroup() -> Option<PathBuf> {
    let all = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(all.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

impl Cgroups {
    /// Works where the agent's group is writable and has no other process, or is the root.
    /// `owner` is the user that this process is about to become.
    pub fn claim(owner: Option<u32>) -> Option<Self> {
        let (base, ours) = (own_cgroup()?, [getpid(), getppid()?].map(|pid| pid.to_string()));
        let lists = |file, word| read(&base, file).split_whitespace().any(|other| other == word);
        let is_root = lists("cgroup.subtree_control", "memory");
        let is_alone =
            read(&base, "cgroup.procs").lines().all(|pid| ours.iter().any(|own| own == pid));
        if !lists("cgroup.controllers", "memory") || !(is_root || is_alone) {
            return None;
        }
        remove_unused(&base);
        let tasks = base.join(format!("{PREFIX}{}", ours[0]));
        let arrange = || {
            // A group that hands a controller down may hold no process itself.
            enter(&tasks.join("unlimited"), &ours[0])?;
            if !is_root {
                enter(&base.join("dunlin-agent"), &ours[1])?;
                fs::write(base.join("cgroup.subtree_control"), "+memory")?;
            }
            fs::write(tasks.join("cgroup.subtree_control"), "+memory")?;
            chown(&tasks, owner, None)?;
            chown(tasks.join("cgroup.procs"), owner, None)
        };
        arrange().ok().map(|()| Self(tasks))
    }

    /// Has `command` start in a new group with this much memory, and no swap.
    pub fn confine(&self, command: &mut Command, name: u64, bytes: u64) -> io::Result<Cgroup> {
        let cgroup = Cgroup(self.0.join(name.to_string()));
        fs::create_dir_all(&cgroup.0)?;
        fs::write(cgroup.0.join("memory.max"), bytes.to_string())?;
        fs::write(cgroup.0.join("memory.oom.group"), "1")?;
        let _absent_without_swap = fs::write(cgroup.0.join("memory.swap.max"), "0");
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
    pub fn ran_out(&self) -> bool {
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

fn enter(cgroup: &Path, pid: &str) -> io::Result<()> {
    fs::create_dir_all(cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), pid)
}

/// Those of supervisors that are gone.
fn remove_unused(base: &Path) {
    let entries =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_ours = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    for tasks in entries(base).filter(is_ours) {
        if read(&tasks, "cgroup.events").contains("populated 0") {
            entries(&tasks).chain([tasks.clone()]).for_each(|cgroup| drop(fs::remove_dir(cgroup)));
        }
    }
}
