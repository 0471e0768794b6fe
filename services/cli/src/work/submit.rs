//! `dunlin submit` and `dunlin retry`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Attachment, Data, GetStatus, JobRef, Retry, SHELL, Submit, Submitted};
use dunlin_protocol::units::{Span, Swept};
use dunlin_protocol::{Body, Command, JobSpec, placeholder};
use serde_json::json;

use super::job_file::JobFile;
use super::options::{Flags, Retryable, TaskOptions, parse_index, parse_variable};
use super::sweeps::SweepOptions;
use super::{transfers, wait};
use crate::failure::Failure;
use crate::print::{Printer, printable};
use crate::settings::GlobalOptions;

/// How many tasks a dry run shows.
const SHOWN: u32 = 10;

#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  dunlin submit --array 1-100 --wait -- ./simulate --seed {index}
  dunlin submit --each-row runs.csv --retries 2 -- ./fit {input} --rate {rate}
  dunlin submit --param rate=0.1,0.5 --param seed=1-10 --dry-run -- ./fit {rate} {seed}
  dunlin submit --send fit.py --fetch model.pt --gpus 1 -- python3 fit.py
  dunlin submit --each-row samples.csv --send {reads} --fetch '*.html' -- fastqc {reads}
  dunlin submit --after last -- ./report"#)]
pub struct SubmitOptions {
    /// Show progress until the job is over, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// Show the first tasks, and submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub job: JobFlags,
}

/// All that describes a job.
#[derive(Debug, clap::Args)]
pub struct JobFlags {
    /// Read a job or a graph of tasks from this TOML file; options given here override the file's
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    sweep: SweepOptions,
    #[command(flatten)]
    pub task: TaskOptions,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
In a job whose tasks differ in what they need, --cpus, --memory, --gpus and --timeout only raise a
task's own value.

Example:
  dunlin retry last --memory 8G --wait")]
pub struct RetryOptions {
    #[arg(help = super::status::JOB_HELP)]
    job: JobRef,
    /// A new deadline, counted from now, in place of the time that the old job was allowed
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// A new budget, for the job and all its retries together
    #[arg(long, value_name = "AMOUNT")]
    budget: Option<f64>,
    /// Show progress until the new job is over, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// Wait for this job to succeed [default: the jobs that the old one was still waiting for]
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after: Vec<JobRef>,
    /// Run only the tasks with these indices, which are separated by commas
    #[arg(long, value_name = "INDEX", value_delimiter = ',', value_parser = parse_index)]
    task: Vec<u64>,
    /// Set a variable, or with NAME alone copy yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Send this file or folder too, in place of any that the job sent under its name
    #[arg(long, value_name = "PATH")]
    send: Vec<PathBuf>,
    #[command(flatten)]
    needs: Flags<Retryable>,
}

impl JobFlags {
    /// `amend` may change what the job file says, before the flags do.
    pub fn into_request(self, amend: impl FnOnce(&mut Submit)) -> Result<Submit> {
        let folder = match self.file.as_deref().and_then(Path::parent) {
            Some(folder) if folder != Path::new("") => folder,
            _ => Path::new("."),
        };
        let mut file = match &self.file {
            Some(path) => JobFile::read(path, folder)?,
            None => JobFile::default(),
        };
        amend(&mut file.request);
        self.task.apply(file, folder, self.sweep)
    }
}

pub async fn submit(
    options: SubmitOptions,
    global: &GlobalOptions,
    print: Printer,
) -> Result<ExitCode> {
    let mut request = options.job.into_request(|_| ())?;
    if options.dry_run {
        return preview(request, print).map(|()| ExitCode::SUCCESS);
    }
    let client = global.client().await?;
    // A name that no job has yet is left for the controller to judge.
    if let Some(old) = &mut request.resume {
        *old = client.resolve_last(*old).await.unwrap_or(*old);
    }
    let resumed = request.resume;
    let uploads = transfers::prepare(&mut request, &client).await?;
    let request = Submit { wait: options.wait, wait_timeout: Some(Span(wait::REFRESH)), ..request };
    let submitted = transfers::submit(request, &uploads, &client).await?;
    if let Submitted::Stored { job, .. } = submitted
        && Some(job) == resumed
    {
        eprintln!("every input has succeeded already, so there is nothing to add to job {job}");
    }
    announce(submitted, &client, print).await
}

pub async fn retry(options: RetryOptions, client: &Client, print: Printer) -> Result<ExitCode> {
    let RetryOptions { job, deadline, budget, wait, after, task: tasks, env, send, needs } =
        options;
    let mut given = Submit::default();
    needs.apply(&mut given);
    let Submit { cpus, memory, gpus, timeout, .. } = given;
    if cpus.as_ref().and_then(Swept::text).or(memory.as_ref().and_then(Swept::text)).is_some() {
        return Err(Failure::Usage(
            "a retry's --cpus and --memory cannot have placeholders".into(),
        )
        .into());
    }
    let (cpus, memory) = (cpus.and_then(|it| it.same()), memory.and_then(|it| it.same()));
    let env = env.into_iter().collect();
    let mut request = Retry {
        cpus,
        memory,
        gpus,
        timeout,
        deadline,
        budget,
        after,
        tasks,
        env,
        ..Retry::of(job)
    };
    dunlin_client::attach_to_retry(&mut request, &send)?;

    let mut submitted = client.retry(request).await?;
    if wait {
        let status = client.request(&GetStatus { job: submitted.job() }).await?;
        submitted = Submitted::Awaited(status.into());
    }
    announce(submitted, client, print).await
}

/// Prints the new job's id. If the user asked to wait, it then shows progress until the job is over.
async fn announce(submitted: Submitted, client: &Client, print: Printer) -> Result<ExitCode> {
    match submitted {
        Submitted::Awaited(status) => {
            if !print.json {
                print.show(&(), status.job)?;
            }
            wait::follow(*status, None, client, print).await
        }
        Submitted::Returned { .. } => unreachable!("the request named no epoch"),
        ref stored @ Submitted::Stored { job, ref reason, ref deadline, .. } => {
            if let Some(reason) = reason {
                eprintln!("job {job} cannot start yet: {}", printable(reason));
            }
            wait::warn_of_deadline(job, deadline.as_ref());
            print.show(stored, job)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Checks the job here, without a cluster, and shows the commands of its first tasks.
fn preview(mut request: Submit, print: Printer) -> Result<()> {
    // The files have been found, and need not be read.
    for file in request.attachments_mut().flatten() {
        *file = Attachment::Inline(Data::default());
    }
    let spec = request.into_spec()?;
    let tasks = (0..spec.inputs.count().min(SHOWN)).map(|ordinal| {
        json!({ "index": spec.inputs.index(ordinal), "command": filled_command(&spec, ordinal) })
    });
    let cells =
        |task: &serde_json::Value| vec![task["index"].to_string(), task["command"].to_string()];
    print.table(&["index", "command"]).page(&tasks.collect::<Vec<_>>(), cells)?;
    eprintln!("tasks in all: {}; nothing was submitted", spec.inputs.count());
    Ok(())
}

/// A task's command with its placeholders filled in, or a call's kind and arguments.
fn filled_command(spec: &JobSpec, ordinal: u32) -> Vec<String> {
    let input = spec.inputs.get(ordinal);
    match &spec.template_of(ordinal).body {
        Body::Command(Command { argv, .. }) if *argv == SHELL => {
            vec![input.text().unwrap_or_default().into()]
        }
        Body::Command(Command { argv, filling, .. }) => {
            argv.iter().map(|word| placeholder::fill(word, &input, *filling)).collect()
        }
        Body::Call(_) => vec![spec.options.kind.clone(), input.text().unwrap_or_default().into()],
    }
}
