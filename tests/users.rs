//! Users: each reaches their own work, and nothing of another's or of the operator's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use async_nats::{Client, ConnectOptions};
use dunlin_client::Credentials;
use dunlin_protocol::api::{Binary, WritePiece};
use dunlin_protocol::{ObjectId, api, subjects};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use crate::support::*;

/// Returns the options with which a command is that user's.
fn add_user(cluster: &Cluster, name: &str) -> String {
    cluster.write(&format!("{name}.toml"), cluster.text(&format!("user add {name}")));
    format!("--config {name}.toml")
}

async fn connect(cluster: &Cluster, name: &str) -> Result<Client, async_nats::ConnectError> {
    let it: Credentials = toml::from_str(&cluster.read(&format!("{name}.toml"))).unwrap();
    ConnectOptions::with_user_and_password(it.user, it.password).connect(it.nats_url).await
}

async fn ask(client: &Client, subject: &str, request: &Value) -> Value {
    let reply = client.request(subject.to_owned(), request.to_string().into()).await.unwrap();
    serde_json::from_slice(&reply.payload).unwrap()
}

#[test]
fn names_keys_and_last_are_each_users_own() {
    let cluster = Cluster::start("");
    let [ada, bob] = ["ada", "bob"].map(|name| add_user(&cluster, name));
    assert_eq!(cluster.rows("user list"), [json!({ "name": "ada" }), json!({ "name": "bob" })]);
    let jobs = [(&ada, "a"), (&bob, "b")].map(|(user, word)| {
        cluster.submit(&format!("{user} --wait --key k --name same -- echo {word}"))
    });
    assert_ne!(jobs[0], jobs[1]);
    cluster.submit("--wait -- echo operator");
    for (user, printed) in [(&ada, "a\n"), (&bob, "b\n")] {
        assert_eq!(cluster.text(&format!("logs {user} last")), printed);
        assert_eq!(cluster.text(&format!("logs {user} same")), printed);
        assert_eq!(cluster.rows(&format!("jobs {user}")).len(), 1);
    }
    cluster.fails(&format!("logs {bob} {}", jobs[0]), 2, "belongs to someone else");

    let cluster = Cluster::start_in(cluster.stop(), "");
    assert_eq!(cluster.text(&format!("logs {ada} last")), "a\n");
    assert_eq!(cluster.text(&format!("logs {}", jobs[1])), "b\n");
    assert_eq!(cluster.json("jobs --owner ada")["job"], *jobs[0]);
}

#[test]
fn a_new_password_shuts_the_old_one_out_and_keeps_the_users_jobs() {
    let cluster = Cluster::start("");
    let old = add_user(&cluster, "ada");
    let job = cluster.submit(&format!("{old} -- sh -c '{AWAIT_GO}'"));
    cluster.write("new.toml", cluster.text("user add ada --new-password"));
    cluster.fails(&format!("jobs {old}"), 3, "refused the user");
    cluster.write("go", "");
    cluster.text(&format!("wait --config new.toml {job}"));
}

#[tokio::test]
async fn every_request_is_refused_to_another_user_and_to_a_removed_one() {
    let cluster = Cluster::start("--cpus 2");
    let [ada, _] = ["ada", "bob"].map(|name| add_user(&cluster, name));
    let job = cluster.submit(&format!("{ada} -- sh -c 'echo secret; echo $$ >pid; {AWAIT_GO}'"));
    cluster.text(&format!("pool set {ada} hers -- sleep 600"));
    cluster.text(&format!("schedule set {ada} hers --cron '0 0 1 1 *' -- true"));
    let (owner, other) =
        (connect(&cluster, "ada").await.unwrap(), connect(&cluster, "bob").await.unwrap());
    let call = ask(&owner, subjects::SUBMIT, &json!({ "pool": "hers", "function": "f" })).await;
    assert!(call["job"].is_string(), "{call}");

    let forbidden = json!("forbidden");
    for &subject in api::SUBJECTS {
        let ask = async |request: Value| ask(&other, subject, &request).await;
        let code = async |request: Value| ask(request).await["error"]["code"].take();
        match subject {
            _ if subjects::OPERATORS_REQUESTS.contains(&subject) => {
                assert_eq!(code(json!({})).await, forbidden, "{subject}")
            }
            subjects::STATUS
            | subjects::WAIT
            | subjects::RESULTS
            | subjects::COLLECT
            | subjects::OUTPUT
            | subjects::EXPLAIN
            | subjects::CANCEL
            | subjects::RETRY => {
                assert_eq!(code(json!({ "job": job })).await, forbidden, "{subject}")
            }
            subjects::WITHDRAW => {
                let places = json!({ "start": 0, "end": 1 });
                assert_eq!(code(json!({ "job": job, "places": places })).await, forbidden)
            }
            subjects::PRODUCTS => {
                assert_eq!(code(json!({ "job": job, "product": "files" })).await, forbidden)
            }
            subjects::SUBMIT => {
                let result = json!({ "result": { "job": call["job"], "task": 0 } });
                for request in [
                    json!({ "command": ["true"], "after": [job] }),
                    json!({ "command": ["true"], "inputs_from": [job] }),
                    json!({ "command": ["true"], "resume": job }),
                    json!({ "command": ["true"], "parent": { "job": call["job"], "task": 0 } }),
                    json!({ "pool": "hers", "function": "f", "payloads": [result] }),
                ] {
                    assert_eq!(code(request.clone()).await, forbidden, "{request}");
                }
                assert_eq!(code(json!({ "pool": "hers", "function": "f" })).await, "not_found");
            }
            subjects::POOL_LIST => assert!(!ask(json!({})).await.to_string().contains("sleep")),
            subjects::JOBS | subjects::CALLS | subjects::SCHEDULE_LIST => {
                let reply = ask(json!({})).await;
                let lists =
                    Vec::from_iter(reply.as_object().unwrap().values().flat_map(Value::as_array));
                assert_eq!(lists, [&Vec::<Value>::new()], "{subject}: {reply}");
            }
            // These act on the asker's own things of that name, which leaves the owner's as they are.
            subjects::POOL_REMOVE | subjects::SCHEDULE_REMOVE => {
                drop(ask(json!({ "name": "hers" })).await)
            }
            subjects::POOL_SET => drop(ask(json!({ "name": "hers", "command": ["true"] })).await),
            subjects::CALLS_CANCEL => drop(ask(json!({ "function": "f" })).await),
            subjects::SCHEDULE_SET => {
                let job = json!({ "command": ["true"], "after": [job] });
                assert!(
                    code(json!({ "name": "hers", "cron": "* * * * *", "job": job }))
                        .await
                        .is_string()
                )
            }
            subjects::PIPE_PUSH | subjects::PIPE_PULL => {
                let packet = json!({ "number": 0, "data": "c2VjcmV0", "is_last": true });
                let (push, pull) = (
                    json!({ "pipe": subject, "packet": packet }),
                    json!({ "pipe": subject, "number": 0 }),
                );
                let (_, theirs, own) = tokio::join!(
                    self::ask(&owner, subjects::PIPE_PUSH, &push),
                    self::ask(&other, subjects::PIPE_PULL, &pull),
                    self::ask(&owner, subjects::PIPE_PULL, &pull),
                );
                assert_eq!((&theirs["packet"], &own["packet"]), (&Value::Null, &packet));
            }
            // These tell of the cluster, and not of anyone's work.
            subjects::NODES
            | subjects::ACTIVITY
            | subjects::SETUP
            | subjects::ALLOC_LIST
            | subjects::GROUP_LIST
            | subjects::SITE_LIST
            | subjects::MODEL_LIST => {
                let reply = ask(json!({})).await.to_string();
                assert!(!reply.contains("secret") && !reply.contains("\"error\""), "{reply}");
            }
            // These take an object's id, which is a digest of bytes that only its owner can learn.
            subjects::UPLOAD
            | subjects::OBJECT_FIND
            | subjects::OBJECT_KEEP
            | subjects::OBJECT_PEERS
            | subjects::OBJECT_RELEASE
            | subjects::PIECE_READ
            | subjects::PIECE_WRITE => {}
            _ => panic!("say here what {subject} does for another user"),
        }
    }
    assert!(cluster.text(&format!("pool list {ada}")).contains("sleep 600"));
    assert_eq!(cluster.json(&format!("schedule list {ada}"))["cron"], "0 0 1 1 *");
    let call_status = ask(&owner, subjects::STATUS, &json!({ "job": call["job"] })).await;
    assert_eq!(call_status["counts"]["cancelled"], 0);
    let pid = cluster.await_lines("pid", 1).remove(0);
    assert!(is_alive(&pid));

    cluster.text("user remove ada");
    eventually(|| !is_alive(&pid));
    assert!(connect(&cluster, "ada").await.is_err());
    let patience = std::time::Duration::from_secs(1);
    let requests = api::SUBJECTS
        .iter()
        .map(|subject| tokio::time::timeout(patience, owner.request(*subject, "{}".into())));
    for outcome in futures_util::future::join_all(requests).await {
        assert!(!matches!(outcome, Ok(Ok(_))), "{outcome:?}");
    }
    cluster.fails(&format!("jobs {ada}"), 3, "refused the user");
    assert!(ask(&other, subjects::JOBS, &json!({})).await["jobs"].is_array());
}

#[tokio::test]
async fn a_user_overhears_nobody_and_passes_for_nobody() {
    let cluster = Cluster::start("");
    let [ada, bob] = ["ada", "bob"].map(|name| add_user(&cluster, name));
    cluster.fails(&format!("alloc add command {bob} -- /bin/true"), 2, "only the operator");
    let spy = connect(&cluster, "bob").await.unwrap();
    let mut overheard = spy.subscribe("_INBOX.>").await.unwrap();
    spy.flush().await.unwrap();

    let forged = json!({ "command": ["true"] }).to_string();
    let as_others = [subjects::FROM_USER, subjects::FROM_USERS_TASK].map(|it| format!("{it}ada."));
    for prefix in as_others.iter().map(String::as_str).chain([subjects::FROM_AGENT]) {
        let subject = format!("{prefix}{}", subjects::SUBMIT);
        spy.publish_with_reply(subject, "_INBOX.spy", forged.clone().into()).await.unwrap();
    }
    assert_eq!(cluster.text(&format!("run {ada} -- echo hers")), "hers\n");
    assert_eq!(cluster.text("run -- echo theirs"), "theirs\n");
    let own = spy.request(subjects::JOBS, "{}".into()).await.unwrap();
    assert_eq!(overheard.next().await.unwrap().subject, own.subject);
    assert!(overheard.next().now_or_never().is_none());
    assert_eq!(cluster.rows("jobs").len(), 2);
}

#[tokio::test]
async fn a_user_cannot_store_other_bytes_under_a_files_name() {
    let cluster = Cluster::start("");
    let [ada, _] = ["ada", "bob"].map(|name| add_user(&cluster, name));
    let text = "true".repeat(50_000);
    cluster.write("known", &text);
    let data = Binary(text.to_uppercase().into());
    let forged = json!(WritePiece { object: ObjectId::of(text.as_bytes()), piece: 0, data });
    let reply = ask(&connect(&cluster, "bob").await.unwrap(), subjects::PIECE_WRITE, &forged).await;
    assert!(reply.to_string().contains("do not have that hash"), "{reply}");
    assert_eq!(cluster.text(&format!("run {ada} --send known -- cat known")), text);
}

#[test]
fn users_share_equally_whatever_their_jobs_and_priorities() {
    let cluster = Cluster::start("--agents 0");
    let [ada, bob] = ["ada", "bob"].map(|name| add_user(&cluster, name));
    let task = |name| format!("--array 1-200 -- sh -c 'echo {name} >>order; sleep 0.05'");
    for group in 0..4 {
        cluster.submit(&format!("{ada} --priority 9 --group g{group} {}", task("ada")));
    }
    cluster.submit(&format!("{bob} {}", task("bob")));
    let _agent = cluster.spawn("agent --cpus 2", "agent.log");
    let bobs = cluster.await_lines("order", 100)[..100].iter().filter(|it| *it == "bob").count();
    assert!((35..=65).contains(&bobs), "{bobs}");
}

/// These need root.
mod accounts {
    use super::*;

    #[test]
    fn a_root_agent_runs_each_users_tasks_as_their_own_account() {
        let cluster = Cluster::start("--agents 0");
        fs::set_permissions(cluster.path(""), Permissions::from_mode(0o755)).unwrap();
        let settings = cluster.read("home/agent.toml");
        let lines = settings.lines().filter(|line| !line.starts_with("task_user"));
        cluster.write("home/agent.toml", lines.collect::<Vec<_>>().join("\n"));
        let _agent = cluster.spawn("agent", "agent.log");
        let [daemon, bin, stranger] =
            ["daemon", "bin", "stranger"].map(|name| add_user(&cluster, name));

        assert_eq!(cluster.text(&format!("run {daemon} -- id -un")), "daemon\n");
        assert_eq!(cluster.text(&format!("run {bin} -- id -un")), "bin\n");
        assert_eq!(cluster.text("run -- id -un"), "nobody\n");
        cluster.fails(&format!("run {stranger} -- true"), 127, "make that account");
        cluster.fails("user add root", 2, "cannot be a user");

        let others = ["--name b --run-as nobody", "--name c"]
            .map(|it| cluster.spawn(&format!("agent {it}"), "other.log"));
        eventually(|| cluster.rows("nodes").len() == 3);
        cluster.submit(&format!("{daemon} --wait --nodes 2 --array 1-6 -- sleep 0.1"));
        drop(others);

        // A file this large goes through the node's folder of objects, both ways.
        cluster.write("large", "private ".repeat(300_000));
        let copy = "--send large --fetch copy -- sh -c 'cat large large >copy'";
        cluster.text(&format!("run {daemon} {copy}"));
        assert_eq!(cluster.read("copy").len(), 16 * 300_000);
        let search = "grep -rls private $(dirname $PWD)/../../dunlin*; true";
        assert_eq!(cluster.text(&format!("run {bin} --send bin.toml -- sh -c '{search}'")), "");
    }
}
