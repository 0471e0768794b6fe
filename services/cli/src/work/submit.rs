//! `dunlin submit`, and the options that it shares with `run`.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use dunlin_protocol::Policy;
use dunlin_protocol::api::{Submit, Submitted};
use dunlin_protocol::units::{Size, Span};

use super::{lines, wait};
use crate::failure::Failure;
use crate::print::Printer;
use crate::settings::Global;

#[derive(Debug, clap::Args)]
pub struct TaskOptions {
    /// CPUs for each task [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// Memory for each task, such as 512M; one that takes more is killed
    #[arg(long, allow_hyphen_values = true)]
    memory: Option<Size>,
    /// Set a variable; tasks get none of yours otherwise
    #[arg(long, value_name = "K=V", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// End a task that runs for longer, such as 90s
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    timeout: Option<Span>,
    /// How many times to run a task again if it fails
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// The pause before the first retry, which doubles for each further one [default: 1s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    retry_delay: Option<Span>,
    /// If a task's node is lost, report it as lost rather than run it again
    #[arg(long)]
    at_most_once: bool,
    /// Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Groups share the cluster equally
    #[arg(long)]
    group: Option<String>,
    /// Tasks of one kind are expected to take similar times [default: the program]
    #[arg(long)]
    kind: Option<String>,
    /// Submitting again with the same key gives the same job
    #[arg(long)]
    key: Option<String>,
    /// A policy for this job alone: learned, rule or heuristic
    #[arg(long)]
    policy: Option<Policy>,
    /// The program and its arguments; no shell is implied
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct SubmitOptions {
    /// One task for each index in a range such as 1-1000, as {index}
    #[arg(long, value_name = "RANGE", conflicts_with = "each_line")]
    array: Option<String>,
    /// One task for each line of a file, as {line}; - reads standard input
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// Show progress until the job is over, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    task: TaskOptions,
}

impl TaskOptions {
    pub(super) fn into_request(self) -> Result<Submit> {
        Ok(Submit {
            command: self.command,
            cpus: self.cpus,
            memory: self.memory,
            env: self.env.into_iter().collect(),
            cwd: Some(folder(self.cwd)?),
            timeout: self.timeout,
            retries: self.retries,
            retry_delay: self.retry_delay,
            at_most_once: self.at_most_once,
            priority: self.priority,
            group: self.group,
            kind: self.kind,
            key: self.key,
            policy: self.policy,
            ..Submit::default()
        })
    }
}

pub async fn submit(options: SubmitOptions, global: &Global, print: Printer) -> Result<ExitCode> {
    let request = Submit {
        array: options.array,
        each_line: options.each_line.as_deref().map(lines::read).transpose()?,
        wait: options.wait,
        wait_timeout: Some(Span(wait::REFRESH)),
        ..options.task.into_request()?
    };
    let client = global.client().await?;
    match client.submit(request).await? {
        Submitted::Awaited(status) => {
            if !print.json {
                print.show(&(), status.job)?;
            }
            wait::follow(*status, None, &client, print).await
        }
        ref stored @ Submitted::Stored { job, ref reason } => {
            reason.iter().for_each(|reason| eprintln!("job {job} cannot start yet: {reason}"));
            print.show(stored, job)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The value of `--cwd`, as an absolute path.
pub fn folder(given: Option<PathBuf>) -> Result<String> {
    let path = path::absolute(given.unwrap_or_else(|| ".".into()))
        .context("this folder is gone; give --cwd")?;
    let not_text = |path| {
        Failure::Usage(format!(
            "the folder {path:?} has a name that is not UTF-8; give another with --cwd"
        ))
    };
    Ok(path.into_os_string().into_string().map_err(not_text)?)
}

pub fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write NAME=VALUE")
}
