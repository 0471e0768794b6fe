//! `dunlin init`: writes the settings of NATS and Redis, and a file of credentials for each role.
//!
//! Running it again keeps the passwords, and any other settings that were added to the roles' files.

mod accounts;
mod certificates;
mod network;
mod passwords;
mod private_files;
mod servers;
mod write;

use anyhow::{Result, bail};
use dunlin_client::Home;
use dunlin_client::settings::{CLIENT, Settings};
use dunlin_transport::Role;
use serde_json::json;
use toml::Table;

pub use self::network::{Network, parse_host};
pub use self::passwords::{DASHBOARD_TOKEN, Passwords, login_of, nats_users};
pub use self::private_files::create_home;
pub use self::servers::rewrite_accounts;
pub use self::write::{REDIS_URL, write_settings};
use super::tools::{self, Server};
use crate::failure::Failure;
use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct InitOptions {
    #[command(flatten)]
    network: Network,
    /// If the home folder has been set up before, keep its NATS hosts and ignore --host
    #[arg(long)]
    keep_hosts: bool,
}

pub fn run(options: InitOptions, home: &Home, print: Printer) -> Result<()> {
    let InitOptions { mut network, keep_hosts } = options;
    if home.belongs_to_dev() {
        bail!(Failure::Usage(format!(
            "{home} holds the cluster of `dunlin dev`; give this one a folder of its own with --home"
        )));
    }
    let earlier = Settings::read(&home.settings_file(CLIENT))?.unwrap_or_default();
    if keep_hosts && let Some(hosts) = earlier.text("nats_url").and_then(Network::hosts_in) {
        network.hosts = hosts;
    }
    if network.hosts.len() == 2 {
        let message = "a cluster of two NATS servers stops when either is lost; give one --host, \
                       or three";
        bail!(Failure::Usage(message.into()));
    }
    write_settings(&network, home, Table::new())?;
    Ok(print.show(&json!({ "home": home.path() }), next_steps(&network, home))?)
}

/// Tells the user what to start on each host, and which servers this host lacks.
fn next_steps(network: &Network, home: &Home) -> String {
    let mut warnings = Vec::new();
    let mut command_for = |server: Server| match server.find() {
        Ok(installation) => installation.shell_command(),
        Err(error) => {
            warnings.push(format!("on this host, {error}; `dunlin setup` fetches it"));
            server.package.into()
        }
    };
    let nats =
        command_for(if network.is_clustered() { tools::CLUSTERED_NATS } else { tools::NATS });
    let redis = command_for(tools::REDIS);

    let mut lines = vec![format!("wrote settings to {home}; start the cluster as follows")];
    for (server, host) in network.hosts.iter().enumerate() {
        lines.push(format!("  on {host}:  {nats} -c {:?}", home.nats_config(server)));
    }
    lines.push(format!("  on {}:  {redis} {:?}", network.redis_host(), home.redis_config()));
    let roles = Role::ALL.map(Role::name).join(", ");
    lines.push(format!("  services:  dunlin ROLE --config ROLE.toml, for {roles}"));
    lines.push("  clients:  dunlin --config client.toml ...".into());
    lines.extend(warnings);
    lines.join("\n")
}
