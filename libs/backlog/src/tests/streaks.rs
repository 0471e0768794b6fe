//! Results that stand for many calls.

use super::early::{calls, transient};
use super::*;

/// A cluster that has dealt all of a job's 100 calls. The streak is for the first 10 of one deal.
fn dealt() -> (Cluster, Task, Exit) {
    let mut cluster = Cluster::new(&[4.0]);
    cluster.request(calls(100, Submit { estimate: "1us".parse().ok(), ..transient() }));
    let mut deals = cluster.held.chunk_by(|(_, a), (_, b)| a.attempt.id == b.attempt.id);
    let (_, first) = deals.find(|deal| deal.len() >= 10).unwrap()[0].clone();
    let mut packed = Vec::new();
    (0..10).for_each(|_| Streak::pack(&mut packed, Duration::ZERO, b"1"));
    (cluster, first, Exit::of_streak(Streak::take_from(&mut packed.into()).unwrap()))
}

#[test]
fn a_streak_is_one_record_and_counts_once_for_each_call_even_after_a_restart() {
    let (mut cluster, first, streak) = dealt();
    let entries = cluster.journal.len();
    cluster.send_exit(0, &first, streak.clone());
    cluster.send_exit(0, &first, streak);
    assert_eq!(cluster.journal[entries..].iter().flat_map(|entry| &entry.records).count(), 1);
    assert_eq!(cluster.backlog.gauges(cluster.now).dealt, 90);
    cluster.restart();
    assert_eq!(cluster.counts(first.id.job).succeeded, 10);
}

#[test]
fn a_call_that_was_cancelled_or_has_a_result_is_left_out_of_its_streak() {
    let (mut cluster, first, streak) = dealt();
    let task = |offset| Task {
        id: TaskId { ordinal: first.id.ordinal + offset, ..first.id },
        ..first.clone()
    };
    cluster.request(Request::Cancel(first.id.job, Some(task(3).id.ordinal.into())));
    cluster.send_result(0, &task(5), FAILURE, Duration::ZERO);
    cluster.send_exit(0, &first, streak);
    let Counts { succeeded, failed, cancelled, .. } = cluster.counts(first.id.job);
    assert_eq!((succeeded, failed, cancelled), (8, 1, 1));
}
