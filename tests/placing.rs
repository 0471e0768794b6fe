//! GPUs, counted resources, labels and groups, on real agents.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn gpus_are_detected_and_no_two_running_tasks_are_given_the_same() {
    let cluster = Cluster::start("--agents 0");
    cluster.write("nvidia-smi", "#!/bin/sh\nprintf '0\\n1\\n2\\n'");
    fs::set_permissions(cluster.path("nvidia-smi"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", cluster.path("").display(), std::env::var("PATH").unwrap());
    let mut agent = cluster.command("agent --cpus 8");
    let _agent =
        Process(agent.env("PATH", path).env_remove("CUDA_VISIBLE_DEVICES").spawn().unwrap());

    let script = format!("sh -c 'echo $CUDA_VISIBLE_DEVICES >> given; {AWAIT_GO}'");
    cluster.submit(&format!("--gpus 2 -- {script}"));
    cluster.await_lines("given", 1);
    let queued = cluster.submit(&format!("--gpus 1 --priority 5 --array 1-20 -- {script}"));
    assert_eq!(cluster.await_lines("given", 2), ["0,1", "2"]);
    assert_eq!(cluster.text("run -- sh -c 'echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"'"), "[]\n");
    cluster.write("go", "");
    cluster.text(&format!("wait {queued}"));
    assert_eq!(cluster.json("nodes")["gpus"], 3);
}

#[test]
fn dev_gives_each_gpu_to_one_of_its_agents() {
    let cluster =
        Cluster::start_with(Home::new(), "--agents 4", &[("CUDA_VISIBLE_DEVICES", "4,7")]);
    let gpus: Vec<_> = cluster.rows("nodes").iter().map(|node| node["gpus"].clone()).collect();
    assert_eq!(gpus, [1, 1, 0, 0]);
    assert_eq!(
        cluster.text("run --gpus 1 --require node=node-2 -- printenv CUDA_VISIBLE_DEVICES"),
        "7\n"
    );
}

#[test]
fn labels_and_counted_resources_decide_where_and_how_many() {
    let cluster = Cluster::start("--agents 3 --cpus 4");
    let waiting = cluster.json("submit --require zone=west --resource licences=1 --array 1-20 -- sh -c 'mkdir turn && sleep 0.01 && rmdir turn'");
    assert!(waiting["reason"].as_str().unwrap().contains("licences = 1, the label zone=west"));
    cluster.write(
        "west.toml",
        cluster.read("home/agent.toml")
            + "name = 'far'\ncpus = 4\nlabel = { zone = 'west' }\nresource = ['licences=1']",
    );
    let _agent = cluster.spawn("agent --config west.toml", "west.log");

    let nodes = |job: &str| {
        cluster
            .rows(&format!("tasks {job}"))
            .iter()
            .map(|task| task["node"].to_string())
            .collect::<BTreeSet<_>>()
    };
    cluster.text("wait 1");
    let pinned = cluster.submit("--require node=node-2 --array 1-50 --wait -- true");
    assert_eq!(
        [nodes("1"), nodes(&pinned)],
        [r#""far""#, r#""node-2""#].map(|name| [name.to_owned()].into())
    );
    assert!(cluster.text("nodes").contains("licences=1 zone=west"));
    let homes: BTreeSet<_> =
        (0..6).map(|_| cluster.text("run --affinity one -- printenv DUNLIN_NODE")).collect();
    assert_eq!(homes.len(), 1);
}

#[test]
fn a_groups_cap_and_a_jobs_dependencies_outlast_a_restart() {
    let cluster = Cluster::start("--agents 0");
    cluster.text("group set batch --max-cpus 1");
    cluster.text("group set batch --weight 3");
    cluster.submit("--group batch --array 1-20 -- sh -c 'mkdir turn && sleep 0.01 && rmdir turn && echo >> ran'");
    cluster.submit("--after last -- grep -c ^ ran");
    assert!(cluster.text("explain last").contains("it follows job 1"));

    let cluster = Cluster::start_in(cluster.stop(), "--cpus 4");
    assert_eq!(cluster.json("wait 2")["stdout"], "20\n");
    assert_eq!(
        cluster.json("group list"),
        json!({ "name": "batch", "weight": 3.0, "max_cpus": 1.0, "rate": null, "cpus": 0.0 })
    );
    assert!(cluster.text("explain 2").contains("node-1 chose to wait"));
    cluster.fails("submit --after 99 -- true", 2, "there is no job 99");
}

#[test]
fn a_job_is_spread_or_packed_as_it_asks() {
    let cluster = Cluster::start("--agents 4 --cpus 16");
    let most_on_a_node = |option: &str| {
        let script = format!("echo $DUNLIN_NODE >> {option}; {AWAIT_GO}");
        cluster.submit(&format!("--{option} --array 1-12 -- sh -c '{script}'"));
        let nodes = cluster.await_lines(option, 12);
        nodes.iter().map(|node| nodes.iter().filter(|other| *other == node).count()).max()
    };
    assert_eq!([most_on_a_node("spread"), most_on_a_node("pack")], [Some(3), Some(12)]);
    cluster.fails("submit --spread --pack -- true", 2, "only one of");
}
