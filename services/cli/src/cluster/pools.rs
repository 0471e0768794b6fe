//! `dunlin pool`.

use std::path::PathBuf;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{ApiError, GetPools, RemovePool, SetPool, locate_image};
use serde_json::json;

use crate::print::Printer;
use crate::work::{folder, parse_variable};

const NAME_HELP: &str = "The pool's name, by which calls ask for it";

#[derive(Debug, clap::Subcommand)]
pub enum PoolCommand {
    /// Define a pool, or redefine it and replace its workers as they finish their calls
    #[command(
        after_help = "Example:\n  dunlin pool set app -- /venv/bin/python -m dunlin.worker app"
    )]
    Set {
        #[arg(help = NAME_HELP)]
        name: String,
        /// Keep this many workers running on each node, even while they are idle
        #[arg(long, value_name = "N", default_value_t = 0)]
        min_warm: u16,
        /// Set an environment variable for the workers, or with NAME alone copy yours; they get no
        /// other variable of yours
        #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
        env: Vec<(String, String)>,
        /// Run the workers in this folder [default: the current folder]
        #[arg(long, value_name = "FOLDER")]
        cwd: Option<PathBuf>,
        /// Run the workers in a container: an image that Podman has, or the path of one for Apptainer
        #[arg(long)]
        image: Option<String>,
        /// The worker's program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List the pools
    List,
    /// Remove a pool, so that new calls to it are refused; calls that were submitted still run
    Remove {
        #[arg(help = NAME_HELP)]
        name: String,
    },
}

pub async fn run(command: PoolCommand, client: &Client, print: Printer) -> Result<()> {
    let name = match command {
        PoolCommand::Set { name, min_warm, env, cwd, mut image, command } => {
            let here = folder(None)?;
            image.iter_mut().for_each(|image| locate_image(image, &here));
            let env = env.into_iter().collect();
            let pool = SetPool { name, command, env, cwd: Some(folder(cwd)?), min_warm, image };
            client.request(&pool).await?;
            pool.name
        }
        PoolCommand::Remove { name } => {
            let pools = client.request(&GetPools {}).await?.pools;
            if !pools.iter().any(|pool| pool.name == name) {
                return Err(ApiError::no_pool(&name).into());
            }
            client.request(&RemovePool { name: name.clone() }).await?;
            name
        }
        PoolCommand::List => return list(client, print).await,
    };
    Ok(print.show(&json!({ "pool": name }), "")?)
}

async fn list(client: &Client, print: Printer) -> Result<()> {
    let pools = client.request(&GetPools {}).await?.pools;
    let mut table = print.table(&["name", "min_warm", "warm_nodes", "command"]);
    Ok(table.page(&pools, |pool| {
        vec![
            pool.name.clone(),
            pool.min_warm.to_string(),
            pool.warm_nodes.to_string(),
            pool.command.join(" "),
        ]
    })?)
}
