//! Making sure that the controller speaks this agent's protocol.

use std::time::Duration;

use anyhow::anyhow;
use dunlin_protocol::api::Encoding;
use dunlin_protocol::message::Greeting;
use dunlin_protocol::{subjects, wire};
use dunlin_transport::Bus;

const ASK_EVERY: Duration = Duration::from_secs(1);

/// Asks until a controller answers. Returns an error if that controller does not speak this agent's
/// protocol, and otherwise never returns.
pub async fn wait_for_mismatch(bus: Bus) -> anyhow::Error {
    let ours = wire::PROTOCOL.version;
    loop {
        let reply = bus.nats().request(subjects::LEADER, "".into()).await.ok();
        match reply.and_then(|reply| Encoding::Json.decode(&reply.payload).ok()) {
            Some(Greeting { protocols, .. }) if protocols.contains(&ours) => {
                std::future::pending().await
            }
            Some(Greeting { protocols, .. }) => {
                return anyhow!(
                    "this agent speaks protocol version {ours}, and the controller only {protocols:?}; \
                     install the controller's release of Dunlin here"
                );
            }
            None => tokio::time::sleep(ASK_EVERY).await,
        }
    }
}
