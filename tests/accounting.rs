//! What tasks asked for and used.

use crate::support::*;

const MIB: u64 = 1 << 20;
/// Holds 100 MiB, and keeps a CPU busy for 0.3 s.
const WORK: &str = "import os, time
held = b'x' * (100 << 20)
while time.process_time() < 0.3: pass
while not os.path.exists('go'): time.sleep(0.02)
";

#[test]
fn a_tasks_use_is_shown_while_it_runs_and_summed_once_it_has_finished() {
    let cluster = Cluster::start("--cpus 4");
    cluster.write("work.py", WORK);
    cluster.submit("--array 1-2 --cpus 2 --memory 1GiB -- sh -c 'python3 work.py; true'");
    let is_measured = |task: &serde_json::Value| {
        let peak = task["peak_memory_bytes"].as_u64().unwrap_or(0);
        (100 * MIB..200 * MIB).contains(&peak) && task["cpu_ms"].as_f64() > Some(290.0)
    };
    eventually(|| cluster.rows("tasks 1").iter().all(is_measured));
    assert!(cluster.rows("tasks 1").iter().all(|task| task["ended"].is_null()));

    cluster.write("go", "");
    let usage = &cluster.json("wait 1")["usage"];
    assert!(is_measured(usage) && usage["runs"] == 2 && usage["asked_cpus"] == 2.0, "{usage}");
    for task in cluster.rows("results 1") {
        assert!(is_measured(&task) && task["started"].as_str() < task["ended"].as_str(), "{task}");
        assert_eq!(task["asked_memory_bytes"], 1024 * MIB);
    }
    assert!(cluster.text("status 1").contains("with a limit of 1 GiB"));

    let cluster = Cluster::start_in(cluster.stop(), "");
    assert_eq!(&cluster.json("status 1")["usage"], usage);
}

#[test]
fn a_task_that_runs_out_of_memory_is_told_its_limit() {
    let cluster = Cluster::start("");
    cluster.write("work.py", WORK);
    cluster.fails("run --memory 50MiB -- python3 work.py", 1, "and its limit is 50 MiB");
}
