//! `dunlin nodes`, `dunlin node` and `dunlin policy`.

use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Policy;
use dunlin_protocol::api::{Health, NodeAction, SetNode, SetPolicy};
use dunlin_protocol::units::Size;
use serde_json::json;

use crate::print::{Printer, or_dash, printable};

#[derive(Debug, clap::Subcommand)]
pub enum PolicyCommand {
    /// Print the cluster's policy
    Show,
    /// Use a policy for tasks dealt from now on
    Set {
        /// learned, rule or heuristic
        policy: Policy,
    },
}

#[derive(Debug, clap::Subcommand)]
pub enum NodeCommand {
    /// Let a node's running tasks finish, and give it no others, even after a restart
    Drain {
        name: String,
        /// Return only once it runs nothing
        #[arg(long)]
        wait: bool,
    },
    /// End a drain or a quarantine
    Resume { name: String },
    /// Have a node's agent give its tasks back and exit, and drop it from the list
    Remove { name: String },
}

pub async fn node(command: NodeCommand, client: &Client, print: Printer) -> Result<()> {
    use Health::*;
    let (name, action, passing): (_, _, &[Health]) = match command {
        NodeCommand::Drain { name, wait: false } => (name, NodeAction::Drain, &[Ready]),
        NodeCommand::Drain { name, wait: true } => (name, NodeAction::Drain, &[Ready, Draining]),
        NodeCommand::Resume { name } => (name, NodeAction::Resume, &[Draining, Drained]),
        NodeCommand::Remove { name } => (name, NodeAction::Remove, &[]),
    };
    client.request(&SetNode { name: name.clone(), action }).await?;
    let state = loop {
        let nodes = client.nodes().await?.nodes;
        let states: Vec<_> =
            nodes.iter().filter(|node| node.name == name).map(|node| node.state).collect();
        if !states.iter().any(|state| passing.contains(state)) {
            break states.first().map_or("gone".into(), Health::to_string);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    Ok(print.show(
        &json!({ "name": name, "state": state }),
        format_args!("{} is {state}", printable(&name)),
    )?)
}

pub async fn nodes(client: &Client, print: Printer) -> Result<()> {
    let nodes = client.nodes().await?.nodes;
    let mut table = print.table(&[
        "name",
        "state",
        "cpus",
        "cpus_free",
        "memory",
        "running",
        "queued",
        "model",
        "pid",
        "offers",
    ]);
    Ok(table.page(&nodes, |node| {
        let counted = node.resources.iter().map(|(name, amount)| (name.as_str(), *amount));
        let offers =
            [("gpus", node.gpus)].into_iter().chain(counted).filter(|(_, amount)| *amount > 0);
        let offers = offers.map(|(name, amount)| format!("{name}={amount}"));
        let labels = node.labels.iter().filter(|(key, _)| *key != "node");
        vec![
            node.name.clone(),
            node.state.to_string(),
            node.cpus.to_string(),
            node.cpus_free.to_string(),
            Size(node.memory).to_string(),
            node.running.to_string(),
            node.queued.to_string(),
            or_dash(node.model),
            node.pid.to_string(),
            offers
                .chain(labels.map(|(key, value)| format!("{key}={value}")))
                .collect::<Vec<_>>()
                .join(" "),
        ]
    })?)
}

pub async fn policy(command: PolicyCommand, client: &Client, print: Printer) -> Result<()> {
    let policy = match command {
        PolicyCommand::Show => client.nodes().await?.policy,
        PolicyCommand::Set { policy } => {
            client.request(&SetPolicy { policy }).await.map(|_| policy)?
        }
    };
    Ok(print.show(&json!({ "policy": policy }), policy)?)
}
