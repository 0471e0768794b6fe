//! The nodes' states in Redis, where neighbours read them. They expire by themselves, and scheduling
//! never waits for them.

use std::time::Duration;

use dunlin_protocol::message::NodeState;
use dunlin_protocol::{NodeId, Timing, wire};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, RedisResult, TlsCertificates};

const LIFETIME: Duration = Timing::LEASE;

#[derive(Debug)]
pub struct States {
    /// One for each name of the server. After a failure to connect, the next is tried.
    clients: Vec<Client>,
    connection: Option<MultiplexedConnection>,
}

impl States {
    /// Only checks the addresses, which have commas between them. The connection is made when first
    /// needed, and again after any failure.
    pub fn new(urls: &str, tls_ca: Option<&str>) -> RedisResult<Self> {
        let client = |url: &str| {
            let address = url
                .into_connection_info()?
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
            match tls_ca {
                Some(pem) if url.starts_with("rediss:") => Client::build_with_tls(
                    address,
                    TlsCertificates { client_tls: None, root_cert: Some(pem.into()) },
                ),
                _ => Client::open(address),
            }
        };
        let clients = urls.split(',').map(client);
        Ok(Self { clients: clients.collect::<Result<_, _>>()?, connection: None })
    }

    /// Publishes one node's state and reads its neighbours', in one round trip.
    pub async fn exchange(
        &mut self,
        node: NodeId,
        state: &NodeState,
        neighbours: &[NodeId],
    ) -> RedisResult<Vec<(NodeId, NodeState)>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let connecting = self.clients[0].get_multiplexed_async_connection().await;
                connecting.inspect_err(|_| self.clients.rotate_left(1))?
            }
        };
        let mut commands = redis::pipe();
        commands
            .pset_ex(key(node), &wire::PROTOCOL.encode(state)[..], LIFETIME.as_millis() as u64)
            .ignore();
        commands.cmd("MGET").arg(neighbours.iter().copied().map(key).collect::<Vec<_>>());
        let (values,): (Vec<Option<Vec<u8>>>,) = commands.query_async(&mut connection).await?;
        self.connection = Some(connection);

        let mut states = Vec::new();
        for (id, value) in neighbours.iter().zip(values) {
            if let Some(value) = value
                && let Ok(state) = wire::PROTOCOL.decode(&value)
            {
                states.push((*id, state));
            }
        }
        Ok(states)
    }
}

fn key(node: NodeId) -> String {
    format!("dunlin:state:{node}")
}
