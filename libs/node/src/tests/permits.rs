//! What keeps a task from running twice, or after it was cancelled.

use super::*;

#[test]
fn a_cut_off_node_starts_nothing_until_it_is_answered_again() {
    let mut cluster = Cluster::new(&[1.0]);
    let running = cluster.pin_cpus(0, 1.0);
    let queued = cluster.pin_cpus(0, 1.0);
    cluster.connected = false;
    cluster.pass(Timing::PERMIT);
    cluster.finish(running);
    cluster.pass(Timing::LEASE);
    assert!(cluster.starts(queued).is_empty() && cluster.stopped.is_empty());
    cluster.answer(0, Vec::new());
    assert_eq!(cluster.starts(queued), [0]);
}

#[test]
fn a_task_may_wait_for_many_leases() {
    let mut cluster = Cluster::new(&[1.0]);
    let running = cluster.pin_cpus(0, 1.0);
    let queued = cluster.pin_cpus(0, 1.0);
    cluster.pass(10 * Timing::LEASE);
    cluster.finish(running);
    assert_eq!(cluster.starts(queued), [0]);
}

#[test]
fn a_late_deal_waits_for_the_controllers_reply() {
    let mut cluster = Cluster::new(&[1.0]);
    let permit = Permit { since: cluster.now, valid_for: Timing::PERMIT };
    let batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    cluster.pass(Timing::LEASE);
    cluster.connected = false;
    cluster.order(0, Order::Deal(batch, permit));
    cluster.pass(10 * MILLISECOND);
    cluster.answer(0, cluster.heartbeats[0].claims.clone());
    assert!(cluster.started.is_empty() && cluster.nodes[0].is_idle());
}

#[test]
fn a_jump_of_the_senders_clock_does_not_lengthen_a_hops_permit() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let seen = cluster.now;
    let jumped = seen + Duration::from_secs(8);
    let permit = Permit { since: jumped, valid_for: Timing::PERMIT };
    let orders = vec![Order::Deal(cluster.new_task(Resources::new(1.0, 0), Policy::Rule), permit)];
    cluster.now = jumped;
    cluster.handle(0, Event::Message(ToNode::Orders { epoch: 1, orders }));
    let Some((1, ToNode::Notes { notes, .. })) = cluster.in_flight.pop_front() else { panic!() };
    let [Note::Move { permit, .. }] = &notes[..] else { panic!("{notes:?}") };
    assert!(permit.since + permit.valid_for <= seen + Timing::PERMIT, "{permit:?}");
}

#[test]
fn a_deposed_controller_cannot_stop_a_task_that_its_successor_dealt() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    batch.attempt.id.epoch = 2;
    let task = cluster.deal(0, batch);
    cluster.settle();
    cluster.pass(Timing::HEARTBEAT);
    cluster.answer(1, cluster.heartbeats[1].claims.clone());
    assert_eq!((cluster.starts(task), cluster.stopped.len()), (vec![1], 0));
}

#[test]
fn a_hop_cannot_outlive_its_senders_permit() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let task = cluster.deal_cpus(0, 1.0, Policy::Rule);
    let delayed = cluster.in_flight.pop_front().unwrap();
    cluster.pass(Timing::LEASE);
    cluster.connected = false;
    cluster.in_flight = [delayed].into();
    cluster.settle();
    assert!(cluster.starts(task).is_empty());
}

#[test]
fn a_copy_of_a_deal_is_ignored_however_late_it_comes() {
    let mut cluster = Cluster::new(&[4.0]);
    let batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    let deal = Order::Deal(batch, Permit { since: cluster.now, valid_for: Timing::PERMIT });
    for pause in [Duration::ZERO, MILLISECOND, 10 * Timing::LEASE] {
        cluster.pass(pause);
        cluster.order(0, deal.clone());
    }
    cluster.pass(Timing::LEASE);
    assert_eq!(cluster.started.len(), 1);
}

#[test]
fn a_cancel_holds_for_a_task_that_is_between_nodes() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let task = cluster.deal_cpus(0, 1.0, Policy::Rule);
    for node in 0..2 {
        cluster.order(node, Order::Cancel(task.job));
    }
    cluster.settle();
    assert!(cluster.starts(task).is_empty() && cluster.nodes[1].is_idle());
}

#[test]
fn orders_from_a_deposed_controller_are_refused() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.handle(0, Event::Message(ToNode::Orders { epoch: 2, orders: vec![Order::RollCall] }));
    cluster.pin_cpus(0, 1.0);
    assert!(cluster.nodes[0].is_idle());
}

#[test]
fn a_result_is_sent_until_it_is_recorded() {
    let mut cluster = Cluster::new(&[1.0]);
    let task = cluster.pin_cpus(0, 1.0);
    cluster.connected = false;
    cluster.finish(task);
    cluster.pass(Timing::LEASE);
    assert!(cluster.results.len() > 1);
    cluster.order(0, Order::Recorded(0..1));
    cluster.results.clear();
    cluster.pass(Timing::LEASE);
    assert!(cluster.results.is_empty() && cluster.nodes[0].is_idle());
}

#[test]
fn a_guarded_task_keeps_its_room_and_starts_only_on_a_fresh_clearance() {
    let mut cluster = Cluster::new(&[1.0]);
    let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    batch.attempt.guarded = true;
    let guarded = cluster.deal(0, batch);
    let _behind = cluster.pin_cpus(0, 1.0);
    cluster.pass(10 * MILLISECOND);
    let LastHeartbeat { stamp: stale, claims, .. } = cluster.heartbeats[0].clone();
    cluster.pass(Timing::PERMIT);
    cluster.order(0, Order::Cleared { stamp: stale, claims: claims[..1].to_vec() });
    assert!(cluster.started.is_empty());
    for _ in 0..2 {
        cluster.order(
            0,
            Order::Cleared { stamp: cluster.heartbeats[0].stamp, claims: claims[..1].to_vec() },
        );
    }
    assert_eq!((cluster.starts(guarded), cluster.started.len()), (vec![0], 1));
}
