//! Schedules on a real cluster.

use jiff::Timestamp;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn each_second_is_started_once_through_kills_of_the_controller_and_nats() {
    let cluster = Cluster::start("");
    cluster.write("note", vec![b'#'; 10_000]);
    let out = cluster.path("times");
    let command = format!("sh -c 'test -s note && echo $DUNLIN_SCHEDULED >>{}'", out.display());
    cluster.text(&format!("schedule set tick --cron '* * * * * *' --send note -- {command}"));
    for victim in ["controller", "nats"] {
        let count = cluster.await_lines("times", 1).len();
        signal(cluster.pid(victim), Signal::KILL);
        cluster.await_lines("times", count + 6);
    }
    assert_eq!(cluster.json("schedule list")["name"], "tick");
    cluster.text("schedule remove tick");
    cluster.text("wait tick");

    let second = |line: &str| line.parse::<Timestamp>().unwrap().as_second();
    let seconds = Vec::from_iter(cluster.read("times").lines().map(second));
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "{seconds:?}");
    assert_eq!(cluster.rows("jobs --name tick").len(), seconds.len());
}

#[test]
fn a_schedule_that_could_never_run_is_refused() {
    let cluster = Cluster::start("");
    cluster.fails("schedule set a --cron '61 * * * *' -- true", 2, "not a cron expression");
    cluster.fails("schedule set a --cron '0 0 30 2 *' -- true", 2, "never due");
    cluster.fails("schedule set a --cron @daily --zone Mars/Base -- true", 2, "not a time zone");
    cluster.fails("schedule set a --cron @daily --pool none --function f", 2, "no pool");
    cluster.fails("schedule remove a", 2, "no schedule");
}
