//! Submitting work from the command line, and following it to its end.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_sweep_over_files_gives_what_a_local_run_gives_and_runs_each_task_once() {
    let cluster = Cluster::start("--agents 4 --cpus 4");
    let names: Vec<_> = (0..300).map(|number| format!("file {number}; $(echo é)")).collect();
    names.iter().for_each(|name| cluster.write(name, name.repeat(100)));
    cluster.write("files.txt", names.join("\r\n"));

    let job = cluster.submit(
        r#"--each-line files.txt --wait -- sh -c 'echo {index} >> ran; sha256sum "$1"' sh {line}"#,
    );

    assert_eq!(
        cluster.text(&format!("logs {job}")),
        succeed(Command::new("sha256sum").args(&names).current_dir(cluster.path("")))
    );
    let mut ran: Vec<u32> = cluster.read("ran").lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, (0..300).collect::<Vec<_>>());
    let tasks = cluster.rows(&format!("tasks {job}"));
    assert!(
        tasks
            .iter()
            .zip(&names)
            .all(|(task, name)| task["input"] == *name && task["attempts"] == 1)
    );
    assert_eq!(tasks.iter().map(|task| task["node"].to_string()).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn a_task_sees_its_own_variables_and_no_secret_of_the_agents_or_the_submitters() {
    let cluster = Cluster::start("");
    let job = succeed(
        cluster
            .command("submit --array 7-7 --env GREETING=a=b --wait -- env")
            .env_clear()
            .env("DUNLIN_HOME", cluster.path("home"))
            .env("SECRET", "1"),
    );
    let text = cluster.text(&format!("logs {job}"));
    // The tests of a task's surroundings check these.
    let is_standard = |line: &str| {
        let name = line.split('=').next().unwrap();
        ["HOME", "USER", "LOGNAME", "TMPDIR", "PATH", "PWD", "LD_LIBRARY_PATH"].contains(&name)
            || ["GOMAXPROCS", "CUDA_DEVICE_ORDER"].contains(&name)
            || name.ends_with("_THREADS")
            || name.ends_with("_VISIBLE_DEVICES")
    };
    let mut variables: Vec<_> = text.lines().filter(|line| !is_standard(line)).collect();
    variables.sort_unstable();
    let own = [
        "DUNLIN_ATTEMPT=1",
        "DUNLIN_CPUS=1",
        "DUNLIN_INDEX=7",
        "DUNLIN_INPUT=",
        "DUNLIN_JOB=1",
        "DUNLIN_NODE=node-1",
        "GREETING=a=b",
    ];
    assert_eq!(variables, own);

    fs::create_dir(cluster.path("below")).unwrap();
    assert_eq!(
        cluster.text("run --cwd below -- pwd").trim(),
        cluster.path("below").to_str().unwrap()
    );
}

#[test]
fn each_way_of_failing_is_told_apart() {
    let cluster = Cluster::start("--agents 2");
    cluster.fails("run -- sh -c 'echo oops >&2; exit 7'", 7, "oops");
    cluster.fails("run -- sh -c 'kill -9 $$'", 137, "killed by signal 9");
    cluster.fails("run --timeout 50ms -- sleep 600", 124, "timed out");
    cluster.fails("run -- no-such-program", 127, "the program `no-such-program` was not found");
    cluster.fails(
        "run --cwd /no/such/folder -- true",
        127,
        "cannot enter the folder `/no/such/folder`",
    );
    cluster.fails("run -- ./dev.log", 127, "Permission denied");
}

#[test]
fn failures_are_retried_and_then_listed() {
    let cluster = Cluster::start("--agents 2");
    cluster.fails(
        "submit --array 1-4 --retries 2 --retry-delay 10ms --wait -- sh -c 'test $DUNLIN_ATTEMPT -ge {index}'",
        1,
        "3 succeeded, 1 failed",
    );

    let attempts: Vec<_> =
        cluster.rows("tasks 1").iter().map(|task| task["attempts"].clone()).collect();
    assert_eq!(attempts, [1, 2, 3, 3]);
    let failed = cluster.json("tasks 1 --state failed");
    assert_eq!([&failed["index"], &failed["exit_code"]], [4, 1]);
    let counts = json!({ "pending": 0, "running": 0, "succeeded": 3, "failed": 1, "cancelled": 0, "lost": 0 });
    assert_eq!(
        [&cluster.json("status 1")["counts"], &cluster.json("jobs")["counts"]],
        [&counts; 2]
    );
}

#[test]
fn a_node_runs_no_more_than_its_cpus_and_memory_allow() {
    let cluster = Cluster::start("--cpus 4 --memory 1G");
    // `mkdir` fails if another task is between its own `mkdir` and `rmdir`.
    for needs in ["--cpus 2.5", "--memory 600M"] {
        let job = cluster.submit(&format!(
            "--array 1-20 {needs} --wait -- sh -c 'mkdir turn && sleep 0.01 && rmdir turn'"
        ));
        assert_eq!(cluster.json(&format!("status {job}"))["counts"]["succeeded"], 20);
    }
}

#[test]
fn a_task_that_fits_no_node_says_so_and_runs_when_one_joins() {
    let cluster = Cluster::start("--cpus 2");
    let job = cluster.json("submit --cpus 8 -- true");
    assert!(job["reason"].as_str().unwrap().contains("no node has 8 CPUs"));
    cluster.fails("wait 1 --timeout 10ms", 1, "the job carries on");

    let _agent = cluster.spawn("agent --name big --cpus 8", "big.log");
    assert_eq!(cluster.json("wait 1")["node"], "big");
}

#[test]
fn a_node_that_lacks_the_program_passes_the_task_on() {
    let cluster = Cluster::start("--agents 2 --cpus 1");
    fs::create_dir(cluster.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", cluster.path("bin/rare")).unwrap();
    let _agent = Process(
        cluster
            .command("agent --name equipped --cpus 1")
            .env("PATH", cluster.path("bin"))
            .spawn()
            .unwrap(),
    );
    eventually(|| cluster.rows("nodes").len() == 3);

    cluster.submit("--array 1-12 --wait -- rare -c :");
    assert!(
        cluster
            .rows("tasks 1")
            .iter()
            .all(|task| task["node"] == "equipped" && task["attempts"] == 1)
    );
}

#[test]
fn cancel_ends_the_whole_process_tree_and_keeps_the_output() {
    let cluster = Cluster::start("--cpus 1");
    let script = r#"trap "" TERM; echo begun; sleep 600 & echo $! >> pids; setsid sleep 600 & echo $! >> pids; echo $$ >> pids; wait"#;
    let job = cluster.submit(&format!("--array 1-1000 -- sh -c '{script}'"));
    let pids = cluster.await_lines("pids", 3);

    assert_eq!(cluster.json(&format!("cancel {job}"))["counts"]["cancelled"], 1000);
    cluster.fails(&format!("wait {job}"), 1, "was cancelled");
    // The node has one CPU, so this runs only once the room is free again.
    cluster.text("run -- true");
    eventually(|| !pids.iter().any(is_alive));
    assert_eq!(
        (cluster.read("pids").lines().count(), cluster.text(&format!("logs {job}"))),
        (3, "begun\n".into())
    );
}

#[test]
fn interrupting_run_cancels_its_task() {
    let cluster = Cluster::start("");
    let mut run = cluster.spawn("run -- sh -c 'echo $$ > pid; exec sleep 600'", "run.log");
    let pid = cluster.await_lines("pid", 1).remove(0);
    signal(run.0.id(), Signal::INT);
    assert_eq!(run.0.wait().unwrap().code(), Some(130));
    assert_eq!(cluster.json("status 1")["state"], "cancelled");
    eventually(|| !is_alive(&pid));
}

#[test]
fn a_job_larger_than_a_nats_message_survives_a_restart() {
    let cluster = Cluster::start("--agents 0");
    let lines: Vec<_> = (0..100).map(|number| format!("{number:030000}")).collect();
    cluster.write("long.txt", lines.join("\n"));
    let job = cluster.submit("--each-line long.txt -- echo {line}");

    let cluster = Cluster::start_in(cluster.stop(), "--agents 2");
    cluster.text(&format!("wait {job}"));
    assert!(cluster.text(&format!("logs {job}")).lines().eq(&lines));
}

#[test]
fn every_policy_runs_a_workload_and_the_clusters_own_can_be_switched() {
    let cluster = Cluster::start("--agents 3 --cpus 2");
    let rows: String = (0..60)
        .map(|task| format!("{},0.02,{}\n", f64::from(task) / 200.0, 1 + task % 2))
        .collect();
    cluster.write("trace.csv", format!("arrival,duration,cpus\n{rows}"));
    for policy in ["heuristic", "rule", "learned"] {
        let summary = cluster.json(&format!("replay trace.csv --load 2 --policy {policy}"));
        assert_eq!([&summary["tasks"], &summary["finished"]], [60, 60]);
        assert!(
            summary["messages_per_task"].as_f64() >= Some(1.0)
                && summary["wait_ms"]["p99"].as_f64() > Some(0.0)
        );
    }

    cluster.write("diamond.json", include_str!("workflows/diamond.json"));
    let summary = cluster.json("replay diamond.json");
    assert!(summary["finished"] == 4 && summary["workflow"]["makespan_s"].as_f64() >= Some(0.45));

    assert_eq!(cluster.text("policy show"), "learned\n");
    cluster.text("policy set heuristic");
    assert_eq!(cluster.json("policy show")["policy"], "heuristic");
    assert!(cluster.json("replay trace.csv --load 4")["counters"]["forwards"].as_u64() > Some(0));
}
