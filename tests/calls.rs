//! Calls by name, to the example handler. The Python package's tests have the rest.

use std::path::{Path, PathBuf};
use std::process::Command;

use dunlin_client::Client;
use dunlin_client::api::{Binary, WritePiece};
use dunlin_protocol::ObjectId;
use serde_json::{Value, json};

use crate::support::*;

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_dunlin")).with_file_name("examples").join(name)
}

fn with_pool() -> Cluster {
    let cluster = Cluster::start("--agents 2 --cpus 2");
    cluster.text(&format!("pool set shout -- '{}'", example("handler").display()));
    cluster
}

#[test]
fn the_rust_examples_work_together() {
    let cluster = with_pool();
    let printed = succeed(
        Command::new(example("words")).env_clear().env("DUNLIN_HOME", cluster.path("home")),
    );
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, [r#"0 "ONE""#, r#"1 "TWO""#, r#"2 "THREE""#]);
}

#[test]
fn calls_in_rust_call_others_on_one_cpu_and_pass_their_values_on() {
    let cluster = Cluster::start("--cpus 1");
    cluster.text(&format!("pool set fib -- '{}'", example("fib").display()));
    let mut fib = Command::new(example("fib"));
    assert_eq!(succeed(fib.arg("6").env_clear().env("DUNLIN_HOME", cluster.path("home"))), "8\n");
}

#[tokio::test]
async fn a_json_request_refers_to_objects_and_to_the_results_of_other_calls() {
    let cluster = with_pool();
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let patience = std::time::Duration::from_mins(1);
    let upper = async |payloads: Value| {
        let request =
            json!({ "pool": "shout", "function": "upper", "payloads": payloads, "wait": true });
        client.exchange::<Value>("dunlin.submit", request.to_string().into(), patience).await
    };
    let list_of = |part: Value| json!({ "parts": ["[", part, "]"] });

    let text = json!("a".repeat(100_000)).to_string();
    let object = ObjectId::of(text.as_bytes());
    let piece = WritePiece { object, piece: 0, data: Binary(text.clone().into()) };
    client.request(&piece).await.unwrap();
    let first = upper(json!([list_of(json!({ "object": object })), "[1]"])).await.unwrap();
    assert_eq!((&first["counts"]["succeeded"], &first["counts"]["failed"]), (&json!(1), &json!(1)));

    let result = |task| list_of(json!({ "result": { "job": first["job"], "task": task } }));
    let own = list_of(json!({ "result": { "task": 0 } }));
    let second = upper(json!([result(0), own, result(1)])).await.unwrap();
    assert_eq!(second["counts"]["succeeded"], 2, "{second}");
    let job = second["job"].as_str().unwrap();
    assert!(cluster.text(&format!("logs {job} --task 1")) == text.to_uppercase());
    assert_eq!(cluster.rows(&format!("tasks {job}"))[2]["state"], "failed");

    let refusal = upper(json!([list_of(json!({ "result": { "task": 0 } }))])).await;
    assert!(refusal.unwrap_err().to_string().contains("does not come before it"));
    let refusal = upper(json!([{ "object": ObjectId::of(b"never sent") }])).await;
    assert!(refusal.unwrap_err().to_string().contains("object"));
}

#[tokio::test]
async fn a_json_request_calls_a_function_and_gets_its_result_or_its_error() {
    let cluster = with_pool();
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let submit = async |request: Value| -> Value {
        let patience = std::time::Duration::from_mins(1);
        client.exchange("dunlin.submit", request.to_string().into(), patience).await.unwrap()
    };

    let status =
        submit(json!({ "pool": "shout", "function": "upper", "args": ["hi"], "wait": true })).await;
    assert!(status["state"] == "succeeded" && status["result"] == "HI", "{status}");
    let status = submit(json!({ "pool": "shout", "function": "lower", "wait": true })).await;
    assert_eq!(status["reason"], r#"the function failed: there is no function "lower""#);

    let each_args: Vec<_> = (0..3000).map(|number| [format!("n{number}")]).collect();
    let status = submit(
        json!({ "pool": "shout", "function": "upper", "each_args": each_args, "wait": true }),
    )
    .await;
    let expected: String = (0..3000).map(|number| format!(r#""N{number}""#)).collect();
    assert_eq!(cluster.text(&format!("logs {}", status["job"].as_str().unwrap())), expected);
    assert!(cluster.rows("jobs").is_empty());
}

#[test]
fn one_task_is_cancelled_and_its_job_carries_on_even_after_a_restart() {
    let cluster = Cluster::start("--cpus 2");
    let job = cluster.submit(&format!("--array 1-4 -- sh -c 'echo $$ >> pids; {AWAIT_GO}'"));
    let pids = cluster.await_lines("pids", 2);
    for task in [1, 4] {
        cluster.text(&format!("cancel {job} --task {task}"));
    }
    eventually(|| pids.iter().filter(|pid| is_alive(pid)).count() == 1);

    let cluster = Cluster::start_in(cluster.stop(), "--cpus 2");
    cluster.write("go", "");
    cluster.fails(&format!("wait {job}"), 1, "2 succeeded, 2 cancelled");
    assert_eq!(cluster.rows(&format!("tasks {job}"))[1]["attempts"], 2);
}
