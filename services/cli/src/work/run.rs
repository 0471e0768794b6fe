//! `dunlin run`.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::{Client, Error, Uploads};
use dunlin_protocol::Stream;
use dunlin_protocol::api::{
    Cancel, Data, ErrorCode, ExitView, Status, Submit, Submitted, TaskState,
};
use dunlin_protocol::units::Span;
use tokio::time::timeout;

use super::job_file::JobFile;
use super::options::TaskOptions;
use super::sweeps::SweepOptions;
use super::wait::{PendingReasonTracker, REFRESH};
use super::{logs, transfers};
use crate::failure::{FAILED, Failure};
use crate::print::{Printer, printable};
use crate::settings::GlobalOptions;
use crate::signals::{self, SIGNALLED};

/// How long the submission itself waits. A task that ends this soon needs no second request.
const QUICK: Duration = Duration::from_millis(100);
/// The exit status for a task that timed out, as the `timeout` command has it.
const TIMED_OUT: u8 = 124;
/// The exit status for a task that could not start, as shells have it.
const NOT_STARTED: u8 = 127;
/// The exit status for a task whose reader has gone, as a process that SIGPIPE ends has it.
const PIPE_CLOSED: u8 = SIGNALLED + 13;

pub async fn run(options: TaskOptions, global: &GlobalOptions, print: Printer) -> Result<ExitCode> {
    let mut request = options.apply(JobFile::default(), ".".as_ref(), SweepOptions::default())?;
    if request.array.is_some() || request.resume.is_some() {
        return Err(Failure::Usage(
            "`run` runs one task; use `dunlin submit --wait` for a sweep".into(),
        )
        .into());
    }
    if request.stdin.is_none() && is_input_waiting() {
        eprintln!(
            "dunlin: the task will not get what is on standard input; add --stdin to send it"
        );
    }
    request.key.get_or_insert_with(dunlin_client::new_key);
    let client = global.client().await?;
    let uploads = transfers::prepare(&mut request, &client).await?;
    let mut stop = pin!(signals::stop()?);

    // The task is cancelled if nobody is left to read its output: that is, if this process is told
    // to stop, or can no longer write.
    let outcome = tokio::select! {
        outcome = submit_and_follow(request.clone(), &uploads, &client, print) => outcome,
        exit_code = &mut stop => {
            cancel(request, &client).await;
            return Ok(exit_code);
        }
    };
    if let Some(error) = outcome.as_ref().err().and_then(|it| it.downcast_ref::<io::Error>()) {
        cancel(request, &client).await;
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Ok(PIPE_CLOSED.into());
        }
    }
    let status = outcome?;
    tokio::select! {
        exit_code = conclude(status, &client, print) => exit_code,
        exit_code = stop => Ok(exit_code),
    }
}

fn is_input_waiting() -> bool {
    !io::stdin().is_terminal()
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
}

/// The job's id may not be known yet, so this finds it by sending the request and its key again.
async fn cancel(request: Submit, client: &Client) {
    let cancel = async {
        match client.submit(request).await {
            // Its files have not all been sent, so there is no job.
            Err(Error::Refused(refusal)) if refusal.code == ErrorCode::NotFound => Ok(()),
            sent => client.request(&Cancel { job: sent?.job(), task: None }).await.map(drop),
        }
    };
    if !matches!(timeout(signals::CANCEL_TIMEOUT, cancel).await, Ok(Ok(()))) {
        eprintln!(
            "dunlin: the cluster does not answer, so the task may still run; see `dunlin jobs`"
        );
    }
}

/// Fetches the files of a task that is over, says what went wrong, and chooses the exit status.
async fn conclude(status: Status, client: &Client, print: Printer) -> Result<ExitCode> {
    print.show(&status, "")?;
    let exit = status.exit.unwrap_or_default();
    if exit.files_bytes > 0 {
        transfers::fetch(status.job, None, client).await?;
    }
    if status.state == TaskState::Cancelled {
        let reason = match status.reason {
            Some(reason) if reason != "cancelled" => format!(": {}", printable(&reason)),
            _ => String::new(),
        };
        eprintln!("dunlin: job {} was cancelled{reason}", status.job);
        return Ok(FAILED.into());
    }
    if let (None, Some(reason)) = (exit.exit_code, status.reason) {
        eprintln!("dunlin: {}", printable(&reason));
    } else if !exit.killed.is_empty() {
        let killed = printable(&exit.killed.join(", "));
        eprintln!("dunlin: what the task left running was killed: {killed}");
    }
    Ok(ExitCode::from(match exit {
        ExitView { exit_code: Some(code), .. } => code as u8,
        ExitView { signal: Some(signal), .. } => SIGNALLED + signal as u8,
        ExitView { timed_out: true, .. } => TIMED_OUT,
        ExitView { run_ms: None, .. } if status.counts.lost == 0 => NOT_STARTED,
        _ => FAILED,
    }))
}

/// Submits the task and returns its final status. Meanwhile it shows the task's output as that
/// arrives, unless the user asked for JSON.
async fn submit_and_follow(
    request: Submit,
    uploads: &Uploads,
    client: &Client,
    print: Printer,
) -> Result<Status> {
    let request = Submit { wait: true, wait_timeout: Some(Span(QUICK)), ..request };
    let submitted = transfers::submit(request, uploads, client).await?;
    let job = submitted.job();
    let mut reasons = PendingReasonTracker::default();
    let mut say_why_it_waits = |status: &Status| {
        if let Some(message_if_changed) = reasons.message_if_changed(status) {
            eprintln!("dunlin: {message_if_changed}");
        }
    };
    if let Submitted::Awaited(status) = submitted {
        say_why_it_waits(&status);
        match &status.exit {
            Some(_) if print.json => return Ok(*status),
            Some(ExitView { stdout: Some(stdout), stderr: Some(stderr), .. }) => {
                show(&mut io::stdout(), stdout)?;
                show(&mut io::stderr(), stderr)?;
                return Ok(*status);
            }
            _ => {}
        }
    }
    let watch = async {
        loop {
            let status = client.wait_at_most(job, REFRESH).await?;
            if status.state.is_final() {
                return Ok(status);
            }
            say_why_it_waits(&status);
        }
    };
    if print.json {
        return watch.await;
    }
    let (status, (), ()) = tokio::try_join!(
        watch,
        logs::copy(client, job, 0, Stream::Stdout, true, |data| show(&mut io::stdout(), data)),
        logs::copy(client, job, 0, Stream::Stderr, true, |data| show(&mut io::stderr(), data)),
    )?;
    Ok(status)
}

fn show(out: &mut impl Write, data: &Data) -> io::Result<()> {
    out.write_all(&data.0)?;
    out.flush()
}
