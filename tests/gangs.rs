//! Tasks that run on several nodes at once.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn the_first_node_starts_commands_on_the_others() {
    let cluster = Cluster::start("--agents 3 --cpus 2");
    let script = "for node in $(uniq $DUNLIN_NODE_FILE); do echo to | $DUNLIN_RSH $node \"cat; \
        printenv DUNLIN_NODE\"; done; wc -l <$DUNLIN_NODE_FILE; $DUNLIN_RSH $node exit 7";
    let output = cluster.output(&format!("run --nodes 3 --cpus 2 -- sh -c '{script}'"));
    let printed = String::from_utf8(output.stdout).unwrap();
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["6", "node-1", "node-2", "node-3", "to", "to", "to"]);
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn a_gang_gets_all_of_its_nodes_or_none_and_leaves_room_for_what_ends_in_time() {
    let cluster = Cluster::start("--agents 2 --cpus 1");
    let too_wide = cluster.submit("--nodes 3 -- true");
    eventually(|| cluster.text(&format!("explain {too_wide}")).contains("needs 3 nodes at once"));

    cluster.submit(&format!("--estimate 1h -- sh -c 'echo >long; {AWAIT_GO}'"));
    cluster.await_lines("long", 1);
    let gang = cluster.submit("--nodes 2 -- sh -c 'echo gang >>order'");
    eventually(|| cluster.text(&format!("explain {gang}")).contains("2 nodes to have room"));
    let later = cluster.submit("--estimate 5h -- sh -c 'echo later >>order'");
    cluster.text("run --estimate 1s -- sh -c 'echo short >>order'");
    cluster.write("go", "");
    cluster.text(&format!("wait {gang} {later}"));
    assert_eq!(cluster.read("order"), "short\ngang\nlater\n");
}

#[test]
fn what_a_gang_cannot_do_is_refused() {
    let cluster = Cluster::start("--agents 0");
    cluster.fails("submit --nodes 0 -- true", 2, "nodes");
    cluster.fails("submit --nodes 1001 -- true", 2, "1000");
    cluster.fails("submit --nodes 2 --image alpine -- true", 2, "image");
}

/// These need MPICH.
mod mpi {
    use super::*;

    fn cluster_with_program(agents: u32) -> Cluster {
        let cluster = Cluster::start(&format!("--agents {agents} --cpus 1"));
        let source = repository().join("tests/mpi/sum.c");
        succeed(Command::new("mpicc").arg(source).arg("-o").arg(cluster.path("sum")));
        cluster
    }

    /// The process id and the node of each rank, by rank, once three more have started.
    fn ranks(cluster: &Cluster, earlier: usize) -> Vec<(u32, String)> {
        let mut lines = cluster.await_lines("ranks", earlier + 3).split_off(earlier);
        lines.sort_unstable();
        let parse = |line: &String| {
            let words: Vec<_> = line.split(' ').collect();
            (words[1].parse().unwrap(), words[2].to_owned())
        };
        lines.iter().map(parse).collect()
    }

    #[test]
    fn an_all_reduce_runs_on_three_nodes_amid_a_stream_of_short_tasks() {
        let cluster = cluster_with_program(3);
        let stream = cluster.submit("--array 1-1000000 -- sh -c 'echo >>stream; sleep 0.05'");
        cluster.await_lines("stream", 10);
        assert_eq!(cluster.text("run --nodes 3 -- mpirun ./sum"), "3 ranks add up to 3\n");
        let nodes = BTreeSet::from_iter(ranks(&cluster, 0).into_iter().map(|(_, node)| node));
        assert_eq!(nodes.len(), 3);

        cluster.await_lines("stream", cluster.read("stream").len() + 10);
        assert_eq!(cluster.json(&format!("status {stream}"))["state"], "running");
    }

    #[test]
    fn each_rank_has_the_gpus_of_its_own_node() {
        let gpus = [("CUDA_VISIBLE_DEVICES", "4,5")];
        let cluster = Cluster::start_with(Home::new(), "--agents 2", &gpus);
        let printed =
            cluster.text("run --nodes 2 --gpus 1 -- mpirun printenv CUDA_VISIBLE_DEVICES");
        assert_eq!(BTreeSet::from_iter(printed.lines()), ["4", "5"].into());
    }

    #[test]
    fn a_cancel_leaves_no_rank_behind() {
        let cluster = cluster_with_program(3);
        let job = cluster.submit("--nodes 3 -- mpirun ./sum never");
        let ranks = ranks(&cluster, 0);
        cluster.text(&format!("cancel {job}"));
        eventually(|| !ranks.iter().any(|(pid, _)| is_alive(pid)));
        cluster.text("run --nodes 3 -- true");
    }

    #[test]
    fn the_death_of_any_node_ends_every_rank_and_costs_no_retry() {
        let cluster = cluster_with_program(4);
        let job = cluster.submit("--nodes 3 -- mpirun ./sum go");
        for (attempt, victim) in [2, 0].into_iter().enumerate() {
            let ranks = ranks(&cluster, 3 * attempt);
            let is_victim = |node: &serde_json::Value| {
                node["name"] == *ranks[victim].1 && is_alive(&node["pid"])
            };
            let agent = cluster.rows("nodes").into_iter().find(is_victim).unwrap();
            signal(agent["pid"].as_u64().unwrap() as u32, Signal::KILL);
            eventually(|| !ranks.iter().any(|(pid, _)| is_alive(pid)));
        }
        cluster.write("go", "");
        cluster.text(&format!("wait {job}"));
        assert_eq!(cluster.text(&format!("logs {job}")), "3 ranks add up to 3\n");
    }
}
