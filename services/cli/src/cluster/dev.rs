//! `dunlin dev`: a whole cluster on this machine, closed to everyone but its owner.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};
use dunlin_client::Home;
use nix::unistd::{User, geteuid};
use toml::Table;

use super::head::{self, AgentOptions, Head};
use super::init::Network;
use crate::failure::Failure;
use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct DevOptions {
    /// Run this many agents, each of which is one node; they share out any GPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    agents: u16,
    #[command(flatten)]
    options: AgentOptions,
}

pub async fn run(
    DevOptions { agents, options }: DevOptions,
    home: &Home,
    print: Printer,
) -> Result<()> {
    if home.redis_config().exists() && !home.belongs_to_dev() {
        bail!(Failure::Usage(format!(
            "{home} holds a cluster that `dunlin init` or `dunlin serve` set up; give `dev` a folder of \
             its own with --home"
        )));
    }
    let _lock = head::lock(home, &home.dev_lock())?;
    let (nats_port, redis_port) = head::choose_ports(home, Ipv4Addr::LOCALHOST.into())?;
    let network = Network::on_loopback(nats_port, redis_port);
    // Tasks run as whoever started the cluster, even if that is root.
    let own_account =
        User::from_uid(geteuid())?.map(|user| ("task_user".to_owned(), user.name.into()));
    let agent_defaults = Table::from_iter(own_account);
    let next_step = "try `dunlin run -- echo hello`";
    head::run(Head { home, network, agent_defaults, agents, options, next_step }, print).await
}
