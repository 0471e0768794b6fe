//! Real processes, killed and paused.

use rustix::process::Signal;

use crate::support::*;

/// Notes its index in `ran`, and ends once the file `go` exists.
fn gated(tasks: u32) -> String {
    format!("--array 1-{tasks} -- sh -c 'echo {{index}} >> ran; {AWAIT_GO}; seq 1000'")
}

fn assert_each_ran_once(cluster: &Cluster, tasks: u32) {
    let mut ran: Vec<u32> = cluster.read("ran").lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, (1..=tasks).collect::<Vec<_>>());
    assert_eq!(cluster.text("logs 1").lines().count(), 1000 * tasks as usize);
}

#[test]
fn running_tasks_and_a_waiting_client_outlast_the_controller_and_nats() {
    for victim in ["controller", "nats"] {
        let cluster = Cluster::start("--agents 2 --cpus 2");
        let mut client = cluster.spawn(&format!("submit --wait {}", gated(40)), "client.log");
        cluster.await_lines("ran", 4);
        signal(cluster.pid(victim), Signal::KILL);
        cluster.write("go", "");
        assert!(client.0.wait().unwrap().success(), "{}", cluster.read("client.log"));
        assert_each_ran_once(&cluster, 40);
    }
}

#[test]
fn scheduling_goes_on_without_redis_and_the_learning_services() {
    let cluster = Cluster::start("--agents 3 --cpus 1");
    let frozen = ["redis", "log-collector", "labeller", "trainer"].map(|name| cluster.pid(name));
    frozen.iter().for_each(|pid| signal(*pid, Signal::STOP));
    cluster.write("go", "");
    cluster.submit(&format!("--wait {}", gated(100)));
    frozen.iter().for_each(|pid| signal(*pid, Signal::CONT));
    assert_each_ran_once(&cluster, 100);
}

#[test]
fn a_standby_takes_over_from_a_paused_controller_which_then_stands_by() {
    let cluster = Cluster::start("--agents 2 --cpus 2");
    let _standby = cluster.spawn("controller", "standby.log");
    eventually(|| cluster.read("standby.log").contains("standing by"));
    cluster.submit(&gated(20));
    cluster.await_lines("ran", 4);

    signal(cluster.pid("controller"), Signal::STOP);
    eventually(|| cluster.read("standby.log").contains("in charge"));
    signal(cluster.pid("controller"), Signal::CONT);
    eventually(|| cluster.read("dev.log").contains("standing by"));
    cluster.write("go", "");
    cluster.text("wait 1");
    assert_each_ran_once(&cluster, 20);
}

#[test]
fn tasks_die_with_their_agent_and_run_again() {
    for how in [Signal::KILL, Signal::TERM] {
        let cluster = Cluster::start("");
        cluster.submit(
            "-- sh -c '[ $DUNLIN_ATTEMPT = 2 ] || { setsid sleep 600 & echo $! $$ > pids; wait; }'",
        );
        let pids = cluster.await_lines("pids", 1).remove(0);
        signal(cluster.pid("node-1"), how);
        assert_eq!(cluster.json("wait 1")["state"], "succeeded");
        assert!(!pids.split(' ').any(is_alive));
        assert_eq!(cluster.json("tasks 1")["attempts"], 2);
    }
}

#[test]
fn a_node_that_comes_back_stops_the_attempt_that_was_replaced() {
    let cluster = Cluster::start("--agents 2");
    cluster.submit("-- sh -c 'echo $DUNLIN_ATTEMPT; [ $DUNLIN_ATTEMPT = 2 ] || { echo $DUNLIN_NODE $$ > first; sleep 600; }'");
    let first = cluster.await_lines("first", 1).remove(0);
    let (node, pid) = first.split_once(' ').unwrap();

    signal(cluster.pid(node), Signal::STOP);
    assert_ne!(cluster.json("wait 1")["node"], node);
    signal(cluster.pid(node), Signal::CONT);
    eventually(|| !is_alive(pid));
    assert_eq!(cluster.text("logs 1"), "2\n");
}

#[test]
fn an_at_most_once_task_whose_agent_dies_is_reported_lost_and_the_rest_run() {
    let cluster = Cluster::start("--cpus 1");
    cluster.submit(&format!("--at-most-once {}", gated(5)));
    cluster.await_lines("ran", 1);
    signal(cluster.pid("node-1"), Signal::KILL);
    eventually(|| cluster.rows("nodes").iter().any(|node| node["pid"] != cluster.pid("node-1")));
    cluster.write("go", "");
    cluster.fails("wait 1", 1, "4 succeeded, 1 lost");
    assert_eq!(
        (cluster.read("ran").lines().count(), &cluster.json("tasks 1 --state lost")["index"]),
        (5, &1.into())
    );
}

#[test]
fn work_resumes_unaided_after_nats_is_bounced_three_times_and_frozen() {
    let cluster = Cluster::start("--agents 2 --cpus 2");
    cluster.submit(&gated(20));
    cluster.await_lines("ran", 4);
    for _ in 0..3 {
        signal(cluster.current_pid("nats-server"), Signal::KILL);
        eventually(|| cluster.output("status 1").status.success());
    }
    let nats = cluster.current_pid("nats-server");
    let disconnections = || cluster.read("dev.log").matches("NATS: disconnected").count();
    let before = disconnections();
    signal(nats, Signal::STOP);
    eventually(|| disconnections() > before);
    signal(nats, Signal::CONT);
    cluster.write("go", "");
    eventually(|| cluster.output("wait 1").status.success());
    assert_each_ran_once(&cluster, 20);
}
