//! `dunlin status`, `cancel`, `jobs` and `tasks`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Cancel, GetJobs, GetResults, GetStatus, JobRef, Status, TaskState};

use crate::print::{Printer, or_dash, printable};

pub async fn status(job: JobRef, client: &Client, print: Printer) -> Result<()> {
    let status = client.request(&GetStatus { job }).await?;
    let reason = status.reason.as_deref().map(|reason| format!("\n{}", printable(reason)));
    Ok(print.show(&status, summarise(&status) + &reason.unwrap_or_default())?)
}

pub async fn cancel(job: JobRef, task: Option<u64>, client: &Client, print: Printer) -> Result<()> {
    let status = client.request(&Cancel { job, task }).await?;
    Ok(print.show(&status, summarise(&status))?)
}

pub async fn jobs(client: &Client, print: Printer) -> Result<()> {
    let mut table = print.table(&["job", "state", "done", "failed", "submitted", "command"]);
    let mut from = None;
    loop {
        let page = client.request(&GetJobs { from }).await?;
        table.page(&page.jobs, |Status { job, state, counts, submitted, command, .. }| {
            let done = format!("{}/{}", counts.succeeded + counts.failed, counts.total());
            vec![
                job.to_string(),
                state.to_string(),
                done,
                counts.failed.to_string(),
                submitted.clone(),
                command.clone(),
            ]
        })?;
        from = page.next;
        if from.is_none() {
            return Ok(());
        }
    }
}

pub async fn tasks(
    job: JobRef,
    state: Option<TaskState>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let mut table = print.table(&[
        "index", "state", "node", "attempts", "exit", "wait_ms", "run_ms", "input", "reason",
    ]);
    let mut from = None;
    loop {
        let page = client
            .request(&GetResults { job, from, limit: None, state, output: Some(Vec::new()) })
            .await?;
        table.page(&page.tasks, |task| {
            let tenths = |milliseconds: Option<f64>| {
                or_dash(milliseconds.map(|value| format!("{value:.1}")))
            };
            vec![
                task.index.to_string(),
                task.state.to_string(),
                or_dash(task.exit.node.as_ref()),
                task.attempts.to_string(),
                or_dash(task.exit.exit_code),
                tenths(task.exit.wait_ms),
                tenths(task.exit.run_ms),
                or_dash(task.input.as_ref()),
                task.reason.clone().unwrap_or_default(),
            ]
        })?;
        from = page.next;
        if from.is_none() {
            return Ok(());
        }
    }
}

/// For example, `job 7 is running: 10 pending, 4 running, 86 succeeded`.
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
    let verb = match state {
        TaskState::Pending | TaskState::Running => "is ",
        TaskState::Cancelled | TaskState::Lost => "was ",
        TaskState::Succeeded | TaskState::Failed => "",
    };
    format!("job {job} {verb}{state}: {}", counts.join(", "))
}
