//! `dunlin dev` itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use dunlin_protocol::units::Size;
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
    let node = cluster.json("nodes");
    let addresses = ["nats_url", "redis_url"].map(|url| settings[url].as_str());
    for address in addresses.into_iter().chain([node["object_address"].as_str()]) {
        let port: u16 = address.unwrap().rsplit(':').next().unwrap().parse().unwrap();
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

#[test]
fn init_sizes_the_durable_store_once_and_lets_any_node_listen() {
    let home = Home::new();
    let setting = |role: &str, key: &str| {
        home.text("init --host head.example --listen 10.0.0.1");
        let settings: toml::Table = home.read(&format!("home/{role}.toml")).parse().unwrap();
        settings[key].as_str().unwrap().to_owned()
    };
    assert!(setting("controller", "results_size").parse::<Size>().unwrap().0 >= 8 << 30);
    home.write("home/controller.toml", "results_size = '1G'");
    assert_eq!(setting("controller", "results_size"), "1G");
    assert_eq!(setting("agent", "object_listen"), "0.0.0.0:0");
}

#[test]
fn a_server_that_is_too_old_is_passed_over_and_named() {
    let home = Home::new();
    for (program, banner) in [
        ("old/nats-server", "nats-server: v2.10.22"),
        ("old/redis-server", "Redis server v=6.0.16 sha=00000000:0 bits=64"),
        ("new/nats-server", "nats-server: v2.11.0-RC.1"),
        ("new/redis-server", "Redis server v=6.2.0 sha=00000000:0 bits=64"),
    ] {
        fs::create_dir_all(home.path(program).parent().unwrap()).unwrap();
        home.write(program, format!("#!/bin/sh\necho '{banner}'\n"));
        fs::set_permissions(home.path(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let said = |arguments: &str, folders: &[&str]| {
        let path = std::env::join_paths(folders.iter().map(|name| home.path(name))).unwrap();
        let mut command = home.command(arguments);
        let output = command.env("PATH", path).env("DUNLIN_TOOLS", "none").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let dev = said("dev --home own", &["old"]);
    assert!(dev.contains("6.2.0 or later was not found") && dev.contains("is 6.0.16"), "{dev}");
    let one = said("init --host 127.0.0.1", &["old", "new"]);
    assert!(one.contains("old/nats-server") && one.contains("new/redis-server"), "{one}");
    let three = "init --host a.example,b.example,c.example";
    assert!(said(three, &["old", "new"]).contains("new/nats-server"));
    assert!(said(three, &["old"]).contains("2.10.23 or later was not found"));
}
