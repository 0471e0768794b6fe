//! A job and its retries.

use dunlin_protocol::api::{GraphTask, JobRef, Retry};

use super::*;

fn retry_of(job: JobId) -> Retry {
    Retry::of(JobRef(job))
}

impl Cluster {
    fn retry(&mut self, retry: Retry) -> Result<JobId, ApiError> {
        self.request(Request::Retry(retry.into())).unwrap().map(|reply| match reply {
            Told::Stored(job) => job,
            other => panic!("{other:?}"),
        })
    }

    fn end_all(&mut self, endings: &[Ending]) -> Vec<u64> {
        endings.iter().map(|ending| self.end_oldest(ending.clone()).1.input.index).collect()
    }
}

#[test]
fn a_job_shows_what_came_of_its_retries_and_no_retry_redoes_finished_work() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(3, cpus(1.0));
    cluster.end_all(&[SUCCESS, FAILURE, FAILURE]);
    let keyed = Retry { key: Some("k".into()), ..retry_of(job) };
    let first = cluster.retry(keyed.clone()).unwrap();
    assert_eq!((cluster.retry(keyed), cluster.state(job)), (Ok(first), TaskState::Running));
    assert!(cluster.retry(retry_of(job)).unwrap_err().message.contains("is not over"));
    assert_eq!(cluster.end_all(&[SUCCESS, FAILURE]), [2, 3]);

    cluster.restart();
    cluster.heartbeats();
    let second = cluster.retry(retry_of(job)).unwrap();
    let follower = cluster.submit(1, Submit { after: vec![JobRef(job)], ..cpus(1.0) });
    assert_eq!(cluster.request(Request::Wait(job, Duration::from_secs(9))), None);
    assert_eq!(cluster.end_all(&[SUCCESS]), [3]);
    assert_eq!(cluster.replies.pop(), Some(Ok(Told::Status(job))));
    assert_eq!((cluster.counts(job).succeeded, cluster.counts(first).total()), (3, 2));
    assert_eq!((cluster.state(job), cluster.held_of(follower)), (TaskState::Succeeded, 1));

    let tasks = cluster.tasks(job).unwrap();
    let sources: Vec<_> = tasks.iter().map(|task| task.result.unwrap().task.job).collect();
    assert_eq!(sources, [job, first, second]);
    assert_eq!(cluster.retry(retry_of(job)).unwrap_err().code, ErrorCode::Conflict);
}

#[test]
fn a_retried_merge_waits_for_the_job_that_it_follows() {
    let mut cluster = Cluster::new(&[2.0]);
    let upstream = cluster.submit(1, cpus(1.0));
    let merge = cluster.submit(1, Submit { after: vec![JobRef(upstream)], ..cpus(1.0) });
    cluster.end_oldest(FAILURE);
    assert!(cluster.retry(retry_of(merge)).unwrap_err().message.contains("retry that first"));

    let circular = Retry { after: vec![JobRef(upstream)], ..retry_of(upstream) };
    assert!(cluster.retry(circular).unwrap_err().message.contains("the job that it retries"));
    cluster.retry(retry_of(upstream)).unwrap();
    let again = cluster.retry(retry_of(merge)).unwrap();
    assert_eq!(cluster.held_of(again), 0);
    cluster.end_oldest(SUCCESS);
    assert_eq!(cluster.held_of(again), 1);
}

#[test]
fn a_retry_lowers_a_limit_only_where_all_its_tasks_had_the_same() {
    let timeouts_after_retry = |before: &[Option<&str>]| {
        let task = |(name, timeout): (usize, &Option<&str>)| GraphTask {
            name: name.to_string(),
            command: vec!["work".into()],
            timeout: timeout.map(|text| text.parse().unwrap()),
            ..GraphTask::default()
        };
        let mut cluster = Cluster::new(&[4.0]);
        cluster.try_submit(Submit {
            tasks: before.iter().enumerate().map(task).collect(),
            ..cpus(1.0)
        });
        cluster.end_all(&vec![FAILURE; before.len()]);
        cluster.retry(Retry { timeout: "20".parse().ok(), ..retry_of(JobId(1)) }).unwrap();
        let timeouts = cluster.held.iter().map(|(_, task)| task.template.timeout);
        timeouts.map(|timeout| timeout.map(|time| time.as_secs())).collect::<Vec<_>>()
    };
    assert_eq!(timeouts_after_retry(&[Some("5"), Some("99"), None]), [Some(20), Some(99), None]);
    assert_eq!(timeouts_after_retry(&[Some("99"), Some("99")]), [Some(20); 2]);
}

#[test]
fn the_failures_that_are_listed_are_those_that_no_retry_has_put_right() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1100, cpus(1.0));
    let failing = [1, 256, 257, 1025, 1100];
    for index in 1..=1100 {
        cluster.end_oldest(if failing.contains(&index) { FAILURE } else { SUCCESS });
    }
    let failed_from = |cluster: &Cluster, mut from| {
        let mut listed = Vec::new();
        loop {
            let (state, all) = (Some(TaskState::Failed), api::GetResults::all(JobRef(job)));
            let request = api::GetResults { from, limit: Some(2), state, ..all };
            let page = ask!(cluster, Query::Tasks(request) => Reply::Tasks).unwrap();
            listed.extend(page.tasks.iter().map(|task| task.view.index));
            from = page.next;
            if from.is_none() {
                return listed;
            }
        }
    };
    assert_eq!(failed_from(&cluster, None), failing);
    assert_eq!(failed_from(&cluster, Some(257)), failing[2..]);

    cluster.retry(retry_of(job)).unwrap();
    cluster.end_all(&[FAILURE, SUCCESS, FAILURE, FAILURE, FAILURE]);
    cluster.restart();
    assert_eq!(failed_from(&cluster, None), [1, 257, 1025, 1100]);
    assert_eq!(failed_from(&cluster, Some(300)), [1025, 1100]);
}
