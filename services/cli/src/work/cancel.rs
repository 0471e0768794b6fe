//! `dunlin cancel`.

use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Cancel, CancelCalls, JobRef};

use super::lists;
use super::options::parse_index;
use super::status::summarise;
use crate::failure::{self, Failure};
use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct CancelOptions {
    /// The jobs' ids or names, or `last` for the latest job
    #[arg(value_name = "JOB", required_unless_present = "calls")]
    jobs: Vec<JobRef>,
    /// Cancel only the task with this index
    #[arg(long, value_name = "INDEX", value_parser = parse_index)]
    task: Option<u64>,
    /// Cancel every call of this function, as `dunlin jobs --calls` lists it
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["jobs", "task"])]
    calls: Option<String>,
}

pub async fn cancel(options: CancelOptions, client: &Client, print: Printer) -> Result<ExitCode> {
    let CancelOptions { jobs, task, calls } = options;
    if let Some(function) = calls {
        let reply = client.request(&CancelCalls { function: function.clone() }).await?;
        if reply.functions.is_empty() {
            let message =
                format!("there are no calls of `{function}`; `dunlin jobs --calls` lists them");
            return Err(Failure::Usage(message).into());
        }
        lists::show_functions(&reply, print)?;
    }
    // A job that is unknown must not keep the others running.
    let mut exit_code = ExitCode::SUCCESS;
    for job in jobs {
        match async { client.request(&Cancel { job: client.resolve_last(job).await?, task }).await }
            .await
        {
            Ok(status) => print.show(&status, summarise(&status))?,
            Err(error @ dunlin_client::Error::Refused(_)) => {
                exit_code = failure::report(&error.into(), print)
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(exit_code)
}
