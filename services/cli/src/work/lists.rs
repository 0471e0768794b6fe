//! `dunlin jobs` and `dunlin tasks`.

use std::io;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{
    Calls, FunctionView, GetCalls, GetJobs, GetResults, JobRef, Status, TaskState, TaskView,
};
use dunlin_protocol::units::{Size, Span};

use crate::failure::Failure;
use crate::print::{Printer, or_dash};

const JOB_COLUMNS: &[&str] =
    &["job", "state", "done", "failed", "submitted", "owner", "name", "command"];
const FUNCTION_COLUMNS: &[&str] =
    &["function", "pending", "running", "succeeded", "failed", "cancelled"];
const TASK_COLUMNS: &[&str] = &[
    "index", "state", "node", "attempts", "exit", "wait_ms", "run_ms", "cpu_ms", "memory", "input",
    "reason",
];

#[derive(Debug, clap::Args)]
pub struct JobsOptions {
    /// List only the jobs in this state: pending, running, succeeded, failed or cancelled
    #[arg(long)]
    state: Option<TaskState>,
    /// List only the jobs with this name
    #[arg(long)]
    name: Option<String>,
    /// List only the jobs of this group
    #[arg(long)]
    group: Option<String>,
    /// List only this user's jobs; a user sees only their own in any case
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// List only the jobs that were submitted within this time, such as 2h
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// List only the job that was submitted with this key
    #[arg(long, conflicts_with_all = ["state", "name", "group", "since", "calls"])]
    key: Option<String>,
    /// Count the calls of each function, or list the jobs that hold the calls of this one
    #[arg(long, value_name = "FUNCTION")]
    calls: Option<Option<String>>,
}

pub async fn jobs(options: JobsOptions, client: &Client, print: Printer) -> Result<()> {
    let JobsOptions { state, name, group, owner, since, key, calls } = options;
    if calls == Some(None) {
        if state.is_some()
            || name.is_some()
            || group.is_some()
            || owner.is_some()
            || since.is_some()
        {
            return Err(Failure::Usage(
                "to filter calls, name their function after --calls".into(),
            )
            .into());
        }
        return Ok(show_functions(&client.request(&GetCalls {}).await?, print)?);
    }
    let mut table = print.table(JOB_COLUMNS);
    let function = calls.flatten();
    let mut pager = client.pager(GetJobs {
        key,
        state,
        name,
        group,
        owner,
        since,
        function,
        ..GetJobs::default()
    });
    while let Some(page) = pager.next().await? {
        table.page(&page.jobs, job_cells)?;
    }
    Ok(())
}

pub fn show_functions(calls: &Calls, print: Printer) -> io::Result<()> {
    print.table(FUNCTION_COLUMNS).page(&calls.functions, |FunctionView { function, counts }| {
        let counts = [
            counts.pending,
            counts.running,
            counts.succeeded,
            counts.failed + counts.lost,
            counts.cancelled,
        ];
        [function.clone()].into_iter().chain(counts.map(|count| count.to_string())).collect()
    })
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

fn job_cells(
    Status { job, state, counts, submitted, owner, name, command, .. }: &Status,
) -> Vec<String> {
    vec![
        job.to_string(),
        state.to_string(),
        format!("{}/{}", counts.succeeded + counts.failed, counts.total()),
        counts.failed.to_string(),
        submitted.clone(),
        or_dash(owner.as_ref()),
        or_dash(name.as_ref()),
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
