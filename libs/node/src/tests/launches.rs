//! Very short tasks, which take turns in one slot.

use super::*;

/// One slot, and 30 tasks expected to take 1 ms, of which the first has run.
fn sweep() -> (Flock, impl Fn(u32) -> TaskId) {
    let mut flock = Flock::new(&[1.0]);
    let mut batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
    (batch.inputs, batch.attempt.expected) = (Inputs::range(0, 30), Some(MILLISECOND));
    let first = flock.deal(0, batch);
    flock.finish(first);
    (flock, move |ordinal| TaskId { ordinal, ..first })
}

#[test]
fn a_launch_holds_its_room_until_its_last_task_ends() {
    let (mut flock, task) = sweep();
    for ordinal in 1..=10 {
        assert_eq!(flock.started.len(), 11);
        flock.finish(task(ordinal));
    }
    assert_eq!(flock.started.len(), 21);
}

#[test]
fn a_task_that_misses_its_turn_is_queued_again_unless_it_was_cancelled() {
    for is_cancelled in [false, true] {
        let (mut flock, task) = sweep();
        if is_cancelled {
            flock.order(0, Order::Cancel(task(0).job));
        }
        (2..=10).for_each(|ordinal| flock.end(task(ordinal), Ending::Returned));
        flock.finish(task(1));
        let queued = flock.nodes[0].queue.tasks().any(|owned| owned.task.id == task(2));
        assert_eq!(queued || flock.starts(task(2)).len() == 2, !is_cancelled);
    }
}

#[test]
fn results_gather_while_the_queue_is_deep_but_not_for_long() {
    let (mut flock, task) = sweep();
    let sent = flock.results.len();
    (1..=3).for_each(|ordinal| flock.finish(task(ordinal)));
    assert_eq!(flock.results.len(), sent);
    flock.pass(10 * MILLISECOND);
    assert_eq!(flock.results.len(), 4);
}
