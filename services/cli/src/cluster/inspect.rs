//! `dunlin nodes` and `dunlin policy`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Policy;
use dunlin_protocol::api::SetPolicy;
use dunlin_protocol::units::Size;
use serde_json::json;

use crate::print::{Printer, or_dash};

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
    ]);
    Ok(table.page(&nodes, |node| {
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
