//! Mistakes get an error that names the cause, and cost nothing.

use std::fs::File;

use dunlin_protocol::limits;
use serde_json::json;

use crate::support::*;

#[test]
fn with_no_cluster_the_status_is_3() {
    let home = Home::new();
    home.fails("run -- true", 3, "start one with `dunlin dev`");
    let home = Cluster::start_in(home, "").stop();
    home.fails("jobs", 3, "no cluster answers at nats://127.0.0.1");
}

#[test]
fn a_bad_request_has_status_2_and_stores_nothing() {
    let cluster = Cluster::start("");
    cluster.write("lines", "a\nb\n");
    cluster.write("blank", "\n \n");
    cluster.write("latin", b"caf\xe9\n");
    cluster.write("trace.csv", "arrival,duration\n0,1\n1,x\n");
    cluster.write("wide.csv", "arrival,duration,cpus\n0,1,999\n");
    for (arguments, cause) in [
        ("submit --cpus -1 -- true", "`cpus` is -1"),
        ("submit --memory -5G -- true", "not a size"),
        ("submit --timeout soon -- true", "not a duration"),
        ("submit --array 5-1 -- true", "runs backwards"),
        ("submit --array 1-999999999999 -- true", "at most 100000000 tasks"),
        ("submit --env NOVALUE -- true", "NAME=VALUE"),
        ("submit --each-line absent -- true", "cannot use absent"),
        ("submit --each-line blank -- true", "no lines"),
        ("submit --each-row latin -- true", "line 1 is not UTF-8"),
        ("submit --each-line lines -- echo {lines}", "did you mean `{line}`"),
        ("submit --each-line lines -- sh -c 'cat {line}'", "\"$1\""),
        ("submit --each-line lines -- echo {}", "as in `{line}`"),
        ("submit --each-line lines --env OUT={name} -- true", "no placeholder `name`"),
        ("submit --param a=1 -- echo {a} {genome}", "no column `genome`"),
        ("submit --lost-after 1s -- true", "`lost_after` must be at least"),
        ("status 99", "there is no job 99"),
        ("wait 99", "there is no job 99"),
        ("logs 99", "there is no job 99"),
        ("cancel nonsense", "no job with that name"),
        ("cancel 1,2", "not a job's id"),
        ("policy set best", "use learned, rule or heuristic"),
        ("model rollout 4", "there is no model 4"),
        ("model train", "training needs 200"),
        ("replay trace.csv", "line 3: `duration` is `x`"),
        ("replay wide.csv", "no node has that"),
        ("dev", "already running"),
        ("init --host here", "holds the cluster of `dunlin dev`"),
        ("init --host nats://here:1", "no scheme or port"),
        ("model import lines", "not a usable ONNX model"),
        ("model export 4 out.onnx", "there is no model 4"),
        ("model rollback", "replaced none"),
        ("simulate trace.csv", "line 3: `duration` is `x`"),
        ("simulate wide.csv", "no node has that"),
        ("simulate wide.csv --cpus 999 --model lines", "not a usable ONNX model"),
        ("submit --array 1-2 -- echo {indx}", "did you mean `{index}`"),
    ] {
        cluster.fails(arguments, 2, cause);
    }
    assert!(cluster.rows("jobs").is_empty());

    assert_eq!([(); 2].map(|()| cluster.submit("--key once -- true")), ["1", "1"]);
    cluster.fails(
        "submit --key once -- false",
        2,
        "belongs to job 1, which differs in its command",
    );
    cluster.fails("logs 1 --task 5", 2, "its tasks are 0 to 0");
}

#[test]
fn settings_come_from_flags_then_variables_then_the_file() {
    let cluster = Cluster::start("--agents 0");
    cluster.write(
        "mine.toml",
        cluster.read("home/agent.toml") + "name = \"filed\"\ncpus = 3\nmemory = \"1G\"\n",
    );
    let mut agent = cluster.command("agent --config mine.toml --name flagged");
    let _agent =
        Process(agent.env("DUNLIN_NAME", "varied").env("DUNLIN_CPUS", "5").spawn().unwrap());
    eventually(|| cluster.rows("nodes").len() == 1);
    let node = cluster.json("nodes");
    assert!(
        node["name"] == "flagged" && node["cpus"] == 5.0 && node["memory"] == 1 << 30,
        "{node}"
    );

    cluster.write("typo.toml", "cpu = 3");
    cluster.fails("agent --config typo.toml", 2, "`cpu` is not one of the agent's settings");
    assert!(!cluster.text("agent --help").contains(&cluster.credentials("agent").password));
}

#[test]
fn words_that_belong_to_no_option_never_become_the_command() {
    let home = Home::new();
    home.write("ref.fa", "");
    home.write("job.toml", "command = ['true']");
    for arguments in [
        "submit --send ref.fa stray --dry-run -- true",
        "submit --send ref.fa stray -- true",
        "submit --send ref.fa stray --dry-run true",
        "submit --file job.toml stray",
        "run --env A=1 stray -- true",
        "pool set name stray --min-warm 1 -- true",
    ] {
        home.fails(arguments, 2, "`stray` belongs to no option");
    }
    for (arguments, command) in [
        ("--dry-run -- git log --wait -- file", &["git", "log", "--wait", "--", "file"][..]),
        ("--dry-run ls --all", &["ls", "--all"]),
    ] {
        assert_eq!(home.json(&format!("submit {arguments}"))["command"], json!(command));
    }
}

#[test]
fn files_past_a_limit_are_refused_with_it() {
    let home = Home::new();
    home.write("lines", "y\n".repeat(limits::LISTED_TASKS + 1));
    home.write("wide.csv", "n".repeat(30_000) + &"\n1".repeat(5000));
    File::create(home.path("huge.csv")).unwrap().set_len(2 << 30).unwrap();
    home.write("list.toml", format!("each_line = [{}]", "'a',".repeat(5 << 20)));
    for (arguments, cause) in [
        ("submit --each-line lines -- true", "at most 20000000 lines"),
        ("submit --each-row wide.csv -- true", "exceed 128 MiB"),
        ("submit --each-json /dev/zero -- true", "over the limit of 128 MiB"),
        ("submit --file /dev/zero", "over the limit of 128 MiB"),
        ("submit --file list.toml", "in a file of its own"),
        ("simulate huge.csv", "over the limit of 1 GiB"),
    ] {
        home.fails(arguments, 2, cause);
    }
}
