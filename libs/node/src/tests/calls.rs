//! Calls that wait for the values of other calls.

use dunlin_protocol::{Artifact, Output, Value};

use super::*;

/// Deals a task, and a call that is chained to it.
fn chain() -> (Cluster, TaskId, TaskId) {
    let mut cluster = Cluster::new(&[2.0]);
    let producer = cluster.pin_cpus(0, 1.0);
    let mut batch = cluster.new_task(Resources::new(1.0, 0), Policy::Rule);
    batch.inputs = Inputs::values(vec![Value::Result(producer)]);
    batch.attempt.is_chained = true;
    let consumer = cluster.deal(0, batch);
    assert!(cluster.starts(consumer).is_empty());
    (cluster, producer, consumer)
}

#[test]
fn a_chained_call_starts_with_its_producers_value() {
    let (mut cluster, _, consumer) = chain();
    let artifact = Artifact::Value(Output::inline("7".into()));
    let exit = Exit { artifact, ..Exit::without_running(Ending::Exited(0)) };
    let run = cluster.started[0].1.id;
    cluster.handle(0, Event::Exited { run, exit, startup: Duration::ZERO });
    let (_, run) = cluster.started.last().unwrap();
    assert_eq!((run.task, &run.input.value), (consumer, &Some(Value::from("7".to_owned()))));
}

#[test]
fn a_chained_call_is_given_back_if_its_producer_fails() {
    let (mut cluster, producer, consumer) = chain();
    cluster.end(producer, Ending::Exited(1));
    cluster.pass(30 * MILLISECOND);
    let result = cluster.results.last().unwrap();
    assert_eq!((result.task, &result.exit.ending), (consumer, &Ending::Returned));
}

#[test]
fn a_waiting_call_lends_its_cpus_and_nothing_starts_until_they_are_repaid() {
    let mut cluster = Cluster::new(&[1.0]);
    let [parent, child, next] = [(); 3].map(|()| cluster.pin_cpus(0, 1.0));
    let run = cluster.started[0].1.id;
    assert!(cluster.starts(child).is_empty());
    cluster.handle(0, Event::Lending(run, true));
    assert_eq!(cluster.starts(child), [0]);

    cluster.handle(0, Event::Lending(run, false));
    cluster.finish(child);
    assert!(cluster.starts(next).is_empty());
    cluster.finish(parent);
    assert_eq!(cluster.starts(next), [0]);
}
