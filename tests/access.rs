//! Who may do what: each role tries what it must not, on a cluster of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use async_nats::{Client, ConnectOptions};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use dunlin_protocol::message::{Order, ToNode};
use dunlin_protocol::{NodeId, api, subjects, wire};
use dunlin_transport::Role;
use futures_util::StreamExt;
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::support::*;

const FORGED: &str = "forged";

/// A request that the role may make, and that is answered.
fn lawful_request(role: &str) -> &'static str {
    match role {
        "client" | "dashboard" => subjects::JOBS,
        "agent" => "flock.js.DIRECT.GET.DUNLIN_VALUES",
        "trainer" => subjects::MODEL_LIST,
        _ => "$JS.API.STREAM.INFO.DUNLIN_DECISIONS",
    }
}

async fn connect(cluster: &Cluster, role: &str) -> Client {
    let credentials = cluster.credentials(role);
    let inbox = if role == "client" { "_INBOX".into() } else { format!("_INBOX_{role}") };
    let options = ConnectOptions::with_user_and_password(credentials.user, credentials.password);
    options.custom_inbox_prefix(inbox).connect(credentials.nats_url).await.unwrap()
}

#[tokio::test]
async fn no_role_can_do_anothers_part_directly_or_through_a_reply_or_jetstream() {
    let cluster = Cluster::start("");
    cluster.submit("--wait -- true");
    let controller = cluster.join(Role::Controller).await;
    let mut overheard = controller.subscribe(">").await.unwrap();
    controller.nats().request(subjects::JOBS, "".into()).await.unwrap();

    let forbidden = [
        ("flock.orders.forged", &[][..]),
        ("flock.store.journal.forged", &[]),
        ("flock.store.value.forged", &[]),
        ("flock.store.output.forged", &["agent"]),
        ("flock.store.model.forged", &["trainer"]),
        (subjects::REPORT, &["agent"]),
        (subjects::MODEL_PUBLISH, &["trainer"]),
        (subjects::SUBMIT, &["client"]),
        (subjects::MODEL_ROLLOUT, &["client"]),
        ("$JS.API.STREAM.DELETE.DUNLIN_JOURNAL", &[]),
        ("$JS.API.STREAM.PURGE.DUNLIN_JOURNAL", &[]),
        ("$JS.API.DIRECT.GET.DUNLIN_JOURNAL", &[]),
        ("$JS.API.CONSUMER.CREATE.DUNLIN_JOURNAL", &[]),
        ("flock.js.STREAM.DELETE.DUNLIN_MODELS", &[]),
        ("flock.js.DIRECT.GET.DUNLIN_JOURNAL", &[]),
    ];
    for role in ["client", "agent", "log-collector", "labeller", "trainer", "dashboard"] {
        let intruder = connect(&cluster, role).await;
        for (subject, _) in forbidden.iter().filter(|(_, allowed)| !allowed.contains(&role)) {
            intruder.publish(*subject, FORGED.into()).await.unwrap();
            // Within an account, a reply can go wherever another of its users may send.
            let is_a_fellows = match role {
                "dashboard" => subject.starts_with("dunlin."),
                _ => ["log-collector", "labeller"].contains(&role) && subject.contains("model"),
            };
            if !is_a_fellows {
                intruder
                    .publish_with_reply(lawful_request(role), *subject, "".into())
                    .await
                    .unwrap();
            }
        }
        intruder.request(lawful_request(role), "".into()).await.unwrap();
    }

    // Had a forgery got through, it would be ahead of this.
    assert_eq!(cluster.json("tasks 1")["state"], "succeeded");
    while let Some(message) =
        overheard.next().await.filter(|message| message.subject.as_str() != subjects::RESULTS)
    {
        let is_report = message.subject.as_str() == subjects::REPORT
            && message.payload.first() == Some(&wire::PROTOCOL.version);
        assert!(
            is_report || forbidden.iter().all(|(subject, _)| *subject != message.subject.as_str()),
            "{message:?}"
        );
    }
    assert_eq!(Cluster::start_in(cluster.stop(), "").json("status 1")["state"], "succeeded");
}

#[tokio::test]
async fn an_agent_cannot_give_orders_and_a_client_overhears_nothing() {
    let cluster = Cluster::start("");
    let (agent, client) = (connect(&cluster, "agent").await, connect(&cluster, "client").await);
    let mut overheard = client.subscribe("_INBOX.>").await.unwrap();
    let mut spying = futures_util::stream::select_all([
        client.subscribe("flock.>").await.unwrap(),
        client.subscribe("dunlin.>").await.unwrap(),
    ]);

    let node =
        NodeId(u64::from_str_radix(cluster.json("nodes")["id"].as_str().unwrap(), 16).unwrap());
    let usurping =
        wire::PROTOCOL.encode(&ToNode::Orders { epoch: u32::MAX, orders: vec![Order::RollCall] });
    for subject in [subjects::orders(node), subjects::ALL_NODES.into(), subjects::notes(node)] {
        agent.publish(subject, usurping.clone()).await.unwrap();
    }
    agent.request(subjects::LEADER, "".into()).await.unwrap();
    eventually(|| cluster.json("nodes")["counters"]["malformed"] == 1);
    assert_eq!(cluster.text("run -- echo fine"), "fine\n");
    tokio::select! {
        biased;
        Some(message) = spying.next() => panic!("{message:?}"),
        Some(_) = overheard.next() => {}
    }
}

#[tokio::test]
async fn an_agent_reaches_only_the_jobs_of_calls_and_administers_nothing() {
    let cluster = Cluster::start("");
    let command = cluster.submit(&format!("-- sh -c '{AWAIT_GO}'"));
    let (agent, client) = (connect(&cluster, "agent").await, connect(&cluster, "client").await);
    let ask = async |asker: &Client, subject: String, request: &Value| -> Value {
        let reply = asker.request(subject, request.to_string().into()).await.unwrap();
        serde_json::from_slice(&reply.payload).unwrap()
    };
    let as_agent = async |subject: &str, request: Value| {
        ask(&agent, format!("{}{subject}", subjects::FROM_AGENT), &request).await
    };
    let refusal = async |subject: &str, request: Value| {
        let reply = as_agent(subject, request).await;
        reply["error"]["message"]
            .as_str()
            .unwrap_or_else(|| panic!("{subject}: {reply}"))
            .to_owned()
    };
    let child_of =
        |job: &Value| json!({ "command": ["true"], "parent": { "job": job, "task": 0 } });

    let orphan = refusal(subjects::SUBMIT, json!({ "command": ["true"] })).await;
    assert!(orphan.contains("only the jobs that calls have submitted"), "{orphan}");
    assert!(refusal(subjects::SUBMIT, child_of(&json!(command))).await.contains("must be a call"));
    for subject in [
        subjects::STATUS,
        subjects::WAIT,
        subjects::RESULTS,
        subjects::COLLECT,
        subjects::OUTPUT,
        subjects::EXPLAIN,
        subjects::CANCEL,
        subjects::RETRY,
    ] {
        assert_eq!(refusal(subject, json!({ "job": command })).await, orphan, "{subject}");
    }
    for subject in api::SUBJECTS.iter().filter(|it| !subjects::AGENTS_REQUESTS.contains(it)) {
        assert!(refusal(subject, json!({})).await.contains("cannot make the request"), "{subject}");
    }
    for subject in [subjects::NODE_SET, subjects::POOL_SET, subjects::MODEL_ROLLOUT, subjects::JOBS]
    {
        assert!(!subjects::AGENTS_REQUESTS.contains(&subject));
    }

    // This worker never answers, so its call runs until it is cancelled.
    cluster.text("pool set silent -- sleep 600");
    let call = json!({ "pool": "silent", "function": "wait" });
    let call = ask(&client, subjects::SUBMIT.into(), &call).await["job"].take();
    let child = as_agent(subjects::SUBMIT, child_of(&call)).await["job"].take();
    assert_eq!(as_agent(subjects::STATUS, json!({ "job": child })).await["job"], child);
    let call_id = call.as_str().unwrap();
    cluster.text(&format!("cancel {call_id}"));
    cluster.fails(&format!("wait {call_id}"), 1, "");
    assert!(refusal(subjects::SUBMIT, child_of(&call)).await.contains("is over"));

    cluster.write("go", "");
    cluster.text(&format!("wait {command}"));
}

#[tokio::test]
async fn nothing_answers_without_credentials() {
    let cluster = Cluster::start("");
    assert!(async_nats::connect(cluster.credentials("client").nats_url).await.is_err());
    let settings: toml::Table = cluster.read("home/agent.toml").parse().unwrap();
    let (password, address) =
        settings["redis_url"].as_str().unwrap()["redis://:".len()..].split_once('@').unwrap();
    let mut redis = TcpStream::connect(address).unwrap();
    write!(redis, "GET dunlin:x\r\nAUTH {password}\r\nCONFIG GET dir\r\nFLUSHALL\r\n").unwrap();
    let answers = BufReader::new(redis)
        .lines()
        .take(4)
        .map(|line| line.unwrap().split(' ').next().unwrap().to_owned());
    assert_eq!(answers.collect::<Vec<_>>(), ["-NOAUTH", "+OK", "-NOPERM", "+OK"]);
    assert_eq!(cluster.text("run -- echo fine"), "fine\n");
}

#[test]
fn a_credentials_file_is_accepted_by_a_server_that_trusts_its_issuer() {
    let (operator, account, user) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_user());
    let token = |issuer: &KeyPair, subject: &KeyPair, nats: Value| {
        let claims =
            json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
        let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap())
        )
    };
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1 });
    let server = json!({
        "listen": "127.0.0.1:-1",
        "operator": token(&operator, &operator, json!({ "type": "operator", "version": 2 })),
        "resolver": "MEMORY",
        "resolver_preload": { account.public_key(): token(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })) },
    });
    let jwt = token(
        &account,
        &user,
        json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }),
    );
    let block = |name: &str, text: &str| {
        format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n")
    };
    let home = Home::new();
    home.write(
        "user.creds",
        block("NATS USER JWT", &jwt) + &block("USER NKEY SEED", &user.seed().unwrap()),
    );
    home.write("nats.conf", format!("{server:#}"));
    let mut nats = Command::new(home.json("setup")["nats_server"].as_str().unwrap());
    let _nats = Process(
        nats.args(["-c", "nats.conf", "-l", "nats.log"])
            .current_dir(home.path(""))
            .spawn()
            .unwrap(),
    );
    eventually(|| home.read("nats.log").contains("Server is ready"));
    let address = home
        .read("nats.log")
        .split("client connections on ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();

    home.fails(&format!("jobs --nats-url {address}"), 3, "refused the user");
    home.fails(
        &format!("jobs --nats-url {address} --creds-file user.creds"),
        3,
        "no controller answers",
    );
    home.fails(
        &format!("jobs --nats-url {address} --creds-file nats.conf"),
        3,
        "cannot use nats.conf",
    );
}

#[tokio::test]
async fn an_agent_leaves_a_controller_that_speaks_another_protocol() {
    let cluster = Cluster::start("--agents 0");
    signal(cluster.pid("controller"), rustix::process::Signal::STOP);
    let future = cluster.join(Role::Controller).await;
    let mut questions = future.subscribe(subjects::LEADER).await.unwrap();
    future.nats().flush().await.unwrap();
    let mut agent = cluster.spawn("agent", "agent.log");
    let greeting = json!({ "epoch": 1, "protocols": [8, 9] }).to_string();
    future.publish(questions.next().await.unwrap().reply.unwrap(), greeting.into()).await;
    future.nats().flush().await.unwrap();

    assert_eq!(agent.0.wait().unwrap().code(), Some(1));
    assert!(
        cluster
            .read("agent.log")
            .contains("speaks protocol version 2, and the controller only [8, 9]")
    );
    signal(cluster.pid("controller"), rustix::process::Signal::CONT);
}
