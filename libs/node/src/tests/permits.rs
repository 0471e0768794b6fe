//! What keeps a task from running twice, or after it was cancelled.

use super::*;

#[test]
fn a_cut_off_node_starts_nothing_until_it_is_answered_again() {
    let mut flock = Flock::new(&[1.0]);
    let (running, queued) = (flock.pin_cpus(0, 1.0), flock.pin_cpus(0, 1.0));
    flock.connected = false;
    flock.pass(Timing::PERMIT);
    flock.finish(running);
    flock.pass(Timing::LEASE);
    assert!(flock.starts(queued).is_empty() && flock.stopped.is_empty());
    flock.answer(0, Vec::new());
    assert_eq!(flock.starts(queued), [0]);
}

#[test]
fn a_task_may_wait_for_many_leases() {
    let mut flock = Flock::new(&[1.0]);
    let (running, queued) = (flock.pin_cpus(0, 1.0), flock.pin_cpus(0, 1.0));
    flock.pass(10 * Timing::LEASE);
    flock.finish(running);
    assert_eq!(flock.starts(queued), [0]);
}

#[test]
fn a_late_deal_waits_for_the_controllers_word() {
    let mut flock = Flock::new(&[1.0]);
    let permit = Permit { since: flock.now, valid_for: Timing::PERMIT };
    let batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
    flock.pass(Timing::LEASE);
    flock.connected = false;
    flock.order(0, Order::Deal(batch, permit));
    flock.pass(10 * MILLISECOND);
    flock.answer(0, flock.heartbeats[0].2.clone());
    assert!(flock.started.is_empty() && flock.nodes[0].is_idle());
}

#[test]
fn a_jump_of_the_senders_clock_does_not_lengthen_a_hops_permit() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    flock.pin_cpus(0, 1.0);
    let (seen, jumped) = (flock.now, flock.now + Duration::from_secs(8));
    let permit = Permit { since: jumped, valid_for: Timing::PERMIT };
    let orders = vec![Order::Deal(flock.task(Resources::new(1.0, 0), Policy::Rule), permit)];
    flock.now = jumped;
    flock.handle(0, Event::Message(ToNode::Orders { epoch: 1, orders }));
    let Some((1, ToNode::Notes { notes, .. })) = flock.in_flight.pop_front() else { panic!() };
    let [Note::Move { permit, .. }] = &notes[..] else { panic!("{notes:?}") };
    assert!(permit.since + permit.valid_for <= seen + Timing::PERMIT, "{permit:?}");
}

#[test]
fn a_deposed_controller_cannot_stop_a_task_that_its_successor_dealt() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    flock.pin_cpus(0, 1.0);
    let mut batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
    batch.attempt.id.epoch = 2;
    let task = flock.deal(0, batch);
    flock.settle();
    flock.pass(Timing::HEARTBEAT);
    flock.answer(1, flock.heartbeats[1].2.clone());
    assert_eq!((flock.starts(task), flock.stopped.len()), (vec![1], 0));
}

#[test]
fn a_hop_cannot_outlive_its_senders_permit() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    flock.pin_cpus(0, 1.0);
    let task = flock.deal_cpus(0, 1.0, Policy::Rule);
    let delayed = flock.in_flight.pop_front().unwrap();
    flock.pass(Timing::LEASE);
    flock.connected = false;
    flock.in_flight = [delayed].into();
    flock.settle();
    assert!(flock.starts(task).is_empty());
}

#[test]
fn a_copy_of_a_deal_is_ignored_however_late_it_comes() {
    let mut flock = Flock::new(&[4.0]);
    let batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
    let deal = Order::Deal(batch, Permit { since: flock.now, valid_for: Timing::PERMIT });
    for pause in [Duration::ZERO, MILLISECOND, 10 * Timing::LEASE] {
        flock.pass(pause);
        flock.order(0, deal.clone());
    }
    flock.pass(Timing::LEASE);
    assert_eq!(flock.started.len(), 1);
}

#[test]
fn a_cancel_holds_for_a_task_that_is_between_nodes() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    flock.pin_cpus(0, 1.0);
    let task = flock.deal_cpus(0, 1.0, Policy::Rule);
    (0..2).for_each(|node| flock.order(node, Order::Cancel(task.job)));
    flock.settle();
    assert!(flock.starts(task).is_empty() && flock.nodes[1].is_idle());
}

#[test]
fn orders_from_a_deposed_controller_are_refused() {
    let mut flock = Flock::new(&[1.0]);
    flock.handle(0, Event::Message(ToNode::Orders { epoch: 2, orders: vec![Order::RollCall] }));
    flock.pin_cpus(0, 1.0);
    assert!(flock.nodes[0].is_idle());
}

#[test]
fn a_result_is_sent_until_it_is_recorded() {
    let mut flock = Flock::new(&[1.0]);
    let task = flock.pin_cpus(0, 1.0);
    flock.connected = false;
    flock.finish(task);
    flock.pass(Timing::LEASE);
    assert!(flock.results.len() > 1);
    flock.order(0, Order::Recorded(1));
    flock.results.clear();
    flock.pass(Timing::LEASE);
    assert!(flock.results.is_empty() && flock.nodes[0].is_idle());
}

#[test]
fn a_guarded_task_keeps_its_room_and_starts_only_on_a_fresh_clearance() {
    let mut flock = Flock::new(&[1.0]);
    let mut batch = flock.task(Resources::new(1.0, 0), Policy::Rule);
    batch.attempt.guarded = true;
    let (guarded, _behind) = (flock.deal(0, batch), flock.pin_cpus(0, 1.0));
    flock.pass(10 * MILLISECOND);
    let (_, stale, claims) = flock.heartbeats[0].clone();
    flock.pass(Timing::PERMIT);
    flock.order(0, Order::Cleared(stale, claims[..1].to_vec()));
    assert!(flock.started.is_empty());
    for _ in 0..2 {
        flock.order(0, Order::Cleared(flock.heartbeats[0].1, claims[..1].to_vec()));
    }
    assert_eq!((flock.starts(guarded), flock.started.len()), (vec![0], 1));
}
