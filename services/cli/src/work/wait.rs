//! `dunlin wait`, and the progress bar.

use std::fmt::Write;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{DeadlineView, GetStatus, JobRef, Prospect, Status, TaskState};
use dunlin_protocol::units::Span;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use tokio::time::Instant;

use super::status::{describe_spending, summarise};
use crate::failure::FAILED;
use crate::print::{Printer, printable};

/// How often progress is shown. The end of a job is noticed at once, whatever this is.
pub const REFRESH: Duration = Duration::from_millis(200);
/// How long the cluster may take to answer before the user is told of the delay.
const SLOW_ANSWER: Duration = Duration::from_secs(2);
const CONCURRENT_REQUESTS: usize = 32;

#[derive(Debug, clap::Args)]
pub struct WaitOptions {
    /// The jobs' ids or names, or `last` for the latest job
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<JobRef>,
    /// Stop waiting after this long, such as 90s, and exit with 1; the job carries on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

/// Remembers why a job was last said to be waiting, so that the user is not told the same thing twice.
#[derive(Debug, Default)]
pub struct PendingReasonTracker {
    last_told: Option<String>,
}

impl PendingReasonTracker {
    /// What to tell the user, if the job is now waiting for a different reason.
    pub fn message_if_changed(&mut self, status: &Status) -> Option<String> {
        if status.state.is_final() || status.reason == self.last_told {
            return None;
        }
        self.last_told.clone_from(&status.reason);
        let verb = if status.counts.running == 0 { " is waiting" } else { "" };
        Some(format!("job {}{verb}: {}", status.job, printable(status.reason.as_ref()?)))
    }
}

pub async fn wait(
    WaitOptions { jobs, timeout }: WaitOptions,
    client: &Client,
    print: Printer,
) -> Result<ExitCode> {
    let began = Instant::now();
    // An unknown job is reported before any waiting, and a name keeps the meaning that it has now.
    let statuses =
        jobs.into_iter().map(|job| async move { client.request(&GetStatus { job }).await });
    let statuses: Vec<_> =
        stream::iter(statuses).buffered(CONCURRENT_REQUESTS).try_collect().await?;
    let mut exit_code = ExitCode::SUCCESS;
    for (position, mut status) in statuses.into_iter().enumerate() {
        if position > 0 && !status.state.is_final() {
            status = client.request(&GetStatus { job: status.job }).await?;
        }
        let time_left = timeout.map(|timeout| Span(timeout.0.saturating_sub(began.elapsed())));
        if follow(status, time_left, client, print).await? != ExitCode::SUCCESS {
            exit_code = FAILED.into();
        }
    }
    Ok(exit_code)
}

/// Warns the user if the job may miss its deadline.
pub fn warn_of_deadline(job: JobRef, deadline: Option<&DeadlineView>) {
    if let Some(deadline) = deadline
        && matches!(deadline.prospect, Prospect::Unknown | Prospect::AtRisk | Prospect::OutOfReach)
    {
        eprintln!("job {job}: {}", printable(&deadline.to_string()));
    }
}

/// Shows a job's progress, starting from `status`, and then how the job ended.
pub async fn follow(
    status: Status,
    timeout: Option<Span>,
    client: &Client,
    print: Printer,
) -> Result<ExitCode> {
    warn_of_deadline(status.job, status.deadline.as_ref());
    let status = show_progress(status, timeout, client).await?;
    print.show(&status, "")?;
    Ok(report_ending(&status))
}

/// Returns the latest status when the job is over, or when `timeout` has passed.
async fn show_progress(
    mut status: Status,
    timeout: Option<Span>,
    client: &Client,
) -> Result<Status> {
    let began = Instant::now();
    let time_left =
        || timeout.map_or(Duration::MAX, |timeout| timeout.0.saturating_sub(began.elapsed()));
    let bar = progress_bar(&status)?;
    let mut reasons = PendingReasonTracker::default();
    while !status.state.is_final() && !time_left().is_zero() {
        if let Some(message) = reasons.message_if_changed(&status) {
            bar.suspend(|| eprintln!("{message}"));
        }
        if status.counts.failed > 0 {
            bar.set_message(format!("{} failed", status.counts.failed));
        }
        bar.set_position(status.counts.over().into());
        let mut asking = pin!(client.wait_at_most(status.job, time_left().min(REFRESH)));
        status = match tokio::time::timeout(SLOW_ANSWER, &mut asking).await {
            Ok(answer) => answer?,
            Err(_) => {
                bar.suspend(|| eprintln!("the cluster does not answer; still trying"));
                let Ok(answer) = tokio::time::timeout(time_left(), asking).await else { break };
                answer?
            }
        };
    }
    bar.finish_and_clear();
    Ok(status)
}

fn progress_bar(status: &Status) -> Result<ProgressBar> {
    let template = "{bar:30} {human_pos}/{human_len}  {rate}/s  {eta} left  {msg}";
    let rate = |bar: &ProgressState, out: &mut dyn Write| _ = write!(out, "{:.1}", bar.per_sec());
    let style = ProgressStyle::with_template(template)?.with_key("rate", rate);
    let bar = ProgressBar::new(status.counts.total().into()).with_style(style);
    Ok(bar.with_position(status.counts.over().into()))
}

fn report_ending(status: &Status) -> ExitCode {
    let job = status.job;
    eprintln!("{}", summarise(status));
    if let Some(deadline) = &status.deadline {
        eprintln!("{}", printable(&deadline.to_string()));
    }
    for line in status.spending.iter().flat_map(describe_spending) {
        eprintln!("{line}");
    }
    match (status.state, &status.reason) {
        (TaskState::Succeeded, _) => return ExitCode::SUCCESS,
        (TaskState::Failed | TaskState::Cancelled, Some(reason)) => {
            eprintln!("{}", printable(reason))
        }
        (TaskState::Failed, None) if status.counts.failed == 0 => {
            eprintln!("`dunlin tasks {job} --state lost` shows which tasks were lost")
        }
        (TaskState::Failed, None) => {
            eprintln!("`dunlin tasks {job} --state failed` shows why each task failed")
        }
        (TaskState::Pending | TaskState::Running, _) => {
            eprintln!("the wait has timed out; the job carries on")
        }
        (TaskState::Cancelled | TaskState::Lost, _) => {}
    }
    FAILED.into()
}
