//! Writing all of a cluster's settings into its home folder, for `dunlin init` and `dunlin dev`.

use std::net::SocketAddr;

use anyhow::Result;
use dunlin_client::settings::{CLIENT, read_table};
use dunlin_client::{Credentials, Home};
use dunlin_transport::Role;
use toml::Table;

use super::network::Network;
use super::passwords::{DASHBOARD_TOKEN, Passwords, nats_users};
use super::private_files::{create_home, write_private};
use super::{certificates, servers};
use crate::cluster::disk::free_bytes;

/// The agent's setting that says where Redis is.
pub const REDIS_URL: &str = "redis_url";
/// The agent's setting without which it does not listen for objects.
const OBJECT_LISTEN: &str = "object_listen";
/// The controller's setting that bounds the durable store.
const RESULTS_SIZE: &str = "results_size";
const RESULTS_SIZE_MIN: u64 = 8 << 30;

/// Returns the client's credentials. Each of `agent_defaults` goes into the agents' file, unless that
/// file sets it already.
pub fn write_settings(
    network: &Network,
    home: &Home,
    agent_defaults: Table,
) -> Result<Credentials> {
    create_home(home)?;
    let passwords = Passwords::load_or_create(home)?;
    let tls_ca =
        if network.uses_tls() { Some(certificates::issue(home.path(), network)?) } else { None };
    let credentials_of = |user: &str| Credentials {
        nats_url: network.nats_url(),
        user: user.into(),
        password: passwords.of(user).into(),
        creds_file: None,
        tls_ca: tls_ca.clone(),
    };

    for user in nats_users() {
        let path = home.settings_file(user);
        let is_agent = user == Role::Agent.name();
        let mut settings = if is_agent { agent_defaults.clone() } else { Table::new() };
        settings.extend(read_table(&path)?.unwrap_or_default());
        // An old certificate must not stay behind if the cluster no longer uses TLS.
        settings.remove("tls_ca");
        settings.extend(Table::try_from(credentials_of(user))?);
        if user == Role::Dashboard.name() {
            settings.entry(DASHBOARD_TOKEN).or_insert_with(|| passwords.of(DASHBOARD_TOKEN).into());
        }
        if user == Role::Controller.name() {
            let size = results_size(home);
            settings.entry(RESULTS_SIZE).or_insert_with(|| format!("{}GiB", size >> 30).into());
        }
        if is_agent {
            settings.insert(REDIS_URL.into(), network.redis_url(passwords.redis()).into());
            let any_port = SocketAddr::new(network.agents_listen_address(), 0);
            settings.entry(OBJECT_LISTEN).or_insert_with(|| any_port.to_string().into());
        }
        write_private(&path, &settings.to_string())?;
    }
    for server in 0..network.hosts.len() {
        let config = servers::nats(network, server, home.path(), &passwords);
        write_private(&home.nats_config(server), &config)?;
    }
    write_private(&home.redis_config(), &servers::redis(network, home.path(), &passwords))?;
    Ok(credentials_of(CLIENT))
}

/// Half of what is free on the disk that has NATS's data.
fn results_size(home: &Home) -> u64 {
    (free_bytes(home).unwrap_or(0) / 2).max(RESULTS_SIZE_MIN)
}
