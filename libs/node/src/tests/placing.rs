//! Waiting, forwarding and hopping.

use super::*;

/// Node 0 is full, and has just probed nodes 1 and 2, which are also full if `busy` is set. Returns
/// the cluster, the task that fills each full node, and the task that is probing.
fn probing(busy: bool, settings: Settings, policy: Policy) -> (Cluster, Vec<TaskId>, TaskId) {
    let mut cluster =
        Cluster::with(&[1.0; 3], Settings { trace_rate: 0.0, search_hops: 0, ..settings });
    let blockers = (0..if busy { 3 } else { 1 }).map(|node| cluster.pin_cpus(node, 1.0)).collect();
    cluster.pass(20 * MILLISECOND);
    let task = cluster.deal_cpus(0, 1.0, policy);
    assert_eq!(cluster.notes_in_flight(), ["probe→1", "probe→2"]);
    (cluster, blockers, task)
}

#[test]
fn a_task_that_fits_starts_at_once_and_no_message_is_sent() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let task = cluster.deal_cpus(0, 1.0, Policy::Learned);
    assert_eq!((cluster.starts(task), cluster.notes_in_flight()), (vec![0], vec![]));
}

#[test]
fn of_two_accepting_neighbours_exactly_one_runs_the_task() {
    let (mut cluster, _, task) = probing(false, Settings::default(), Policy::Heuristic);
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["offer→0", "offer→0"]);
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["confirm→1", "withdraw→2"]);
    cluster.settle();
    assert_eq!(cluster.starts(task), [1]);

    let next = cluster.pin_cpus(2, 1.0);
    assert_eq!(cluster.starts(next), [2], "the loser's room is released");
}

#[test]
fn one_runs_it_even_if_every_message_comes_twice() {
    let (mut cluster, _, task) = probing(false, Settings::default(), Policy::Heuristic);
    while !cluster.in_flight.is_empty() {
        cluster.in_flight.extend(cluster.in_flight.clone());
        cluster.deliver();
    }
    cluster.finish(task);
    cluster.pass(Timing::LEASE);
    cluster.settle();
    assert_eq!(cluster.starts(task), [1]);
}

#[test]
fn a_parked_probe_is_accepted_when_room_appears_and_the_other_is_withdrawn() {
    let (mut cluster, blockers, task) = probing(true, Settings::default(), Policy::Rule);
    cluster.settle();
    cluster.finish(blockers[2]);
    assert_eq!(cluster.notes_in_flight(), ["offer→0"]);
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["confirm→2", "withdraw→1"]);
    cluster.settle();
    assert_eq!(cluster.starts(task), [2]);
}

#[test]
fn a_probing_task_takes_its_owners_room_except_under_the_baseline() {
    for (policy, starts) in [(Policy::Rule, vec![0]), (Policy::Heuristic, vec![])] {
        let (mut cluster, blockers, task) = probing(true, Settings::default(), policy);
        cluster.settle();
        cluster.finish(blockers[0]);
        assert_eq!(cluster.starts(task), starts, "{policy}");
    }
}

#[test]
fn parked_probes_are_declined_at_the_timeout_and_the_owner_decides_again() {
    let (mut cluster, ..) = probing(true, Settings::default(), Policy::Heuristic);
    cluster.settle();
    cluster.pass(Settings::default().probe_timeout - MILLISECOND);
    assert!(cluster.notes_in_flight().is_empty());
    cluster.pass(MILLISECOND);
    assert_eq!(cluster.notes_in_flight(), ["full→0", "full→0"]);
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["probe→1", "probe→2"]);
}

#[test]
fn with_a_timeout_of_zero_a_full_node_declines_at_once() {
    let (mut cluster, ..) = probing(
        true,
        Settings { probe_timeout: Duration::ZERO, ..Settings::default() },
        Policy::Heuristic,
    );
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["full→0", "full→0"]);
    cluster.deliver();
    assert!(cluster.notes_in_flight().is_empty(), "the owner waits for its next tick");
}

#[test]
fn a_probe_that_arrives_after_its_timeout_gets_an_error_even_where_there_is_room() {
    let (mut cluster, ..) = probing(false, Settings::default(), Policy::Heuristic);
    cluster.pass(Settings::default().probe_timeout + MILLISECOND);
    cluster.deliver();
    assert_eq!(cluster.notes_in_flight(), ["expired→0", "expired→0"]);
}

#[test]
fn room_reserved_for_a_prober_that_died_comes_free() {
    let (mut cluster, ..) = probing(false, Settings::default(), Policy::Heuristic);
    cluster.deliver();
    let next = cluster.pin_cpus(1, 1.0);
    assert!(cluster.starts(next).is_empty());
    cluster.pass(Timing::HEARTBEAT);
    assert_eq!(cluster.starts(next), [1]);
}

#[test]
fn a_task_hops_to_room_and_its_result_shows_the_path() {
    let mut cluster = Cluster::new(&[1.0, 0.5, 4.0]);
    cluster.pin_cpus(0, 1.0);
    let task = cluster.deal_cpus(0, 1.0, Policy::Rule);
    assert_eq!(cluster.notes_in_flight(), ["hop→2"]);
    cluster.settle();
    cluster.finish(task);
    let path: Vec<_> =
        cluster.results[0].path.iter().map(|step| (step.node.0, step.action)).collect();
    assert_eq!(path, [(0, ActionKind::Hop), (2, ActionKind::Wait)]);
}

#[test]
fn a_lost_hop_is_sent_again_and_claimed_meanwhile() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.pin_cpus(0, 1.0);
    let task = cluster.deal_cpus(0, 1.0, Policy::Rule);
    cluster.in_flight.clear();
    cluster.pass(Timing::HEARTBEAT);
    assert!(cluster.heartbeats[0].claims.iter().any(|claim| claim.job == task.job));
    cluster.settle();
    assert_eq!(cluster.starts(task), [1]);
}

#[test]
fn a_full_cluster_grows_quiet() {
    let mut cluster = Cluster::new(&[1.0; 3]);
    for node in 0..3 {
        cluster.pin_cpus(node, 1.0);
    }
    cluster.deal_cpus(0, 1.0, Policy::Rule);
    for _ in 0..5000 {
        cluster.settle();
        cluster.pass(MILLISECOND);
    }
    let messages: u64 = cluster.nodes.iter().map(|node| node.counters().messages).sum();
    assert!(messages < 50, "{messages} messages in five seconds");
}

#[test]
fn a_logged_task_logs_each_decision_and_which_forward_was_accepted() {
    let mut cluster = Cluster::with(&[1.0; 2], Settings { trace_rate: 1.0, ..Settings::default() });
    cluster.pin_cpus(0, 1.0);
    let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Heuristic);
    let usual = 100 * MILLISECOND;
    batch.attempt.profile =
        Some(dunlin_protocol::Profile { kind: 1, class: 0, usual, crowding: 0.0 });
    let task = cluster.deal(0, batch);
    cluster.settle();
    cluster.finish(task);
    cluster.pass(Timing::HEARTBEAT);
    cluster.log.sort_by_key(|record| matches!(record, LogRecord::Outcome(_)));
    let [LogRecord::Decision(decision), LogRecord::Outcome(outcome)] = &cluster.log[..] else {
        panic!("{:?}", cluster.log)
    };
    assert_eq!((decision.task, decision.choice.action), (task, 1));
    assert_eq!((outcome.task, outcome.accepted), (task, Some(decision.turn)));
}
