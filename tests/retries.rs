//! A job and its retries are one family, through every command.

use crate::support::*;

#[test]
fn every_command_follows_a_jobs_retries_and_finished_work_is_not_done_again() {
    let cluster = Cluster::start("");
    let script = "sh -c 'echo {index} >>runs; test -e ok-{index} && echo did {index}'";
    cluster.write("ok-1", "");
    cluster.fails(&format!("submit --array 1-3 --wait -- {script}"), 1, "failed");
    let merge = cluster.submit("--after 1 -- touch merged");
    cluster.fails(&format!("wait {merge}"), 1, "cancelled");
    cluster.fails(&format!("retry {merge}"), 2, "retry that first");

    cluster.write("ok-2", "");
    cluster.fails("retry 1 --wait", 1, "failed");
    cluster.write("ok-3", "");
    cluster.text("retry 1 --wait");
    cluster.fails("retry 1", 2, "no task that did not succeed");
    let mut runs = cluster.await_lines("runs", 6);
    runs.sort();
    assert_eq!(runs, ["1", "2", "2", "3", "3", "3"]);

    let status = cluster.json("status 1");
    assert!(status["state"] == "succeeded" && status["counts"]["succeeded"] == 3, "{status}");
    assert_eq!(cluster.text("logs 1"), "did 1\ndid 2\ndid 3\n");
    assert_eq!(cluster.text("logs 3"), "did 2\ndid 3\n");
    assert!(cluster.rows("results 1").iter().all(|row| row["state"] == "succeeded"));
    cluster.text(&format!("retry {merge} --wait"));
    assert!(cluster.path("merged").exists());
    assert_eq!(cluster.text("run --after 1 -- echo later"), "later\n");
}

#[test]
fn a_job_is_found_by_its_key_and_listed_with_its_retry() {
    let cluster = Cluster::start("");
    cluster.fails(
        "submit --key nightly --array 1-2 --wait -- test {index} = 1 -o -e ok",
        1,
        "failed",
    );
    cluster.write("ok", "");
    cluster.text("retry last --wait");
    assert_eq!(cluster.json("jobs --key nightly")["retried_by"][0], "2");
    assert_eq!(cluster.text("results 1 2"), cluster.text("results 1"));
    assert!(cluster.rows("jobs --key other").is_empty());
}

#[test]
fn a_retry_of_some_tasks_with_new_variables_and_files_keeps_the_earlier_errors() {
    let cluster = Cluster::start("");
    cluster.write("work", "echo broken $1 >&2; exit 1");
    cluster.fails(
        "submit --array 1-3 --send work --retries 1 --retry-delay 0 --wait -- sh work {index}",
        1,
        "3 failed",
    );
    cluster.write("work", "echo $WORD $1");
    cluster.text("retry 1 --task 2 --env WORD=some --send work --wait");
    cluster.fails("wait 1", 1, "1 succeeded, 2 failed");
    assert_eq!(cluster.rows("tasks 1 --state failed").len(), 2);
    cluster.fails("retry 1 --task 2", 2, "succeeded already");

    cluster.text("retry last --env WORD=rest --send work --wait");
    cluster.text("wait 1");
    assert_eq!(cluster.text("logs 1"), "rest 1\nsome 2\nrest 3\n");
    let earlier = &cluster.json("explain 1 --task 3")["earlier"];
    assert_eq!([&earlier[0]["attempt"], &earlier[1]["attempt"]], [1, 2]);
    assert_eq!([&earlier[0]["stderr_tail"], &earlier[1]["stderr_tail"]], ["broken 3\n"; 2]);
}

#[test]
fn only_the_named_exit_statuses_are_retried() {
    let cluster = Cluster::start("");
    let submit = "submit --array 74-75 --retries 2 --retry-delay 0 --retry-on 75 --wait -- sh -c 'exit {index}'";
    cluster.fails(submit, 1, "2 failed");
    let tasks = cluster.rows("tasks 1");
    assert_eq!([&tasks[0]["attempts"], &tasks[1]["attempts"]], [1, 3]);
}
