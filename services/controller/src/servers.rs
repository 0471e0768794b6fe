//! Asking the NATS servers how they are set up.

use std::time::Duration;

use dunlin_protocol::api::Server;
use dunlin_protocol::subjects;
use dunlin_transport::Bus;
use futures_util::StreamExt;
use serde_json::Value;

/// Each server answers for itself, so there is no last answer to wait for.
const ANSWER_TIME: Duration = Duration::from_millis(300);

pub async fn survey(bus: &Bus) -> Vec<Server> {
    let inbox = bus.nats().new_inbox();
    let Ok(answers) = bus.subscribe(inbox.clone()).await else { return Vec::new() };
    let _ = bus.nats().publish_with_reply(subjects::SERVERS, inbox, "".into()).await;
    let answers: Vec<_> = answers.take_until(tokio::time::sleep(ANSWER_TIME)).collect().await;
    let server = |answer: Value| {
        let config = &answer["data"]["jetstream"]["config"];
        Some(Server {
            name: answer["server"]["name"].as_str()?.into(),
            version: answer["server"]["ver"].as_str()?.into(),
            stores: config.is_object(),
            syncs: config["sync_always"] == true,
        })
    };
    answers
        .iter()
        .filter_map(|answer| server(serde_json::from_slice(&answer.payload).ok()?))
        .collect()
}
