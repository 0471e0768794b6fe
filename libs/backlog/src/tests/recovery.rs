//! Lost nodes, lost messages and lost controllers.

use super::*;

const A_WHILE: Duration = Duration::from_secs(4);

#[test]
fn a_claimed_task_is_dealt_once_however_long_it_runs() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.submit(1, cpus(1.0));
    cluster.pass(20 * Timing::LEASE);
    assert_eq!(cluster.held.len(), 1);
}

#[test]
fn a_silent_nodes_task_runs_elsewhere_and_its_old_attempt_is_void() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let job = cluster.submit(1, cpus(1.0));
    cluster.silent.insert(cluster.held[0].0);
    cluster.pass(Timing::PERMIT);
    assert_eq!(cluster.held.len(), 1, "its permit may still be good");
    cluster.pass(A_WHILE);
    let [(lost, old), (other, new)] = &cluster.held.clone()[..] else {
        panic!("{:?}", cluster.held)
    };
    assert!(lost != other && new.attempt.id > old.attempt.id && new.attempt.run == 2);

    cluster.silent.clear();
    cluster.answers.clear();
    cluster.heartbeats();
    assert_eq!(cluster.answers[*lost].void[0].attempt, old.attempt.id);
    cluster.send_result(*other, new, SUCCESS, Duration::ZERO);
    cluster.send_result(*lost, old, Ending::Exited(1), Duration::ZERO);
    assert_eq!(cluster.state(job), TaskState::Succeeded);
}

#[test]
fn a_deal_that_was_lost_is_made_again() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.submit(1, cpus(1.0));
    cluster.held.clear();
    cluster.pass(A_WHILE);
    assert_eq!(cluster.held.len(), 1);
}

#[test]
fn nobody_is_judged_when_all_fall_silent_together() {
    let mut cluster = Cluster::new(&[1.0, 1.0, 1.0]);
    cluster.submit(2, cpus(1.0));
    cluster.silent.extend(0..3);
    cluster.pass(Duration::from_secs(9));
    cluster.silent = cluster.held.iter().map(|(node, _)| *node).collect();
    cluster.pass(Duration::from_secs(1));
    cluster.silent.clear();
    cluster.pass(A_WHILE);
    assert_eq!(cluster.held.len(), 2);
}

#[test]
fn a_controller_that_was_paused_blames_nobody() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.submit(1, cpus(1.0));
    cluster.now = cluster.now + 10 * Timing::LEASE;
    cluster.silent.insert(cluster.held[0].0);
    cluster.heartbeats();
    cluster.silent.clear();
    cluster.pass(A_WHILE);
    assert_eq!(cluster.held.len(), 1);
}

#[test]
fn a_successor_adopts_what_runs_and_deals_only_the_rest() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let job = cluster.submit(10, cpus(1.0));
    let mut ran: Vec<_> = (0..3).map(|_| cluster.end_oldest(SUCCESS).1.id.ordinal).collect();
    cluster.restart();
    cluster.pass(A_WHILE);
    while !cluster.held.is_empty() {
        ran.push(cluster.end_oldest(SUCCESS).1.id.ordinal);
    }
    ran.sort_unstable();
    assert_eq!((ran, cluster.counts(job).succeeded), ((0..10).collect(), 10));
}

#[test]
fn a_successor_takes_a_result_that_its_predecessor_did_not_store() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, cpus(1.0));
    cluster.stalled = true;
    let (node, task) = cluster.end_oldest(SUCCESS);
    cluster.restart();
    cluster.send_result(node, &task, SUCCESS, Duration::ZERO);
    cluster.pass(A_WHILE);
    assert_eq!((cluster.state(job), cluster.held.len()), (TaskState::Succeeded, 0));
}

#[test]
fn retries_used_and_cancels_survive_a_restart() {
    let mut cluster = Cluster::new(&[1.0]);
    let (flaky, cancelled) =
        (cluster.submit(1, Submit { retries: 1, ..cpus(1.0) }), cluster.submit(9, cpus(1.0)));
    cluster.request(Request::Cancel(cancelled, None));
    cluster.end_oldest(Ending::Exited(1));
    cluster.restart();
    cluster.end_oldest(Ending::Exited(1));
    cluster.pass(A_WHILE);
    assert_eq!(
        [flaky, cancelled].map(|job| cluster.state(job)),
        [TaskState::Failed, TaskState::Cancelled]
    );
    assert!(cluster.held.is_empty());
}

#[test]
fn after_a_long_outage_the_first_node_back_is_not_dealt_the_others_tasks() {
    let mut cluster = Cluster::new(&[1.0, 1.0, 1.0]);
    cluster.submit(2, cpus(1.0));
    cluster.silent.extend(0..3);
    cluster.pass(Duration::from_mins(1));
    cluster.silent = cluster.held.iter().map(|(node, _)| *node).collect();
    cluster.pass(Duration::from_secs(1));
    cluster.silent.clear();
    cluster.pass(A_WHILE);
    assert_eq!(cluster.held.len(), 2);
}

#[test]
fn a_successor_permits_neither_of_two_attempts_until_it_has_heard_both() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    cluster.submit(1, cpus(1.0));
    let (old, new) = (cluster.held[0].0, 1 - cluster.held[0].0);
    cluster.silent.insert(old);
    cluster.pass(2 * A_WHILE);

    cluster.restart();
    cluster.silent = [new].into();
    cluster.heartbeats();
    assert!(!cluster.answers.last().unwrap().renews);
    cluster.silent.clear();
    cluster.pass(2 * A_WHILE);
    let last = &cluster.answers[cluster.answers.len() - 2..];
    assert!(last[new].renews && last[new].void.is_empty() && last[old].void.len() == 1);
}

impl Cluster {
    /// Has the node that holds the oldest task lose all that it holds, after a heartbeat.
    fn crash(&mut self) {
        self.heartbeats();
        let node = self.held[0].0;
        self.held.retain(|(holder, _)| *holder != node);
    }
}

#[test]
fn an_at_most_once_task_is_lost_only_if_it_was_cleared_to_start() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new(&[1.0]);
        let job = cluster.submit(1, Submit { at_most_once: true, ..cpus(1.0) });
        cluster.held.clear();
        cluster.pass(A_WHILE);
        cluster.crash();
        if restarts {
            cluster.restart();
        }
        cluster.pass(2 * A_WHILE);
        assert_eq!((cluster.counts(job).lost, cluster.held.len()), (1, 0));
    }
}

#[test]
fn a_task_that_takes_nodes_down_fails_in_the_end_and_its_neighbour_does_not() {
    let mut cluster = Cluster::new(&[2.0]);
    let (killer, bystander) = (cluster.submit(1, cpus(1.0)), cluster.submit(1, cpus(1.0)));
    for _ in 0..4 {
        assert_eq!(cluster.held_of(killer), 1);
        cluster.crash();
        cluster.pass(A_WHILE);
    }
    cluster.end_oldest(SUCCESS);
    assert_eq!(
        [killer, bystander].map(|job| cluster.state(job)),
        [TaskState::Failed, TaskState::Succeeded]
    );
}

#[test]
fn a_controller_that_cannot_write_gives_no_permits() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.submit(1, cpus(1.0));
    cluster.pass(A_WHILE);
    assert!(cluster.answers.last().unwrap().renews);
    cluster.stalled = true;
    cluster.pass(Timing::LEASE - Timing::PERMIT + Timing::HEARTBEAT);
    assert!(!cluster.answers.last().unwrap().renews);
}
