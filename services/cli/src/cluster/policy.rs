//! `dunlin policy`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Policy;
use dunlin_protocol::api::SetPolicy;
use serde_json::json;

use crate::print::Printer;

#[derive(Debug, clap::Subcommand)]
pub enum PolicyCommand {
    /// Print the cluster's policy
    Show,
    /// Set the policy for tasks that have not yet been dealt to a node
    Set {
        /// `learned` asks a trained model, `rule` follows hand-written rules, and `heuristic` is
        /// the simple baseline that those two are measured against
        policy: Policy,
    },
}

pub async fn run(command: PolicyCommand, client: &Client, print: Printer) -> Result<()> {
    let policy = match command {
        PolicyCommand::Show => client.nodes().await?.policy,
        PolicyCommand::Set { policy } => {
            client.request(&SetPolicy { policy }).await?;
            policy
        }
    };
    Ok(print.show(&json!({ "policy": policy }), policy)?)
}
