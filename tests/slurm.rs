//! Allocations from a real Slurm.

use std::env;
use std::process::Command;

use crate::support::*;

const INSIDE: &str = "TEST_HAS_SLURM";

/// Runs this test again beside a Slurm of its own, unless that is what is happening. Returns whether it did.
fn has_run_beside_slurm() -> bool {
    let is_outside = env::var_os(INSIDE).is_none();
    if is_outside {
        let mut again = Command::new(repository().join("tests/with-slurm"));
        again.arg(env::current_exe().unwrap()).args(["--exact", "--nocapture"]).env(INSIDE, "");
        let report = succeed(again.arg(std::thread::current().name().unwrap()));
        assert!(report.contains("1 passed"), "{report}");
    }
    is_outside
}

fn queued_jobs() -> Vec<String> {
    let ids = succeed(Command::new("squeue").args(["--noheader", "--format=%i"]));
    ids.lines().map(str::to_owned).collect()
}

#[test]
fn a_sweep_gets_nodes_outlives_an_allocation_and_gives_the_nodes_back() {
    if has_run_beside_slurm() {
        return;
    }
    let cluster = Cluster::start("--agents 0");
    cluster.fails("alloc add slurm --time-limit 1h -- -p none", 2, "Invalid partition name");
    cluster.fails("alloc add slurm --time-limit 2h", 2, "allows jobs of at most 1:00:00");
    let options = "--time-limit 5m --idle-timeout 2s --target-wait 1s --max-nodes 2";
    cluster.text(&format!("alloc add slurm {options} -- --cpus-per-task=3 --mem=600M"));
    cluster.text("alloc add slurm --name gpu --time-limit 5m --idle-timeout 2s --gpus 1");

    // With these variables, mpirun would spread over the allocation.
    let task = format!("env | grep ^SLURM; {AWAIT_GO}; echo {{index}} >>done");
    let job = cluster.submit(&format!("--array 1-200 -- sh -c '{task}'"));
    eventually(|| cluster.json(&format!("status {job}"))["counts"]["running"] == 6);
    for node in cluster.rows("nodes") {
        assert_eq!((&node["cpus"], &node["memory"]), (&3.0.into(), &(600 << 20).into()));
    }
    let first = queued_jobs().remove(0);
    succeed(Command::new("scancel").arg(&first));
    eventually(|| !queued_jobs().contains(&first));
    cluster.write("go", "");
    cluster.text(&format!("wait {job}"));
    assert_eq!(cluster.text(&format!("logs {job}")), "");
    let mut done: Vec<u32> = cluster.read("done").lines().map(|it| it.parse().unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(1..=200));

    assert_eq!(cluster.text("run --gpus 1 -- printenv CUDA_VISIBLE_DEVICES"), "0\n");

    cluster.text("alloc add slurm --name huge --time-limit 5m --cpus 64");
    let job = cluster.submit("--cpus 64 -- true");
    eventually(|| cluster.text(&format!("explain {job}")).contains("Slurm can never start it"));
    cluster.text("alloc remove huge");
    eventually(|| queued_jobs().is_empty());
}
