//! Asking the NATS servers how they are set up, and having them read their settings again.

use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode, Server};
use dunlin_protocol::subjects;
use dunlin_transport::Bus;
use futures_util::StreamExt;
use serde_json::Value;

use crate::caller::unavailable;

/// Each server answers for itself, so there is no last answer to wait for.
const ANSWER_TIME: Duration = Duration::from_millis(300);

pub async fn survey(bus: &Bus) -> Vec<Server> {
    let server = |answer: &Value| {
        let config = &answer["data"]["jetstream"]["config"];
        Some(Server {
            name: answer["server"]["name"].as_str()?.into(),
            version: answer["server"]["ver"].as_str()?.into(),
            stores: config.is_object(),
            syncs: config["sync_always"] == true,
        })
    };
    ask_all(bus).await.iter().filter_map(server).collect()
}

pub async fn reload(bus: &Bus) -> Result<(), ApiError> {
    let answers = ask_all(bus).await;
    if answers.is_empty() {
        return Err(unavailable(
            "no NATS server lets the controller reach it; send it SIGHUP yourself",
        ));
    }
    // A server makes a new account when it first reads of it, and connects its imports only the next time.
    let ids = answers.iter().filter_map(|answer| answer["server"]["id"].as_str());
    for id in ids.clone().chain(ids) {
        let refuse = |cause: &dyn std::fmt::Display| {
            ErrorCode::Conflict.because(format!(
                "NATS did not read its settings again ({cause}); send it SIGHUP, and repeat this"
            ))
        };
        let reply = bus.nats().request(format!("{}.{id}", subjects::RELOAD), "".into()).await;
        let reply: Value = serde_json::from_slice(&reply.map_err(|error| refuse(&error))?.payload)
            .unwrap_or_default();
        if let Some(cause) = reply["error"]["description"].as_str() {
            return Err(refuse(&cause));
        }
    }
    Ok(())
}

async fn ask_all(bus: &Bus) -> Vec<Value> {
    let inbox = bus.nats().new_inbox();
    let Ok(answers) = bus.subscribe(inbox.clone()).await else { return Vec::new() };
    let _ = bus.nats().publish_with_reply(subjects::SERVERS, inbox, "".into()).await;
    let answers: Vec<_> = answers.take_until(tokio::time::sleep(ANSWER_TIME)).collect().await;
    answers.iter().filter_map(|answer| serde_json::from_slice(&answer.payload).ok()).collect()
}
