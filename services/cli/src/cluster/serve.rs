//! `dunlin serve`: a cluster's whole head as one command, for nodes and users on other machines.

use std::net::{IpAddr, Ipv4Addr, TcpListener};

use anyhow::{Result, bail};
use dunlin_client::Home;
use toml::Table;

use super::head::{self, AgentOptions, Head};
use super::init::{Network, parse_host};
use crate::failure::Failure;
use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct ServeOptions {
    /// A name or address at which other machines reach this one; give several if they differ in that,
    /// and each uses whichever works
    #[arg(long = "host", value_name = "HOST", required = true, value_delimiter = ',', value_parser = parse_host)]
    names: Vec<String>,
    /// Listen only at this address [default: every address]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
    /// The port at which clients and nodes reach NATS
    #[arg(long, value_name = "PORT", default_value_t = 4222)]
    nats_port: u16,
    /// The port at which nodes reach Redis
    #[arg(long, value_name = "PORT", default_value_t = 6379)]
    redis_port: u16,
    /// Take any two free ports, and the same ones next time if they are still free
    #[arg(long, conflicts_with_all = ["nats_port", "redis_port"])]
    free_ports: bool,
    /// Also run this many agents on this machine
    #[arg(long, value_name = "N", default_value_t = 0)]
    agents: u16,
    #[command(flatten)]
    options: AgentOptions,
}

pub async fn run(serve: ServeOptions, home: &Home, print: Printer) -> Result<()> {
    let ServeOptions { names, listen, mut nats_port, mut redis_port, free_ports, agents, options } =
        serve;
    if home.belongs_to_dev() || home.nats_config(1).exists() {
        bail!(Failure::Usage(format!(
            "{home} holds the cluster of `dunlin dev`, or one of several NATS servers; give this one a \
             folder of its own with --home"
        )));
    }
    let _lock = head::lock(home, &home.serve_lock())?;
    let address = listen.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    if free_ports {
        (nats_port, redis_port) = head::choose_ports(home, address)?;
    }
    for port in [nats_port, redis_port] {
        if let Err(error) = TcpListener::bind((address, port)) {
            bail!(Failure::Usage(format!(
                "cannot listen on port {port} ({error}); add --free-ports"
            )));
        }
    }
    let network = Network::of_one_host(names, listen, nats_port, redis_port);
    let next_step = "get nodes with `dunlin alloc add` or `dunlin agent`";
    head::run(
        Head { home, network, agent_defaults: Table::new(), agents, options, next_step },
        print,
    )
    .await
}
