//! Nodes that are taken out of service, by an operator or for their conduct.

use dunlin_protocol::api::{Health, NodeAction, SetNode};
use dunlin_protocol::message::DesiredState;

use super::*;

impl Cluster {
    fn healths(&self) -> Vec<Health> {
        self.nodes().iter().map(|node| node.state).collect()
    }

    fn steer(&mut self, name: &str, action: NodeAction) -> Result<Told, ErrorCode> {
        let reply = self.request(Request::SetNode(SetNode { name: name.into(), action }));
        self.heartbeats();
        reply.unwrap().map_err(|error| error.code)
    }

    /// Ends this many tasks, oldest first, of which those that `fails` picks fail.
    fn work(&mut self, tasks: usize, fails: impl Fn(usize, u32) -> bool) {
        for _ in 0..tasks {
            let (node, task) = &self.held[0];
            self.end_oldest(Ending::Exited(fails(*node, task.id.ordinal).into()));
            self.now = self.now + Duration::from_micros(10);
        }
    }
}

#[test]
fn a_drain_outlasts_a_restart_and_ends_on_request() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    assert_eq!(cluster.steer("node-9", NodeAction::Drain), Err(ErrorCode::NotFound));
    cluster.steer("node-1", NodeAction::Drain).unwrap();
    cluster.restart();
    cluster.heartbeats();
    cluster.submit(5, cpus(1.0));
    assert_eq!(
        (cluster.held.len(), cluster.answers.last().unwrap().desired_state),
        (1, DesiredState::Drain)
    );
    cluster.steer("node-1", NodeAction::Resume).unwrap();
    assert_eq!(cluster.held.len(), 2);
    cluster.steer("node-1", NodeAction::Remove).unwrap();
    assert_eq!(cluster.answers.last().unwrap().desired_state, DesiredState::Leave);
}

#[test]
fn a_node_that_alone_fails_everything_is_quarantined_for_a_while() {
    let mut cluster = Cluster::new(&[1.0; 3]);
    let job = cluster.submit(1000, cpus(1.0));
    cluster.work(300, |node, _| node == 1);
    assert_eq!(cluster.healths(), [Health::Ready, Health::Quarantined, Health::Ready]);
    assert_eq!(cluster.counts(job).failed, 16);
    cluster.pass(Duration::from_secs(31));
    assert_eq!(cluster.healths(), [Health::Ready; 3]);
}

#[test]
fn bad_tasks_quarantine_no_node() {
    let patterns: [fn(u32) -> bool; 3] = [|_| true, |task| task > 100, |task| task % 29 != 0];
    for (nodes, is_bad) in (1..=3).flat_map(|nodes| patterns.map(|pattern| (nodes, pattern))) {
        let mut cluster = Cluster::new(&vec![1.0; nodes]);
        cluster.submit(1000, cpus(1.0));
        cluster.work(500, |_, task| is_bad(task));
        assert_eq!(cluster.healths(), vec![Health::Ready; nodes]);
    }
}
