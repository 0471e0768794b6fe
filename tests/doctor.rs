//! `dunlin doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// The checks that fail, each with its fix.
fn failures(home: &Home) -> Vec<String> {
    let output = home.output("doctor --json");
    let findings = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map(Result::unwrap);
    let failures: Vec<_> = findings
        .filter(|finding| finding["verdict"] == "fail")
        .map(|finding| format!("{}: {}", finding["check"], finding["fix"]))
        .collect();
    assert_eq!(output.status.success(), failures.is_empty());
    failures
}

#[test]
fn it_passes_a_sound_cluster_and_names_each_fault_with_its_fix() {
    assert!(failures(&Home::new())[0].contains("start the cluster"));
    let cluster = Cluster::start("");
    assert_eq!(failures(&cluster), [""; 0]);
    let report = cluster.text("doctor");
    for finding in ["syncs each write", "it is in JetStream", "direct: node-1 at 127.0.0.1:"] {
        assert!(report.contains(finding), "{report}");
    }

    fs::set_permissions(cluster.path("home/agent.toml"), fs::Permissions::from_mode(0o644))
        .unwrap();
    cluster.write(
        "home/trainer.toml",
        cluster.read("home/trainer.toml").replace("password = \"", "password = \"wrong"),
    );
    cluster.write("home/nats.conf", cluster.read("home/nats.conf").replace("\"always\"", "\"2m\""));
    signal(cluster.pid("nats"), Signal::KILL);
    eventually(|| cluster.output("nodes").status.success());
    let [open, password, syncing] = failures(&cluster).try_into().unwrap();
    assert!(
        open.contains("chmod 600")
            && password.contains("trainer.toml")
            && syncing.contains("sync_interval: always")
    );
    let [_still_open, stopped] = failures(&cluster.stop()).try_into().unwrap();
    assert!(stopped.contains("start the cluster"));
}
