//! `dunlin explain`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{EarlierFailure, Explain, JobRef, StepView, TaskView};
use dunlin_protocol::units::Size;

use super::status::state_as_verb;
use crate::print::{Printer, printable};

pub async fn explain(
    job: JobRef,
    task: Option<u64>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let task = client.request(&Explain { job, task }).await?;
    let mut lines = vec![headline(&task)];
    if let Some(input) = &task.input {
        lines.push(format!("  input: {input}"));
    }
    if let Some(wait) = task.exit.wait_ms
        && let Some(run) = task.exit.run_ms
    {
        let attempt = task.attempts;
        lines.push(format!("  waited {wait:.1} ms, and ran for {run:.1} ms in attempt {attempt}"));
    }
    lines.extend(describe_usage(&task));
    lines.extend(task.path.iter().map(describe_step));
    if let Some(tail) = &task.stderr_tail {
        lines.extend(tail.lines().map(|line| format!("  stderr: {line}")));
    }
    for EarlierFailure { job, attempt, node, reason, stderr_tail } in &task.earlier {
        lines.push(format!("earlier, in attempt {attempt} of job {job}, on {node}: {reason}"));
        lines.extend(stderr_tail.lines().map(|line| format!("  stderr: {line}")));
    }
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    Ok(print.show(&task, lines.join("\n"))?)
}

fn headline(task: &TaskView) -> String {
    let mut line = format!("task {} {}", task.index, state_as_verb(task.state));
    if let Some(node) = &task.exit.node {
        line += &format!(" on {node}");
    }
    if let Some(reason) = &task.reason {
        line += &format!(": {reason}");
    }
    line
}

fn describe_usage(TaskView { exit, .. }: &TaskView) -> Option<String> {
    Some(format!(
        "  used {:.1} ms of CPU and {} of memory, read {} and wrote {}",
        exit.cpu_ms?,
        Size(exit.peak_memory_bytes?),
        Size(exit.read_bytes?),
        Size(exit.written_bytes?)
    ))
}

fn describe_step(StepView { node, action, model, score }: &StepView) -> String {
    match (model, score) {
        (Some(model), Some(score)) => {
            format!("  {node} chose to {action}, which model {model} scored {score:.2}")
        }
        _ => format!("  {node} chose to {action}, by rule"),
    }
}
