//! Which model the nodes are told to run.

use dunlin_protocol::message::{BlobRef, Publish};

use super::*;

fn with_models(count: u64) -> Cluster {
    let mut cluster = Cluster::new(&[1.0]);
    for id in 1..=count {
        let publish = Publish { file: BlobRef { id, length: 1 }, origin: Default::default() };
        assert_eq!(
            cluster.request(Request::Publish(publish, 0)),
            Some(Ok(Reply::Model(id as ModelVersion)))
        );
    }
    cluster
}

fn told(cluster: &mut Cluster) -> Option<ModelVersion> {
    cluster.heartbeats();
    cluster.answers.last()?.model.map(|model| model.version)
}

#[test]
fn rollbacks_retrace_rollouts_and_are_safe_to_repeat() {
    let mut cluster = with_models(3);
    cluster.request(Request::RollOut(1));
    cluster.restart();
    for (from, then) in [(1, Some(3)), (1, Some(3)), (3, Some(2)), (2, None)] {
        cluster.request(Request::RollBack { from: Some(from) });
        assert_eq!(told(&mut cluster), then);
    }
}

#[test]
fn a_model_that_a_node_refuses_is_rejected_and_the_old_one_stays() {
    let mut cluster = with_models(2);
    cluster.refused_model = Some((2, "it gave NaN".into()));
    cluster.heartbeats();
    assert_eq!(told(&mut cluster), Some(1));
    let error = cluster.request(Request::RollOut(2)).unwrap().unwrap_err();
    assert_eq!(error.message, "model 2 was rejected: node-0 refused it: it gave NaN");
}

#[test]
fn only_the_latest_hundred_versions_are_kept() {
    let versions: Vec<_> =
        with_models(130).backlog.models().models.iter().map(|model| model.version).collect();
    assert_eq!(versions, (31..=130).collect::<Vec<_>>());
}
