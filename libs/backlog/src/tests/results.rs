//! From submission to a final result.

use super::*;
use crate::journal::Record;

#[test]
fn nothing_is_acknowledged_or_dealt_before_it_is_stored() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.stalled = true;
    assert_eq!((cluster.try_submit(cpus(1.0)), cluster.held.len()), (None, 0));
    cluster.stalled = false;
    cluster.handle(Event::Tick);
    assert_eq!((cluster.replies.pop(), cluster.held.len()), (Some(Ok(Told::Stored(JobId(1)))), 1));
}

#[test]
fn a_result_frees_its_slot_at_once_but_counts_only_when_stored() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(2, cpus(1.0));
    cluster.stalled = true;
    cluster.end_oldest(SUCCESS);
    assert_eq!(
        (cluster.held.len(), cluster.counts(job).succeeded, cluster.acknowledged),
        (1, 0, 0)
    );
    cluster.stalled = false;
    cluster.handle(Event::Tick);
    assert_eq!((cluster.counts(job).succeeded, cluster.acknowledged), (1, 1));
}

#[test]
fn a_key_gives_one_job_even_to_submissions_that_race() {
    let mut cluster = Cluster::new(&[1.0]);
    let keyed = |count| Submit { key: Some("k".into()), ..cpus(count) };
    cluster.stalled = true;
    for count in [1.0, 1.0, 0.5] {
        cluster.try_submit(keyed(count));
    }
    cluster.stalled = false;
    cluster.handle(Event::Tick);
    let replies: Vec<_> =
        cluster.replies.drain(..).map(|reply| reply.map_err(|error| error.code)).collect();
    let stored = Ok(Told::Stored(JobId(1)));
    assert_eq!(replies, [stored, stored, Err(ErrorCode::Conflict)]);

    cluster.restart();
    assert_eq!(cluster.try_submit(keyed(1.0)), Some(Ok(Told::Stored(JobId(1)))));
    let listed = ask!(cluster, Query::Jobs(Default::default()) => Reply::Jobs).unwrap();
    assert_eq!(listed.jobs.len(), 1);
}

#[test]
fn a_failure_uses_one_retry_however_often_it_is_reported() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, Submit { retries: 2, ..cpus(1.0) });
    for run in 1..=3 {
        assert_ne!(cluster.state(job), TaskState::Failed);
        let (node, task) = cluster.end_oldest(Ending::Exited(1));
        cluster.send_result(node, &task, Ending::Exited(1), Duration::ZERO);
        assert_eq!(task.attempt.run, run);
    }
    assert_eq!(
        (cluster.state(job), cluster.held.len(), cluster.acknowledged),
        (TaskState::Failed, 0, 6)
    );
}

#[test]
fn a_task_that_cannot_start_tries_each_node_once_and_then_fails() {
    let mut cluster = Cluster::new(&[1.0; 3]);
    let job = cluster.submit(1, cpus(1.0));
    let tried: BTreeSet<_> =
        (0..3).map(|_| cluster.end_oldest(Ending::Unstartable("no program".into())).0).collect();
    assert_eq!((tried.len(), cluster.state(job), cluster.held.len()), (3, TaskState::Failed, 0));
}

#[test]
fn a_cancel_wakes_waiters_voids_claims_and_outranks_a_late_success() {
    let mut cluster = Cluster::new(&[2.0]);
    let job = cluster.submit(5, cpus(1.0));
    cluster.end_oldest(SUCCESS);
    assert_eq!(cluster.request(Request::Wait(job, Duration::MAX)), None);
    cluster.request(Request::Cancel(job, None));
    assert_eq!(cluster.replies, [Ok(Told::Status(job))]);

    cluster.end_oldest(SUCCESS);
    cluster.heartbeats();
    assert_eq!(cluster.answers.last().unwrap().void.len(), 1);
    assert_eq!(cluster.counts(job), Counts { succeeded: 1, cancelled: 4, ..Counts::default() });
}

#[test]
fn a_cancelled_tasks_result_is_written_once_however_often_a_slow_disk_has_it_sent() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, cpus(1.0));
    cluster.request(Request::Cancel(job, None));
    cluster.stalled = true;
    let (node, task) = cluster.end_oldest(SUCCESS);
    (0..3).for_each(|_| cluster.send_result(node, &task, SUCCESS, Duration::ZERO));
    cluster.stalled = false;
    cluster.handle(Event::Tick);
    let records = cluster.journal.iter().flat_map(|entry| &entry.records);
    assert_eq!(records.filter(|record| matches!(record, Record::Finished(_))).count(), 1);
}

#[test]
fn an_idle_controller_that_was_out_of_touch_denies_no_job_until_it_has_written() {
    let mut cluster = Cluster::new(&[1.0]);
    let refusal = |cluster: &mut Cluster| {
        cluster.request(Request::Query(Query::Status(JobId(1)))).unwrap().unwrap_err().code
    };
    cluster.stalled = true;
    cluster.handle(Event::Reconnected);
    assert!(cluster.writing.is_some());
    assert_eq!(refusal(&mut cluster), ErrorCode::Unavailable);
    cluster.stalled = false;
    cluster.handle(Event::Tick);
    assert_eq!(refusal(&mut cluster), ErrorCode::NotFound);
}

#[test]
fn withdrawing_cancels_only_tasks_that_are_here_or_are_given_back() {
    let mut cluster = Cluster::new(&[2.0]);
    let job = cluster.submit(5, cpus(1.0));
    let request = api::Withdraw { job: JobRef(job), places: 0..5 };
    let withdraw = |cluster: &mut Cluster| {
        cluster.request(Request::Withdraw(request.clone())).unwrap().unwrap();
        let reply = ask!(cluster, Query::Withdrawn(request.clone()) => Reply::Withdrawn).unwrap();
        (Vec::from_iter(reply.cancelled.into_iter().flatten()), reply.is_complete)
    };

    // A successor cannot tell at first which tasks are on nodes.
    cluster.restart();
    assert_eq!(withdraw(&mut cluster), (vec![], false));
    cluster.pass(2 * Timing::LEASE);
    assert_eq!(withdraw(&mut cluster), (vec![2, 3, 4], false));
    let (_, given_back) = cluster.end_oldest(Ending::Returned);
    assert_eq!((given_back.id.ordinal, cluster.held.len()), (0, 1));
    cluster.ran_seconds.insert(0, 1);
    cluster.heartbeats();
    assert_eq!(withdraw(&mut cluster), (vec![0, 2, 3, 4], true));
    cluster.end_oldest(SUCCESS);
    assert_eq!(cluster.counts(job), Counts { succeeded: 1, cancelled: 4, ..Counts::default() });
}

#[test]
fn an_unknown_id_is_an_error() {
    let mut cluster = Cluster::new(&[1.0]);
    for request in [Request::Wait(JobId(0), Duration::MAX), Request::Cancel(JobId(1), None)] {
        assert_eq!(cluster.request(request).unwrap().unwrap_err().code, ErrorCode::NotFound);
    }
}

#[test]
fn nodes_that_cannot_start_a_task_for_different_reasons_do_not_trade_it() {
    let mut cluster = Cluster::new(&[1.0; 2]);
    let job = cluster.submit(1, cpus(1.0));
    for cause in ["no folder", "no permission"] {
        cluster.end_oldest(Ending::Unstartable(cause.into()));
    }
    assert_eq!(cluster.state(job), TaskState::Failed);
}

#[test]
fn a_filling_journal_stops_new_jobs_and_then_dealing_but_never_a_cancel() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(9, cpus(1.0));
    cluster.extent = Extent { first: 1, bytes: 800 << 20, budget: 1000 << 20 };
    cluster.end_oldest(SUCCESS);
    assert_eq!(cluster.try_submit(cpus(1.0)).unwrap().unwrap_err().code, ErrorCode::Full);
    cluster.extent.bytes = 900 << 20;
    cluster.end_oldest(SUCCESS);
    cluster.end_oldest(SUCCESS);
    assert!(
        cluster.held.is_empty() && cluster.status(job).reason.unwrap().contains("--journal-size")
    );
    assert_eq!(cluster.request(Request::Cancel(job, None)), Some(Ok(Told::Status(job))));
}

#[test]
fn each_retry_waits_twice_as_long_as_the_last_even_across_a_restart() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.submit(1, Submit { retries: 9, retry_delay: "10s".parse().ok(), ..cpus(1.0) });
    for rest in [10, 20, 40, 60, 60].map(Duration::from_secs) {
        cluster.end_oldest(Ending::Exited(1));
        cluster.restart();
        cluster.pass(rest - Timing::HEARTBEAT);
        assert!(cluster.held.is_empty());
        cluster.pass(rest / 4 + Timing::HEARTBEAT);
        assert_eq!(cluster.held.len(), 1);
    }
}
