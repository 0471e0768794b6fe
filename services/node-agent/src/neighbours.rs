//! Exchanges states through Redis in the background, so that no decision waits for Redis.

use std::time::Duration;

use dunlin_node::Event;
use dunlin_protocol::NodeId;
use dunlin_protocol::message::NodeState;
use dunlin_transport::states::States;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// This node's state to publish, and the neighbours whose states are to be read.
#[derive(Clone, Debug, Default)]
pub struct ExchangeRequest {
    pub state: NodeState,
    pub neighbours: Vec<NodeId>,
}

pub async fn exchange(
    node: NodeId,
    mut states: States,
    mut requests: watch::Receiver<ExchangeRequest>,
    events: mpsc::Sender<Event>,
) {
    let mut is_failing = false;
    while requests.changed().await.is_ok() {
        let ExchangeRequest { state, neighbours } = requests.borrow_and_update().clone();
        match states.exchange(node, &state, &neighbours).await {
            Ok(states) => {
                if is_failing {
                    is_failing = false;
                    info!("Redis is back");
                }
                let _ = events.send(Event::States(states)).await;
            }
            Err(error) => {
                if !is_failing {
                    is_failing = true;
                    warn!("continuing without Redis, so neighbours' states may be stale: {error}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
