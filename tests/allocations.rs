//! Nodes that come and go: agents with a time limit, and sources of allocations. The sources here are the
//! operator's own programs and a mock of PBS. `slurm.rs` has the tests with a real batch system.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const DUNLIN: &str = env!("CARGO_BIN_EXE_dunlin");

/// A cluster without nodes, whose allocator finds the mock's commands.
fn with_pbs() -> Cluster {
    let home = Home::new().with("allocator", "command_timeout = \"3s\"\n");
    fs::create_dir(home.path("pbs")).unwrap();
    for command in ["qsub", "qselect", "qstat", "qdel"] {
        symlink(repository().join("tests/pbs/mock"), home.path("pbs").join(command)).unwrap();
    }
    let path = format!("{}:{}", home.path("pbs").display(), std::env::var("PATH").unwrap());
    Cluster::start_with(home, "--agents 0", &[("PATH", &path)])
}

/// How many times the mock has been given this command. A trial of a source counts too.
fn uses(cluster: &Cluster, command: &str) -> usize {
    cluster.read("pbs/commands").lines().filter(|line| line.starts_with(command)).count()
}

fn source(cluster: &Cluster, name: &str) -> Value {
    cluster.rows("alloc list").into_iter().find(|it| it["name"] == name).unwrap_or_default()
}

fn has_no_allocations(cluster: &Cluster, name: &str) -> bool {
    source(cluster, name)["allocations"] == serde_json::json!([])
}

fn explains(cluster: &Cluster, job: &str, reason: &str) {
    eventually(|| cluster.text(&format!("explain {job}")).contains(reason));
}

#[test]
fn pbs_gives_nodes_of_the_shape_that_work_needs_and_gets_them_back() {
    let cluster = with_pbs();
    let options = "--time-limit 1h --idle-timeout 1s";
    cluster.text(&format!("alloc add pbs --name gpu {options} --cpus 1 --gpus 1"));
    cluster.text(&format!("alloc add pbs {options} -- -q workq -l select=1:ncpus=3:mem=1gb"));
    assert_eq!((uses(&cluster, "qsub"), uses(&cluster, "qdel")), (2, 2), "each is tried, held");

    let job = cluster.submit(&format!("-- sh -c '{AWAIT_GO}; echo ${{PBS_JOBID:-none}}'"));
    eventually(|| source(&cluster, "pbs")["running"] == 1);
    let node = cluster.json("nodes");
    assert_eq!((&node["cpus"], &node["memory"]), (&3.0.into(), &(1 << 30).into()), "{node}");
    let secret = cluster.credentials("agent").password;
    assert!(!cluster.read("pbs/commands").contains(&secret));
    cluster.write("go", "");
    cluster.text(&format!("wait {job}"));
    assert_eq!(cluster.text(&format!("logs {job}")), "none\n");

    eventually(|| has_no_allocations(&cluster, "pbs"));
    let (plain, gpu) = (source(&cluster, "pbs"), source(&cluster, "gpu"));
    let [granted, used] =
        ["granted_cpu_seconds", "used_cpu_seconds"].map(|key| plain[key].as_f64().unwrap());
    assert!(0.0 < used && used < granted, "{plain}");
    assert_eq!(gpu["granted_cpu_seconds"], 0.0);
    assert_eq!(fs::read_dir(cluster.path("home/allocations")).unwrap().count(), 0);
}

#[test]
fn a_source_that_fails_its_trial_is_refused_in_the_batch_systems_words() {
    let cluster = with_pbs();
    cluster.fails("alloc add pbs --time-limit 1h -- -q nowhere", 2, "qsub: Unknown queue");
    cluster.fails(
        "alloc add pbs --time-limit 1h -- -l walltime=5:00",
        2,
        "leave `walltime=5:00` out",
    );
    cluster.fails("alloc add pbs", 2, "time_limit");
    cluster.fails("alloc add command -- ./missing", 2, "cannot run");
    cluster.fails("alloc pause pbs", 2, "there is no source `pbs`");
    assert_eq!(cluster.rows("alloc list"), [] as [Value; 0]);
}

#[test]
fn tasks_that_cannot_fit_or_that_wait_for_others_get_no_allocation() {
    let cluster = with_pbs();
    cluster.text("alloc add pbs --time-limit 1h --cpus 2 --target-wait 1s");
    let too_large = cluster.submit("--cpus 3 --array 1-100 -- true");
    cluster.submit("--estimate 2h -- true");
    cluster.submit("--nodes 17 -- true");
    cluster.submit(&format!("--after {too_large} --array 1-1000 --estimate 1m -- true"));
    cluster.submit("--delay 1h --array 1-1000 --estimate 1m -- true");

    // By the time that this has a node, the scaler has looked at all of the above.
    cluster.text("run -- true");
    assert_eq!(uses(&cluster, "qsub"), 2);
    assert!(!cluster.text(&format!("explain {too_large}")).contains("waits for an allocation"));
}

#[test]
fn a_task_as_long_as_the_time_limit_runs() {
    let cluster = with_pbs();
    cluster.text("alloc add pbs --time-limit 1h --cpus 1");
    assert_eq!(cluster.text("run --estimate 1h --timeout 1h -- echo ran"), "ran\n");
}

#[test]
fn a_command_that_hangs_holds_up_only_its_own_source() {
    let cluster = with_pbs();
    let options = "--time-limit 1h --cpus 1";
    cluster.text(&format!("alloc add pbs --name stuck {options} --label a=1 -- -q workq"));
    cluster.text(&format!("alloc add pbs --name sound {options} --label a=2"));
    cluster.write("pbs/before-qsub", "case $* in *workq*) sleep 600 ;; esac");
    let stuck = cluster.submit("--require a=1 -- true");
    eventually(|| uses(&cluster, "qsub") == 3);
    cluster.text("run --require a=2 -- true");
    explains(&cluster, &stuck, "qsub did not answer within 3s");

    fs::remove_file(cluster.path("pbs/before-qsub")).unwrap();
    cluster.text(&format!("wait {stuck}"));
}

#[test]
fn what_was_asked_for_is_adopted_after_a_restart() {
    let cluster = with_pbs();
    cluster.write("pbs/closed", "");
    cluster.text("alloc add pbs --time-limit 1h --cpus 1");
    let job = cluster.submit("-- true");
    let reason = "waits for an allocation; the source `pbs` has 1 on the way (Not Running: \
        Insufficient amount of resource: ncpus)";
    explains(&cluster, &job, reason);

    for service in ["controller", "allocator"] {
        signal(cluster.pid(service), Signal::KILL);
    }
    eventually(|| !is_alive(cluster.pid("controller")));
    explains(&cluster, &job, reason);
    fs::remove_file(cluster.path("pbs/closed")).unwrap();
    cluster.text(&format!("wait {job}"));
    assert_eq!(uses(&cluster, "qsub"), 2);

    cluster.text("alloc remove pbs");
    assert!(source(&cluster, "pbs").is_null());
}

#[test]
fn work_that_comes_and_goes_keeps_its_place_in_the_queue_until_the_source_is_paused() {
    let cluster = with_pbs();
    cluster.write("pbs/closed", "");
    cluster.text("alloc add pbs --time-limit 1h --cpus 1");
    for _ in 0..3 {
        let job = cluster.submit("-- true");
        explains(&cluster, &job, "has 1 on the way");
        cluster.text(&format!("cancel {job}"));
        let checks = uses(&cluster, "qselect");
        eventually(|| uses(&cluster, "qselect") > checks);
    }
    assert_eq!((uses(&cluster, "qsub"), uses(&cluster, "qdel")), (2, 1));

    cluster.text("alloc pause pbs");
    eventually(|| has_no_allocations(&cluster, "pbs"));
    assert_eq!(uses(&cluster, "qdel"), 2);
}

#[test]
fn the_operators_own_programs_start_and_stop_nodes_and_pause_a_source_when_they_fail() {
    let cluster = Cluster::start("--agents 0");
    let here = cluster.path("").display().to_string();
    let start = format!(
        "#!/bin/sh\necho $DUNLIN_ALLOCATION >>{here}started\n\
         [ -e {here}quota ] || {{ sleep 0.6; echo no quota is left; exit 1; }}\nexec {DUNLIN} agent\n"
    );
    cluster.write("start", start);
    fs::set_permissions(cluster.path("start"), Permissions::from_mode(0o755)).unwrap();
    let stop = format!("--stop 'echo $DUNLIN_ALLOCATION >>{here}stopped'");
    cluster.text(&format!("alloc add command --cpus 1 --idle-timeout 1s {stop} -- ./start"));

    let job = cluster.submit("-- true");
    explains(&cluster, &job, "is paused, since an allocation gave no node: no quota is left");
    assert_eq!(cluster.read("started").lines().count(), 3);
    assert!(String::from_utf8_lossy(&cluster.output("doctor").stdout).contains("no quota is left"));

    cluster.write("quota", "");
    cluster.text("alloc resume command");
    cluster.text(&format!("wait {job}"));
    assert_eq!(cluster.await_lines("stopped", 4), cluster.await_lines("started", 4));
}

#[test]
fn nodes_that_cannot_serve_a_gang_are_not_asked_for_without_end() {
    let cluster = with_pbs();
    // All of the mock's nodes are one host.
    cluster.text("alloc add pbs --time-limit 1h --cpus 1 --max-nodes 2 --idle-timeout 1s");
    let job = cluster.submit("--nodes 2 -- true");
    eventually(|| source(&cluster, "pbs")["state"] == "paused");
    explains(&cluster, &job, "must be different hosts");
}

#[test]
fn the_end_of_an_allocation_gives_a_task_its_grace_and_costs_no_retry() {
    let cluster = Cluster::start("--agents 0");
    let saves = "[ -e saved ] && exec echo resumed; trap \"sleep 2.5; touch saved; exit 1\" TERM; sleep 600 & wait";
    let job = cluster.submit(&format!("--grace 4s -- sh -c '{saves}'"));
    let too_long = cluster.submit("--estimate 10h -- true");
    let mut agent = cluster.spawn("agent --name a --cpus 2 --time-limit 9s", "agent.log");
    explains(&cluster, &too_long, "before its time limit");
    assert!(agent.0.wait().unwrap().success(), "{}", cluster.read("agent.log"));
    assert!(cluster.path("saved").exists());
    assert_eq!(cluster.json(&format!("tasks {too_long}"))["attempts"], 0);

    let _next = cluster.spawn("agent --name a", "agent.log");
    cluster.text(&format!("wait {job} {too_long}"));
    assert_eq!(cluster.text(&format!("logs {job}")), "resumed\n");
}

#[test]
fn a_drain_does_not_stick_to_the_next_allocation_on_a_host() {
    let cluster = Cluster::start("--agents 0");
    let first = cluster.spawn("agent --name host --time-limit 1h", "agent.log");
    cluster.text("run -- true");
    cluster.text("node drain host");
    drop(first);
    let mut next =
        cluster.spawn("agent --name host --time-limit 1h --idle-timeout 3s", "agent.log");
    cluster.text("run -- true");
    assert!(next.0.wait().unwrap().success());
}
