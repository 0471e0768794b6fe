//! Who gets a node's room, and in what order.

use super::*;

#[test]
fn no_more_starts_than_every_resource_allows() {
    let mut flock = Flock::new(&[4.0]);
    let hungry = [(); 3].map(|()| flock.pin(0, Resources::new(1.0, 400)));
    let small = [(); 3].map(|()| flock.pin_cpus(0, 1.0));
    assert_eq!(hungry.map(|task| flock.starts(task).len()), [1, 1, 0]);
    assert_eq!(small.map(|task| flock.starts(task).len()), [1, 1, 0]);
}

#[test]
fn priority_goes_first_and_then_age() {
    let mut flock = Flock::new(&[1.0]);
    let mut last = flock.pin_cpus(0, 1.0);
    let mut queue = |priority, age| {
        let mut batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
        Arc::make_mut(&mut batch.template).priority = priority;
        batch.attempt.age = age * MILLISECOND;
        flock.deal(0, batch)
    };
    let (young, old, urgent) = (queue(0, 1), queue(0, 900), queue(5, 0));
    for next in [urgent, old, young] {
        flock.finish(last);
        assert_eq!(flock.starts(next), [0]);
        last = next;
    }
}

#[test]
fn a_whole_node_task_is_not_starved_by_a_stream_of_small_ones() {
    let mut flock = Flock::new(&[2.0]);
    let running = [(); 2].map(|()| flock.pin_cpus(0, 1.0));
    let big = flock.pin_cpus(0, 2.0);
    flock.pass(Timing::HEARTBEAT);
    for task in running {
        flock.pin_cpus(0, 1.0);
        flock.finish(task);
    }
    assert_eq!(flock.starts(big), [0]);
}

#[test]
fn a_task_that_is_pressed_for_time_holds_room_at_once_and_goes_back_if_none_comes() {
    let mut flock = Flock::new(&[2.0]);
    flock.pin_cpus(0, 1.0);
    let mut batch = flock.task(Resources::new(2.0, 0), Policy::Rule);
    batch.attempt.return_after = Some(50 * MILLISECOND);
    let (pressed, small) = (flock.deal(0, batch), flock.pin_cpus(0, 1.0));
    flock.pass(40 * MILLISECOND);
    assert!(flock.starts(small).is_empty() && flock.results.is_empty());
    flock.pass(30 * MILLISECOND);
    let endings = flock.results.iter().map(|result| (result.task, result.exit.ending.clone()));
    assert!(endings.eq([(pressed, Ending::Returned)]));
    assert_eq!(flock.starts(small), [0]);
}

#[test]
fn a_task_waiting_for_a_gpu_leaves_spare_cpus_to_others() {
    let mut flock = Flock::new(&[4.0]);
    let on_gpu = [(); 2].map(|()| flock.pin(0, Resources::new(1.0, 0).with("gpus", 1)));
    flock.pass(Timing::HEARTBEAT);
    let plain = flock.pin_cpus(0, 2.0);
    assert_eq!((flock.starts(on_gpu[1]), flock.starts(plain)), (vec![], vec![0]));
}

#[test]
fn a_cancelled_task_keeps_its_room_until_its_processes_are_gone() {
    let mut flock = Flock::new(&[1.0]);
    let (doomed, next) = (flock.pin_cpus(0, 1.0), flock.pin_cpus(0, 1.0));
    flock.order(0, Order::Cancel(doomed.job));
    assert_eq!((flock.stopped.len(), flock.starts(next)), (1, vec![]));
    flock.end(doomed, Ending::Stopped);
    assert_eq!(flock.starts(next), [0]);
}

#[test]
fn a_leaving_node_stops_what_runs_and_gives_back_the_rest() {
    let mut flock = Flock::new(&[1.0]);
    let (running, queued) = (flock.pin_cpus(0, 1.0), flock.pin_cpus(0, 1.0));
    flock.handle(0, Event::Leave);
    let late = flock.pin_cpus(0, 1.0);
    assert!(!flock.nodes[0].is_idle());
    flock.end(running, Ending::Stopped);
    let endings: Vec<_> =
        flock.results.iter().map(|result| (result.task, result.exit.ending.clone())).collect();
    assert_eq!(
        endings,
        [(queued, Ending::Returned), (late, Ending::Returned), (running, Ending::Stopped)]
    );
    assert!(flock.nodes[0].is_idle());
}

#[test]
fn a_draining_node_finishes_what_runs_and_takes_nothing_until_it_is_resumed() {
    let mut flock = Flock::new(&[1.0]);
    let (running, queued) = (flock.pin_cpus(0, 1.0), flock.pin_cpus(0, 1.0));
    flock.desired_state = DesiredState::Drain;
    flock.pass(Timing::HEARTBEAT);
    flock.finish(running);
    let endings = flock.results.iter().map(|result| (result.task, result.exit.ending.clone()));
    assert!(endings.eq([(queued, Ending::Returned), (running, Ending::Exited(0))]));

    flock.desired_state = DesiredState::Serve;
    flock.pass(Timing::HEARTBEAT);
    let next = flock.pin_cpus(0, 1.0);
    assert_eq!((flock.starts(next), flock.stopped.len()), (vec![0], 0));
}
