//! Results that reach their client before they are stored.

use super::*;

pub(super) fn spec_of_calls(count: usize, submit: Submit) -> Box<JobSpec> {
    let spec = Submit {
        command: vec!["worker".into()],
        worker: true,
        function: Some("f".into()),
        payloads: Some(vec![Value::from(String::new()); count]),
        ..submit
    };
    spec.into_spec().unwrap().into()
}

pub(super) fn calls(count: usize, submit: Submit) -> Request {
    Request::Submit { spec: spec_of_calls(count, submit), wait: None }
}

pub(super) fn transient() -> Submit {
    Submit { transient: true, ..Submit::default() }
}

fn collect() -> Request {
    Request::Collect { job: JobId(1), from: 0, timeout: Duration::from_secs(2) }
}

/// A cluster with one job of calls, all of which are running, and a client that waits for them.
fn running(count: usize, submit: Submit) -> Cluster {
    let mut cluster = Cluster::new(&[4.0]);
    assert_eq!(cluster.request(calls(count, submit)), Some(Ok(Told::Stored(JobId(1)))));
    assert_eq!((cluster.request(collect()), cluster.held.len()), (None, count));
    cluster
}

pub(super) fn finish_oldest(cluster: &mut Cluster, ending: Ending) {
    let (node, task) = cluster.held.remove(0);
    let artifact = Artifact::Value(Output::inline("1".into()));
    cluster.send_exit(node, &task, Exit { artifact, ..Exit::without_running(ending) });
}

#[test]
fn the_last_values_of_a_transient_job_do_not_wait_for_the_disk() {
    let mut cluster = running(2, transient());
    cluster.stalled = true;
    finish_oldest(&mut cluster, SUCCESS);
    assert_eq!(cluster.replies, []);
    finish_oldest(&mut cluster, SUCCESS);
    let told = Some(Ok(Told::LastResults { early: 2 }));
    assert_eq!((cluster.replies.pop(), cluster.acknowledged), (told.clone(), 0));
    assert_eq!(cluster.request(collect()), told);
}

#[test]
fn failures_and_the_results_of_other_jobs_do() {
    let at_most_once = Submit { at_most_once: true, ..transient() };
    for (submit, ending) in
        [(transient(), FAILURE), (Submit::default(), SUCCESS), (at_most_once, SUCCESS)]
    {
        let mut cluster = running(1, submit);
        cluster.stalled = true;
        finish_oldest(&mut cluster, ending);
        assert_eq!(cluster.replies, []);
    }
}

#[test]
fn no_value_overtakes_a_cancel() {
    for task in [None, Some(0)] {
        let mut cluster = running(1, transient());
        cluster.stalled = true;
        cluster.request(Request::Cancel(JobId(1), task));
        finish_oldest(&mut cluster, SUCCESS);
        assert_eq!(cluster.replies, []);
    }
}

#[test]
fn a_controller_without_a_term_gives_no_value_early() {
    let mut cluster = running(1, transient());
    cluster.stalled = true;
    cluster.pass(Duration::from_millis(1500));
    finish_oldest(&mut cluster, SUCCESS);
    assert_eq!(cluster.replies, []);
}

#[test]
fn an_early_result_shares_a_write_with_the_next_call_or_is_soon_written_alone() {
    let mut cluster = running(1, transient());
    let entries = cluster.journal.len();
    finish_oldest(&mut cluster, SUCCESS);
    cluster.request(calls(1, transient()));
    assert_eq!((cluster.journal.len(), cluster.acknowledged), (entries + 1, 1));

    let mut cluster = running(1, transient());
    finish_oldest(&mut cluster, SUCCESS);
    cluster.now = cluster.backlog.next_deadline();
    assert!(cluster.now - Time::ZERO < Duration::from_millis(10));
    cluster.handle(Event::Tick);
    assert_eq!((cluster.state(JobId(1)), cluster.acknowledged), (TaskState::Succeeded, 1));
}
