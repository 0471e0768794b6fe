//! Watching a task's memory, where no control group can limit it.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

use super::tree::Tree;

const PERIOD: Duration = Duration::from_millis(100);

/// Returns once the task's processes hold more than `limit` that is not backed by files.
pub(super) async fn exceeded(tree: &Tree, limit: u64) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let processes = tree.processes();
        let total =
            |file, fields| processes.iter().map(|pid| bytes(*pid, file, fields)).sum::<u64>();
        // The first figure is cheap, but counts pages that processes share once for each.
        if total("status", ["RssAnon:", "RssShmem:"]) > limit
            && total("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]) > limit
        {
            return;
        }
    }
}

fn bytes(pid: Pid, file: &str, fields: [&str; 2]) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kibibytes =
        |field| text.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok();
    1024 * fields.into_iter().filter_map(kibibytes).sum::<u64>()
}
