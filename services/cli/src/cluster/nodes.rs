//! `dunlin nodes` and `dunlin node`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{GetSites, Health, NodeAction, NodeView, SetNode};
use dunlin_protocol::units::{Size, Span};
use serde_json::json;

use super::sites;
use crate::print::{Printer, or_dash, printable};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const COLUMNS: &[&str] = &[
    "name",
    "state",
    "cpus",
    "cpus_free",
    "memory",
    "running",
    "queued",
    "held",
    "received",
    "sent",
    "model",
    "pid",
    "offers",
];
const NAME_HELP: &str = "The node's name, as `dunlin nodes` shows it";

#[derive(Debug, clap::Subcommand)]
pub enum NodeCommand {
    /// Let a node finish its running tasks and give it no more, even if its agent restarts
    Drain {
        #[arg(help = NAME_HELP)]
        name: String,
        /// Wait until the node is running no tasks
        #[arg(long)]
        wait: bool,
    },
    /// Give tasks again to a node that was drained, or quarantined for failing them
    Resume {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// Make a node's agent give its tasks back and exit, and drop the node from the list
    Remove {
        #[arg(help = NAME_HELP)]
        name: String,
    },
}

pub async fn run(command: NodeCommand, client: &Client, print: Printer) -> Result<()> {
    use Health::{Drained, Draining, Ready};

    match command {
        NodeCommand::Drain { name, wait } => {
            let old_states: &[_] = if wait { &[Ready, Draining] } else { &[Ready] };
            change(&name, NodeAction::Drain, old_states, client, print).await
        }
        NodeCommand::Resume { name } => {
            change(&name, NodeAction::Resume, &[Draining, Drained], client, print).await
        }
        NodeCommand::Remove { name } => change(&name, NodeAction::Remove, &[], client, print).await,
    }
}

/// Asks for `action`, waits until no node of that name is in any of `old_states`, and prints the
/// state that it is in then.
async fn change(
    name: &str,
    action: NodeAction,
    old_states: &[Health],
    client: &Client,
    print: Printer,
) -> Result<()> {
    client.request(&SetNode { name: name.into(), action }).await?;
    let state = loop {
        let mut nodes = client.nodes().await?.nodes;
        nodes.retain(|node| node.name == name);
        if !nodes.iter().any(|node| old_states.contains(&node.state)) {
            break nodes.first().map_or("gone".into(), |node| node.state.to_string());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    let text = format!("{} is {state}", printable(name));
    Ok(print.show(&json!({ "name": name, "state": state }), text)?)
}

pub async fn list(client: &Client, print: Printer) -> Result<()> {
    let nodes = client.nodes().await?.nodes;
    print.table(COLUMNS).page(&nodes, cells)?;
    let others = if print.json { Vec::new() } else { client.request(&GetSites {}).await?.sites };
    if !others.is_empty() {
        writeln!(io::stdout())?;
        sites::list(&others, print)?;
    }
    Ok(())
}

fn cells(node: &NodeView) -> Vec<String> {
    let objects = node.objects;
    vec![
        node.name.clone(),
        node.state.to_string(),
        node.cpus.to_string(),
        node.cpus_free.to_string(),
        Size(node.memory).to_string(),
        node.running.to_string(),
        node.queued.to_string(),
        Size(objects.held).to_string(),
        Size(objects.received + objects.downloaded).to_string(),
        Size(objects.sent + objects.uploaded).to_string(),
        or_dash(node.model),
        node.pid.to_string(),
        offers(node),
    ]
}

/// The node's GPUs, counted resources and labels, and any time limit, as in `gpus=2 zone=a (for 5m)`.
fn offers(node: &NodeView) -> String {
    let mut offers = Vec::new();
    if node.gpus > 0 {
        offers.push(format!("gpus={}", node.gpus));
    }
    for (name, amount) in &node.resources {
        if *amount > 0 {
            offers.push(format!("{name}={amount}"));
        }
    }
    for (key, value) in &node.labels {
        // The label `node` only repeats the node's name.
        if key != "node" {
            offers.push(format!("{key}={value}"));
        }
    }
    offers.extend(
        node.ends_in_ms.map(|ms| format!("(for {})", Span(Duration::from_secs(ms as u64 / 1000)))),
    );
    offers.join(" ")
}
