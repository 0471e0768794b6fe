//! What tasks write comes back exactly.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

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
        ["early 1", "early 0"]
    );
    eventually(|| cluster.text("logs 1") == "early 1\nearly 2\n");

    cluster.write("go", "");
    assert_eq!(
        followers.map(|(lines, _follower)| lines.collect::<Vec<_>>().join(",")),
        ["late,early 2,late", "late"]
    );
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
