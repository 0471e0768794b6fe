//! The commands.

use clap::{Parser, Subcommand};
use dunlin_protocol::api::{JobRef, TaskState};

use crate::cluster::{dev, init, inspect, models, pools, services};
use crate::settings::Global;
use crate::work;
use crate::workloads::{faults, generate, replay, simulate};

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
    Client(ClientCommand),
    /// Run a workload file in virtual time, and report the waits
    Simulate(simulate::Options),
    /// Put simulated clusters through random faults, and check that the promises hold
    SimulateFaults(faults::Options),
    /// Print a synthetic workload, as CSV
    Generate(generate::Options),
    /// Run a whole cluster on this machine, until interrupted
    Dev(dev::Options),
    /// Fetch nats-server, Redis and ONNX Runtime where they are missing
    Setup,
    /// Write settings and credentials for a cluster of several hosts
    Init(init::Options),
    #[command(flatten)]
    Service(services::Service),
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
    Run(work::TaskOptions),
    /// Store a job and print its id
    Submit(work::SubmitOptions),
    /// Wait until a job is over
    Wait(work::WaitOptions),
    /// Show how far a job has come
    Status { job: JobRef },
    /// End every task of a job that is not over
    Cancel {
        job: JobRef,
        /// Only the task with this index
        #[arg(long, value_name = "INDEX")]
        task: Option<u64>,
    },
    /// List jobs, oldest first
    Jobs,
    /// List a job's tasks
    Tasks {
        job: JobRef,
        /// Only those that are pending, running, succeeded, failed, cancelled or lost
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Print what a job's tasks wrote, in task order
    Logs(work::LogsOptions),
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
    Replay(replay::Options),
}
