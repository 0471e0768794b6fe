//! Waiting, forwarding and hopping.

use super::*;

/// Node 0 is full and has just probed nodes 1 and 2, which are as full as `busy` says.
fn probing(busy: bool, settings: Settings, policy: Policy) -> (Flock, Vec<TaskId>, TaskId) {
    let mut flock =
        Flock::with(&[1.0; 3], Settings { trace_rate: 0.0, search_hops: 0, ..settings });
    let blockers = (0..if busy { 3 } else { 1 }).map(|node| flock.pin_cpus(node, 1.0)).collect();
    flock.pass(20 * MILLISECOND);
    let task = flock.deal_cpus(0, 1.0, policy);
    assert_eq!(flock.flying(), ["probe→1", "probe→2"]);
    (flock, blockers, task)
}

#[test]
fn a_task_that_fits_starts_at_once_and_no_message_is_sent() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    let task = flock.deal_cpus(0, 1.0, Policy::Learned);
    assert_eq!((flock.starts(task), flock.flying()), (vec![0], vec![]));
}

#[test]
fn of_two_accepting_neighbours_exactly_one_runs_the_task() {
    let (mut flock, _, task) = probing(false, Settings::default(), Policy::Heuristic);
    flock.deliver();
    assert_eq!(flock.flying(), ["offer→0", "offer→0"]);
    flock.deliver();
    assert_eq!(flock.flying(), ["confirm→1", "withdraw→2"]);
    flock.settle();
    assert_eq!(flock.starts(task), [1]);

    let next = flock.pin_cpus(2, 1.0);
    assert_eq!(flock.starts(next), [2], "the loser's room is released");
}

#[test]
fn one_runs_it_even_if_every_message_comes_twice() {
    let (mut flock, _, task) = probing(false, Settings::default(), Policy::Heuristic);
    while !flock.in_flight.is_empty() {
        flock.in_flight.extend(flock.in_flight.clone());
        flock.deliver();
    }
    flock.finish(task);
    flock.pass(Timing::LEASE);
    flock.settle();
    assert_eq!(flock.starts(task), [1]);
}

#[test]
fn a_parked_probe_is_accepted_when_room_appears_and_the_other_is_withdrawn() {
    let (mut flock, blockers, task) = probing(true, Settings::default(), Policy::Rule);
    flock.settle();
    flock.finish(blockers[2]);
    assert_eq!(flock.flying(), ["offer→0"]);
    flock.deliver();
    assert_eq!(flock.flying(), ["confirm→2", "withdraw→1"]);
    flock.settle();
    assert_eq!(flock.starts(task), [2]);
}

#[test]
fn a_probing_task_takes_its_owners_room_unless_the_protocol_is_plain() {
    for (policy, starts) in [(Policy::Rule, vec![0]), (Policy::Heuristic, vec![])] {
        let (mut flock, blockers, task) = probing(true, Settings::default(), policy);
        flock.settle();
        flock.finish(blockers[0]);
        assert_eq!(flock.starts(task), starts, "{policy}");
    }
}

#[test]
fn parked_probes_are_declined_at_the_timeout_and_the_owner_decides_again() {
    let (mut flock, ..) = probing(true, Settings::default(), Policy::Heuristic);
    flock.settle();
    flock.pass(Settings::default().probe_timeout - MILLISECOND);
    assert!(flock.flying().is_empty());
    flock.pass(MILLISECOND);
    assert_eq!(flock.flying(), ["full→0", "full→0"]);
    flock.deliver();
    assert_eq!(flock.flying(), ["probe→1", "probe→2"]);
}

#[test]
fn with_a_timeout_of_zero_a_full_node_declines_at_once() {
    let (mut flock, ..) = probing(
        true,
        Settings { probe_timeout: Duration::ZERO, ..Settings::default() },
        Policy::Heuristic,
    );
    flock.deliver();
    assert_eq!(flock.flying(), ["full→0", "full→0"]);
    flock.deliver();
    assert!(flock.flying().is_empty(), "the owner waits for its next tick");
}

#[test]
fn a_probe_that_arrives_after_its_timeout_gets_an_error_even_where_there_is_room() {
    let (mut flock, ..) = probing(false, Settings::default(), Policy::Heuristic);
    flock.pass(Settings::default().probe_timeout + MILLISECOND);
    flock.deliver();
    assert_eq!(flock.flying(), ["expired→0", "expired→0"]);
}

#[test]
fn room_reserved_for_a_prober_that_died_comes_free() {
    let (mut flock, ..) = probing(false, Settings::default(), Policy::Heuristic);
    flock.deliver();
    let next = flock.pin_cpus(1, 1.0);
    assert!(flock.starts(next).is_empty());
    flock.pass(Timing::HEARTBEAT);
    assert_eq!(flock.starts(next), [1]);
}

#[test]
fn a_task_hops_to_room_and_its_result_shows_the_path() {
    let mut flock = Flock::new(&[1.0, 0.5, 4.0]);
    flock.pin_cpus(0, 1.0);
    let task = flock.deal_cpus(0, 1.0, Policy::Rule);
    assert_eq!(flock.flying(), ["hop→2"]);
    flock.settle();
    flock.finish(task);
    let path: Vec<_> =
        flock.results[0].path.iter().map(|step| (step.node.0, step.action)).collect();
    assert_eq!(path, [(0, ActionKind::Hop), (2, ActionKind::Wait)]);
}

#[test]
fn a_lost_hop_is_sent_again_and_claimed_meanwhile() {
    let mut flock = Flock::new(&[1.0, 1.0]);
    flock.pin_cpus(0, 1.0);
    let task = flock.deal_cpus(0, 1.0, Policy::Rule);
    flock.in_flight.clear();
    flock.pass(Timing::HEARTBEAT);
    assert!(flock.heartbeats[0].2.iter().any(|claim| claim.job == task.job));
    flock.settle();
    assert_eq!(flock.starts(task), [1]);
}

#[test]
fn a_full_cluster_grows_quiet() {
    let mut flock = Flock::new(&[1.0; 3]);
    (0..3).for_each(|node| _ = flock.pin_cpus(node, 1.0));
    flock.deal_cpus(0, 1.0, Policy::Rule);
    for _ in 0..5000 {
        flock.settle();
        flock.pass(MILLISECOND);
    }
    let messages: u64 = flock.nodes.iter().map(|node| node.counters().messages).sum();
    assert!(messages < 50, "{messages} messages in five seconds");
}

#[test]
fn a_traced_task_logs_each_decision_and_which_forward_was_accepted() {
    let mut flock = Flock::with(&[1.0; 2], Settings { trace_rate: 1.0, ..Settings::default() });
    flock.pin_cpus(0, 1.0);
    let task = flock.deal_cpus(0, 1.0, Policy::Heuristic);
    flock.settle();
    flock.finish(task);
    flock.pass(Timing::HEARTBEAT);
    flock.log.sort_by_key(|record| matches!(record, LogRecord::Outcome(_)));
    let [LogRecord::Decision(decision), LogRecord::Outcome(outcome)] = &flock.log[..] else {
        panic!("{:?}", flock.log)
    };
    assert_eq!((decision.task, decision.choice.action), (task, 1));
    assert_eq!((outcome.task, outcome.accepted), (task, Some(decision.turn)));
}
