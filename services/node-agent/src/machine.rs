//! Finding how many CPUs and how much memory this process may use.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::grant::Grant;

/// It is `None` outside a batch job.
pub static GRANT: LazyLock<Option<Grant>> = LazyLock::new(Grant::find);

/// Where version 1 of control groups states the memory limit.
const CGROUP_V1_LIMIT: &str = "/sys/fs/cgroup/memory/memory.limit_in_bytes";

/// The number of CPUs, that a batch job was granted, or else those within the process's affinity
/// mask and any CPU quota.
pub fn detect_cpus() -> f64 {
    let granted = GRANT.as_ref().and_then(|grant| grant.cpus);
    granted.unwrap_or_else(|| {
        std::thread::available_parallelism().map_or(1.0, |cpus| cpus.get() as f64)
    })
}

/// The machine's memory in bytes, or a batch job's or a control group's limit if that is less.
pub fn detect_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let mut limits =
        vec![read_limit(Path::new(CGROUP_V1_LIMIT)), GRANT.as_ref().and_then(|grant| grant.memory)];
    let own_cgroup = dunlin_executor::own_cgroup().unwrap_or_default();
    for cgroup in own_cgroup.ancestors().filter(|cgroup| cgroup.is_absolute()) {
        limits.push(read_limit(&cgroup.join("memory.max")));
    }
    limits.into_iter().flatten().fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
}

/// `None` if the file does not exist, or sets no limit.
fn read_limit(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
