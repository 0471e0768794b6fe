//! What tasks asked for and used, in a user's terms.

use std::time::Duration;

use dunlin_protocol::api::{ExitView, JobUsage};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{Usage, UsageTotals};

use crate::date::rfc3339_millis;
use crate::ledger::RetryChain;

/// `ran` is how long the task ran for, if it is over.
pub(super) fn show(usage: &Usage, ran: Option<Duration>, view: &mut ExitView) {
    let started = Duration::from_millis(usage.started_ms);
    view.started = Some(rfc3339_millis(started));
    view.ended = ran.map(|ran| rfc3339_millis(started.saturating_add(ran)));
    view.cpu_ms = Some(milliseconds(usage.cpu));
    view.peak_memory_bytes = Some(usage.peak_memory);
    view.read_bytes = Some(usage.read);
    view.written_bytes = Some(usage.written);
}

pub(super) fn of_job(chain: &RetryChain<'_>) -> Option<JobUsage> {
    let mut totals = UsageTotals::default();
    chain.members.iter().filter_map(|(_, job)| job.usage.as_ref()).for_each(|it| totals.add(it));
    let UsageTotals { runs, ran, longest, cpu, most_cpus, peak_memory, read, written, .. } = totals;
    let mean_run = ran.checked_div(runs)?;
    let hundredths = |cpus: f32| (100.0 * cpus).round() / 100.0;
    Some(JobUsage {
        runs,
        mean_run_ms: milliseconds(mean_run),
        longest_run_ms: milliseconds(longest),
        asked_cpus: totals.asked_cpus,
        mean_cpus: hundredths(cpu.div_duration_f32(ran.max(Duration::from_micros(1)))),
        most_cpus: hundredths(most_cpus),
        asked_memory_bytes: Some(totals.asked_memory).filter(|bytes| *bytes > 0),
        peak_memory_bytes: peak_memory,
        cpu_ms: milliseconds(cpu),
        read_bytes: read,
        written_bytes: written,
    })
}
