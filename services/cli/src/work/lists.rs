//! `dunlin jobs` and `dunlin tasks`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{GetJobs, GetResults, JobRef, Status, TaskState, TaskView};
use dunlin_protocol::units::Size;

use crate::print::{Printer, or_dash};

const JOB_COLUMNS: &[&str] = &["job", "state", "done", "failed", "submitted", "command"];
const TASK_COLUMNS: &[&str] = &[
    "index", "state", "node", "attempts", "exit", "wait_ms", "run_ms", "cpu_ms", "memory", "input",
    "reason",
];

pub async fn jobs(key: Option<String>, client: &Client, print: Printer) -> Result<()> {
    let mut table = print.table(JOB_COLUMNS);
    let mut pager = client.pager(GetJobs { key, ..GetJobs::default() });
    while let Some(page) = pager.next().await? {
        table.page(&page.jobs, job_cells)?;
    }
    Ok(())
}

pub async fn tasks(
    job: JobRef,
    state: Option<TaskState>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let mut table = print.table(TASK_COLUMNS);
    let all = GetResults::all(client.resolve_last(job).await?);
    let mut pages = client.pages(GetResults { state, output: Some(Vec::new()), ..all });
    while let Some(tasks) = pages.next().await? {
        table.page(&tasks, task_cells)?;
    }
    Ok(())
}

fn job_cells(Status { job, state, counts, submitted, command, .. }: &Status) -> Vec<String> {
    vec![
        job.to_string(),
        state.to_string(),
        format!("{}/{}", counts.succeeded + counts.failed, counts.total()),
        counts.failed.to_string(),
        submitted.clone(),
        command.clone(),
    ]
}

fn task_cells(task: &TaskView) -> Vec<String> {
    let to_tenths = |milliseconds: Option<f64>| or_dash(milliseconds.map(|ms| format!("{ms:.1}")));
    vec![
        task.index.to_string(),
        task.state.to_string(),
        or_dash(task.exit.node.as_ref()),
        task.attempts.to_string(),
        or_dash(task.exit.exit_code),
        to_tenths(task.exit.wait_ms),
        to_tenths(task.exit.run_ms),
        to_tenths(task.exit.cpu_ms),
        or_dash(task.exit.peak_memory_bytes.map(|bytes| Size(bytes).to_string().replace(' ', ""))),
        or_dash(task.input.as_ref()),
        reason_cell(task),
    ]
}

/// The task's reason, followed by the last line of its standard error unless it ends with that already.
fn reason_cell(task: &TaskView) -> String {
    let last_line = task.stderr_tail.as_ref().and_then(|tail| tail.trim_end().lines().next_back());
    match (&task.reason, last_line) {
        (Some(reason), Some(line)) if !reason.ends_with(line) => format!("{reason}: {line}"),
        (Some(reason), _) => reason.clone(),
        (None, line) => line.unwrap_or_default().into(),
    }
}
