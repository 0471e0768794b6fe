//! `dunlin init`: the servers' settings, and a file of credentials for each role.
//!
//! Running it again keeps the passwords, and any other settings added to the roles' files.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use dunlin_client::Credentials;
use dunlin_client::settings::read_table;
use dunlin_protocol::subjects;
use serde_json::json;
use toml::Table;

use super::services::ROLES;
use super::{dev, tools};
use crate::failure::Failure;
use crate::print::Printer;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name or address by which other hosts reach NATS and Redis
    #[arg(long, value_parser = parse_host)]
    pub host: String,
    /// The host of Redis, if that is another
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub redis_host: Option<String>,
    /// The address that the servers listen on
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0")]
    pub listen: IpAddr,
    #[arg(long, value_name = "PORT", default_value_t = 4222)]
    pub nats_port: u16,
    #[arg(long, value_name = "PORT", default_value_t = 6379)]
    pub redis_port: u16,
}

pub fn run(options: &Options, home: &Path, print: Printer) -> Result<()> {
    if home.join(dev::LOCK).exists() {
        let message = format!(
            "{} holds the cluster of `dunlin dev`; give this one a folder of its own with --home",
            home.display()
        );
        return Err(Failure::Usage(message).into());
    }
    write_settings(options, home, Table::new())?;
    let [nats, redis] = [tools::NATS, tools::REDIS]
        .map(|server| server.find().map_or(server.package.into(), |found| found.to_string()));
    let text = format!(
        "wrote settings to {}\n  servers:   {nats} -c nats.conf\n             {redis} redis.conf\n  \
         services:  dunlin ROLE --config ROLE.toml, for {}\n  clients:   dunlin --config client.toml ...",
        home.display(),
        ROLES.join(", "),
    );
    Ok(print.show(&json!({ "home": home }), text)?)
}

/// As it stands in a URL.
fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match text.parse() {
        Ok(IpAddr::V6(address)) => Ok(format!("[{address}]")),
        _ if is_name => Ok(text.to_owned()),
        _ => Err("give a host's name or address alone, with no scheme or port"),
    }
}

/// Only its owner may enter it, if it is new.
pub fn create_home(home: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home)
        .with_context(|| format!("cannot create {}", home.display()))
}

/// Returns a client's credentials. `agent_defaults` go into the agents' file unless it has others.
pub fn write_settings(
    options: &Options,
    home: &Path,
    agent_defaults: Table,
) -> Result<Credentials> {
    create_home(home)?;
    let mut passwords = read_table(&home.join("passwords.toml"))?.unwrap_or_default();
    let mut password = |name: &str| {
        let known = passwords
            .entry(name)
            .or_insert_with(|| format!("{:032x}", rand::random::<u128>()).into());
        known.as_str().unwrap_or_default().to_owned()
    };
    let nats_url = format!("nats://{}:{}", options.host, options.nats_port);
    let mut credentials = |user: &str| Credentials {
        nats_url: nats_url.clone(),
        user: user.into(),
        password: password(user),
    };
    let (client, services) = (credentials("client"), ROLES.map(credentials));
    let redis_password = password("redis");
    write_private(home, "passwords.toml", &passwords.to_string())?;

    for credentials in services.iter().chain([&client]) {
        let name = format!("{}.toml", credentials.user);
        let mut settings =
            if credentials.user == "agent" { agent_defaults.clone() } else { Table::new() };
        settings.extend(read_table(&home.join(&name))?.unwrap_or_default());
        settings.extend(Table::try_from(credentials)?);
        if credentials.user == "agent" {
            let host = options.redis_host.as_ref().unwrap_or(&options.host);
            settings.insert(
                "redis_url".into(),
                format!("redis://:{redis_password}@{host}:{}", options.redis_port).into(),
            );
        }
        write_private(home, &name, &settings.to_string())?;
    }
    write_private(home, "nats.conf", &nats_settings(options, home, &services, &client))?;
    write_private(home, "redis.conf", &redis_settings(options, &redis_password))?;
    Ok(client)
}

/// Clients have an account of their own, which imports Dunlin's requests and nothing else.
/// Permissions on one shared account would not do: a client could name any subject, JetStream's
/// included, as the address for its reply.
fn nats_settings(
    options: &Options,
    home: &Path,
    services: &[Credentials],
    client: &Credentials,
) -> String {
    let login = |credentials: &Credentials| {
        format!("user: {}, password: {}", json!(credentials.user), json!(credentials.password))
    };
    let users: String =
        services.iter().map(|service| format!("      {{ {} }}\n", login(service))).collect();
    format!(
        r#"# Written by dunlin, and replaced when it next writes settings here.
listen: "{listen}"
jetstream {{
  store_dir: {store}
  # By default JetStream acknowledges a write up to two minutes before syncing it.
  sync_interval: always
  # Dunlin gives each stream its own budget. This only has to exceed their sum.
  max_file_store: 1024TB
}}
accounts {{
  DUNLIN {{
    jetstream: enabled
    users: [
{users}    ]
    exports: [{{ service: "{public}", accounts: [CLIENTS], response_threshold: "24h" }}]
  }}
  CLIENTS {{
    users: [{{ {client}, permissions: {{ publish: "{public}", subscribe: "_INBOX.>" }} }}]
    imports: [{{ service: {{ account: DUNLIN, subject: "{public}" }} }}]
  }}
}}
"#,
        listen = SocketAddr::new(options.listen, options.nats_port),
        store = json!(home.join("data").to_string_lossy()),
        public = subjects::PUBLIC,
        client = login(client),
    )
}

fn redis_settings(Options { listen, redis_port, .. }: &Options, password: &str) -> String {
    format!(
        "# Written by dunlin, and replaced when it next writes settings here.\n\
         bind {listen}\nport {redis_port}\nrequirepass {password}\nloglevel warning\n\
         # All that it holds expires within seconds.\n\
         save \"\"\nmaxmemory 256mb\nmaxmemory-policy volatile-ttl\n"
    )
}

/// Whole or not at all, and readable only by its owner.
fn write_private(home: &Path, name: &str, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(home)?;
        file.write_all(text.as_bytes())?;
        fs::rename(file.path(), home.join(name))
    };
    write().with_context(|| format!("cannot write {name} in {}", home.display()))
}
