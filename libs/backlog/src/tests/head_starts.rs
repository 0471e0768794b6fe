//! Lone calls that start before their jobs are stored.

use super::early::{finish_oldest, spec_of_calls, transient};
use super::*;

const FIRST_EPOCH: Epoch = 1;

fn call(key: &str, submit: Submit) -> Request {
    Request::SubmitTo(FIRST_EPOCH, spec_of_calls(1, Submit { key: Some(key.into()), ..submit }))
}

/// A cluster that has run one call, and so has set ids aside. Its disk then stalls.
fn warm() -> Cluster {
    let mut cluster = Cluster::new(&[4.0]);
    assert!(matches!(cluster.request(call("first", transient())), Some(Ok(Told::Stored(_)))));
    finish_oldest(&mut cluster, SUCCESS);
    cluster.stalled = true;
    cluster
}

fn resume(cluster: &mut Cluster) {
    cluster.stalled = false;
    cluster.pass(Duration::from_millis(100));
}

fn is_put_off(reply: Option<Result<Told, ApiError>>) -> bool {
    reply.is_some_and(|reply| reply.is_err_and(|error| error.code == ErrorCode::Unavailable))
}

#[test]
fn calls_return_one_after_another_without_the_disk_and_are_then_stored_together() {
    let mut cluster = warm();
    let entries = cluster.journal.len();
    let jobs = [1, 2, 3].map(JobId);
    for (key, job) in ["a", "b", "c"].into_iter().zip(jobs) {
        assert_eq!(cluster.request(call(key, transient())), None);
        finish_oldest(&mut cluster, SUCCESS);
        assert_eq!(cluster.replies.pop(), Some(Ok(Told::Returned(job))));
    }

    resume(&mut cluster);
    assert_eq!(cluster.journal.len(), entries + 1);
    cluster.restart();
    assert_eq!(jobs.map(|job| cluster.state(job)), [TaskState::Succeeded; 3]);
}

#[test]
fn a_client_is_told_that_the_job_is_stored_only_once_it_is() {
    let fails = |cluster: &mut Cluster| finish_oldest(cluster, FAILURE);
    let runs_on = |cluster: &mut Cluster| cluster.pass(Duration::from_millis(100));
    let is_repeated =
        |cluster: &mut Cluster| assert_eq!(cluster.request(call("a", transient())), None);
    for event in [fails, runs_on, is_repeated] {
        let mut cluster = warm();
        cluster.request(call("a", transient()));
        event(&mut cluster);
        assert_eq!(cluster.replies, []);
        resume(&mut cluster);
        assert_eq!(cluster.replies[0], Ok(Told::Stored(JobId(1))));
    }
}

#[test]
fn other_jobs_wait_for_the_disk() {
    let delayed = Submit { delay: "1ms".parse().ok(), ..transient() };
    for submit in [Submit::default(), Submit { at_most_once: true, ..transient() }, delayed] {
        let mut cluster = warm();
        cluster.request(call("a", submit));
        cluster.pass(Duration::from_millis(100));
        assert_eq!(cluster.held, []);
    }
}

#[test]
fn a_successor_adopts_a_call_that_was_never_stored_and_does_not_run_it_again() {
    let mut cluster = warm();
    cluster.request(call("a", transient()));
    cluster.restart();
    assert!(is_put_off(cluster.request(call("a", transient()))));
    cluster.pass(Timing::HEARTBEAT);
    assert_eq!(cluster.request(call("a", transient())), Some(Ok(Told::Stored(JobId(1)))));

    cluster.pass(2 * Timing::LEASE);
    assert_eq!(cluster.held.len(), 1);
    assert!(cluster.answers.iter().all(|answer| answer.void.is_empty()));
    finish_oldest(&mut cluster, SUCCESS);
    assert_eq!(cluster.state(JobId(1)), TaskState::Succeeded);
}

#[test]
fn a_successor_refuses_no_call_from_a_call_that_it_is_yet_to_adopt() {
    let mut cluster = warm();
    cluster.request(call("a", transient()));
    cluster.restart();
    let nested = || {
        let parent = Some(TaskId { job: JobId(1), ordinal: 0 }.into());
        let spec = spec_of_calls(1, Submit { parent, ..transient() });
        Request::FromAgent(Box::new(Request::Submit { spec, wait: None }))
    };
    assert!(is_put_off(cluster.request(nested())));
    cluster.pass(Timing::HEARTBEAT);
    assert!(matches!(cluster.request(nested()), Some(Ok(Told::Stored(_)))));
}

#[test]
fn a_successor_takes_no_result_before_it_has_the_job() {
    let mut cluster = warm();
    cluster.request(call("a", transient()));
    cluster.restart();
    let acknowledged = cluster.acknowledged;
    finish_oldest(&mut cluster, SUCCESS);
    assert_eq!(cluster.acknowledged, acknowledged);
}

#[test]
fn a_call_that_no_node_claims_is_stored_afresh_and_its_old_id_is_given_up() {
    let mut cluster = warm();
    cluster.request(call("a", transient()));
    cluster.restart();
    cluster.silent.insert(0);
    cluster.cpus.push(4.0);
    cluster.pass(Timing::LEASE + Timing::HEARTBEAT);
    let Some(Ok(Told::Stored(job))) = cluster.request(call("a", transient())) else { panic!() };
    assert_ne!(job, JobId(1));

    cluster.silent.clear();
    cluster.pass(Timing::HEARTBEAT);
    assert!(cluster.answers.iter().any(|it| it.void.iter().any(|claim| claim.job == JobId(1))));
}
