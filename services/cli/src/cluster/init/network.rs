//! Where a cluster's servers are, and how they are reached.

use std::net::{IpAddr, Ipv4Addr};

#[derive(Debug, clap::Args)]
pub struct Network {
    /// The name or address at which other machines reach NATS; name three or more hosts to run a
    /// NATS server on each
    #[arg(
        long = "host",
        value_name = "HOST",
        required = true,
        value_delimiter = ',',
        value_parser = parse_host
    )]
    pub hosts: Vec<String>,
    /// The name or address at which other machines reach Redis [default: the first --host]
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    redis_host: Option<String>,
    /// The address that NATS and Redis listen on [default: every address, unless --host is a
    /// loopback address]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
    /// The port at which clients and services reach NATS
    #[arg(long, value_name = "PORT", default_value_t = 4222)]
    pub nats_port: u16,
    /// The port at which several NATS servers reach each other
    #[arg(long, value_name = "PORT", default_value_t = 6222)]
    pub route_port: u16,
    /// The port at which agents reach Redis
    #[arg(long, value_name = "PORT", default_value_t = 6379)]
    pub redis_port: u16,
    /// Do not encrypt connections, which may suit a private network; a cluster that listens on
    /// loopback never encrypts them
    #[arg(long)]
    no_tls: bool,
    /// Connections are encrypted even on loopback, which other users of the machine share.
    #[arg(skip)]
    always_tls: bool,
    /// Further names of the only host.
    #[arg(skip)]
    pub aliases: Vec<String>,
}

impl Network {
    /// One NATS server and Redis, which only this machine can reach.
    pub fn on_loopback(nats_port: u16, redis_port: u16) -> Self {
        Self {
            hosts: vec![Ipv4Addr::LOCALHOST.to_string()],
            redis_host: None,
            listen: None,
            nats_port,
            route_port: 0,
            redis_port,
            no_tls: true,
            always_tls: false,
            aliases: Vec::new(),
        }
    }

    /// One NATS server and Redis, with TLS, on a host that has all these names.
    pub fn of_one_host(
        mut names: Vec<String>,
        listen: Option<IpAddr>,
        nats_port: u16,
        redis_port: u16,
    ) -> Self {
        let aliases = names.split_off(1);
        Self {
            hosts: names,
            aliases,
            listen,
            no_tls: false,
            always_tls: true,
            ..Self::on_loopback(nats_port, redis_port)
        }
    }

    /// The addresses of all the NATS servers, with commas between them.
    pub fn nats_url(&self) -> String {
        let urls = self
            .hosts
            .iter()
            .chain(&self.aliases)
            .map(|host| format!("nats://{host}:{}", self.nats_port));
        urls.collect::<Vec<_>>().join(",")
    }

    /// The hosts in an address that [`nats_url`](Self::nats_url) wrote.
    pub fn hosts_in(nats_url: &str) -> Option<Vec<String>> {
        let host = |url: &str| Some(url.strip_prefix("nats://")?.rsplit_once(':')?.0.to_owned());
        nats_url.split(',').map(host).collect()
    }

    pub fn redis_url(&self, password: &str) -> String {
        let scheme = if self.uses_tls() { "rediss" } else { "redis" };
        let hosts = [self.redis_host()].into_iter().chain(self.aliases.iter().map(String::as_str));
        hosts
            .map(|host| format!("{scheme}://:{password}@{host}:{}", self.redis_port))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn redis_host(&self) -> &str {
        self.redis_host.as_ref().unwrap_or(&self.hosts[0])
    }

    /// Whether there are several NATS servers.
    pub fn is_clustered(&self) -> bool {
        self.hosts.len() > 1
    }

    pub fn listen_address(&self) -> IpAddr {
        self.listen.or(self.loopback_host()).unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }

    /// Every node gets the same file, so it cannot name an address of the head's.
    pub fn agents_listen_address(&self) -> IpAddr {
        let address = self.listen_address();
        if address.is_loopback() { address } else { Ipv4Addr::UNSPECIFIED.into() }
    }

    pub fn uses_tls(&self) -> bool {
        self.always_tls || !self.no_tls && !self.listen_address().is_loopback()
    }

    /// The host's address, if there is only one host and it is this machine's loopback.
    fn loopback_host(&self) -> Option<IpAddr> {
        let ([host], []) = (&self.hosts[..], &self.aliases[..]) else { return None };
        let address = if host == "localhost" { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
        address.parse().ok().filter(IpAddr::is_loopback)
    }
}

/// Returns the host as it is written in a URL, where an IPv6 address has brackets.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match text.parse() {
        Ok(IpAddr::V6(address)) => Ok(format!("[{address}]")),
        _ if is_name => Ok(text.to_owned()),
        _ => Err("give a host's name or address alone, with no scheme or port"),
    }
}
