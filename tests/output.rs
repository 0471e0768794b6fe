//! What tasks write comes back exactly.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use dunlin_protocol::limits::{CHUNK_BYTES, OUTPUT_INLINE_BYTES, OUTPUT_REPLY_BYTES};
use rand::RngExt;

use crate::support::*;

#[test]
fn binary_output_is_exact_on_both_sides_of_every_size_limit() {
    let cluster = Cluster::start("--agents 2");
    let bytes: Vec<u8> =
        dunlin_policy::Seed(1).stream("bytes").random_iter().take(3 << 20).collect();
    cluster.write("bytes", &bytes);
    let limits = [1, OUTPUT_INLINE_BYTES, OUTPUT_REPLY_BYTES as usize, CHUNK_BYTES, 1 << 20];
    let sizes: Vec<_> = limits
        .into_iter()
        .flat_map(|limit| [limit - 1, limit, limit + 1])
        .chain([3 << 20])
        .collect();
    cluster.write("sizes", sizes.iter().map(|size| format!("{size}\n")).collect::<String>());

    cluster.submit(
        "--each-line sizes --wait -- sh -c 'head -c $1 bytes; head -c $1 bytes >&2' sh {line}",
    );

    let expected = sizes.iter().map(|size| &bytes[..*size]).collect::<Vec<_>>().concat();
    assert!(cluster.output("logs 1").stdout == expected);
    assert!(cluster.output("logs 1 --stderr").stdout == expected);
    assert!(cluster.output("logs 1 --task 4").stdout == bytes[..OUTPUT_INLINE_BYTES]);
    assert!(cluster.output("run -- cat bytes").stdout == bytes);
}

#[test]
fn output_can_be_followed_while_the_task_runs() {
    let cluster = Cluster::start("--cpus 4");
    let script = format!("sh -c 'echo early {{index}}; {AWAIT_GO}; echo late'");
    cluster.submit(&format!("--array 1-2 -- {script}"));
    let mut followers =
        ["logs 1 --follow".to_owned(), format!("run -- {script}")].map(|arguments| {
            let mut follower =
                Process(cluster.command(&arguments).stdout(Stdio::piped()).spawn().unwrap());
            (
                BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap),
                follower,
            )
        });
    assert_eq!(
        followers.each_mut().map(|(lines, _)| lines.next().unwrap()),
        ["early 1", "early {index}"]
    );
    eventually(|| cluster.text("logs 1") == "early 1\nearly 2\n");

    cluster.write("go", "");
    assert_eq!(
        followers.map(|(lines, _follower)| lines.collect::<Vec<_>>().join(",")),
        ["late,early 2,late", "late"]
    );
}

#[test]
fn run_ends_its_task_and_says_so_once_nobody_reads_it() {
    let cluster = Cluster::start("");
    let mut run = cluster.command("run -- sh -c 'while echo more; do sleep 0.02; done'");
    let mut run = Process(run.stdout(Stdio::piped()).spawn().unwrap());
    drop(run.0.stdout.take());
    assert_eq!(run.0.wait().unwrap().code(), Some(141));
    assert_eq!(cluster.json("status 1")["state"], "cancelled");
}

#[test]
fn output_that_was_dropped_for_room_is_reported_and_the_result_stays() {
    let home = Home::new().with("controller", "output_size = \"1M\"");
    let cluster = Cluster::start_in(home, "");
    cluster.submit("--wait -- head -c 3000000 /dev/zero");
    cluster.fails("logs 1", 2, "dropped to make room");
    assert_eq!(cluster.json("status 1")["stdout_bytes"], 3_000_000);
}

#[test]
fn a_task_is_over_when_its_program_is_whatever_that_left_running() {
    let cluster = Cluster::start("");
    let pid = cluster.text("run -- sh -c 'sleep 600 & echo $!'");
    eventually(|| !is_alive(pid.trim()));
}

/// What a terminal is sent by a command, on both its streams.
fn on_terminal(home: &Home, arguments: &str) -> String {
    let dunlin = home.command(arguments);
    let mut python = Command::new("python3");
    python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).stdin(Stdio::null());
    python.arg(dunlin.get_program()).args(dunlin.get_args()).arg("--home").arg(home.path("home"));
    succeed(&mut python)
}

#[test]
fn a_terminal_gets_no_escape_sequence_of_a_task_and_a_pipe_gets_it_exactly() {
    let cluster = Cluster::start("");
    let hostile = "\u{1b}]0;title\u{7}\u{9b}2J";
    cluster.write("rows.csv", format!("text,{hostile}\n{hostile},1\n"));
    let script = r#"echo "$1"; echo "$1" >&2; exit 1"#;
    cluster.fails(
        &format!("submit --each-row rows.csv --wait -- sh -c '{script}' sh {{text}}"),
        1,
        "1 failed",
    );

    for arguments in [
        "results 1",
        "results 1 --json",
        "tasks 1",
        "explain 1",
        "status 1 --json",
        "logs 1 --json",
    ] {
        let seen = on_terminal(&cluster, arguments);
        assert!(
            seen.contains("title") && !seen.contains(['\u{1b}', '\u{7}', '\u{9b}']),
            "{arguments}: {seen:?}"
        );
    }
    assert!(cluster.text("results 1").contains(&format!(",{hostile},{hostile},")));
    assert_eq!(cluster.json("results 1")["stdout"], format!("{hostile}\n"));
}

#[test]
fn run_says_why_it_is_waiting_when_that_comes_about_later() {
    let cluster = Cluster::start("--agents 1");
    cluster.submit(&format!("-- sh -c '{AWAIT_GO}'"));
    let _run = cluster.spawn("run --after 1 --require zone=moon -- true", "said");
    assert!(cluster.await_lines("said", 1)[0].contains("job 2 is waiting"));
    cluster.write("go", "");
    let said = cluster.await_lines("said", 2);
    assert!(said[1].contains("job 2 is waiting") && said[1] != said[0], "{said:?}");
}
