//! `dunlin group`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{GetGroups, SetGroup};
use dunlin_protocol::units::Rate;
use serde_json::json;

use crate::print::{Printer, or_dash};

const NAME_HELP: &str =
    "The name that jobs give with --group; jobs that give none are in `default`";

#[derive(Debug, clap::Subcommand)]
pub enum GroupCommand {
    /// Set a group's share of the cluster, the most CPUs that it may use, or its rate
    #[command(after_help = "Example:\n  dunlin group set research --weight 3 --max-cpus 200")]
    Set {
        #[arg(help = NAME_HELP)]
        name: String,
        /// Give the group this weight; groups that have work share the cluster in proportion to
        /// their weights
        #[arg(long, value_name = "W", allow_negative_numbers = true)]
        weight: Option<f32>,
        /// Let the group use at most this many CPUs at once, even if the rest are idle
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        max_cpus: Option<f64>,
        /// Start the tasks of all its jobs together no faster than this, such as 10/s
        #[arg(long)]
        rate: Option<Rate>,
    },
    /// Put a group back to a weight of 1 and no limits
    Reset {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// List the groups that have been given a weight or a limit
    List,
}

pub async fn run(command: GroupCommand, client: &Client, print: Printer) -> Result<()> {
    let change = match command {
        GroupCommand::Set { name, weight, max_cpus, rate } => {
            SetGroup { name, weight, max_cpus, rate, reset: false }
        }
        GroupCommand::Reset { name } => SetGroup { name, reset: true, ..SetGroup::default() },
        GroupCommand::List => return list(client, print).await,
    };
    client.request(&change).await?;
    Ok(print.show(&json!({ "group": change.name }), "")?)
}

async fn list(client: &Client, print: Printer) -> Result<()> {
    let groups = client.request(&GetGroups {}).await?.groups;
    let mut table = print.table(&["name", "weight", "max_cpus", "cpus", "rate"]);
    Ok(table.page(&groups, |group| {
        vec![
            group.name.clone(),
            group.weight.to_string(),
            or_dash(group.max_cpus),
            format!("{:.1}", group.cpus),
            or_dash(group.rate),
        ]
    })?)
}
