//! `dunlin status`, and how a job's state is put in words.

use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{
    Counts, GetStatus, JobRef, JobUsage, SiteUse, Spending, Status, TaskState,
};
use dunlin_protocol::units::{Amount, Size, Span};

use crate::print::{Printer, printable};

/// The help for an argument that names a job.
pub const JOB_HELP: &str = "The job's id or name, or `last` for the latest job";

pub async fn status(job: JobRef, client: &Client, print: Printer) -> Result<()> {
    let status = client.request(&GetStatus { job }).await?;
    let mut lines = vec![summarise(&status)];
    if let Some(reason) = &status.reason {
        lines.push(printable(reason));
    }
    if let Some(milliseconds) = status.finish_in_ms {
        let seconds = (milliseconds / 1000.0).ceil().max(1.0) as u64;
        lines.push(format!("it should finish in about {}", Span(Duration::from_secs(seconds))));
    }
    if let Some(deadline) = &status.deadline {
        lines.push(printable(&deadline.to_string()));
    }
    lines.extend(status.spending.iter().flat_map(describe_spending));
    lines.extend(status.usage.as_ref().map(|usage| describe_usage(usage, &status.counts)));
    if let Some(original) = status.retry_of {
        lines.push(format!("it is a retry of job {original}"));
    }
    if !status.retried_by.is_empty() {
        let retries: Vec<_> = status.retried_by.iter().map(|job| format!("job {job}")).collect();
        lines.push(format!("these counts include its retries: {}", retries.join(", ")));
    }
    Ok(print.show(&status, lines.join("\n"))?)
}

/// One line, such as `job 7 is running: 10 pending, 4 running, 86 succeeded`.
pub fn summarise(Status { job, state, counts, .. }: &Status) -> String {
    let counts = [
        (counts.pending, "pending"),
        (counts.running, "running"),
        (counts.succeeded, "succeeded"),
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
        (counts.lost, "lost"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!("{count} {name}"))
        .collect();
    format!("job {job} {}: {}", state_as_verb(*state), counts.join(", "))
}

/// A line for each site that has had tasks of the job, and one for what they have cost, if anything.
pub fn describe_spending(Spending { budget, spent, sites }: &Spending) -> Vec<String> {
    let describe = |SiteUse { name, finished, tasks, spent }: &SiteUse| {
        let there = if *tasks > 0 { format!(", and has {tasks} now") } else { String::new() };
        let cost = if *spent > 0.0 { format!(", for {}", Amount(*spent)) } else { String::new() };
        format!("the site {name} has finished {finished} of its tasks{cost}{there}")
    };
    let total = match budget {
        Some(budget) => {
            Some(format!("it has spent {} of its budget of {}", Amount(*spent), Amount(*budget)))
        }
        None => (*spent > 0.0).then(|| format!("it has spent {}", Amount(*spent))),
    };
    sites.iter().map(describe).chain(total).collect()
}

/// What a user needs in order to size the next job.
fn describe_usage(usage: &JobUsage, counts: &Counts) -> String {
    let JobUsage { runs, asked_cpus, mean_cpus, most_cpus, .. } = usage;
    let time = |ms: f64| Duration::from_secs_f64(ms / 1000.0);
    let limit =
        usage.asked_memory_bytes.map_or("no limit".into(), |it| format!("a limit of {}", Size(it)));
    let finished = counts.succeeded + counts.failed;
    let heading = match *runs < finished {
        true => format!(
            "of its {finished} finished tasks, the {runs} that ran long enough to be measured used:"
        ),
        false => "its finished tasks used:".into(),
    };
    [
        format!(
            "  time    {:.1?} on average, and {:.1?} at most",
            time(usage.mean_run_ms),
            time(usage.longest_run_ms)
        ),
        format!(
            "  CPUs    {mean_cpus} on average, and {most_cpus} at most, of {asked_cpus} asked for"
        ),
        format!("  memory  {} at most, with {limit}", Size(usage.peak_memory_bytes)),
        format!(
            "  disk    {} read and {} written in all",
            Size(usage.read_bytes),
            Size(usage.written_bytes)
        ),
    ]
    .iter()
    .fold(heading, |text, line| format!("{text}\n{line}"))
}

/// The words that follow "job 7" or "task 3", such as `is running` or `failed`.
pub fn state_as_verb(state: TaskState) -> String {
    match state {
        TaskState::Pending | TaskState::Running => format!("is {state}"),
        TaskState::Cancelled | TaskState::Lost => format!("was {state}"),
        TaskState::Succeeded | TaskState::Failed => state.to_string(),
    }
}
