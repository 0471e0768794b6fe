//! `dunlin run`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Stream;
use dunlin_protocol::api::{Cancel, Data, ExitView, Status, Submit, Submitted, TaskState};
use dunlin_protocol::units::Span;

use super::{TaskOptions, logs};
use crate::failure::FAILED;
use crate::print::{Printer, printable};
use crate::settings::Global;

/// A task that ends this soon needs only one request.
const QUICK: Duration = Duration::from_millis(100);
/// As `timeout` and shells have them.
const TIMED_OUT: u8 = 124;
const NOT_STARTED: u8 = 127;
const SIGNALLED: u8 = 128;
const INTERRUPTED: u8 = SIGNALLED + 2;

pub async fn run(options: TaskOptions, global: &Global, print: Printer) -> Result<ExitCode> {
    let request = Submit { wait: true, wait_timeout: Some(Span(QUICK)), ..options.into_request()? };
    let client = global.client().await?;
    let interrupted = crate::stop_signal()?;
    let submitted = client.submit(request).await?;
    let job = submitted.job();

    let outcome = tokio::select! {
        status = see_through(submitted, &client, print) => status.map(Some),
        () = interrupted => Ok(None),
    };
    let Ok(Some(status)) = outcome else {
        // Nobody is left to read the task's output.
        if outcome.as_ref().err().is_none_or(anyhow::Error::is::<io::Error>) {
            client.request(&Cancel { job }).await?;
        }
        return outcome.map(|_| INTERRUPTED.into());
    };

    print.show(&status, "")?;
    let exit = status.exit.unwrap_or_default();
    if status.state == TaskState::Cancelled {
        eprintln!("dunlin: job {job} was cancelled");
        return Ok(FAILED.into());
    }
    if let (None, Some(reason)) = (exit.exit_code, status.reason) {
        eprintln!("dunlin: {}", printable(&reason));
    }
    Ok(ExitCode::from(match exit {
        ExitView { exit_code: Some(code), .. } => code as u8,
        ExitView { signal: Some(signal), .. } => SIGNALLED + signal as u8,
        ExitView { timed_out: true, .. } => TIMED_OUT,
        _ => NOT_STARTED,
    }))
}

/// Shows the task's output as it comes, unless the reply is to be JSON, and returns its end.
async fn see_through(submitted: Submitted, client: &Client, print: Printer) -> Result<Status> {
    let job = submitted.job();
    if let Submitted::Awaited(status) = submitted {
        match &status.exit {
            Some(_) if print.json => return Ok(*status),
            Some(ExitView { stdout: Some(stdout), stderr: Some(stderr), .. }) => {
                show(&mut io::stdout(), stdout)?;
                show(&mut io::stderr(), stderr)?;
                return Ok(*status);
            }
            Some(_) => {}
            None => status
                .reason
                .iter()
                .for_each(|reason| eprintln!("dunlin: job {job} is waiting: {reason}")),
        }
    }
    if !print.json {
        tokio::try_join!(
            logs::copy(client, job, 0, Stream::Stdout, true, |data| show(&mut io::stdout(), data)),
            logs::copy(client, job, 0, Stream::Stderr, true, |data| show(&mut io::stderr(), data)),
        )?;
    }
    Ok(client.wait(job).await?)
}

fn show(out: &mut impl Write, data: &Data) -> io::Result<()> {
    out.write_all(&data.0)?;
    out.flush()
}
