//! Finding how many CPUs and how much memory this process may use.

use std::fs;
use std::path::Path;

/// Where version 1 of control groups states the memory limit.
const CGROUP_V1_LIMIT: &str = "/sys/fs/cgroup/memory/memory.limit_in_bytes";

/// The number of CPUs, within the process's affinity mask and any CPU quota.
pub fn detect_cpus() -> f64 {
    std::thread::available_parallelism().map_or(1.0, |cpus| cpus.get() as f64)
}

/// The machine's memory in bytes, or the limit of any enclosing control group if that is less.
pub fn detect_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let mut limits = vec![read_limit(Path::new(CGROUP_V1_LIMIT))];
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
