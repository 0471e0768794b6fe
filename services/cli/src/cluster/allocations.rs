//! `dunlin alloc`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use dunlin_client::Client;
use dunlin_node_agent::parse_cpus;
use dunlin_protocol::api::{
    GetSources, SetSource, SourceAction, SourceKind, SourceSpec, SourceState, SourceView,
    parse_label, parse_resource,
};
use dunlin_protocol::units::{Size, Span};
use serde_json::json;

use crate::failure::Failure;
use crate::print::{Printer, or_dash, printable};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLLS_BEFORE_NOTE: u32 = 50;
const NAME_HELP: &str = "The source's name, as `dunlin alloc list` shows it";
const COLUMNS: &[&str] =
    &["name", "kind", "state", "queued", "running", "max", "granted", "used", "each_node"];

#[derive(Debug, clap::Subcommand)]
pub enum AllocCommand {
    /// Add a source of nodes, and try it
    #[command(after_help = "\
Examples:
  dunlin alloc add slurm --time-limit 1h --cpus 16 --max-nodes 20 -- --partition=short
  dunlin alloc add slurm --name gpu --time-limit 4h --gpus 1 -- --partition=gpu
  dunlin alloc add command --cpus 8 --stop 'stop-vm $DUNLIN_ALLOCATION' -- ./start-vm")]
    Add(Box<AddOptions>),
    /// List the sources, with their allocations and how much of what they were granted was used
    List,
    /// Have a source ask for no more nodes, and cancel those that are queued
    Pause {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// Let a source that you paused, or that failed too often, ask for nodes again
    Resume {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// Remove a source, and wait until its nodes have finished their tasks and left
    Remove {
        #[arg(help = NAME_HELP)]
        name: String,
        /// Forget it at once, without cancelling or stopping what it has
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct AddOptions {
    /// slurm, pbs, condor, or command for programs of your own
    kind: SourceKind,
    /// What to call the source [default: its kind]
    #[arg(long)]
    name: Option<String>,
    /// How long each allocation lasts; only a `command` may do without
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<Span>,
    /// Have at most this many nodes, counting those that are queued
    #[arg(long, value_name = "N", default_value_t = SourceSpec::default().max_nodes)]
    max_nodes: u32,
    /// Have at most this many allocations queued at once
    #[arg(long, value_name = "N", default_value_t = SourceSpec::default().backlog)]
    backlog: u32,
    /// Give a node back once it has not been needed for this long
    #[arg(long, value_name = "DURATION", default_value_t = SourceSpec::default().idle_timeout)]
    idle_timeout: Span,
    /// Ask for nodes when work should wait this much longer than a node takes to come
    #[arg(long, value_name = "DURATION", default_value_t = SourceSpec::default().target_wait)]
    target_wait: Span,
    /// How long before an allocation's end tasks get SIGTERM, unless they have a --grace of their own
    /// [default: 2s]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Span>,
    /// Ask for this many CPUs on each node [default: what the arguments ask for]
    #[arg(long, value_name = "N", value_parser = parse_cpus, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// Ask for this much memory on each node
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Ask for this many GPUs on each node
    #[arg(long, value_name = "N")]
    gpus: Option<u16>,
    /// A counted resource that each node offers, such as licences=4
    #[arg(long, value_name = "NAME=N", value_parser = parse_resource)]
    resource: Vec<(String, u32)>,
    /// A label that each node has, such as disk=ssd
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// For a `command`, a shell command that ends the node of the allocation $DUNLIN_ALLOCATION
    #[arg(long, value_name = "COMMAND")]
    stop: Option<String>,
    /// Arguments for sbatch or qsub, lines for HTCondor's submit file, or the program that starts a node
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub async fn run(command: AllocCommand, client: &Client, print: Printer) -> Result<()> {
    let (name, action) = match command {
        AllocCommand::Add(options) => return add(options.into_spec()?, client, print).await,
        AllocCommand::List => return list(client, print).await,
        AllocCommand::Pause { name } => (name, SourceAction::Pause),
        AllocCommand::Resume { name } => (name, SourceAction::Resume),
        AllocCommand::Remove { name, force: false } => (name, SourceAction::Remove),
        AllocCommand::Remove { name, force: true } => (name, SourceAction::Forget),
    };
    client.request(&SetSource { name: name.clone(), action }).await?;
    if action == SourceAction::Remove {
        await_removal(&name, client).await?;
    }
    Ok(print.show(&json!({ "source": name }), "")?)
}

/// Whoever stops the head before this is over leaves the source's jobs in the batch system.
async fn await_removal(name: &str, client: &Client) -> Result<()> {
    for poll in 1.. {
        let Some(source) = find(name, client).await? else { break };
        if poll == POLLS_BEFORE_NOTE {
            let cause =
                source.trouble.unwrap_or_else(|| "its nodes finish their tasks first".into());
            eprintln!("waiting for the source's allocations to end: {}", printable(&cause));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn find(name: &str, client: &Client) -> Result<Option<SourceView>> {
    Ok(client.request(&GetSources {}).await?.sources.into_iter().find(|it| it.name == name))
}

impl AddOptions {
    fn into_spec(self) -> Result<SourceSpec> {
        let kind = self.kind;
        let mut arguments = self.arguments;
        // The allocator runs it from another folder.
        if let Some(program) =
            arguments.first_mut().filter(|it| kind == SourceKind::Command && it.contains('/'))
        {
            *program = std::path::absolute(Path::new(program))?.to_string_lossy().into_owned();
        }
        Ok(SourceSpec {
            name: self.name.unwrap_or_else(|| kind.to_string()),
            resource: self.resource.into_iter().collect(),
            label: self.label.into_iter().collect(),
            stop: self.stop,
            kind,
            time_limit: self.time_limit,
            max_nodes: self.max_nodes,
            backlog: self.backlog,
            idle_timeout: self.idle_timeout,
            target_wait: self.target_wait,
            grace: self.grace,
            cpus: self.cpus,
            memory: self.memory,
            gpus: self.gpus,
            arguments,
        })
    }
}

/// A new source that fails its trial is not kept.
async fn add(spec: SourceSpec, client: &Client, print: Printer) -> Result<()> {
    let name = spec.name.clone();
    let is_new = find(&name, client).await?.is_none();
    client.request(&spec).await?;
    while let Some(source) = find(&name, client).await? {
        match (source.state, &source.trouble) {
            (SourceState::Trying, None) => tokio::time::sleep(POLL_INTERVAL).await,
            (SourceState::Trying | SourceState::Paused, Some(trouble)) if is_new => {
                client
                    .request(&SetSource { name: name.clone(), action: SourceAction::Forget })
                    .await?;
                bail!(Failure::Usage(format!("the source was not added: {trouble}")));
            }
            (state, _) => {
                let limit = spec.time_limit.map(|it| format!(", and each allocation lasts {it}"));
                let text = format!("the source {name} is {state}{}", limit.unwrap_or_default());
                return Ok(print.show(&source, text)?);
            }
        }
    }
    bail!("the source `{name}` was removed while it was being tried")
}

async fn list(client: &Client, print: Printer) -> Result<()> {
    let sources = client.request(&GetSources {}).await?.sources;
    print.table(COLUMNS).page(&sources, cells)?;
    for source in sources.iter().filter(|_| !print.json) {
        let allocations = source.allocations.iter().map(|it| {
            let progress = match (&it.node, &it.reason) {
                (Some(node), _) => format!("runs on {node}"),
                (None, Some(reason)) => format!("is queued ({reason})"),
                (None, None) => "has no node".into(),
            };
            format!("{} (job {}) {progress}", it.tag, or_dash(it.id.as_ref()))
        });
        for line in source.trouble.clone().into_iter().chain(allocations) {
            print.show(&(), printable(&format!("{}: {line}", source.name)))?;
        }
    }
    Ok(())
}

fn cells(source: &SourceView) -> Vec<String> {
    let granted = source.granted_cpu_seconds;
    vec![
        source.name.clone(),
        source.kind.to_string(),
        source.state.to_string(),
        source.queued.to_string(),
        source.running.to_string(),
        source.max_nodes.to_string(),
        format!("{:.2} CPU-h", granted / 3600.0),
        or_dash(
            (granted > 0.0).then(|| format!("{:.0}%", 100.0 * source.used_cpu_seconds / granted)),
        ),
        or_dash(source.shape.as_ref()),
    ]
}
