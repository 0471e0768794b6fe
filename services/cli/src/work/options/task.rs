//! Makes a request from the command and the options that `run` and `submit` take.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use dunlin_client::SendList;
use dunlin_protocol::api::{Attachment, Data, Submit};

use super::flags::{Flags, Needs, Others};
use super::values::{folder, parse_variable};
use crate::failure::Failure;
use crate::work::job_file::JobFile;
use crate::work::sbatch;
use crate::work::sweeps::SweepOptions;

const STDIN_BYTES_MAX: u64 = 1 << 30;

// The order of these fields is the order of the headings in `--help`.
#[derive(Debug, clap::Args)]
pub struct TaskOptions {
    /// The program and its arguments, which are not passed through a shell
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    pub command: Vec<String>,
    #[command(flatten)]
    needs: Flags<Needs>,
    #[command(flatten)]
    environment: TaskEnvironment,
    #[command(flatten)]
    others: Flags<Others>,
}

/// The flags that refer to this machine's variables and files, and so differ from the request's fields.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Where each task runs")]
struct TaskEnvironment {
    /// Set a variable, or with NAME alone copy yours; tasks otherwise get only your PATH, locale,
    /// time zone and active venv or conda prefix
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The folder that tasks run in [default: this one, or a scratch folder if files are sent or
    /// fetched]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<String>,
    /// Copy a file or folder into each task's scratch folder; the path may be a pattern such as
    /// '*.csv', and with a placeholder such as {input} each task gets only its own
    #[arg(long, value_name = "PATH")]
    send: Vec<PathBuf>,
    /// Keep a file or folder that each task leaves, for `dunlin fetch`; the path may be a pattern
    #[arg(long, value_name = "PATH")]
    fetch: Vec<String>,
    /// Read this command's standard input to its end, and give it to each task
    #[arg(long)]
    stdin: bool,
}

impl TaskOptions {
    /// Completes the request in `file`, which is empty if there is no job file. What the command line gives
    /// replaces the request's values, and is added to its lists. `job_folder` is the job file's
    /// folder, or else the current one.
    pub fn apply(self, file: JobFile, job_folder: &Path, sweep: SweepOptions) -> Result<Submit> {
        let JobFile { mut request, sweep: sweep_of_file, mut send } = file;
        let start = self.environment.start_folder(job_folder);
        let sweep = sweep.or(sweep_of_file);
        if !self.command.is_empty() {
            request.command = self.command;
        }
        if self.environment.stdin && sweep.reads_stdin() {
            return Err(Failure::Usage(
                "standard input cannot be both the sweep and --stdin".into(),
            )
            .into());
        }
        let slurm_script = sbatch::apply(&mut request, job_folder, sweep.has_inputs())?;
        self.environment.apply(&mut request, &mut send)?;
        self.needs.apply(&mut request);
        self.others.apply(&mut request);
        let has_work =
            sweep.commands.is_some() || request.commands.is_some() || request.pool.is_some();
        if request.command.is_empty() && request.tasks.is_empty() && !has_work {
            let message = "there is no command; give one after `--`, as in `-- echo hi`";
            return Err(Failure::Usage(message.into()).into());
        }
        sweep.apply(&mut request, &send.with_placeholders())?;
        if let Some(script) = slurm_script {
            script.add_variables(&mut request);
        }
        send.attach(&mut request)?;
        if request.cwd.is_some() || !request.has_files() || request.has_image() {
            request.start_from(&folder(Some(start.into()))?);
        }
        Ok(request)
    }
}

impl TaskEnvironment {
    /// The folder from which the request's `cwd` is found. An absolute `--cwd` starts at the root,
    /// so that it works even if the current folder is gone.
    fn start_folder<'a>(&self, job_folder: &'a Path) -> &'a Path {
        match &self.cwd {
            Some(cwd) if cwd.starts_with('/') => Path::new("/"),
            Some(_) => Path::new("."),
            None => job_folder,
        }
    }

    fn apply(self, request: &mut Submit, send: &mut SendList) -> Result<()> {
        // A pool's workers have their own variables.
        if request.pool.is_none() {
            request.inherited_env.extend(dunlin_client::inherited_env());
        }
        for variable in &self.env {
            let (name, value) = parse_variable(variable).map_err(Failure::Usage)?;
            if variable.contains('=') {
                request.env.insert(name, value);
            } else {
                // A copied variable counts as inherited, so its braces are not placeholders and its
                // value does not make a job with the same key a different job.
                request.env.remove(&name);
                request.inherited_env.insert(name, value);
            }
        }
        send.extend(Path::new(""), self.send);
        request.fetch.extend(self.fetch);
        if self.stdin {
            let mut bytes = Vec::new();
            io::stdin().take(STDIN_BYTES_MAX + 1).read_to_end(&mut bytes)?;
            if bytes.len() as u64 > STDIN_BYTES_MAX {
                let message = "standard input is over 1 GiB; put it in a file, and --send that";
                return Err(Failure::Usage(message.into()).into());
            }
            request.stdin = Some(Attachment::Inline(Data(bytes.into())));
        }
        if self.cwd.is_some() {
            request.cwd = self.cwd;
        }
        Ok(())
    }
}
