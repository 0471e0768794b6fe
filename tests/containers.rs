//! Tasks and pools in an image, which is made of this machine's own files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use dunlin_client::Client;
use serde_json::{Value, json};

use crate::support::*;

/// Lays out a root folder with a few programs, and the example worker as `handler`.
fn make_root(home: &Home) {
    let handler = Path::new(env!("CARGO_BIN_EXE_dunlin")).with_file_name("examples/handler");
    let script = r#"set -e
        mkdir -p root/bin root/etc root/tmp root/var/tmp root/dev root/proc root/sys
        echo inside >root/etc/marker
        for program in "$0" /bin/sh /bin/cat /bin/sleep /bin/head /bin/tail; do
            cp "$program" root/bin
            cp --parents --dereference $(ldd "$program" | grep -o '/[^ ]*') root
        done"#;
    succeed(Command::new("sh").args(["-c", script]).arg(handler).current_dir(home.path("")));
}

/// The host's id for the `sleep` that works in this folder.
fn sleeper_in(folder: &Path) -> String {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| it.ino());
    let is_it = |process: &PathBuf| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name == "sleep\n")
            && inode(&process.join("cwd")) == inode(folder)
    };
    let find = || fs::read_dir("/proc").unwrap().flatten().map(|it| it.path()).find(is_it);
    eventually(|| find().is_some());
    find().unwrap().file_name().unwrap().display().to_string()
}

async fn check_runtime(cluster: &Cluster, image: &str) {
    let run = format!("run --image {image}");
    cluster.write("input", "from the host\n");
    let script = "cat /etc/marker input; echo \"$NOTE\" $DUNLIN_NODE; echo made >made";
    let printed = cluster.text(&format!("{run} --env 'NOTE=a $b' -- sh -c '{script}'"));
    assert_eq!(printed, "inside\nfrom the host\na $b node-1\n");
    assert_eq!(cluster.read("made"), "made\n");
    assert_eq!(cluster.text(&format!("{run} --send input -- cat input")), "from the host\n");
    cluster.fails(&format!("{run} -- sh -c 'exit 9'"), 9, "");

    let hog = "sh -c 'head -c 300000000 /dev/zero | tail; sleep 600'";
    let job = cluster.submit(&format!("--image {image} --memory 150M -- {hog}"));
    cluster.fails(&format!("wait {job}"), 1, "");
    assert!(cluster.text(&format!("tasks {job}")).contains("memory"));

    let busy = "i=0; while [ $i -lt 1000000 ]; do i=$((i+1)); done";
    let job = cluster.submit(&format!("--wait --image {image} -- sh -c '{busy}; times'"));
    let minutes_and_seconds = cluster.text(&format!("logs {job}"));
    let own: f64 = minutes_and_seconds.split(['m', 's']).nth(1).unwrap().parse().unwrap();
    let task = cluster.json(&format!("tasks {job}"));
    assert!(task["cpu_ms"].as_f64().unwrap() >= 900.0 * own, "{own} s: {task}");

    let script = "trap \"echo saved >saved; exit\" TERM; sleep 600 & echo >began; wait";
    let job = cluster.submit(&format!("--image {image} -- sh -c '{script}'"));
    cluster.await_lines("began", 1);
    let sleeper = sleeper_in(&cluster.path(""));
    cluster.text(&format!("cancel {job}"));
    eventually(|| !is_alive(&sleeper));
    cluster.await_lines("saved", 1);

    cluster.text(&format!("pool set shout --image {image} --min-warm 1 -- /bin/handler"));
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let call = json!({ "pool": "shout", "function": "upper", "args": ["a"], "wait": true });
    let patience = std::time::Duration::from_mins(1);
    let reply: Value =
        client.exchange("dunlin.submit", call.to_string().into(), patience).await.unwrap();
    assert_eq!(reply["counts"]["succeeded"], 1, "{reply}");
}

#[tokio::test]
async fn podman_runs_tasks_and_a_pool() {
    let home = Home::new();
    make_root(&home);
    // This Podman keeps its images in the test's folder, and needs nothing of systemd.
    let real = succeed(Command::new("sh").args(["-c", "command -v podman"]));
    let folder = home.path("").display().to_string();
    let options = format!(
        "--root {folder}images --runroot {folder}run --storage-driver vfs --runtime runc \
         --cgroup-manager cgroupfs"
    );
    home.write(
        "podman",
        format!("#!/bin/sh\nexec env HOME={folder} {} {options} \"$@\"\n", real.trim()),
    );
    fs::set_permissions(home.path("podman"), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(home.path(".config/containers")).unwrap();
    let policy = json!({ "default": [{ "type": "insecureAcceptAnything" }] });
    home.write(".config/containers/policy.json", policy.to_string());
    let import = "tar -C root -c . | ./podman import --quiet --change ENV=PATH=/bin - tiny";
    succeed(Command::new("sh").args(["-c", import]).current_dir(&folder));

    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let cluster = Cluster::start_with(home, "--cpus 2", &[("PATH", &path)]);
    check_runtime(&cluster, "localhost/tiny").await;
}

#[tokio::test]
async fn apptainer_runs_tasks_and_a_pool() {
    let cluster = Cluster::start("--agents 0");
    make_root(&cluster);
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o777)).unwrap();
    // Its users have no root, and a build without the setuid helper does not work for root.
    let user = if rustix::process::geteuid().is_root() { "--task-user nobody" } else { "" };
    let _agent = cluster.spawn(&format!("agent --name node-1 --cpus 2 {user}"), "agent.log");
    check_runtime(&cluster, "./root").await;
    cluster.fails("run --image ./missing.sif -- true", 127, "which is not there");
}
