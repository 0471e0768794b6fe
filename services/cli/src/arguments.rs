//! The commands and their arguments. The doc comments here are the text of `--help`.
//!
//! A new command also needs a place in one of the groups in `help.rs`.

use clap::{Parser, Subcommand};
use dunlin_protocol::api::{JobRef, TaskState};

use crate::cluster::{
    allocations, dev, groups, init, models, nodes, policy, pools, serve, services, sites, users,
};
use crate::settings::GlobalOptions;
use crate::work;
use crate::workloads::{FaultsOptions, GenerateOptions, ReplayOptions, SimulateOptions};

#[derive(Debug, Parser)]
#[command(
    name = "dunlin",
    version,
    about = "\
Dunlin runs very many short tasks on a cluster of machines.

You submit a job, which is one task or many. A controller stores the tasks and deals each one to a
node. Nearly every task runs on the node that the controller chose. A node that has no room for a
task can probe two of its neighbours for room, or hand the task on.",
    after_help = "\
Examples:
  dunlin dev --agents 4 &
  dunlin run -- echo hello
  dunlin submit --each-line files.txt --wait -- gzip -k {line}

`dunlin help COMMAND` describes one command.

The exit status is 0 for success, 1 if the work failed or was cancelled, 2 if the request was
invalid, and 3 if no cluster could be reached."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalOptions,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run one command on the cluster, show its output and exit with its status
    #[command(after_help = "\
Examples:
  dunlin run --gpus 1 -- nvidia-smi
  dunlin run --send plot.py --fetch plot.png -- python3 plot.py")]
    Run(Box<work::TaskOptions>),
    /// Submit a job of one task or many, and print the job's id
    Submit(Box<work::SubmitOptions>),
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Run a workload file on a simulated cluster, and report how long tasks waited
    Simulate(Box<SimulateOptions>),
    /// Put simulated clusters through random faults, and check Dunlin's guarantees
    SimulateFaults(FaultsOptions),
    /// Print a synthetic workload as CSV, for `simulate` or `replay`
    Generate(GenerateOptions),
    /// Run a workload file on the real cluster, and report how long tasks waited
    #[command(
        after_help = "Each task of the workload becomes a process that sleeps for its duration."
    )]
    Replay(ReplayOptions),
    /// Run a whole cluster on this machine, until you interrupt it
    Dev(Box<dev::DevOptions>),
    /// Run the whole head of a cluster whose nodes are elsewhere, until you interrupt it
    #[command(after_help = "Example:\n  dunlin serve --host $(hostname) --free-ports")]
    Serve(Box<serve::ServeOptions>),
    /// Let colleagues use the cluster, each with jobs of their own
    #[command(subcommand)]
    User(users::UserCommand),
    /// Start the commands that a task asks for on this one of its nodes; only an agent runs this
    #[command(hide = true)]
    Member,
    /// Download nats-server, Redis and ONNX Runtime, if this machine lacks them
    Setup,
    /// Check this machine and its cluster, and say how to fix what is wrong
    Doctor,
    /// Exit with 0 if a service is ready, for use in health checks
    Ready {
        /// The address at which the service serves its metrics, such as 127.0.0.1:9464
        #[arg(env = "DUNLIN_METRICS_LISTEN")]
        address: std::net::SocketAddr,
    },
    /// Write the settings and credentials for a cluster of several hosts
    #[command(after_help = "\
Running it again keeps the passwords, and any settings that you have added to the services' files.")]
    Init(init::InitOptions),
    #[command(flatten)]
    Service(Box<services::Service>),
    /// Print a script that lets your shell complete Dunlin's commands
    #[command(after_help = "Example:\n  source <(dunlin completions bash)")]
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    /// Start and watch an agent's tasks; only an agent runs this
    #[command(hide = true)]
    Supervisor {
        /// The user to run the tasks as
        #[arg(id = "task_user")]
        user: Option<String>,
    },
}

// These commands have nothing to check before they connect, so they are handed a connected client.
#[derive(Debug, Subcommand)]
pub enum ClientCommand {
    /// Run a job's unsuccessful tasks again as a new job, and print that job's id
    Retry(work::RetryOptions),
    /// Wait until jobs are over, and exit with 0 if they succeeded
    Wait(work::WaitOptions),
    /// Show how far a job has come
    Status {
        #[arg(help = work::JOB_HELP)]
        job: JobRef,
    },
    /// Cancel jobs' unfinished tasks, including those that are running
    Cancel(work::CancelOptions),
    /// List the cluster's jobs, oldest first
    Jobs(work::JobsOptions),
    /// List a job's tasks
    #[command(after_help = "Example:\n  dunlin tasks last --state failed")]
    Tasks {
        #[arg(help = work::JOB_HELP)]
        job: JobRef,
        /// List only the tasks in this state: pending, running, succeeded, failed, cancelled or lost
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Print the output of a job's tasks, one task after another
    Logs(work::LogsOptions),
    /// Print each task's input, outcome and output as CSV, or with --json as JSON lines
    #[command(after_help = "\
If a task was retried, its row shows the latest outcome.

Example:
  dunlin results last --state succeeded > results.csv")]
    Results {
        /// The job's id or name, or `last` for the latest job; any further jobs must be retries of it
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<JobRef>,
        /// Print only the tasks in this state: pending, running, succeeded, failed, cancelled or lost
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Download the files that a job's tasks left
    #[command(after_help = "\
The cluster keeps only the files that were named with --fetch when the job was submitted.

Example:
  dunlin fetch last --into 'runs/{index}'")]
    Fetch {
        #[arg(help = work::JOB_HELP)]
        job: JobRef,
        /// Put the files in this folder, where {index} stands for each task's index
        /// [default: job-ID/{index}, or the current folder for a job of one task]
        #[arg(long, value_name = "FOLDER")]
        into: Option<String>,
    },
    /// Say why a task is waiting or has failed, and how its node was chosen
    Explain {
        #[arg(help = work::JOB_HELP)]
        job: JobRef,
        /// Explain the task with this index [default: the first pending task, or else the first
        /// that failed]
        #[arg(long, value_name = "INDEX", value_parser = work::parse_index)]
        task: Option<u64>,
    },
    /// Start a job at the times of a cron expression
    #[command(subcommand)]
    Schedule(work::ScheduleCommand),
    /// Get nodes from a batch system or a cloud whenever there is work for them
    #[command(subcommand)]
    Alloc(allocations::AllocCommand),
    /// Let other clusters run the jobs of this one
    #[command(subcommand)]
    Site(sites::SiteCommand),
    /// Set how groups of jobs share the cluster
    #[command(subcommand)]
    Group(groups::GroupCommand),
    /// List the cluster's nodes, with what each offers and is running
    Nodes,
    /// Take a node out of service, put it back, or remove it
    #[command(subcommand)]
    Node(nodes::NodeCommand),
    /// Define pools of workers that stay running, to answer function calls quickly
    #[command(subcommand)]
    Pool(pools::PoolCommand),
    /// Show or set the policy that decides where tasks run
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// List, train and choose the models that the learned policy uses
    #[command(subcommand)]
    Model(models::ModelCommand),
}
