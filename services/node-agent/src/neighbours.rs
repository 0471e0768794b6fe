//! Exchanging state through Redis, beside the node's loop so that no decision waits for it.

use std::time::Duration;

use dunlin_node::Event;
use dunlin_protocol::NodeId;
use dunlin_protocol::message::NodeState;
use dunlin_transport::states::States;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub async fn exchange(
    node: NodeId,
    mut states: States,
    mut requests: watch::Receiver<(NodeState, Vec<NodeId>)>,
    events: mpsc::Sender<Event>,
) {
    let mut is_failing = false;
    while requests.changed().await.is_ok() {
        let (state, neighbours) = requests.borrow_and_update().clone();
        match states.exchange(node, &state, &neighbours).await {
            Ok(states) => {
                if std::mem::take(&mut is_failing) {
                    info!("Redis is back");
                }
                let _ = events.send(Event::States(states)).await;
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    warn!("carrying on without Redis, knowing less of neighbours: {error}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
