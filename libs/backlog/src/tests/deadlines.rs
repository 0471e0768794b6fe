//! Deadlines: who gets how much, and what submitters are told.

use dunlin_protocol::api::{GraphTask, Prospect, SetGroup};
use dunlin_protocol::units::Span;

use super::*;

const TASK: Duration = Duration::from_secs(1);

fn seconds(count: u64) -> Option<Span> {
    Some(Span(Duration::from_secs(count)))
}

fn due_in(allowed: u64) -> Submit {
    Submit {
        deadline: seconds(allowed),
        estimate: seconds(1),
        sensitivity: Some(Sensitivity::Hard),
        ..cpus(1.0)
    }
}

impl Cluster {
    /// Every task takes a second.
    fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds {
            let running = self.held.len();
            self.pass(TASK);
            for _ in 0..running {
                let (node, task) = self.held.remove(0);
                self.send_result(node, &task, SUCCESS, TASK);
            }
        }
    }

    fn prospect(&self, job: JobId) -> Prospect {
        self.status(job).deadline.unwrap().prospect
    }

    fn behind_five_large_jobs() -> Self {
        let mut cluster = Self::new(&[5.0, 5.0]);
        (0..5).for_each(|_| _ = cluster.submit(10_000, cpus(1.0)));
        cluster.run_for(2);
        cluster
    }
}

#[test]
fn a_deadline_is_met_that_fair_share_would_miss_even_across_a_restart() {
    let mut cluster = Cluster::behind_five_large_jobs();
    let (plain, urgent) = (cluster.submit(100, cpus(1.0)), cluster.submit(100, due_in(30)));
    cluster.run_for(4);
    cluster.restart();
    cluster.run_for(26);
    assert_eq!(
        (cluster.prospect(urgent), cluster.state(plain)),
        (Prospect::Met, TaskState::Running)
    );
}

#[test]
fn a_distant_deadline_takes_no_more_than_its_fair_share() {
    let mut cluster = Cluster::behind_five_large_jobs();
    let job = cluster.submit(1000, due_in(100_000));
    assert_eq!(cluster.prospect(job), Prospect::Reachable);
    cluster.run_for(30);
    assert!((25..=60).contains(&cluster.counts(job).succeeded), "{:?}", cluster.counts(job));
}

#[test]
fn the_more_valuable_job_is_met_and_the_other_is_told_and_still_runs() {
    for values in [[10.0, 1.0], [1.0, 10.0]] {
        let mut cluster = Cluster::new(&[10.0]);
        let jobs =
            values.map(|value| cluster.submit(150, Submit { value: Some(value), ..due_in(22) }));
        let [winner, loser] = if values[0] > values[1] { jobs } else { [jobs[1], jobs[0]] };
        assert_eq!(cluster.prospect(loser), Prospect::OutOfReach);
        cluster.run_for(32);
        assert_eq!(
            [winner, loser].map(|job| cluster.prospect(job)),
            [Prospect::Met, Prospect::Missed]
        );
        assert_eq!(cluster.state(loser), TaskState::Succeeded);
    }
}

#[test]
fn limits_and_chains_put_a_deadline_out_of_reach_at_once() {
    let mut cluster = Cluster::new(&[10.0]);
    cluster.request(Request::SetGroup(SetGroup {
        name: "a".into(),
        weight: None,
        max_cpus: Some(1.0),
        reset: false,
        rate: None,
    }));
    let step = |place: u32| GraphTask {
        name: place.to_string(),
        command: vec!["work".into()],
        after: place.checked_sub(1).iter().map(u32::to_string).collect(),
        ..GraphTask::default()
    };
    cluster.try_submit(Submit { tasks: (0..11).map(step).collect(), ..due_in(10) });
    let jobs = [
        JobId(1),
        cluster.submit(101, due_in(10)),
        cluster.submit(12, Submit { max_running: Some(1), ..due_in(10) }),
        cluster.submit(12, Submit { group: Some("a".into()), ..due_in(10) }),
    ];
    assert_eq!(jobs.map(|job| cluster.prospect(job)), [Prospect::OutOfReach; 4]);
    let blind = cluster.submit(1, Submit { estimate: None, ..due_in(10) });
    assert_eq!(cluster.prospect(blind), Prospect::Unknown);
}

#[test]
fn priority_comes_first_and_jobs_without_deadlines_never_starve() {
    let mut cluster = Cluster::new(&[1.0]);
    let urgent = cluster.submit(1000, due_in(1200));
    let (plain, boss) =
        (cluster.submit(100, cpus(1.0)), cluster.submit(5, Submit { priority: 1, ..cpus(1.0) }));
    cluster.run_for(6);
    assert_eq!(cluster.state(boss), TaskState::Succeeded);
    cluster.run_for(100);
    let done = [plain, urgent].map(|job| cluster.counts(job).succeeded);
    assert!(done[0] >= 3 && done[1] >= 85, "{done:?}");
}

#[test]
fn a_late_job_is_dropped_only_if_it_asked_and_only_once_it_is_worthless() {
    let mut cluster = Cluster::new(&[1.0]);
    let options =
        [(Sensitivity::Hard, false), (Sensitivity::Hard, true), (Sensitivity::Soft, true)];
    let jobs = options.map(|(how, drop_late)| {
        cluster.submit(100, Submit { sensitivity: Some(how), drop_late, ..due_in(4) })
    });
    let dropped_after = |cluster: &mut Cluster| {
        cluster.pass(5 * TASK);
        jobs.map(|job| cluster.state(job) == TaskState::Cancelled)
    };
    assert_eq!(
        [dropped_after(&mut cluster), dropped_after(&mut cluster)],
        [[false, true, false], [false, true, true]]
    );
}

#[test]
fn the_predicted_finish_follows_the_runs_and_not_a_wrong_estimate() {
    let mut cluster = Cluster::behind_five_large_jobs();
    let job = cluster.submit(200, Submit { estimate: seconds(30), ..cpus(1.0) });
    cluster.run_for(15);
    let predicted = cluster.status(job).finish_in_ms.unwrap() / 1000.0;
    let taken = (1..).find(|_| (cluster.run_for(1), cluster.state(job)).1.is_final()).unwrap();
    assert!((predicted / f64::from(taken) - 1.0).abs() < 0.2, "{predicted} for {taken}");
}

#[test]
fn a_plan_for_thousands_of_jobs_is_made_in_slices_and_reaches_them_all() {
    let mut cluster = Cluster::new(&[10.0]);
    let jobs: Vec<_> = (0..3000).map(|_| cluster.submit(1, due_in(100_000))).collect();
    cluster.pass(10 * TASK);
    assert!(jobs.iter().all(|job| cluster.prospect(*job) == Prospect::Reachable));
}

#[test]
fn a_task_of_a_graph_waits_for_its_own_delay() {
    let mut cluster = Cluster::new(&[2.0]);
    let task = |name: &str, delay| GraphTask {
        name: name.into(),
        command: vec!["work".into()],
        delay,
        ..GraphTask::default()
    };
    cluster.try_submit(Submit {
        tasks: vec![task("a", seconds(9)), task("b", None)],
        ..Submit::default()
    });
    cluster.run_for(2);
    cluster.restart();
    cluster.pass(6 * TASK);
    assert_eq!((cluster.counts(JobId(1)).succeeded, cluster.held.len()), (1, 0));
    cluster.pass(TASK);
    assert_eq!(cluster.held.len(), 1);
}

#[test]
fn a_job_that_fits_no_node_or_has_a_wild_estimate_does_not_upset_the_plan() {
    let mut cluster = Cluster::behind_five_large_jobs();
    cluster.submit(1, Submit { cpus: Some(64.0.into()), ..due_in(29) });
    let wild = cluster.submit(1, Submit { estimate: seconds(1 << 22), ..due_in(1 << 24) });
    cluster.run_for(1);
    assert_eq!(cluster.held_of(wild), 1);
    let urgent = cluster.submit(100, due_in(30));
    cluster.run_for(30);
    assert_eq!(cluster.prospect(urgent), Prospect::Met);
}

#[test]
fn cpus_that_are_not_lent_to_long_tasks_go_to_short_ones_behind_them() {
    let mut cluster = Cluster::new(&[10.0]);
    cluster.submit(30, due_in(8));
    cluster.run_for(3);
    cluster.submit(1, cpus(1.0));
    cluster.run_for(1);
    let long =
        cluster.submit(100, Submit { estimate: seconds(3600), weight: Some(100.0), ..cpus(1.0) });
    let short = cluster.submit(100, Submit { estimate: seconds(1), ..cpus(1.0) });
    assert_eq!([long, short].map(|job| cluster.held_of(job)), [3, 7]);
    let reason = cluster.explain(long, Some(100));
    assert!(reason.unwrap().contains("kept for a while"));
}

#[test]
fn a_pressed_task_goes_where_room_comes_soonest_and_is_dealt_again_if_it_comes_back() {
    let mut cluster = Cluster::new(&[4.0; 3]);
    for estimate in [900, 2, 600] {
        cluster.submit(1, Submit { estimate: seconds(estimate), ..cpus(3.0) });
    }
    cluster.heartbeats();
    let soonest = cluster.held[1].0;
    let job = cluster.submit(1, Submit { cpus: Some(2.0.into()), ..due_in(6) });
    let (node, task) = cluster.held.pop().unwrap();
    assert_eq!((task.id.job, node), (job, soonest));
    assert!(
        task.attempt.return_after.is_some_and(|patience| (2 * TASK..4 * TASK).contains(&patience))
    );
    cluster.now = cluster.now + TASK / 4;
    cluster.handle(Event::Tick);
    let status = cluster.status(job);
    assert!(status.finish_in_ms > Some(2000.0) && cluster.prospect(job) == Prospect::AtRisk);

    cluster.send_result(node, &task, Ending::Returned, Duration::ZERO);
    assert_eq!((cluster.held_of(job), cluster.held.last().unwrap().1.attempt.run), (1, 1));
}

#[test]
fn jobs_whose_tasks_cannot_share_a_node_compete_for_nodes() {
    let mut cluster = Cluster::new(&[16.0; 4]);
    let wide = |value| Submit { cpus: Some(9.0.into()), value: Some(value), ..due_in(20) };
    let jobs = [10.0, 1.0].map(|value| cluster.submit(48, wide(value)));
    assert_eq!(jobs.map(|job| cluster.prospect(job) == Prospect::OutOfReach), [false, true]);
}
