//! The cluster as a program with nothing but a NATS client sees it.

use async_nats::{Client, ConnectOptions};
use dunlin_client::Credentials;
use dunlin_protocol::api::{self, Encoding};
use dunlin_protocol::{NodeId, subjects};
use dunlin_transport::Role;
use serde_json::{Value, json};

use crate::support::*;

async fn connect(Credentials { nats_url, user, password, .. }: Credentials) -> Client {
    ConnectOptions::with_user_and_password(user, password)
        .request_timeout(None)
        .connect(nats_url)
        .await
        .unwrap()
}

async fn ask(client: &Client, subject: &'static str, request: Value) -> Value {
    serde_json::from_slice(
        &client.request(subject, request.to_string().into()).await.unwrap().payload,
    )
    .unwrap()
}

#[test]
fn nats_py_submits_json_and_gets_its_result() {
    let cluster = Cluster::start("");
    assert_eq!(
        nats_py(&[cluster.path("home/client.toml").to_str().unwrap(), "echo", "hi"]),
        "hi\n"
    );
}

#[tokio::test]
async fn requests_are_answered_in_their_own_encoding() {
    let cluster = Cluster::start("");
    let client = connect(cluster.credentials("client")).await;

    assert_eq!(
        ask(
            &client,
            "dunlin.submit",
            json!({ "command": ["echo", "{index}"], "array": "1-2", "cpus": 1 })
        )
        .await,
        json!({ "job": "1" })
    );
    assert_eq!(ask(&client, "dunlin.wait", json!({ "job": "1" })).await["state"], "succeeded");
    let results = ask(&client, "dunlin.results", json!({ "job": 1 })).await;
    assert_eq!([&results["tasks"][0]["stdout"], &results["tasks"][1]["stdout"]], ["1\n", "2\n"]);

    let binary =
        ask(&client, "dunlin.submit", json!({ "command": ["printf", "\\377"], "wait": true }))
            .await;
    assert_eq!(
        (&binary["exit_code"], &binary["stdout"]),
        (&json!(0), &json!({ "base64": "/w==" }))
    );

    let packed = Encoding::MessagePack
        .encode(&json!({ "command": ["sh", "-c", "touch litter; pwd"], "wait": true }));
    let reply: Value = Encoding::MessagePack
        .decode(&client.request("dunlin.submit", packed).await.unwrap().payload)
        .unwrap();
    let scratch = std::path::Path::new(reply["stdout"].as_str().unwrap().trim());
    eventually(|| scratch.is_absolute() && !scratch.exists());
}

#[tokio::test]
async fn a_plain_publish_runs_and_a_key_resumes_waiting() {
    let cluster = Cluster::start("");
    let client = connect(cluster.credentials("client")).await;
    let request = json!({ "command": ["sh", "-c", "echo ran >> ran; echo hi"], "cwd": cluster.path(""), "key": "k", "wait": true });
    client.publish("dunlin.submit", request.to_string().into()).await.unwrap();
    client.flush().await.unwrap();
    cluster.await_lines("ran", 1);
    assert_eq!(ask(&client, "dunlin.submit", request).await["stdout"], "hi\n");
    assert_eq!(cluster.read("ran"), "ran\n");
}

#[tokio::test]
async fn nonsense_on_any_subject_is_set_aside_and_no_service_exits() {
    let cluster = Cluster::start("--agents 2");
    let client = connect(cluster.credentials("client")).await;
    let error = ask(&client, "dunlin.submit", json!({ "comand": [] })).await["error"].clone();
    assert!(
        error["code"] == "invalid"
            && error["message"].as_str().unwrap().contains("unknown field `comand`")
    );
    assert_eq!(
        ask(&client, "dunlin.status", json!({ "job": "7" })).await["error"]["code"],
        "not_found"
    );
    assert_eq!(ask(&client, "dunlin.sumbit", json!({})).await["error"]["code"], "invalid");

    let node = subjects::notes(NodeId(
        u64::from_str_radix(cluster.rows("nodes")[0]["id"].as_str().unwrap(), 16).unwrap(),
    ));
    for nonsense in [&b"{"[..], b"[1]", b"\x01\x93\x01", b"\x81\xa3job", b"\x09version nine"] {
        for subject in api::SUBJECTS {
            let reply = client.request(*subject, nonsense.into()).await.unwrap().payload;
            assert_eq!(
                Encoding::of(&reply).decode::<Value>(&reply).unwrap()["error"]["code"],
                "invalid",
                "{subject}"
            );
        }
        for (role, subject) in [
            (Role::Agent, subjects::REPORT),
            (Role::Agent, subjects::LOG),
            (Role::Agent, &node),
            (Role::Controller, subjects::ALL_NODES),
            (Role::LogCollector, subjects::DECISIONS),
            (Role::Labeller, subjects::SAMPLES),
        ] {
            let insider = cluster.join(role).await;
            insider.publish(subject.to_owned(), nonsense.into()).await;
            insider.nats().flush().await.unwrap();
        }
    }

    eventually(|| cluster.rows("nodes")[0]["counters"]["malformed"] == 10);
    eventually(|| {
        ["flock.log", "DUNLIN_DECISIONS", "DUNLIN_SAMPLES"]
            .iter()
            .all(|place| cluster.read("dev.log").contains(place))
    });
    assert_eq!(cluster.text("run -- echo fine"), "fine\n");
    assert!(cluster.ready["pids"].as_object().unwrap().values().all(is_alive));
}
