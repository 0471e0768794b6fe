//! The `dunlin` command: the client, and every service.

mod arguments;
mod cluster;
mod command_line;
mod failure;
mod files;
mod gang;
mod help;
mod print;
mod settings;
mod signals;
mod work;
mod workloads;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::CommandFactory;
use dunlin_client::Client;
use dunlin_executor::supervisor::REMOTE_SHELL;

use crate::arguments::{Cli, ClientCommand, Command};
use crate::cluster::{
    allocations, dev, doctor, groups, init, models, nodes, policy, pools, serve, services, setup,
    sites, users,
};
use crate::print::Printer;
use crate::workloads::{faults, generate, replay, simulate};

/// How long a service waits for its other threads before it exits. Exiting destroys ONNX Runtime's
/// static data, so a thread that is still inside that library would crash the process.
const SERVICE_SHUTDOWN_TIME: Duration = Duration::from_secs(5);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| std::path::Path::new(&name).ends_with(REMOTE_SHELL)) {
        let outcome = runtime().and_then(|runtime| runtime.block_on(gang::run_remote_shell(words)));
        return outcome.unwrap_or_else(|error| failure::report(&error, Printer::new(false)));
    }
    let cli = command_line::parse();
    let print = Printer::new(cli.as_ref().is_ok_and(|cli| cli.global.json));
    cli.and_then(run).unwrap_or_else(|error| failure::report(&error, print))
}

fn run(cli: Cli) -> Result<ExitCode> {
    command_line::check_stray_words(&cli.command, &std::env::args_os().collect::<Vec<_>>())?;
    // These two are left out, because tasks would inherit the variable.
    if !matches!(cli.command, Command::Supervisor { .. } | Command::Member) {
        let (name, value) = dunlin_inference::NO_TELEMETRY;
        #[expect(
            unsafe_code,
            reason = "ONNX Runtime can be told this only through the environment"
        )]
        // SAFETY: no other thread has been started.
        unsafe {
            std::env::set_var(name, value);
        }
    }
    let runtime = runtime()?;
    let is_service = matches!(cli.command, Command::Service(_));
    let outcome = runtime.block_on(dispatch(cli));
    runtime.shutdown_timeout(if is_service { SERVICE_SHUTDOWN_TIME } else { Duration::ZERO });
    outcome
}

/// One thread is enough. Each service is a single state machine, and waking a second thread costs more
/// time than it saves.
fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

async fn dispatch(Cli { global, command }: Cli) -> Result<ExitCode> {
    let print = Printer::new(global.json);
    match command {
        Command::Run(options) => return work::run(*options, &global, print).await,
        Command::Submit(options) => return work::submit(*options, &global, print).await,
        Command::Client(command) => {
            return dispatch_to_cluster(*command, &global.client().await?, print).await;
        }
        Command::Replay(options) => return replay::run(options, &global, print).await,
        Command::Doctor => return doctor::run(&global, print).await,
        Command::Service(service) => services::run(*service, &global).await?,
        Command::Dev(options) => dev::run(*options, &global.home()?, print).await?,
        Command::Serve(options) => serve::run(*options, &global.home()?, print).await?,
        Command::User(command) => users::run(command, &global, print).await?,
        Command::Member => gang::run_member().await?,
        Command::Init(options) => init::run(options, &global.home()?, print)?,
        Command::Simulate(options) => simulate::run(&options, print)?,
        Command::SimulateFaults(options) => faults::run(&options, print)?,
        Command::Generate(options) => generate::run(options)?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Ready { address } => services::check_ready(address).await?,
        Command::Setup => setup::run(print)?,
        Command::Supervisor { user } => dunlin_executor::supervisor::run(user.as_deref()).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn dispatch_to_cluster(
    command: ClientCommand,
    client: &Client,
    print: Printer,
) -> Result<ExitCode> {
    match command {
        ClientCommand::Wait(options) => return work::wait(options, client, print).await,
        ClientCommand::Retry(options) => return work::retry(options, client, print).await,
        ClientCommand::Fetch { job, into } => return work::fetch(job, into, client, print).await,
        ClientCommand::Status { job } => work::status(job, client, print).await?,
        ClientCommand::Cancel(options) => return work::cancel(options, client, print).await,
        ClientCommand::Schedule(command) => work::schedule(command, client, print).await?,
        ClientCommand::Jobs(options) => work::jobs(options, client, print).await?,
        ClientCommand::Tasks { job, state } => work::tasks(job, state, client, print).await?,
        ClientCommand::Logs(options) => work::logs(options, client, print).await?,
        ClientCommand::Results { jobs, state } => work::results(jobs, state, client, print).await?,
        ClientCommand::Explain { job, task } => work::explain(job, task, client, print).await?,
        ClientCommand::Alloc(command) => allocations::run(command, client, print).await?,
        ClientCommand::Site(command) => sites::run(command, client, print).await?,
        ClientCommand::Group(command) => groups::run(command, client, print).await?,
        ClientCommand::Nodes => nodes::list(client, print).await?,
        ClientCommand::Node(command) => nodes::run(command, client, print).await?,
        ClientCommand::Pool(command) => pools::run(command, client, print).await?,
        ClientCommand::Policy(command) => policy::run(command, client, print).await?,
        ClientCommand::Model(command) => models::run(command, client, print).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The script is built in memory first, because the generator panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dunlin", &mut script);
    io::stdout().write_all(&script)
}
