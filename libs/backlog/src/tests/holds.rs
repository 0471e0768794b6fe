//! What `explain` and a status say of tasks that are not dealt.

use dunlin_protocol::api::SetGroup;

use super::*;

#[test]
fn ordinary_queueing_is_explained_but_is_no_trouble_in_a_status() {
    let mut cluster = Cluster::new(&[4.0]);
    let cap = SetGroup { name: "capped".into(), max_cpus: Some(1.0), ..SetGroup::default() };
    cluster.request(Request::SetGroup(cap));
    let jobs = [
        (Submit { max_running: Some(1), ..cpus(1.0) }, "--max-running"),
        (Submit { group: Some("capped".into()), ..cpus(1.0) }, "its cap allows"),
        (cpus(1.0), "are full"),
    ];
    for (submit, expected) in jobs {
        let job = cluster.submit(9, submit);
        let reason = cluster.explain(job, Some(9)).unwrap();
        assert!(reason.contains(expected), "{reason}");
        assert_eq!(cluster.status(job).reason, None);
    }
}

#[test]
fn a_status_gives_the_hold_that_lasts_and_follows_it_as_it_changes() {
    let mut cluster = Cluster::new(&[1.0]);
    let earlier = [(); 2].map(|()| cluster.submit(1, cpus(1.0)));
    let job = cluster.submit(1, Submit { after: earlier.map(JobRef).into(), ..cpus(2.0) });
    for other in earlier {
        assert_eq!(cluster.reason(job), format!("it follows job {other}"));
        assert!(cluster.explain(job, None).unwrap().starts_with("no node has 2 CPUs"));
        cluster.end_oldest(SUCCESS);
    }
    assert!(cluster.reason(job).starts_with("no node has 2 CPUs"), "{}", cluster.reason(job));
    assert_eq!(cluster.explain(job, None), cluster.status(job).reason);
}

#[test]
fn a_takeover_holds_only_the_jobs_from_before_it() {
    let mut cluster = Cluster::new(&[1.0]);
    let old = cluster.submit(2, cpus(1.0));
    cluster.restart();
    cluster.heartbeats();
    let new = cluster.submit(1, cpus(1.0));
    assert!(cluster.explain(old, Some(2)).unwrap().contains("has just taken over"));
    assert!(cluster.explain(new, None).unwrap().contains("are full"));
}
