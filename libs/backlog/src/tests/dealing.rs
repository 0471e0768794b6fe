//! What is dealt, when, and to whom.

use super::*;

#[test]
fn a_huge_array_waits_here_and_fills_each_node() {
    let mut cluster = Cluster::new(&[4.0, 4.0]);
    let job = cluster.submit(10_000_000, cpus(1.0));
    assert_eq!(
        [0, 1].map(|node| cluster.held.iter().filter(|(holder, _)| *holder == node).count()),
        [4, 4]
    );
    let (node, _) = cluster.end_oldest(SUCCESS);
    assert_eq!((cluster.held_of(job), cluster.held[7].0), (8, node));
}

#[test]
fn the_window_deepens_when_tasks_are_short() {
    let mut cluster = Cluster::new(&[4.0]);
    let job = cluster.submit(10_000, cpus(1.0));
    for (node, task) in std::mem::take(&mut cluster.held) {
        cluster.send_result(node, &task, SUCCESS, Duration::from_millis(1));
    }
    assert!((160..=168).contains(&cluster.held_of(job)), "{} are out", cluster.held_of(job));
}

#[test]
fn a_small_job_overtakes_a_huge_one() {
    let mut cluster = Cluster::new(&[4.0]);
    let (huge, small) = (cluster.submit(100_000, cpus(1.0)), cluster.submit(2, cpus(1.0)));
    (0..2).for_each(|_| _ = cluster.end_oldest(SUCCESS));
    assert_eq!([huge, small].map(|job| cluster.held_of(job)), [2, 2]);
}

#[test]
fn groups_share_equally_however_many_jobs_each_has() {
    let mut cluster = Cluster::new(&[12.0]);
    let jobs = ["a", "a", "a", "b"]
        .map(|group| cluster.submit(1000, Submit { group: Some(group.into()), ..cpus(1.0) }));
    (0..100).for_each(|_| _ = cluster.end_oldest(SUCCESS));
    assert_eq!(jobs.map(|job| cluster.held_of(job)), [2, 2, 2, 6]);
}

#[test]
fn tasks_that_fit_one_node_do_not_fill_the_window_for_the_rest() {
    let mut cluster = Cluster::new(&[8.0, 4.0, 4.0]);
    let (large, small) = (cluster.submit(100, cpus(8.0)), cluster.submit(100, cpus(1.0)));
    assert_eq!((cluster.held_of(large), cluster.held[0].0, cluster.held_of(small)), (1, 0, 8));
}

#[test]
fn a_task_that_fits_nowhere_says_why_and_takes_the_first_node_that_it_fits() {
    let mut cluster = Cluster::new(&[2.0]);
    let job = cluster.submit(1, cpus(8.0));
    assert!(cluster.held.is_empty() && cluster.reason(job).starts_with("no node has 8 CPUs"));
    cluster.cpus.push(8.0);
    cluster.heartbeats();
    assert_eq!((cluster.held[0].0, cluster.status(job).reason), (1, None));
}

#[test]
fn the_plain_method_deals_everything_at_random() {
    let mut cluster = Cluster::new(&[4.0; 4]);
    cluster.submit(400, Submit { policy: Some(Policy::Heuristic), ..cpus(1.0) });
    let shares =
        [0, 1, 2, 3].map(|node| cluster.held.iter().filter(|(holder, _)| *holder == node).count());
    assert!(
        shares.iter().sum::<usize>() == 400 && shares.iter().all(|share| (70..130).contains(share)),
        "{shares:?}"
    );
}

#[test]
fn a_window_full_of_lower_priorities_does_not_hold_back_urgent_work() {
    let mut cluster = Cluster::new(&[4.0]);
    cluster.submit(100, cpus(1.0));
    let urgent = cluster.submit(1, Submit { priority: 1, ..cpus(1.0) });
    assert_eq!(cluster.held_of(urgent), 1);
}

#[test]
fn in_a_full_cluster_short_work_overtakes_long_but_not_for_ever() {
    let mut cluster = Cluster::new(&[1.0]);
    let of_kind = |kind: &str| Submit { kind: Some(kind.into()), ..Submit::default() };
    cluster.submit(1, of_kind("long"));
    cluster.end_oldest(SUCCESS);

    cluster.submit(1, of_kind("first"));
    let (long, soon) = (cluster.submit(1, of_kind("long")), cluster.submit(1, of_kind("short")));
    cluster.pass(Duration::from_secs(11));
    let late = cluster.submit(1, of_kind("short"));
    let order = [(); 4].map(|()| cluster.end_oldest(SUCCESS).1.id.job);
    assert_eq!(order[1..], [soon, long, late]);
}

#[test]
fn a_job_is_spread_evenly_or_packed_tightly_whatever_else_the_nodes_hold() {
    let shares = |cpus: &[f64], tasks, submit| {
        let mut cluster = Cluster::new(cpus);
        cluster.submit(tasks, submit);
        let on = |node| cluster.held.iter().filter(|(holder, _)| *holder == node).count();
        [0, 1, 2, 3].map(on)
    };
    let (spread, pack) = (Submit { spread: true, ..cpus(1.0) }, Submit { pack: true, ..cpus(1.0) });
    assert_eq!(shares(&[4.0, 64.0, 4.0, 1.0], 10, spread), [3, 3, 3, 1]);
    assert_eq!(shares(&[1.0, 16.0, 8.0, 2.0], 8, pack.clone()), [0, 0, 8, 0]);
    assert_eq!(shares(&[1.0, 16.0, 8.0, 2.0], 18, pack), [0, 16, 0, 2]);
}

#[test]
fn a_lone_task_waits_for_a_fast_node_though_other_jobs_hold_many_tasks_back() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let work = || Submit { kind: Some("work".into()), ..cpus(1.0) };
    let lessons = cluster.submit(200, work());
    while !cluster.held.is_empty() {
        let (node, task) = cluster.held.remove(0);
        let ran = Duration::from_millis([100, 500][node]);
        cluster.pass(ran);
        let usage = Some(Usage::default().into());
        cluster.send_exit(node, &task, Exit { ran, usage, ..Exit::without_running(SUCCESS) });
    }
    assert_eq!(cluster.state(lessons), TaskState::Succeeded);

    cluster.submit(1000, Submit { delay: "1h".parse().ok(), ..work() });
    cluster.submit(1, work());
    cluster.submit(1, work());
    assert_eq!(cluster.held.iter().map(|(node, _)| *node).collect::<Vec<_>>(), [0, 0]);
}
