//! No job can take from the others all of the journal, the store of results or the controller's memory.

use super::*;

impl Cluster {
    fn with_journal(budget: u64) -> Self {
        let mut cluster = Self::new(&[2.0]);
        cluster.extent.budget = budget;
        cluster.restart();
        cluster.heartbeats();
        cluster
    }

    /// Ends the job's tasks until none is dealt, each as `exit` says. Returns how many that were.
    fn run_until_held(&mut self, job: JobId, exit: impl Fn(&Task) -> Exit) -> u32 {
        while let Some(place) = self.held.iter().position(|(_, task)| task.id.job == job) {
            let (node, task) = self.held.remove(place);
            let exit = Exit { ran: Duration::from_mins(1), ..exit(&task) };
            exit.objects().for_each(|object| self.store(object));
            self.send_exit(node, &task, exit);
            self.pass(Duration::from_millis(10));
        }
        self.counts(job).succeeded
    }
}

fn output(length: u64, inline: usize) -> Output {
    Output { object: None, length, cut: 0, tail: vec![0; inline].into() }
}

#[test]
fn a_job_that_prints_much_has_its_output_kept_out_of_the_journal() {
    let mut cluster = Cluster::with_journal(4 << 20);
    let job = cluster.submit(1000, cpus(1.0));
    let finished = cluster.run_until_held(job, |task| Exit {
        stdout: output(15_000, if task.attempt.spares_journal { 0 } else { 15_000 }),
        ..Exit::without_running(SUCCESS)
    });
    assert!(finished == 1000 && cluster.extent.bytes < 1 << 20, "{}", cluster.extent.bytes);
}

#[test]
fn a_job_whose_results_fill_a_store_waits_and_says_so_while_others_run() {
    let in_journal = Exit { stderr: output(1000, 1000), ..Exit::without_running(SUCCESS) };
    let files = Artifact::Files(Output::of_object(ObjectId::imagined(1, 200 << 20)));
    let in_store = Exit { artifact: files, ..Exit::without_running(SUCCESS) };
    for (exit, remedy) in [(in_journal, "--journal-size"), (in_store, "--results-size")] {
        let mut cluster = Cluster::with_journal(1 << 20);
        let greedy = cluster.submit(5000, cpus(1.0));
        assert!(cluster.run_until_held(greedy, |_| exit.clone()) < 5000);
        assert!(cluster.reason(greedy).contains(remedy), "{}", cluster.reason(greedy));
        let other = cluster.submit(10, cpus(1.0));
        assert_eq!(cluster.run_until_held(other, |_| Exit::without_running(SUCCESS)), 10);
    }
}

#[test]
fn a_jobs_files_are_deleted_only_when_it_expires() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(1, cpus(1.0));
    let object = ObjectId::imagined(1, 1 << 20);
    cluster.dropped.push(object);
    let artifact = Artifact::Files(Output::of_object(object));
    cluster.run_until_held(job, |_| Exit {
        artifact: artifact.clone(),
        ..Exit::without_running(SUCCESS)
    });
    cluster.pass(Duration::from_mins(4));
    assert_eq!(cluster.pieces.len(), 2);
    cluster.pass(Duration::from_mins(2));
    assert_eq!(cluster.pieces, []);
}

#[test]
fn one_huge_job_is_taken_and_shuts_out_only_another_like_it() {
    let mut cluster = Cluster::with_journal(16 << 20);
    let lines = |count| Submit { each_line: Some(vec!["x".into(); count]), ..cpus(4.0) };
    let mut refusal = |submit| cluster.try_submit(submit).unwrap().err().map(|error| error.code);
    assert_eq!(refusal(lines(100_000)), None);
    assert_eq!(refusal(lines(100_000)), Some(ErrorCode::Full));
    assert_eq!(refusal(cpus(1.0)), None);
    assert_eq!(refusal(lines(1_000_000)), Some(ErrorCode::Invalid));
}

#[test]
fn sizes_that_no_node_fits_hold_up_no_others_and_run_once_one_does() {
    let mut cluster = Cluster::new(&[1.0]);
    for number in 0..50 {
        let group = Some(format!("group-{}", number % 2));
        cluster.submit(1, Submit { group, ..cpus(2.0 + f64::from(number) / 1000.0) });
    }
    let small = cluster.submit(1, cpus(1.0));
    assert_eq!((cluster.held.len(), cluster.held_of(small)), (1, 1));
    cluster.cpus.push(200.0);
    cluster.heartbeats();
    assert_eq!(cluster.held.len(), 51);
}

#[test]
fn a_node_is_dealt_no_more_at_once_than_its_link_carries() {
    let mut cluster = Cluster::new(&[64.0]);
    cluster.window = 50_000;
    cluster.heartbeats();
    cluster.try_submit(Submit { each_line: Some(vec!["x".repeat(10_000); 64]), ..cpus(1.0) });
    assert_eq!(cluster.held.len(), 5);
    cluster.heartbeats();
    assert_eq!(cluster.held.len(), 10);
}
