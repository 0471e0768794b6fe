//! Very short tasks, which take turns in one slot.

use super::*;

/// A node with one slot and 30 tasks that are expected to take 1 ms each. The first has finished.
/// The function gives the id of the task with an ordinal.
fn sweep() -> (Cluster, impl Fn(u32) -> TaskId) {
    let mut cluster = Cluster::new(&[1.0]);
    let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    batch.inputs = Inputs::range(0, 30);
    batch.attempt.expected = Some(MILLISECOND);
    let first = cluster.deal(0, batch);
    cluster.finish(first);
    (cluster, move |ordinal| TaskId { ordinal, ..first })
}

#[test]
fn a_launch_holds_its_room_until_its_last_task_ends() {
    let (mut cluster, task) = sweep();
    for ordinal in 1..=10 {
        assert_eq!(cluster.started.len(), 11);
        cluster.finish(task(ordinal));
    }
    assert_eq!(cluster.started.len(), 21);
}

#[test]
fn a_task_that_misses_its_turn_is_queued_again_unless_it_was_cancelled() {
    for is_cancelled in [false, true] {
        let (mut cluster, task) = sweep();
        if is_cancelled {
            cluster.order(0, Order::Cancel(task(0).job));
        }
        for ordinal in 2..=10 {
            cluster.end(task(ordinal), Ending::Returned);
        }
        cluster.finish(task(1));
        let queued =
            cluster.nodes[0].scheduler().queue().tasks().any(|owned| owned.task.id == task(2));
        assert_eq!(queued || cluster.starts(task(2)).len() == 2, !is_cancelled);
    }
}

#[test]
fn results_gather_while_the_queue_is_deep_but_not_for_long() {
    let (mut cluster, task) = sweep();
    let sent = cluster.results.len();
    for ordinal in 1..=3 {
        cluster.finish(task(ordinal));
    }
    assert_eq!(cluster.results.len(), sent);
    cluster.pass(10 * MILLISECOND);
    assert_eq!(cluster.results.len(), 4);
}
