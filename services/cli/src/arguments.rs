//! The commands.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};
use dunlin_protocol::api::{JobRef, TaskState};

use crate::cluster::{dev, groups, init, inspect, models, pools, services};
use crate::failure::Failure;
use crate::settings::Global;
use crate::work;
use crate::workloads::{FaultsOptions, GenerateOptions, ReplayOptions, SimulateOptions};

/// Runs very many short tasks on a fleet, with no central scheduler
#[derive(Debug, Parser)]
#[command(
    name = "dunlin",
    version,
    after_help = "\
Examples:
  dunlin dev --agents 4 &
  dunlin run -- echo hello
  dunlin submit --each-line files.txt --wait -- gzip -k {line}

A JOB is an id, or `last`.
Exit status: 0 success; 1 the work failed or was cancelled; 2 a bad request; 3 no cluster."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Run a workload file in virtual time, and report the waits
    Simulate(Box<SimulateOptions>),
    /// Put simulated clusters through random faults, and check that the promises hold
    SimulateFaults(FaultsOptions),
    /// Print a synthetic workload, as CSV
    Generate(GenerateOptions),
    /// Run a whole cluster on this machine, until interrupted
    Dev(Box<dev::Options>),
    /// Fetch nats-server, Redis and ONNX Runtime where they are missing
    Setup,
    /// Check this machine and its cluster, and say how to fix what is wrong
    Doctor,
    /// Exit with 0 if the service that serves metrics at this address is ready; for health checks
    Ready {
        #[arg(env = "DUNLIN_METRICS_LISTEN")]
        address: std::net::SocketAddr,
    },
    /// Write settings and credentials for a cluster of several hosts
    Init(init::Options),
    #[command(flatten)]
    Service(Box<services::Service>),
    /// Print a script that lets a shell complete these commands
    #[command(after_help = "Example:\n  source <(dunlin completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// What an agent starts in order to spawn its tasks
    #[command(hide = true)]
    Supervisor {
        #[arg(id = "task_user")]
        user: Option<String>,
    },
}

#[derive(Debug, Subcommand)]
pub enum ClientCommand {
    /// Run one command, show its output and exit with its status
    #[command(
        after_help = "Examples:\n  dunlin run --gpus 1 -- nvidia-smi\n  dunlin run --send plot.py --fetch plot.png -- python3 plot.py"
    )]
    Run(work::TaskOptions),
    /// Store a job and print its id
    Submit(work::SubmitOptions),
    /// Run again the tasks of a job that did not succeed, and print the id to wait on
    Retry(work::RetryOptions),
    /// Wait until a job is over
    Wait(work::WaitOptions),
    /// Show how far a job has come
    Status { job: JobRef },
    /// End every task of a job that is not over
    Cancel {
        job: JobRef,
        /// Only the task with this index
        #[arg(long, value_name = "INDEX", value_parser = work::parse_index)]
        task: Option<u64>,
    },
    /// List jobs, oldest first
    Jobs {
        /// Only the job that was submitted with this key
        #[arg(long)]
        key: Option<String>,
    },
    /// List a job's tasks
    #[command(after_help = "Example:\n  dunlin tasks last --state failed")]
    Tasks {
        job: JobRef,
        /// Only those that are pending, running, succeeded, failed, cancelled or lost
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Print what a job's tasks wrote, in task order
    Logs(work::LogsOptions),
    /// Print each task's input, outcome and output as CSV, or with --json as JSON lines
    #[command(after_help = "Example:\n  dunlin results last --state succeeded > results.csv")]
    Results {
        /// A job, whose table has what came of its retries; any others named must be those retries
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<JobRef>,
        /// Only those in this state
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Copy here the files that a job's tasks left
    #[command(after_help = "Example:\n  dunlin fetch last --into 'runs/{index}'")]
    Fetch {
        job: JobRef,
        /// [default: job-ID/{index}, or for one task this folder]
        #[arg(long, value_name = "FOLDER")]
        into: Option<String>,
    },
    /// Say why a task is waiting or failed, and how it was placed
    Explain {
        job: JobRef,
        /// [default: the first that is pending, or else that failed]
        #[arg(long, value_name = "INDEX", value_parser = work::parse_index)]
        task: Option<u64>,
    },
    /// Set how groups share the cluster
    #[command(subcommand)]
    Group(groups::GroupCommand),
    /// List nodes
    Nodes,
    /// Drain, resume or remove a node
    #[command(subcommand)]
    Node(inspect::NodeCommand),
    /// Define pools of warm workers, for calls
    #[command(subcommand)]
    Pool(pools::PoolCommand),
    /// Choose how nodes place tasks
    #[command(subcommand)]
    Policy(inspect::PolicyCommand),
    /// List, train and switch the policy's models
    #[command(subcommand)]
    Model(models::ModelCommand),
    /// Run a workload file on the cluster, as sleeping processes, and report the waits
    Replay(ReplayOptions),
}

impl Cli {
    /// Refuses words that would become a task's command by accident. The first word that belongs to
    /// no option starts the command, so the second file of `--send ref.*` would take every option
    /// after it. `typed` is the whole command line.
    pub fn check_stray_words(&self, typed: &[OsString]) -> Result<(), Failure> {
        let Command::Client(client) = &self.command else { return Ok(()) };
        let (path, command, has_job_file) = match &**client {
            ClientCommand::Run(options) => (&["run"][..], &options.command, false),
            ClientCommand::Submit(options) => {
                (&["submit"][..], &options.task.command, options.file.is_some())
            }
            ClientCommand::Pool(pools::PoolCommand::Set { command, .. }) => {
                (&["pool", "set"][..], command, false)
            }
            _ => return Ok(()),
        };
        let after_dashes =
            typed.iter().position(|word| word == "--").map(|at| typed.len() - at - 1);
        let is_stray = match after_dashes {
            Some(count) => command.len() > count,
            None => has_job_file || names_an_option(path, command),
        };
        match command.first().filter(|_| is_stray) {
            Some(word) => Err(Failure::Usage(format!(
                "`{word}` belongs to no option; each option takes one value, so repeat it for \
                 several, as in `--send a --send b`, and put the whole command after `--`"
            ))),
            None => Ok(()),
        }
    }
}

/// Whether one of `words` is an option of the subcommand at `path`.
fn names_an_option(path: &[&str], words: &[String]) -> bool {
    let root = Cli::command();
    let subcommand = path.iter().try_fold(&root, |command, name| command.find_subcommand(name));
    let options = subcommand.into_iter().flat_map(clap::Command::get_arguments);
    let options: Vec<_> = options.filter_map(clap::Arg::get_long).collect();
    let mut typed = words.iter().filter_map(|word| word.strip_prefix("--")?.split('=').next());
    typed.any(|name| options.contains(&name))
}
