//! Deadlines, from the command line, a job file and a workload.

use crate::support::*;

#[test]
fn a_submitter_is_told_how_a_deadline_stands() {
    let cluster = Cluster::start("--agents 1 --cpus 2");
    let said = cluster.output("submit --array 1-100 --estimate 1h --deadline 2s --sensitivity hard --drop-late -- sleep 600");
    assert!(
        said.status.success()
            && String::from_utf8(said.stderr).unwrap().contains("is out of reach")
    );
    cluster.fails("wait last", 1, "too late to be worth anything");
    cluster.text("retry last --deadline 1000h");
    assert!(cluster.text("status last").contains("is within reach"));
    cluster.text("cancel last");

    cluster.write(
        "job.toml",
        "command = ['true']\narray = '1-9'\ndeadline = '1h'\nestimate = 0.01\nvalue = 5",
    );
    cluster.text("submit --file job.toml --wait");
    assert!(cluster.text("status last").contains("was met"));

    cluster.submit("--array 1-4 --estimate 10m -- sleep 600");
    eventually(|| cluster.text("status last").contains("should finish in about 19m"));
    cluster.fails("submit --value 3 -- true", 2, "need a `deadline`");
    cluster.fails("submit --deadline 1s --delay 2s -- true", 2, "counts from submission");
}

#[test]
fn a_workloads_deadlines_are_scored_live_and_simulated() {
    let cluster = Cluster::start("--agents 1 --cpus 2");
    let header = "arrival,duration,job,deadline,value,sensitivity";
    cluster.write(
        "w.csv",
        format!("{header}\n0,0.01,a,600,3,hard\n0.1,0.01,a,,,\n0,0.2,b,0.1,4,hard\n"),
    );
    for command in ["replay", "simulate"] {
        let report = cluster.text(&format!("{command} w.csv"));
        assert!(report.contains("1 of 2 met") && report.contains("3.0 of 7.0"), "{report}");
    }
}
