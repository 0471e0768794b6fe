//! Jobs and groups that may start only so many tasks a second.

use dunlin_protocol::api::SetGroup;

use super::*;

impl Cluster {
    /// Ends each task as soon as it is dealt, and returns the job of each and when it came.
    fn starts_within(&mut self, seconds: u32) -> Vec<(JobId, Time)> {
        let mut starts = Vec::new();
        for step in 0..100 * seconds {
            while !self.held.is_empty() {
                starts.push((self.end_oldest(SUCCESS).1.id.job, self.now));
            }
            self.now = self.now + Duration::from_millis(10);
            self.handle(Event::Tick);
            if step % 50 == 0 {
                self.heartbeats();
            }
        }
        starts
    }
}

#[test]
fn a_rate_holds_across_nodes_and_a_takeover_and_leaves_the_room_to_others() {
    let mut cluster = Cluster::new(&[4.0, 4.0]);
    let slow = cluster.submit(1000, Submit { rate: "10/s".parse().ok(), ..cpus(1.0) });
    assert!(cluster.explain(slow, Some(9)).unwrap().contains("--rate"));
    let free = cluster.submit(50, cpus(1.0));
    let mut starts = cluster.starts_within(10);
    assert_eq!(cluster.state(free), TaskState::Succeeded);
    starts.retain(|(job, _)| *job == slow);
    assert_eq!(starts.len(), 100);

    cluster.restart();
    starts.extend(cluster.starts_within(5));
    assert!(starts.windows(2).all(|pair| pair[1].1 - pair[0].1 >= Duration::from_millis(60)));
    assert_eq!(cluster.starts_within(10).len(), 100);
}

#[test]
fn the_jobs_of_a_group_take_turns_at_its_rate_until_it_is_lifted() {
    let mut cluster = Cluster::new(&[8.0]);
    let set = SetGroup { name: "api".into(), rate: "20/s".parse().ok(), ..SetGroup::default() };
    cluster.request(Request::SetGroup(set));
    let jobs =
        [(); 2].map(|()| cluster.submit(200, Submit { group: Some("api".into()), ..cpus(1.0) }));
    let starts = cluster.starts_within(5);
    assert_eq!(starts.len(), 100);
    assert!(starts.iter().filter(|(job, _)| *job == jobs[0]).count().abs_diff(50) <= 1);

    cluster.request(Request::SetGroup(SetGroup {
        name: "api".into(),
        reset: true,
        ..SetGroup::default()
    }));
    assert_eq!(cluster.starts_within(1).len(), 300);
}
