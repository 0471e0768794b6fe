//! How long jobs are kept, and what that costs.

use dunlin_protocol::api::Attachment;
use dunlin_protocol::message::BlobRef;

use super::*;
use crate::journal::Record;

const BUDGET: u64 = 1 << 20;

fn small_cluster() -> Cluster {
    let mut cluster = Cluster::new(&[2.0]);
    cluster.extent.budget = BUDGET;
    cluster.restart();
    cluster.heartbeats();
    cluster
}

impl Cluster {
    /// Runs this many calls, ten a second, behind whatever else is held.
    fn churn(&mut self, calls: usize) {
        for _ in 0..calls {
            self.submit(1, Submit { hidden: true, ..cpus(1.0) });
            self.held.rotate_right(1);
            self.end_oldest(SUCCESS);
            self.pass(Duration::from_millis(100));
        }
    }

    fn first_result(&self, job: JobId) -> Result<TaskResult, ErrorCode> {
        let recorded = self.tasks(job).map_err(|error| error.code)?[0].result.unwrap();
        let records = self.read(recorded.place.current).unpack(recorded.place.current);
        Ok(records
            .into_iter()
            .find_map(|(_, record)| match record {
                Record::Finished(result) if result.task == recorded.task => Some(result),
                _ => None,
            })
            .unwrap())
    }
}

#[test]
fn an_old_unfinished_job_keeps_its_results_and_holds_up_no_trimming() {
    let mut cluster = small_cluster();
    let job = cluster.submit(2, cpus(1.0));
    cluster.end_oldest(SUCCESS);
    let result = cluster.first_result(job);
    cluster.churn(6000);
    assert!(
        cluster.journal.iter().map(size).sum::<u64>() > BUDGET && cluster.extent.bytes < BUDGET / 4
    );

    cluster.restart();
    assert!(cluster.replayed < cluster.journal.len() / 20, "{}", cluster.replayed);
    assert_eq!((cluster.first_result(job), cluster.counts(job).succeeded), (result, 1));
}

#[test]
fn nothing_is_trimmed_past_damage_until_an_operator_accepts_it() {
    let mut cluster = small_cluster();
    cluster.churn(10);
    let damaged = cluster.journal.len() as u64;
    cluster.handle(Event::Damaged(damaged));
    cluster.churn(300);
    cluster.restart();
    cluster.heartbeats();
    cluster.churn(300);
    assert!(cluster.extent.first <= damaged && cluster.notices.contains(&Notice::Damaged(damaged)));
    assert_eq!(cluster.setup().journal_damage, [damaged]);

    cluster.accepted_damage = damaged;
    cluster.restart();
    cluster.heartbeats();
    cluster.churn(300);
    assert!(cluster.extent.first > damaged);
    assert!(cluster.setup().journal_damage.is_empty());
}

#[test]
fn the_loss_of_the_journals_first_messages_is_damage_too() {
    let mut cluster = small_cluster();
    cluster.submit(2, cpus(1.0));
    cluster.end_oldest(SUCCESS);
    let result = cluster.journal.len() as u64;
    while !cluster.journal.iter().any(Entry::is_checkpoint) {
        cluster.churn(1);
    }
    cluster.extent.first = result + 1;
    cluster.restart();
    cluster.heartbeats();
    assert_eq!(cluster.setup().journal_damage, [result]);
}

#[test]
fn a_job_and_its_key_are_kept_for_their_time_and_a_late_message_then_runs_nothing() {
    let mut cluster = small_cluster();
    let keyed = || Submit { key: Some("k".into()), ..cpus(1.0) };
    let job = cluster.submit(1, keyed());
    let (node, task) = cluster.end_oldest(SUCCESS);
    cluster.churn(2900);
    cluster.restart();
    assert_eq!(cluster.try_submit(keyed()).unwrap().unwrap_err().code, ErrorCode::Unavailable);
    assert!(cluster.submit(1, keyed()) == job && cluster.first_result(job).is_ok());

    cluster.pass(Duration::from_secs(40));
    assert_eq!(cluster.first_result(job), Err(ErrorCode::Expired));
    cluster.send_result(node, &task, Ending::Stopped, Duration::ZERO);
    cluster.held.push((node, task));
    cluster.heartbeats();
    assert_eq!((cluster.held.len(), cluster.answers.last().unwrap().void.len()), (1, 1));
    assert!(cluster.submit(1, keyed()) > job);
}

#[test]
fn submissions_that_outrun_the_cluster_are_refused_until_it_catches_up() {
    let mut cluster = small_cluster();
    let refusal = (0..1000).find_map(|_| cluster.try_submit(cpus(1.0)).unwrap().err()).unwrap();
    assert!(refusal.code == ErrorCode::Full && refusal.message.contains("--journal-size"));
    while !cluster.held.is_empty() {
        cluster.end_oldest(SUCCESS);
    }
    cluster.pass(Timing::HEARTBEAT);
    assert!(cluster.try_submit(cpus(1.0)).unwrap().is_ok());
}

#[test]
fn sent_files_are_wanted_for_as_long_as_a_job_could_run_with_them() {
    let mut cluster = Cluster::new(&[3.0]);
    for id in [1, 2, 3] {
        let file = Attachment::Stored(BlobRef { id, length: 1 << 20 });
        cluster.submit(1, Submit { send: [("file".into(), file)].into(), ..cpus(1.0) });
    }
    cluster.end_oldest(SUCCESS);
    cluster.end_oldest(Ending::Exited(1));
    let wanted_after = |cluster: &mut Cluster, minutes| {
        cluster.expiry = None;
        cluster.pass(Duration::from_mins(minutes));
        cluster.expiry.take().map(|expiry| Vec::from_iter(expiry.wanted_values))
    };
    assert_eq!(wanted_after(&mut cluster, 1), Some(vec![2, 3]));
    assert_eq!(wanted_after(&mut cluster, 6), Some(vec![3]));

    // For all that it can tell now, a successor has stored other jobs.
    cluster.stalled = true;
    cluster.pass(Timing::LEASE);
    assert_eq!(wanted_after(&mut cluster, 1), None);
}
