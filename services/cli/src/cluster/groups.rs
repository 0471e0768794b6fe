//! `dunlin group`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{GetGroups, SetGroup};
use serde_json::json;

use crate::print::{Printer, or_dash};

#[derive(Debug, clap::Subcommand)]
pub enum GroupCommand {
    /// Give a group a weight or a cap; jobs that name no group are in `default`
    #[command(after_help = "Example:\n  dunlin group set research --weight 3 --max-cpus 200")]
    Set {
        name: String,
        /// Its share against other groups that have work
        #[arg(long, value_name = "W", allow_negative_numbers = true)]
        weight: Option<f32>,
        /// How many CPUs it may have at once, even if the rest are idle
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        max_cpus: Option<f64>,
    },
    /// Go back to a weight of 1 and no cap
    Reset { name: String },
    /// List the groups that have a weight or a cap
    List,
}

pub async fn run(command: GroupCommand, client: &Client, print: Printer) -> Result<()> {
    let change = match command {
        GroupCommand::Set { name, weight, max_cpus } => {
            SetGroup { name, weight, max_cpus, reset: false }
        }
        GroupCommand::Reset { name } => SetGroup { name, reset: true, ..SetGroup::default() },
        GroupCommand::List => {
            let groups = client.request(&GetGroups {}).await?.groups;
            return Ok(print.table(&["name", "weight", "max_cpus", "cpus"]).page(
                &groups,
                |group| {
                    vec![
                        group.name.clone(),
                        group.weight.to_string(),
                        or_dash(group.max_cpus),
                        format!("{:.1}", group.cpus),
                    ]
                },
            )?);
        }
    };
    client.request(&change).await?;
    Ok(print.show(&json!({ "group": change.name }), "")?)
}
