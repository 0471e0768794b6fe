//! Enforces a memory limit by polling, for processes that have no control group to do it.

use std::time::Duration;

use rustix::process::Pid;

use super::meter::Meter;
use super::procfs::{self, numbers};
use super::tree::ProcessTree;

const PERIOD: Duration = Duration::from_millis(100);

/// Reads one of a process's files in `/proc`, by its name.
type ReadFile<'a> = &'a dyn Fn(&str) -> String;

/// Returns once the processes together hold more than `limit` bytes that are not backed by files.
pub(crate) async fn exceeded(tree: &ProcessTree, limit: u64, meter: &Meter) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Some(held) = held_over(&tree.processes(), limit) {
            return meter.note_memory(held);
        }
    }
}

/// How many bytes that are not backed by files these processes hold together, if that is over `bytes`.
pub(super) fn held_over(processes: &[Pid], bytes: u64) -> Option<u64> {
    let if_over = |measure: fn(ReadFile) -> u64| {
        let each = processes.iter().map(|pid| measure(&|file| procfs::read(*pid, file)));
        Some(1024 * each.sum::<u64>()).filter(|total| *total > bytes)
    };
    // The resident size is cheap to read, but counts a shared page once for each process.
    if_over(resident_kib).and_then(|_| if_over(proportional_kib))
}

/// The size of a process's resident pages that are not backed by files.
fn resident_kib(read: ReadFile) -> u64 {
    let status = read("status");
    sum(&status, "VmRSS:").unwrap_or(0).saturating_sub(sum(&status, "RssFile:").unwrap_or(0))
}

/// Like [`resident_kib`], but each shared page is divided among the processes that share it.
fn proportional_kib(read: ReadFile) -> u64 {
    let rollup = read("smaps_rollup");
    if let Some(anonymous) = sum(&rollup, "Pss_Anon:") {
        return anonymous + sum(&rollup, "Pss_Shmem:").unwrap_or(0);
    }
    // Before Linux 5.3 the only figure includes files, and before 4.14 there is no rollup at all.
    match sum(&rollup, "Pss:").or_else(|| sum(&read("smaps"), "Pss:")) {
        Some(all) => all.saturating_sub(sum(&read("status"), "RssFile:").unwrap_or(0)),
        // A process can hide its mappings from its own user.
        None => resident_kib(read),
    }
}

fn sum(text: &str, label: &str) -> Option<u64> {
    numbers(text, label).reduce(|sum, number| sum + number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_measured_with_whatever_the_kernel_offers() {
        let measure = |rollup: &str, smaps: &str| {
            proportional_kib(&|file| match file {
                "smaps_rollup" => rollup.to_owned(),
                "smaps" => smaps.to_owned(),
                _ => "VmRSS:\t 900 kB\nRssAnon:\t 800 kB\nRssFile:\t 100 kB\n".to_owned(),
            })
        };
        assert_eq!(measure("Pss: 510 kB\nPss_Anon: 400 kB\nPss_Shmem: 10 kB\n", ""), 410);
        assert_eq!(measure("Pss: 500 kB\nSwapPss: 7 kB\n", ""), 400);
        assert_eq!(measure("", "Pss: 200 kB\nSwapPss: 7 kB\nPss: 300 kB\n"), 400);
        assert_eq!(measure("", ""), 800);
    }
}
