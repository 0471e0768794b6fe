//! The port on which a node serves its objects.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use async_nats::ServerAddr;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use dunlin_objects::http::{Identity, SERVER_NAME};
use dunlin_protocol::{Endpoint, TicketKey};

/// The certificate and the keys are made afresh each time. The controller hears of them in a heartbeat,
/// and passes the certificate on to whoever is to connect.
#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    pub identity: Identity,
    pub endpoint: Endpoint,
}

impl Listener {
    /// `host` is the name by which others reach this machine.
    pub fn bind(mut address: SocketAddr, host: &str) -> Result<Self> {
        // As for NATS and Redis, 0.0.0.0 stands for every address of either kind.
        if address.ip().is_unspecified() && host.parse::<Ipv6Addr>().is_ok() {
            address.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
        let socket = TcpListener::bind(address).with_context(|| {
            format!("cannot listen for objects at {address}; change --object-listen")
        })?;
        socket.set_nonblocking(true)?;
        let port = socket.local_addr()?.port();
        let address = match host.parse() {
            Ok(ip) => SocketAddr::new(ip, port).to_string(),
            Err(_) => format!("{host}:{port}"),
        };
        let signed = rcgen::generate_simple_self_signed([SERVER_NAME.into()])?;
        let certificate = signed.cert.der().to_vec();
        let key = TicketKey(rand::random());
        let endpoint = Endpoint { address, certificate: BASE64_STANDARD.encode(&certificate), key };
        let private_key = signed.signing_key.serialize_der().into();
        Ok(Self {
            socket,
            identity: Identity { certificate, private_key, ticket_key: key },
            endpoint,
        })
    }
}

/// The address that this machine is most likely reached at. `seen_as` is the one from which NATS sees
/// it connect. If that is a loopback address, this is NATS's own machine, and goes by the same name.
pub fn own_host(listening: IpAddr, seen_as: &str, nats_url: &str) -> String {
    let first_server =
        nats_url.split(',').next().and_then(|url| url.trim().parse::<ServerAddr>().ok());
    match (seen_as.parse::<IpAddr>(), first_server) {
        _ if !listening.is_unspecified() => listening.to_string(),
        (Ok(ip), Some(server)) if ip.is_loopback() => server.host().into(),
        _ => seen_as.into(),
    }
}
