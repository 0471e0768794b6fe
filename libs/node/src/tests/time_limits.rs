use super::*;
use crate::Terms;

#[test]
fn a_task_that_has_ended_stores_its_files_in_the_grace_that_stops_the_others() {
    let lifetime = Lifetime::fresh(Duration::from_secs(20), Some(Duration::from_secs(10)));
    let terms = Terms { lifetime: Some(lifetime), ..Terms::default() };
    let mut cluster = Cluster::with(&[2.0], Settings { terms, ..Settings::default() });
    let [ended, _] = [(); 2].map(|()| cluster.pin_cpus(0, 1.0));
    let object = ObjectId::of(b"files");
    let artifact = Artifact::Files(Output::of_object(object));
    cluster.exit(ended, Exit { artifact, ..Exit::without_running(Ending::Exited(0)) });

    cluster.pass(Duration::from_secs(12));
    assert_eq!((cluster.stopped.len(), cluster.results.len()), (1, 0));
    cluster.handle(0, Event::ObjectStored(object, Ok(())));
    cluster.pass(Timing::HEARTBEAT);
    assert_eq!(
        (cluster.results[0].task, &cluster.results[0].exit.ending),
        (ended, &Ending::Exited(0))
    );
}
