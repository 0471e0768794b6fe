//! The settings of NATS and Redis.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use dunlin_client::Home;
use serde_json::{Map, Value, json};

use super::accounts;
use super::certificates::{AUTHORITY, CERTIFICATE, KEY};
use super::network::Network;
use super::passwords::Passwords;
use super::private_files::write_private;
use crate::failure::Failure;

const HEADING: &str = "# Written by dunlin, and replaced when it next writes settings here.";

/// The settings of one NATS server, numbered from 0. They are JSON, which NATS reads as its own format.
pub fn nats(network: &Network, server: usize, home: &Path, passwords: &Passwords) -> String {
    let listen = |port| SocketAddr::new(network.listen_address(), port);
    let is_clustered = network.is_clustered();
    let data = if is_clustered { format!("data-{}", server + 1) } else { "data".into() };
    let mut settings = json!({
        "server_name": format!("nats-{}", server + 1),
        "listen": listen(network.nats_port),
        // By default a client is disconnected if its link cannot take its replies within 10 s.
        "write_deadline": "2m",
        "jetstream": {
            "store_dir": path(home, &data),
            // By default JetStream acknowledges a write up to two minutes before syncing it.
            "sync_interval": "always",
            // Dunlin gives each stream its own budget. This only has to exceed their sum.
            "max_file_store": 1u64 << 50,
        },
        "accounts": accounts::all(passwords),
        "system_account": accounts::SYSTEM,
    });
    if is_clustered {
        let password = passwords.route();
        let port = network.route_port;
        let routes =
            network.hosts.iter().map(|host| format!("nats://route:{password}@{host}:{port}"));
        settings["cluster"] = json!({
            "name": "dunlin",
            "listen": listen(port),
            "authorization": { "user": "route", "password": password },
            "routes": routes.collect::<Vec<_>>(),
            // Clients know every server already, by the name that is on its certificate.
            "no_advertise": true,
        });
    }
    if network.uses_tls() {
        settings["tls"] =
            json!({ "cert_file": path(home, CERTIFICATE), "key_file": path(home, KEY) });
        if is_clustered {
            settings["cluster"]["tls"] = settings["tls"].clone();
            settings["cluster"]["tls"]["ca_file"] = json!(path(home, AUTHORITY));
        }
    }
    format!("{HEADING}\n{settings:#}\n")
}

/// Brings the accounts in each NATS server's settings up to date, and leaves the rest as it is.
/// Returns how many servers there are.
pub fn rewrite_accounts(home: &Home, passwords: &Passwords) -> Result<usize> {
    let paths: Vec<_> =
        (0..).map(|server| home.nats_config(server)).take_while(|path| path.exists()).collect();
    for path in &paths {
        let text = fs::read_to_string(path).map_err(|error| Failure::unusable(path, error))?;
        let settings = serde_json::from_str(text.trim_start_matches(HEADING));
        let mut settings: Map<String, Value> = settings
            .map_err(|_| Failure::unusable(path, "it is no longer the JSON that Dunlin wrote"))?;
        settings.insert("accounts".into(), accounts::all(passwords));
        write_private(path, &format!("{HEADING}\n{:#}\n", Value::Object(settings)))?;
    }
    Ok(paths.len())
}

pub fn redis(network: &Network, home: &Path, passwords: &Passwords) -> String {
    let address = network.listen_address();
    // NATS takes 0.0.0.0 to mean every IPv4 and IPv6 address, so Redis is told the same. The dash
    // lets Redis start on a host without IPv6.
    let bind = if address.is_unspecified() { "* -::*".into() } else { address.to_string() };
    let port = network.redis_port;
    let port_settings = if network.uses_tls() {
        // Redis reads a path that is quoted as in JSON.
        let [certificate, key] = [CERTIFICATE, KEY].map(|name| json!(path(home, name)));
        format!(
            "port 0\ntls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\n\
             tls-auth-clients no"
        )
    } else {
        format!("port {port}")
    };
    let password = passwords.redis();
    format!(
        "{HEADING}\nbind {bind}\n{port_settings}\nloglevel warning\n\
         user default on >{password} ~dunlin:* +@all -@admin -@scripting\n\
         # Nothing is saved, since all that Dunlin stores here expires within seconds.\n\
         save \"\"\nmaxmemory 256mb\nmaxmemory-policy volatile-ttl\n"
    )
}

fn path(home: &Path, name: &str) -> String {
    home.join(name).to_string_lossy().into_owned()
}
