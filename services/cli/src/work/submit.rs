//! `dunlin submit` and `dunlin retry`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{GetStatus, JobRef, Retry, Submit, Submitted};
use dunlin_protocol::units::Span;
use dunlin_protocol::{Body, placeholder};
use serde_json::json;

use super::options::{Needs, TaskOptions};
use super::sweeps::SweepOptions;
use super::{job_file, wait};
use crate::print::{Printer, printable};
use crate::settings::Global;

/// How many tasks a dry run shows.
const SHOWN: u32 = 10;

#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  dunlin submit --array 1-100 --wait -- ./simulate --seed {index}
  dunlin submit --each-row runs.csv --retries 2 -- ./fit {input} --rate {rate}
  dunlin submit --param rate=0.1,0.5 --param seed=1-10 --dry-run -- ./fit {rate} {seed}
  dunlin submit --send fit.py --fetch model.pt --gpus 1 -- python3 fit.py
  dunlin submit --after last -- ./report"#)]
pub struct SubmitOptions {
    /// Show progress until the job is over, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// Show the first tasks, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// A job or a graph of tasks, in TOML; options given here override it
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    sweep: SweepOptions,
    #[command(flatten)]
    pub task: TaskOptions,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
In a graph whose tasks differ in what they need, --cpus, --memory, --gpus and --timeout only raise a
task's own value.

Example:
  dunlin retry last --memory 8G --wait")]
pub struct RetryOptions {
    job: JobRef,
    /// A new deadline, in place of the time that the job was allowed
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Show progress until the new job is over, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// Wait for this job to succeed [default: the jobs that the old one was still waiting for]
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after: Vec<JobRef>,
    #[command(flatten)]
    needs: Needs,
}

pub async fn submit(options: SubmitOptions, global: &Global, print: Printer) -> Result<ExitCode> {
    let home =
        options.file.as_deref().and_then(Path::parent).filter(|folder| *folder != Path::new(""));
    let home = home.unwrap_or(Path::new("."));
    let base = options.file.as_ref().map(|file| job_file::read(file, home)).transpose()?;
    let (base, files) = base.unwrap_or_default();
    let request = options.task.apply(base, home, options.sweep.or(files))?;
    if options.dry_run {
        return preview(request, print).map(|()| ExitCode::SUCCESS);
    }
    let client = global.client().await?;
    let submitted = client
        .submit(Submit { wait: options.wait, wait_timeout: Some(Span(wait::REFRESH)), ..request })
        .await?;
    announce(submitted, &client, print).await
}

pub async fn retry(options: RetryOptions, client: &Client, print: Printer) -> Result<ExitCode> {
    let (job, after, Needs { cpus, memory, gpus, timeout }) =
        (options.job, options.after, options.needs);
    let mut submitted = client
        .retry(Retry {
            job,
            cpus,
            memory,
            gpus,
            timeout,
            deadline: options.deadline,
            after,
            key: None,
        })
        .await?;
    if options.wait {
        submitted =
            Submitted::Awaited(client.request(&GetStatus { job: submitted.job() }).await?.into());
    }
    announce(submitted, client, print).await
}

async fn announce(submitted: Submitted, client: &Client, print: Printer) -> Result<ExitCode> {
    match submitted {
        Submitted::Awaited(status) => {
            if !print.json {
                print.show(&(), status.job)?;
            }
            wait::follow(*status, None, client, print).await
        }
        ref stored @ Submitted::Stored { job, ref reason, ref deadline } => {
            if let Some(reason) = reason {
                eprintln!("job {job} cannot start yet: {}", printable(reason));
            }
            wait::warn_of(job, deadline.as_ref());
            print.show(stored, job)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn preview(request: Submit, print: Printer) -> Result<()> {
    let spec = Submit { send: Default::default(), ..request }.into_spec()?;
    let tasks = (0..spec.inputs.count().min(SHOWN)).map(|ordinal| {
        let input = spec.inputs.get(ordinal);
        let words: Vec<_> = match &spec.template_of(ordinal).body {
            Body::Command(command) => command
                .argv
                .iter()
                .map(|word| placeholder::fill(word, &input, command.filling))
                .collect(),
            Body::Call(_) => {
                vec![spec.options.kind.clone(), input.text().unwrap_or_default().into()]
            }
        };
        json!({ "index": input.index, "command": words })
    });
    let cells =
        |task: &serde_json::Value| vec![task["index"].to_string(), task["command"].to_string()];
    print.table(&["index", "command"]).page(&tasks.collect::<Vec<_>>(), cells)?;
    eprintln!("tasks in all: {}; nothing was submitted", spec.inputs.count());
    Ok(())
}
