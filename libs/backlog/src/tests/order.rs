//! Weights, caps, delays, dependencies and affinity.

use dunlin_protocol::api::{GraphTask, JobRef, Retry, SetGroup};

use super::*;

const A_WHILE: Duration = Duration::from_secs(4);

impl Cluster {
    fn set_group(&mut self, name: &str, weight: Option<f32>, max_cpus: Option<f64>) {
        self.request(Request::SetGroup(SetGroup {
            name: name.into(),
            weight,
            max_cpus,
            reset: false,
            rate: None,
        }));
    }

    fn submit_in(&mut self, group: &str) -> JobId {
        self.submit(100_000, Submit { group: Some(group.into()), ..cpus(1.0) })
    }

    /// Each task is its name, the names that it is after, and its CPUs.
    fn submit_graph(&mut self, tasks: &[(&str, &str, f64)]) -> JobId {
        let tasks = tasks.iter().map(|(name, after, cpus)| GraphTask {
            name: name.to_string(),
            command: vec!["work".into()],
            after: after.chars().map(String::from).collect(),
            cpus: Some(*cpus),
            ..GraphTask::default()
        });
        let Some(Ok(Told::Stored(job))) =
            self.try_submit(Submit { tasks: tasks.collect(), ..Submit::default() })
        else {
            panic!()
        };
        job
    }

    fn held_names(&self) -> String {
        self.held.iter().filter_map(|(_, task)| task.input.text()).collect()
    }

    fn why(&self, job: JobId, task: u64) -> String {
        self.explain(job, Some(task)).unwrap()
    }
}

#[test]
fn weights_are_met_over_time_even_with_too_few_slots_to_meet_them_at_once() {
    for slots in [1, 2, 7] {
        let mut cluster = Cluster::new(&[slots.into()]);
        cluster.set_group("a", Some(3.0), None);
        cluster.restart();
        let jobs = ["a", "b"].map(|group| cluster.submit_in(group));
        for _ in 0..2000 {
            cluster.pass(Duration::from_secs(1) / slots);
            let (node, task) = cluster.held.remove(0);
            cluster.send_result(node, &task, SUCCESS, Duration::from_secs(1));
        }
        let [a, b] = jobs.map(|job| f64::from(cluster.counts(job).succeeded));
        assert!((2.85..3.15).contains(&(a / b)), "{a} to {b} on {slots} slots");
    }
}

#[test]
fn a_groups_jobs_share_by_their_own_weights() {
    let mut cluster = Cluster::new(&[8.0]);
    let jobs =
        [3.0, 1.0].map(|weight| cluster.submit(1000, Submit { weight: Some(weight), ..cpus(1.0) }));
    (0..20).for_each(|_| _ = cluster.end_oldest(SUCCESS));
    assert_eq!(jobs.map(|job| cluster.held_of(job)), [6, 2]);
}

#[test]
fn caps_hold_however_short_the_tasks_and_leave_the_rest_to_others() {
    let mut cluster = Cluster::new(&[8.0]);
    cluster.set_group("a", None, Some(2.5));
    let (capped, limited) =
        (cluster.submit_in("a"), cluster.submit(999, Submit { max_running: Some(3), ..cpus(1.0) }));
    for _ in 0..100 {
        let (node, task) = cluster.held.remove(0);
        cluster.send_result(node, &task, SUCCESS, Duration::from_micros(10));
        assert_eq!([capped, limited].map(|job| cluster.held_of(job)), [2, 3]);
    }
    assert!(
        cluster.why(capped, 900).contains("cap")
            && cluster.why(limited, 900).contains("--max-running")
    );
}

#[test]
fn a_delay_counts_from_the_submission_across_a_restart() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, Submit { delay: "60".parse().ok(), ..cpus(1.0) });
    cluster.pass(Duration::from_secs(30));
    cluster.restart();
    cluster.pass(Duration::from_secs(29));
    assert!(cluster.held.is_empty() && cluster.why(job, 1).contains("delayed"));
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.held.len(), 1);
}

#[test]
fn a_failure_cancels_the_chain_that_follows_it_but_not_what_follows_any_end() {
    let mut cluster = Cluster::new(&[4.0]);
    let first = cluster.submit(1, cpus(1.0));
    let after = || Submit { after: vec![JobRef(JobId::LAST)], ..cpus(1.0) };
    let chain = [(); 2].map(|()| cluster.submit(1, after()));
    let cleanup = cluster.submit(1, Submit { after_any: vec![JobRef(chain[1])], ..cpus(1.0) });
    cluster.restart();
    cluster.pass(A_WHILE);
    assert_eq!(cluster.end_oldest(Ending::Exited(1)).1.id.job, first);
    assert_eq!(
        (chain.map(|job| cluster.state(job)), cluster.held_of(cleanup)),
        ([TaskState::Cancelled; 2], 1)
    );
    assert!(cluster.why(chain[0], 1).contains("job 1, which it was to follow"));
}

#[test]
fn a_graph_runs_in_order_and_a_retry_runs_only_what_a_failure_cost() {
    let mut cluster = Cluster::new(&[4.0]);
    let job = cluster.submit_graph(&[
        ("e", "cd", 1.0),
        ("a", "", 1.0),
        ("b", "a", 2.0),
        ("c", "a", 1.0),
        ("d", "b", 1.0),
    ]);
    assert_eq!(
        (cluster.held_names(), cluster.why(job, 2)),
        ("a".into(), "it follows the task `a`".into())
    );
    cluster.end_oldest(SUCCESS);
    cluster.restart();
    cluster.pass(A_WHILE);
    cluster.held.sort_by_key(|(_, task)| task.id);
    assert_eq!(cluster.held_names(), "bc");
    cluster.end_oldest(Ending::Exited(1));
    cluster.end_oldest(SUCCESS);
    let expected = Counts { succeeded: 2, failed: 1, cancelled: 2, ..Counts::default() };
    assert_eq!((cluster.state(job), cluster.counts(job)), (TaskState::Failed, expected));

    let retry = Retry { cpus: Some(3.0), ..Retry::of(JobRef(job)) };
    cluster.request(Request::Retry(retry.into()));
    let reruns = [(); 3]
        .map(|()| cluster.end_oldest(SUCCESS).1)
        .map(|task| (task.input.index, task.template.needs.cpus()));
    assert_eq!(
        (reruns, cluster.state(JobId(2))),
        ([(2, 3.0), (4, 3.0), (0, 3.0)], TaskState::Succeeded)
    );
}

#[test]
fn a_task_of_a_graph_that_fits_nowhere_holds_up_no_other() {
    let mut cluster = Cluster::new(&[4.0]);
    let job = cluster.submit_graph(&[("a", "", 64.0), ("b", "", 1.0)]);
    assert!(cluster.held_names() == "b" && cluster.why(job, 0).contains("no node has 64 CPUs"));
}

#[test]
fn a_doomed_sweep_stops_at_its_limit() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(100, Submit { max_fails: Some(3), ..cpus(1.0) });
    (0..3).for_each(|_| _ = cluster.end_oldest(Ending::Exited(1)));
    cluster.restart();
    assert_eq!((cluster.state(job), cluster.counts(job).cancelled), (TaskState::Failed, 97));
}

#[test]
fn equal_keys_go_to_one_node_until_it_is_overloaded() {
    let mut cluster = Cluster::new(&[2.0; 5]);
    let keyed = |key: u32| Submit { affinity: Some(key.to_string()), ..cpus(1.0) };
    let homes = |cluster: &mut Cluster| {
        (0..20)
            .map(|key| (cluster.submit(1, keyed(key)), cluster.end_oldest(SUCCESS).0).1)
            .collect::<Vec<_>>()
    };
    let first = homes(&mut cluster);
    assert!(first == homes(&mut cluster) && first.iter().collect::<BTreeSet<_>>().len() > 2);

    cluster.submit(100, keyed(0));
    let at_home = cluster.held.iter().filter(|(node, _)| *node == first[0]).count();
    assert_eq!((at_home, cluster.held.len() > 10), (8, true));
}
