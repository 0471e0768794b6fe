//! Where objects are, and the tasks that take what other tasks make.

use dunlin_protocol::api::{FindObject, Found, GraphTask};

use super::*;
use crate::ObjectRequest;

impl Cluster {
    /// Submits a graph in which the second task takes the outputs of the first, and ends the first.
    /// Returns those outputs, and the node that has them.
    fn make_outputs(&mut self) -> (ObjectId, usize) {
        let task = |name: &str, after: &[&str]| GraphTask {
            name: name.into(),
            command: vec!["work".into()],
            after: after.iter().map(|name| name.to_string()).collect(),
            outputs: vec!["made".into()],
            ..GraphTask::default()
        };
        let tasks = vec![task("first", &[]), task("second", &["first"])];
        self.try_submit(Submit { tasks, ..Submit::default() }).unwrap().unwrap();
        let (node, first) = self.held.remove(0);
        let object = ObjectId::imagined(1, 100 << 20);
        self.objects.push((node, object));
        let outputs = Some(Value::Object(object));
        self.send_exit(node, &first, Exit { outputs, ..Exit::without_running(SUCCESS) });
        (object, node)
    }

    /// Submits calls that each take the value of the one before.
    fn submit_chain(&mut self, count: u32, estimate: &str) -> JobId {
        let takes = |ordinal| Value::Result(TaskId { job: JobId::OWN, ordinal });
        let payloads = [Value::from("0".to_owned())].into_iter().chain((0..count - 1).map(takes));
        let submit = Submit {
            worker: true,
            function: Some("next".into()),
            payloads: Some(payloads.collect()),
            estimate: estimate.parse().ok(),
            ..Submit::default()
        };
        match self.try_submit(submit) {
            Some(Ok(Told::Stored(job))) => job,
            other => panic!("{other:?}"),
        }
    }

    fn find(&mut self, object: ObjectId) -> Option<Found> {
        let find = ObjectRequest::Find(FindObject { object, failed: Vec::new(), node: None });
        self.request(Request::Objects(find));
        self.found.take()
    }
}

#[test]
fn a_task_goes_to_its_input_and_a_lost_input_is_made_again() {
    let mut cluster = Cluster::new(&[1.0; 6]);
    let (object, maker) = cluster.make_outputs();
    let (node, second) = cluster.held.remove(0);
    assert_eq!((node, second.objects().collect()), (maker, vec![object]));

    cluster.held.push((node, second.clone()));
    cluster.objects.clear();
    cluster.dropped.push(object);
    cluster.pass(2 * Timing::LEASE);
    cluster.end_oldest(Ending::InputLost(Some(TaskId { ordinal: 0, ..second.id })));
    assert!(cluster.held.iter().any(|(_, task)| task.id.ordinal == 0));
}

#[test]
fn an_object_is_not_called_lost_while_a_node_has_yet_to_list_what_it_holds() {
    let mut cluster = Cluster::new(&[1.0]);
    let object = ObjectId::imagined(1, 1000);
    cluster.unlisted_bytes = object.length();
    cluster.restart();
    let ask_for_a_while = |cluster: &mut Cluster| {
        let answers = (0..20).map(|_| {
            cluster.pass(Timing::HEARTBEAT);
            cluster.find(object)
        });
        answers.collect::<Vec<_>>().contains(&Some(Found::Lost))
    };
    assert!(!ask_for_a_while(&mut cluster));
    cluster.unlisted_bytes = 0;
    assert!(ask_for_a_while(&mut cluster));
}

#[test]
fn a_result_waits_until_what_must_last_is_stored() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, cpus(1.0));
    let object = ObjectId::imagined(1, 1000);
    let artifact = Artifact::Files(Output::of_object(object));
    let exit = Exit { artifact, ..Exit::without_running(SUCCESS) };
    let (node, task) = cluster.held[0].clone();
    cluster.send_exit(node, &task, exit.clone());
    cluster.heartbeats();
    assert_eq!((cluster.counts(job).succeeded, cluster.acknowledged), (0, 0));
    assert_eq!(cluster.answers.last().unwrap().objects.store, [object]);

    cluster.store(object);
    cluster.send_exit(node, &task, exit);
    assert_eq!((cluster.counts(job).succeeded, cluster.acknowledged), (1, 1));
}

#[test]
fn short_calls_are_dealt_ahead_of_their_arguments_and_long_ones_wait_for_them() {
    let mut cluster = Cluster::new(&[1.0; 3]);
    cluster.submit_chain(100, "1ms");
    let (node, _) = cluster.held[0];
    assert_eq!(cluster.held.len(), 100);
    assert!(cluster.held[1..].iter().all(|(at, task)| *at == node && task.attempt.is_chained));

    let mut cluster = Cluster::new(&[1.0; 3]);
    let job = cluster.submit_chain(4, "1s");
    let (node, first) = cluster.held.pop().unwrap();
    assert!(cluster.held.is_empty());
    let artifact = Artifact::Value(Output::inline("1".into()));
    cluster.send_exit(node, &first, Exit { artifact, ..Exit::without_running(SUCCESS) });
    let (_, second) = cluster.end_oldest(FAILURE);
    assert_eq!(second.input.value, Some(Value::from("1".to_owned())));
    assert_eq!((cluster.counts(job).succeeded, cluster.counts(job).failed), (1, 3));
}
