//! Calls that were dealt before their jobs were stored.

use super::*;

fn deal_ahead(cluster: &mut Cluster) -> TaskId {
    let mut batch = cluster.new_calls(1);
    let key = Some(batch.first.job.to_string());
    let head_start = HeadStart { epoch: 1, key, options: JobOptions::default() };
    batch.attempt.head_start = Some(head_start.into());
    cluster.deal(0, batch)
}

#[test]
fn a_result_waits_for_no_other_and_is_kept_until_all_before_it_are_recorded() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.connected = false;
    for sent in 1..=2 {
        let task = deal_ahead(&mut cluster);
        cluster.finish(task);
        assert_eq!(cluster.results.len(), sent);
    }
    cluster.order(0, Order::Recorded(1..2));
    cluster.pass(2 * Timing::HEARTBEAT);
    assert_eq!(cluster.results[2..4], cluster.results[..2]);
    cluster.order(0, Order::Recorded(0..2));
    assert!(cluster.nodes[0].is_idle());
}

#[test]
fn a_node_gives_the_jobs_of_finished_running_and_queued_calls_when_asked() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.connected = false;
    let tasks = [(); 3].map(|()| deal_ahead(&mut cluster));
    cluster.finish(tasks[0]);
    cluster.pass(Timing::HEARTBEAT);
    assert_eq!(cluster.given, []);

    cluster.unstored = tasks.map(|task| task.job).into();
    cluster.answer(0, Vec::new());
    cluster.pass(10 * MILLISECOND);
    let keys = cluster.given.iter().map(|(.., spec)| spec.key.as_deref().unwrap());
    assert!(keys.eq(["1", "2", "3"]));
}
