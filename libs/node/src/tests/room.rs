//! Who gets a node's room, and in what order.

use super::*;

#[test]
fn no_more_starts_than_every_resource_allows() {
    let mut cluster = Cluster::new(&[4.0]);
    let hungry = [(); 3].map(|()| cluster.pin(0, Resources::new(1.0, 400)));
    let small = [(); 3].map(|()| cluster.pin_cpus(0, 1.0));
    assert_eq!(hungry.map(|task| cluster.starts(task).len()), [1, 1, 0]);
    assert_eq!(small.map(|task| cluster.starts(task).len()), [1, 1, 0]);
}

#[test]
fn priority_goes_first_and_then_age() {
    let mut cluster = Cluster::new(&[1.0]);
    let mut last = cluster.pin_cpus(0, 1.0);
    let mut queue = |priority, age| {
        let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
        Arc::make_mut(&mut batch.template).priority = priority;
        batch.attempt.age = age * MILLISECOND;
        cluster.deal(0, batch)
    };
    let (young, old, urgent) = (queue(0, 1), queue(0, 900), queue(5, 0));
    for next in [urgent, old, young] {
        cluster.finish(last);
        assert_eq!(cluster.starts(next), [0]);
        last = next;
    }
}

#[test]
fn a_whole_node_task_is_not_starved_by_a_stream_of_small_ones() {
    let mut cluster = Cluster::new(&[2.0]);
    let running = [(); 2].map(|()| cluster.pin_cpus(0, 1.0));
    let big = cluster.pin_cpus(0, 2.0);
    cluster.pass(Timing::HEARTBEAT);
    for task in running {
        cluster.pin_cpus(0, 1.0);
        cluster.finish(task);
    }
    assert_eq!(cluster.starts(big), [0]);
}

#[test]
fn an_urgent_task_holds_room_at_once_and_goes_back_if_none_comes() {
    let mut cluster = Cluster::new(&[2.0]);
    cluster.pin_cpus(0, 1.0);
    let mut batch = cluster.new_task(Resources::new(2.0, 0), Policy::Rule);
    batch.attempt.return_after = Some(50 * MILLISECOND);
    let urgent = cluster.deal(0, batch);
    let small = cluster.pin_cpus(0, 1.0);
    cluster.pass(40 * MILLISECOND);
    assert!(cluster.starts(small).is_empty() && cluster.results.is_empty());
    cluster.pass(30 * MILLISECOND);
    let endings = cluster.results.iter().map(|result| (result.task, result.exit.ending.clone()));
    assert!(endings.eq([(urgent, Ending::Returned)]));
    assert_eq!(cluster.starts(small), [0]);
}

#[test]
fn a_task_waiting_for_a_gpu_leaves_spare_cpus_to_others() {
    let mut cluster = Cluster::new(&[4.0]);
    let on_gpu = [(); 2].map(|()| cluster.pin(0, Resources::new(1.0, 0).with("gpus", 1)));
    cluster.pass(Timing::HEARTBEAT);
    let plain = cluster.pin_cpus(0, 2.0);
    assert_eq!((cluster.starts(on_gpu[1]), cluster.starts(plain)), (vec![], vec![0]));
}

#[test]
fn a_cancelled_task_keeps_its_room_until_its_processes_are_gone() {
    let mut cluster = Cluster::new(&[1.0]);
    let doomed = cluster.pin_cpus(0, 1.0);
    let next = cluster.pin_cpus(0, 1.0);
    cluster.order(0, Order::Cancel(doomed.job));
    assert_eq!((cluster.stopped.len(), cluster.starts(next)), (1, vec![]));
    cluster.end(doomed, Ending::Stopped);
    assert_eq!(cluster.starts(next), [0]);
}

#[test]
fn a_node_that_is_asked_for_tasks_gives_back_only_those_that_have_not_started() {
    let mut cluster = Cluster::new(&[1.0]);
    let [running, queued, other] = [(); 3].map(|()| cluster.pin_cpus(0, 1.0));
    for task in [running, queued] {
        cluster
            .order(0, Order::GiveBack { job: task.job, ordinals: task.ordinal..task.ordinal + 1 });
    }
    cluster.finish(running);
    cluster.pass(Timing::HEARTBEAT);
    let endings = cluster.results.iter().map(|result| (result.task, result.exit.ending.clone()));
    assert!(endings.eq([(queued, Ending::Returned), (running, Ending::Exited(0))]));
    assert_eq!(cluster.starts(other), [0]);
}

#[test]
fn a_leaving_node_stops_what_runs_and_gives_back_the_rest() {
    let mut cluster = Cluster::new(&[1.0]);
    let running = cluster.pin_cpus(0, 1.0);
    let queued = cluster.pin_cpus(0, 1.0);
    cluster.handle(0, Event::Leave);
    let late = cluster.pin_cpus(0, 1.0);
    assert!(!cluster.nodes[0].is_idle());
    cluster.end(running, Ending::Stopped);
    let endings: Vec<_> =
        cluster.results.iter().map(|result| (result.task, result.exit.ending.clone())).collect();
    assert_eq!(
        endings,
        [(queued, Ending::Returned), (late, Ending::Returned), (running, Ending::Stopped)]
    );
    assert!(cluster.nodes[0].is_idle());
}

#[test]
fn a_draining_node_finishes_what_runs_and_takes_nothing_until_it_is_resumed() {
    let mut cluster = Cluster::new(&[1.0]);
    let running = cluster.pin_cpus(0, 1.0);
    let queued = cluster.pin_cpus(0, 1.0);
    cluster.desired_state = DesiredState::Drain;
    cluster.pass(Timing::HEARTBEAT);
    cluster.finish(running);
    let endings = cluster.results.iter().map(|result| (result.task, result.exit.ending.clone()));
    assert!(endings.eq([(queued, Ending::Returned), (running, Ending::Exited(0))]));

    cluster.desired_state = DesiredState::Serve;
    cluster.pass(Timing::HEARTBEAT);
    let next = cluster.pin_cpus(0, 1.0);
    assert_eq!((cluster.starts(next), cluster.stopped.len()), (vec![0], 0));
}
