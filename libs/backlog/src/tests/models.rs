//! Which model the nodes are told to run.

use dunlin_protocol::api::ModelState::{self, *};
use dunlin_protocol::message::{BlobRef, Publish};

use super::*;

impl Cluster {
    fn publish(&mut self, objection: Option<&str>) {
        let id = self.journal.len() as u64;
        let publish = Publish {
            file: BlobRef { id, length: 1 },
            origin: Default::default(),
            objection: objection.map(Into::into),
        };
        assert!(matches!(self.request(Request::Publish(publish)), Some(Ok(Told::Model))));
    }

    fn told(&mut self) -> Vec<ModelVersion> {
        self.heartbeats();
        self.models.values().copied().collect()
    }

    fn model_states(&self) -> Vec<ModelState> {
        self.model_views().iter().map(|model| model.state).collect()
    }
}

fn with_models(count: ModelVersion) -> Cluster {
    let mut cluster = Cluster::new(&[1.0]);
    for version in 1..=count {
        cluster.publish(None);
        cluster.request(Request::RollOut(version));
    }
    cluster
}

/// Four nodes, and a canary under which a task costs `cost` where it cost 0.3.
fn on_trial(cost: f64) -> Cluster {
    let mut cluster = Cluster::new(&[1.0; 4]);
    cluster.costs = [(0, 0.3), (1, cost)].into();
    cluster.publish(None);
    cluster
}

#[test]
fn a_canary_runs_on_a_quarter_of_the_nodes_in_turn() {
    let mut cluster = on_trial(0.3);
    assert_eq!(cluster.told(), [1, 0, 0, 0]);
    cluster.pass(Duration::from_millis(1500));
    assert_eq!(cluster.told(), [0, 1, 0, 0]);
}

#[test]
fn only_a_better_canary_is_promoted_and_the_evidence_outlasts_a_restart() {
    for (cost, seconds, states) in
        [(0.2, 12, [Retired, Active]), (0.5, 6, [Active, Rejected]), (0.3, 130, [Active, Rejected])]
    {
        let mut cluster = on_trial(cost);
        cluster.pass(Duration::from_secs(seconds));
        cluster.restart();
        assert_eq!(cluster.model_states(), states, "{cost}");
        assert_eq!(cluster.told(), [u32::from(states[1] == Active); 4]);
        let evidence = cluster.model_views()[1].canary.unwrap();
        assert!((evidence.candidate - evidence.active - (cost - 0.3)).abs() < 0.02, "{evidence}");
    }
}

#[test]
fn a_pin_ends_a_trial_and_allows_no_other() {
    let mut cluster = on_trial(0.1);
    cluster.request(Request::Pin(true));
    cluster.publish(None);
    cluster.pass(Duration::from_secs(20));
    assert_eq!(cluster.model_states(), [Active, Retired, Retired]);

    cluster.request(Request::Pin(false));
    cluster.publish(None);
    assert_eq!(cluster.model_states()[3], Canary);
}

#[test]
fn a_model_that_failed_the_check_runs_only_if_an_operator_says_so() {
    let mut cluster = Cluster::new(&[1.0]);
    cluster.publish(Some("it did not beat model 0"));
    assert_eq!((cluster.model_states(), cluster.told()), (vec![Active, Rejected], vec![0]));
    cluster.request(Request::RollOut(1));
    assert_eq!(cluster.told(), [1]);
}

#[test]
fn rollbacks_retrace_rollouts_and_are_safe_to_repeat() {
    let mut cluster = with_models(3);
    cluster.request(Request::RollOut(1));
    cluster.restart();
    for (from, then) in [(1, 3), (1, 3), (3, 2), (2, 0)] {
        cluster.request(Request::RollBack { from: Some(from) });
        assert_eq!(cluster.told(), [then]);
    }
}

#[test]
fn a_model_that_a_node_refuses_is_rejected_and_the_old_one_stays() {
    let mut cluster = with_models(2);
    cluster.refused_model = Some((2, "it gave NaN".into()));
    cluster.heartbeats();
    assert_eq!(cluster.told(), [1]);
    let error = cluster.request(Request::RollOut(2)).unwrap().unwrap_err();
    assert_eq!(error.message, "model 2 cannot run: node-0 refused it: it gave NaN");
}

#[test]
fn only_the_built_in_model_and_the_latest_hundred_are_kept() {
    let versions = with_models(130).model_views().into_iter().map(|model| model.version);
    assert!(versions.eq([0].into_iter().chain(31..=130)));
}
