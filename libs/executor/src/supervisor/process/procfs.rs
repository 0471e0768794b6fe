//! Reads what `/proc` says about processes. The files of a process that is gone read as empty.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, getpid};

/// The list of the main thread's children. That thread spawns every child and inherits every orphan,
/// so the list is complete. It is read after every task, so it is kept open. It is `None` if the
/// kernel keeps no such lists.
static OWN_CHILDREN: LazyLock<Option<File>> =
    LazyLock::new(|| File::open(format!("/proc/self/task/{}/children", getpid())).ok());

/// A process's `stat` file.
#[derive(Debug)]
pub(crate) struct Stat {
    pub name: String,
    state: char,
    parent: Option<Pid>,
    /// The CPU time of the process and of the children that it has reaped, in clock ticks.
    pub ticks: u64,
    /// That of those children alone.
    pub children_cpu: Duration,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        let text = read(pid, "stat");
        let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let ticks = |places: Range<usize>| -> Option<u64> {
            Some(fields.get(places)?.iter().filter_map(|ticks| ticks.parse::<u64>().ok()).sum())
        };
        Some(Self {
            name: name.to_owned(),
            state: fields.first()?.chars().next()?,
            parent: parse_pid(fields.get(1)?),
            ticks: ticks(11..15)?,
            children_cpu: Duration::from_millis(1000 * ticks(13..15)? / clock_ticks_per_second()),
        })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// Whether the process is running, or is waiting for a CPU or a disk.
    pub fn is_active(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }
}

/// Opens the list of this process's children now, since later there may be no descriptor to spare.
pub(crate) fn open_early() {
    LazyLock::force(&OWN_CHILDREN);
}

pub(crate) fn read(pid: Pid, file: &str) -> String {
    // A process's name can be any bytes.
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// For each line that begins with `label`, the number that follows the label.
pub(crate) fn numbers<'a>(text: &'a str, label: &'a str) -> impl Iterator<Item = u64> + 'a {
    text.lines()
        .filter_map(move |line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

pub(crate) fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

pub(crate) fn own_children() -> Vec<Pid> {
    let Some(file) = &*OWN_CHILDREN else { return children(getpid()) };
    let mut list = Vec::new();
    let mut page = [0; 4096];
    while let Ok(length @ 1..) = file.read_at(&mut page, list.len() as u64) {
        list.extend_from_slice(&page[..length]);
    }
    String::from_utf8_lossy(&list).split_whitespace().filter_map(parse_pid).collect()
}

pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    if OWN_CHILDREN.is_none() {
        let is_child = |pid: &Pid| Stat::of(*pid).is_some_and(|stat| stat.parent == Some(parent));
        return all_processes().filter(is_child).collect();
    }
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.split_whitespace().filter_map(parse_pid).collect()
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
