//! What the users of GNU parallel and of Slurm are used to.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

#[test]
fn a_file_of_commands_runs_each_line_in_bash_and_keeps_its_braces() {
    let cluster = Cluster::start("");
    cluster.write(
        "list",
        "# a comment\r\necho {1..3} {index} | tr ' ' -\r\n\r\ncat <(echo b); exit 3\r\n",
    );
    cluster.fails("submit --commands list --wait", 1, "1 succeeded, 1 failed");
    assert_eq!(cluster.text("logs last"), "1-2-3-{index}\nb\n");
    assert!(cluster.text("logs last --tag").ends_with("cat <(echo b); exit 3\tb\n"));
    cluster.fails("submit --commands list -- true", 2, "no other command");
}

#[test]
fn names_with_any_bytes_reach_their_tasks_and_give_their_parts() {
    let cluster = Cluster::start("");
    let name = OsStr::from_bytes(b"in/caf\xe9\nx.tar.gz");
    std::fs::create_dir(cluster.path("in")).unwrap();
    std::fs::write(cluster.path("").join(name), "contents").unwrap();
    cluster.write("list", [name.as_bytes(), b"\0"].concat());
    cluster.fails("submit --each-line list -- cat {line}", 2, "--null");

    cluster.submit(
        "--each-line list -0 --wait -- printf %s, {line:dir} {line:name} {line:stem} {index:03}",
    );
    assert_eq!(cluster.output("logs last").stdout, b"in,caf\xe9\nx.tar.gz,caf\xe9\nx.tar,000,");
    cluster.submit(
        "--each-line list -0 --send {line} --fetch {line:stem} --wait -- cp {line} {line:stem}",
    );
    cluster.text("fetch last");
    assert!(cluster.path("").join(OsStr::from_bytes(b"caf\xe9\nx.tar")).exists());
}

#[test]
fn each_task_writes_its_own_files_and_reads_what_was_sent() {
    let cluster = Cluster::start("");
    let script = "sh -c 'wc -c; echo sorry >&2; exit {index}'";
    cluster.write("input", vec![b'x'; 100_000]);
    let mut submit = cluster.command(&format!("submit --array 0-1 --stdin --stdout o/{{job}}-{{index}} --stderr o/{{job}}-{{index}} --wait -- {script}"));
    submit.stdin(File::open(cluster.path("input")).unwrap()).output().unwrap();
    assert_eq!([cluster.read("o/1-0"), cluster.read("o/1-1")], ["100000\nsorry\n"; 2]);
    assert!(cluster.text("tasks 1 --state failed").contains("status 1: sorry"));
    cluster.fails("submit --array 1-2 --stdout all -- true", 2, "would both write");

    let unsent = cluster
        .command("run -- cat")
        .stdin(File::open(cluster.path("input")).unwrap())
        .output()
        .unwrap();
    assert!(
        unsent.stdout.is_empty() && String::from_utf8_lossy(&unsent.stderr).contains("--stdin")
    );
    cluster.text("run --send input --stdout kept -- echo from scratch");
    assert_eq!(cluster.read("kept"), "from scratch\n");
}

#[test]
fn unordered_logs_come_while_an_earlier_task_still_runs() {
    let cluster = Cluster::start("--cpus 2");
    cluster.submit(&format!(
        "--array 1-2 -- sh -c 'test {{index}} = 2 || {{ {AWAIT_GO}; }}; printf done'"
    ));
    let mut logs = cluster.command("logs last --unordered --tag");
    let mut logs =
        Process(logs.stdout(File::create(cluster.path("out")).unwrap()).spawn().unwrap());
    eventually(|| cluster.read("out") == "2\tdone");
    cluster.write("go", "");
    assert!(logs.0.wait().unwrap().success());
    assert_eq!(cluster.read("out"), "2\tdone\n1\tdone\n");
}

#[test]
fn a_name_stands_for_the_latest_job_that_has_it_and_several_jobs_are_handled_at_once() {
    let cluster = Cluster::start("");
    cluster.submit("--name fit --wait -- echo old");
    cluster.submit("--name fit --group lab --wait -- echo new");
    assert_eq!(cluster.text("logs fit"), "new\n");
    assert_eq!(cluster.text("run --after fit -- echo then"), "then\n");
    cluster.fails("status fti", 2, "no job with that name");
    cluster.fails("submit --name 12 -- true", 2, "cannot be a name");

    let [one, other] = [(); 2].map(|()| cluster.submit("--delay 2100-01-01 -- true"));
    assert!(cluster.text(&format!("status {one}")).contains("delayed until 2"));
    assert_eq!(cluster.rows("jobs --state pending").len(), 2);
    assert_eq!(cluster.rows("jobs --name fit --group lab --since 1h").len(), 1);
    cluster.fails(&format!("cancel {one} 99 {other}"), 2, "no job 99");
    cluster.fails(&format!("wait fit {other}"), 1, "was cancelled");
    cluster.text("wait 1 fit");
}

#[test]
fn a_sheet_that_grows_runs_each_row_until_it_has_succeeded() {
    let cluster = Cluster::start("");
    let submit = "submit --each-line sheet --name s --resume s --wait -- sh -c 'echo $1 >>ran; test -e $1' sh {line}";
    cluster.write("a", "");
    cluster.write("sheet", "a\nb\n");
    cluster.fails(submit, 1, "1 failed");
    cluster.write("b", "");
    cluster.write("c", "");
    cluster.write("sheet", "c\na\nb\n");
    cluster.text(submit);
    cluster.write("sheet", "c\na\nb\na\n");
    cluster.text(submit);
    assert_eq!(cluster.text(submit), "3\n");
    let mut ran = cluster.await_lines("ran", 5);
    ran.sort();
    assert_eq!(ran, ["a", "a", "b", "b", "c"]);
}

#[test]
fn each_row_has_its_own_size_and_one_that_runs_out_gets_more() {
    let cluster = Cluster::start("--cpus 4");
    cluster.write("rows.csv", "cpus,limit,takes\n1,64,1\n2,32,80\n1,16,300\n");
    cluster.write("take.py", "import os, sys, time\nheld = b'x' * (int(sys.argv[1]) << 20)\ntime.sleep(1)\nprint(os.environ['DUNLIN_CPUS'])");
    let sweep = "--each-row rows.csv --cpus {cpus} --memory {limit}M";
    cluster.fails(
        &format!("submit {sweep} --max-memory 128M --wait -- python3 take.py {{takes}}"),
        1,
        "2 succeeded",
    );
    assert_eq!(cluster.text("logs last"), "1\n2\n");
    let attempts = Vec::from_iter(
        cluster.rows("tasks last").iter().map(|task| task["attempts"].as_u64().unwrap()),
    );
    assert_eq!(attempts, [1, 3, 4]);
    assert!(cluster.text("explain last").contains("earlier, in attempt 3"));
    cluster.fails(
        "submit --each-row rows.csv --memory {limit} -- true",
        2,
        "task 0: `memory` is 64 bytes",
    );
}

#[test]
fn a_script_for_slurm_runs_as_its_lines_ask() {
    let cluster = Cluster::start("--cpus 2");
    let lines = "#SBATCH -J fit -c 2 --mem=500 -t 01:30:00 -p short\n#SBATCH --array=1-2%1 -o logs/%x_%a.out";
    cluster.write(
        "fit.sh",
        format!("#!/bin/bash\n{lines}\necho $SLURM_ARRAY_TASK_ID on $SLURM_CPUS_PER_TASK >&2\n"),
    );
    cluster.submit("--wait -- bash fit.sh");
    assert_eq!(cluster.read("logs/fit_2.out"), "2 on 2\n");
    assert_eq!(cluster.rows("tasks fit")[0]["asked_memory_bytes"], 500 << 20);
    cluster.fails("run --memory 4000 -- true", 2, "as in 4000M");
    cluster.write("mpi.sh", "#!/bin/sh\n#SBATCH --ntasks=8\n");
    cluster.fails("submit -- sh mpi.sh", 2, "line 2");
}

#[test]
fn a_script_for_slurm_has_its_variables_without_any_sbatch_line() {
    let cluster = Cluster::start("");
    cluster.write(
        "fit",
        "echo $SLURM_ARRAY_JOB_ID ${SLURM_JOB_ID} $SLURM_ARRAY_TASK_ID $SLURM_NODEID\n",
    );
    let submitted = cluster.output("submit --array 4-5 --wait -- bash -e -o pipefail fit");
    assert!(String::from_utf8_lossy(&submitted.stderr).contains("does not set SLURM_NODEID"));
    assert_eq!(cluster.text("logs 1"), "1 1_4 4\n1 1_5 5\n");
}

#[test]
fn no_value_becomes_code_through_a_modifier_or_leads_output_out_of_a_scratch_folder() {
    let cluster = Cluster::start("");
    cluster.write("rows", r#"{"file": 1, "file:name": "a;b", "dc:title": "c;d"}"#);
    for name in ["file:name", "dc:title:stem"] {
        cluster.fails(&format!("submit --each-json rows -- sh -c 'echo {{{name}}}'"), 2, "as code");
    }
    cluster.write("list", "../a\n");
    cluster.fails(
        "submit --each-line list --send list --stdout {line} -- true",
        2,
        "not a path below",
    );
}

#[test]
fn a_resumed_line_runs_again_if_it_has_moved_and_its_index_matters() {
    let cluster = Cluster::start("");
    let submit = "--each-line list --name n --resume n --stdout {index}.out --wait -- echo {line}";
    for list in ["b\n", "a\nb\n"] {
        cluster.write("list", list);
        cluster.submit(submit);
    }
    assert_eq!([cluster.read("0.out"), cluster.read("1.out")], ["a\n", "b\n"]);
}

#[test]
fn tasks_of_their_own_sizes_get_the_files_of_the_last_job() {
    let cluster = Cluster::start("--cpus 2");
    cluster.submit("--fetch made --wait -- sh -c 'echo hi > made'");
    cluster.submit("--array 1-2 --cpus {index} --inputs-from last --wait -- cat made");
    assert_eq!(cluster.text("logs 2"), "hi\nhi\n");
}
