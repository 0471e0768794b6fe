//! Very short calls, which a node handles many at a time.

use super::*;

fn streak(count: usize) -> Exit {
    let mut packed = Vec::new();
    (0..count).for_each(|_| Streak::pack(&mut packed, Duration::from_micros(1), b"1"));
    Exit::of_streak(Streak::take_from(&mut packed.into()).unwrap())
}

fn reported(cluster: &mut Cluster) -> Vec<std::ops::Range<u32>> {
    cluster.pass(20 * MILLISECOND);
    cluster.results.iter().map(TaskResult::ordinals).collect()
}

#[test]
fn calls_are_shared_among_the_slots_and_a_streak_stays_one_result() {
    let mut cluster = Cluster::new(&[2.0]);
    let batch = cluster.new_calls(100);
    let first = cluster.deal(0, batch);
    let arguments = cluster.started.iter().map(|(_, run)| run.input.text().unwrap().parse());
    assert!(arguments.eq((0..100).map(Ok)));

    cluster.exit(TaskId { ordinal: 50, ..first }, streak(50));
    cluster.exit(first, streak(20));
    cluster.end(TaskId { ordinal: 20, ..first }, Ending::Exited(1));
    assert_eq!(cluster.nodes[0].scheduler().busy_cpus(), 1.0);
    cluster.exit(TaskId { ordinal: 21, ..first }, streak(29));
    assert_eq!(reported(&mut cluster), [50..100, 0..20, 20..21, 21..50]);
    assert!(cluster.nodes[0].is_idle());
}

#[test]
fn one_call_of_a_running_bundle_is_stopped_alone() {
    let mut cluster = Cluster::new(&[1.0]);
    let batch = cluster.new_calls(10);
    let first = cluster.deal(0, batch);
    cluster.pass(Timing::HEARTBEAT);
    let void = cluster.heartbeats[0].claims[0].only(TaskId { ordinal: 7, ..first });
    cluster.answer(0, vec![void]);
    assert_eq!(cluster.stopped, [(0, cluster.started[7].1.id)]);

    cluster.exit(first, streak(10));
    assert!(reported(&mut cluster).into_iter().flatten().eq(0..10));
    assert!(cluster.nodes[0].is_idle());
}

#[test]
fn part_of_a_queued_bundle_is_given_back_and_the_rest_runs() {
    let mut cluster = Cluster::new(&[1.0]);
    let blocker = cluster.pin_cpus(0, 1.0);
    let batch = cluster.new_calls(10);
    let first = cluster.deal(0, batch);
    cluster.order(0, Order::GiveBack { job: first.job, ordinals: 2..4 });
    assert_eq!(reported(&mut cluster), [2..3, 3..4]);
    cluster.finish(blocker);
    let ran = cluster.started[1..].iter().map(|(_, run)| run.task.ordinal);
    assert!(ran.eq([0, 1, 4, 5, 6, 7, 8, 9]));
}

#[test]
fn a_bundle_moves_whole_to_a_neighbour_that_has_room() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let batch = cluster.new_calls(10);
    let first = cluster.deal(0, batch);
    cluster.settle();
    assert!((0..10).all(|ordinal| cluster.starts(TaskId { ordinal, ..first }) == [1]));
}

#[test]
fn brief_work_on_an_idle_node_brings_on_a_heartbeat_only_if_it_lasts() {
    for lasts in [false, true] {
        let mut cluster = Cluster::new(&[1.0]);
        let heartbeat = cluster.heartbeats[0].number;
        let batch = cluster.new_calls(1);
        let task = cluster.deal(0, batch);
        if !lasts {
            cluster.finish(task);
        }
        cluster.pass(150 * MILLISECOND);
        assert_eq!(cluster.heartbeats[0].number > heartbeat, lasts);
    }
}
