//! `dunlin dev` itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn it_listens_on_loopback_with_credentials_that_only_its_owner_can_read() {
    let cluster = Cluster::start("");
    for name in ["", "client.toml", "agent.toml", "passwords.toml", "nats.conf", "redis.conf"] {
        assert_eq!(
            fs::metadata(cluster.path("home").join(name)).unwrap().permissions().mode() & 0o077,
            0,
            "{name}"
        );
    }

    let settings: toml::Table = cluster.read("home/agent.toml").parse().unwrap();
    let sockets = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    for url in ["nats_url", "redis_url"] {
        let port: u16 =
            settings[url].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let listening: Vec<_> = rows
            .filter(|row| row[3] == "0A" && row[1].ends_with(&format!(":{port:04X}")))
            .map(|row| row[1])
            .collect();
        assert_eq!(listening, [format!("0100007F:{port:04X}")]);
    }
    cluster.fails("jobs --password guess", 3, "refused the user `client`");
    assert_ne!(
        cluster.credentials("client").password,
        Cluster::start("").credentials("client").password
    );
}

#[test]
fn results_and_output_outlast_a_restart_and_nothing_is_left_running() {
    let cluster = Cluster::start("--agents 2");
    cluster.submit("--array 1-3 --wait -- seq {index}000");
    let (logs, tasks) = (cluster.text("logs 1"), cluster.rows("tasks 1"));
    let pids = cluster.ready["pids"].clone();

    let home = cluster.stop();
    assert!(!pids.as_object().unwrap().values().any(is_alive));
    let cluster = Cluster::start_in(home, "");
    assert_eq!((cluster.text("logs 1"), cluster.rows("tasks 1")), (logs, tasks));
    assert_eq!(cluster.submit("-- true"), "2");
}

#[test]
fn its_children_and_their_tasks_die_with_it() {
    let cluster = Cluster::start("");
    cluster.submit("-- sh -c 'echo $$ > pid; exec sleep 600'");
    let task = cluster.await_lines("pid", 1).remove(0);
    signal(cluster.dev_pid(), Signal::KILL);
    eventually(|| {
        !is_alive(&task) && !cluster.ready["pids"].as_object().unwrap().values().any(is_alive)
    });
}

#[test]
fn a_smaller_journal_budget_deletes_nothing() {
    let cluster = Cluster::start("");
    cluster.submit("--array 1-150 --wait -- seq 2000");
    let (logs, home) = (cluster.text("logs 1"), cluster.stop());
    home.write("home/controller.toml", "journal_size = \"1M\"");
    assert_eq!(Cluster::start_in(home, "").text("logs 1"), logs);
}
