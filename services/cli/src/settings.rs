//! Where settings come from: flags, then `DUNLIN_*` variables, then a TOML file.

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Subcommand};
use dunlin_client::settings::{home, read_table};
use dunlin_client::{Client, Credentials};
use toml::Value;

use crate::arguments::Cli;
use crate::cluster::services::Service;
use crate::failure::Failure;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Print one JSON document, or for a list one object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// The folder for data and settings [default: ~/.dunlin]
    #[arg(long, global = true, env = "DUNLIN_HOME")]
    home: Option<PathBuf>,
    /// A settings file [default: client.toml, or a service's own, in the home folder]
    #[arg(long, global = true, env = "DUNLIN_CONFIG")]
    config: Option<PathBuf>,
    /// Where NATS is; commas separate the servers of a cluster
    #[arg(long, global = true, env = "DUNLIN_NATS_URL", hide_env_values = true)]
    nats_url: Option<String>,
    /// The NATS user
    #[arg(long, global = true, env = "DUNLIN_USER")]
    user: Option<String>,
    /// That user's password
    #[arg(long, global = true, env = "DUNLIN_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// A NATS credentials file, in place of those two
    #[arg(long, global = true, env = "DUNLIN_CREDS_FILE", value_name = "FILE")]
    creds_file: Option<PathBuf>,
    /// The certificate of the servers' authority, as PEM text; TLS is then required
    #[arg(
        long,
        global = true,
        env = "DUNLIN_TLS_CA",
        value_name = "PEM",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    tls_ca: Option<String>,
}

impl Global {
    pub fn home(&self) -> Result<PathBuf> {
        Ok(std::path::absolute(home(self.home.as_deref())?)?)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let Some(nats_url) = self.nats_url.clone() else {
            let home = self.home()?;
            let message = format!(
                "no cluster is set up in {}; start one with `dunlin dev`, or point to one with --config",
                home.display()
            );
            return Err(Failure::NoCluster(message).into());
        };
        Ok(Credentials {
            nats_url,
            user: self.user.clone().unwrap_or_default(),
            password: self.password.clone().unwrap_or_default(),
            creds_file: self.creds_file.clone(),
            tls_ca: self.tls_ca.clone(),
        })
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.credentials()?).await?)
    }
}

/// Parses the command line, with the settings file's values in place of the built-in defaults.
pub fn parse() -> Result<Cli> {
    let mut command = Cli::command();
    // A first, forgiving pass finds out which file that is.
    if let Ok(first) = command.clone().ignore_errors(true).try_get_matches()
        && let Some(subcommand) = first.subcommand_name().filter(|name| *name != "supervisor")
    {
        let role = if Service::has_subcommand(subcommand) { subcommand } else { "client" };
        let (path, table) = match first.get_one::<PathBuf>("config") {
            Some(path) => (
                path.clone(),
                read_table(path)?.ok_or_else(|| {
                    Failure::Usage(format!("there is no settings file {}", path.display()))
                })?,
            ),
            None => {
                let path =
                    home(first.get_one("home").map(PathBuf::as_path))?.join(format!("{role}.toml"));
                (path.clone(), read_table(&path)?.unwrap_or_default())
            }
        };
        for (key, value) in table {
            let values = words(value);
            let preset = |argument: clap::Arg| {
                argument.default_values(values).hide_default_value(true).required(false)
            };
            let takes = |service: &clap::Command| {
                service.get_arguments().any(|argument| argument.get_id() == &key)
            };
            command = if Credentials::KEYS.contains(&key.as_str()) {
                command.mut_arg(&key, preset)
            } else if command.find_subcommand(role).is_some_and(takes) {
                command.mut_subcommand(role, |service| service.mut_arg(&key, preset))
            } else {
                let message = format!(
                    "{}: `{key}` is not one of the {role}'s settings; see `dunlin {subcommand} --help`",
                    path.display()
                );
                return Err(Failure::Usage(message).into());
            };
        }
    }
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

/// A setting as it would be given on the command line, once for each item of a list or table.
fn words(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(words).collect(),
        Value::Table(table) => table
            .into_iter()
            .map(|(key, value)| format!("{key}={}", words(value).concat()))
            .collect(),
        other => vec![other.to_string()],
    }
}
