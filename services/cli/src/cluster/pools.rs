//! `dunlin pool`.

use std::path::PathBuf;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{ApiError, GetPools, RemovePool, SetPool};
use serde_json::json;

use crate::print::Printer;
use crate::work::{folder, parse_variable};

#[derive(Debug, clap::Subcommand)]
pub enum PoolCommand {
    /// Define a pool; setting it again replaces its workers as they finish
    #[command(
        after_help = "Example:\n  dunlin pool set app -- /venv/bin/python -m dunlin.worker app"
    )]
    Set {
        name: String,
        /// How many workers each node keeps even when they are idle
        #[arg(long, value_name = "N", default_value_t = 0)]
        min_warm: u16,
        /// Set a variable; workers get none of yours otherwise
        #[arg(long, value_name = "K=V", value_parser = parse_variable)]
        env: Vec<(String, String)>,
        /// The folder to run in [default: this one]
        #[arg(long, value_name = "FOLDER")]
        cwd: Option<PathBuf>,
        /// The worker's program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List pools
    List,
    /// Refuse further calls to a pool; those already stored still run
    Remove { name: String },
}

pub async fn run(command: PoolCommand, client: &Client, print: Printer) -> Result<()> {
    let pools = async || client.request(&GetPools {}).await.map(|all| all.pools);
    let name = match command {
        PoolCommand::Set { name, min_warm, env, cwd, command } => {
            let (env, cwd) = (env.into_iter().collect(), Some(folder(cwd)?));
            client
                .request(&SetPool { name: name.clone(), command, env, cwd, min_warm })
                .await
                .map(|_| name)?
        }
        PoolCommand::Remove { name } => {
            pools()
                .await?
                .iter()
                .find(|pool| pool.name == name)
                .ok_or_else(|| ApiError::no_pool(&name))?;
            client.request(&RemovePool { name: name.clone() }).await.map(|_| name)?
        }
        PoolCommand::List => {
            let pools = pools().await?;
            let mut table = print.table(&["name", "min_warm", "warm_nodes", "command"]);
            return Ok(table.page(&pools, |pool| {
                vec![
                    pool.name.clone(),
                    pool.min_warm.to_string(),
                    pool.warm_nodes.to_string(),
                    pool.command.join(" "),
                ]
            })?);
        }
    };
    Ok(print.show(&json!({ "pool": name }), "")?)
}
