//! Trouble that passes: a cut link, a start that fails, and a journal that is slow or stalled.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn expected_to_take(estimate: &str) -> Submit {
    Submit { estimate: estimate.parse().ok(), ..cpus(1.0) }
}

impl Cluster {
    /// Silences the node that runs a job's only task. Returns that node.
    fn cut_off(&mut self, submit: Submit) -> (JobId, usize) {
        let job = self.submit(1, submit);
        self.pass(5 * SECOND);
        self.silent.insert(self.held[0].0);
        (job, self.held[0].0)
    }
}

#[test]
fn a_silent_node_is_waited_for_a_tenth_of_its_tasks_length_or_as_the_job_says() {
    let seconds_until_rerun = |submit, ran| {
        let mut cluster = Cluster::new(&[1.0, 1.0]);
        cluster.ran_seconds = [(0, ran), (1, ran)].into();
        let (job, node) = cluster.cut_off(submit);
        let is_rerun = |_: &u32| {
            cluster.pass(SECOND);
            cluster.held.len() == 2
        };
        let seconds = (1..).find(is_rerun).unwrap();
        let node = format!("node-{node}");
        assert!(cluster.notices.contains(&Notice::Lost(node.clone())));
        assert_eq!(cluster.notices.last(), Some(&Notice::TakenBack { node, job, tasks: 1 }));
        seconds
    };
    assert_eq!(seconds_until_rerun(cpus(1.0), 5), 4);
    assert_eq!(seconds_until_rerun(cpus(1.0), 200), 20);
    assert_eq!(seconds_until_rerun(expected_to_take("1h"), 5), 360);
    assert_eq!(seconds_until_rerun(expected_to_take("9h"), 5), 600);
    let told = Submit { lost_after: "15m".parse().ok(), ..cpus(1.0) };
    assert_eq!(seconds_until_rerun(told, 5), 900);
}

#[test]
fn a_task_that_is_waited_for_keeps_no_other_node_idle() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let (long, _) = cluster.cut_off(expected_to_take("1h"));
    cluster.pass(5 * SECOND);
    let other = cluster.submit(2, cpus(1.0));
    assert_eq!((cluster.held_of(long), cluster.held_of(other)), (1, 1));
    cluster.silent.clear();
    cluster.pass(5 * SECOND);
    assert_eq!((cluster.held_of(long), cluster.held_of(other)), (1, 1));
}

#[test]
fn a_node_that_returns_keeps_an_attempt_that_is_further_along() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let (job, node) = cluster.cut_off(cpus(1.0));
    cluster.pass(10 * SECOND);
    let [(_, old), (other, new)] = &cluster.held.clone()[..] else { panic!("{:?}", cluster.held) };
    cluster.ran_seconds = [(node, 15), (*other, 6)].into();
    cluster.silent.clear();
    cluster.heartbeats();
    cluster.answers.clear();
    cluster.heartbeats();
    assert!(cluster.answers[node].void.is_empty());
    assert_eq!(cluster.answers[*other].void[0].attempt, new.attempt.id);

    cluster.send_result(*other, new, Ending::Stopped, SECOND);
    cluster.send_result(node, old, SUCCESS, 20 * SECOND);
    assert_eq!((cluster.state(job), cluster.held.len()), (TaskState::Succeeded, 2));
}

#[test]
fn a_returning_attempt_counts_though_its_replacement_came_to_nothing() {
    let mut cluster = Cluster::new(&[1.0, 1.0]);
    let (job, node) = cluster.cut_off(cpus(1.0));
    cluster.pass(10 * SECOND);
    cluster.held.swap(0, 1);
    cluster.end_oldest(Ending::Returned);
    let old = cluster.held[0].1.clone();
    cluster.send_result(node, &old, SUCCESS, 20 * SECOND);
    assert_eq!(cluster.state(job), TaskState::Succeeded);
}

#[test]
fn a_successor_waits_as_long_for_the_node_of_a_task_that_may_not_run_again() {
    for (cut, state) in [(30, TaskState::Running), (70, TaskState::Failed)] {
        let mut cluster = Cluster::new(&[1.0, 1.0]);
        let submit = Submit { at_most_once: true, lost_after: "1m".parse().ok(), ..cpus(1.0) };
        let (job, _) = cluster.cut_off(submit);
        cluster.restart();
        cluster.pass(cut * SECOND);
        cluster.held[0].1.attempt.guarded = false;
        cluster.silent.clear();
        cluster.pass(2 * Timing::LEASE);
        assert_eq!((cluster.state(job), cluster.held.len()), (state, 1));
    }
}

#[test]
fn a_task_that_no_node_can_start_uses_a_retry_and_is_tried_again_after_a_pause() {
    let mut cluster = Cluster::new(&[1.0]);
    let unstartable = || Ending::Unstartable("the disk is full".into());
    let submit = || Submit { retries: 1, retry_delay: "2".parse().ok(), ..cpus(1.0) };
    for (ending, state) in [(SUCCESS, TaskState::Succeeded), (unstartable(), TaskState::Failed)] {
        let job = cluster.submit(1, submit());
        cluster.end_oldest(unstartable());
        cluster.pass(SECOND);
        assert_eq!((cluster.held.len(), cluster.state(job)), (0, TaskState::Pending));
        cluster.pass(2 * SECOND);
        cluster.end_oldest(ending);
        assert_eq!(cluster.state(job), state);
    }
}

#[test]
fn a_journal_that_takes_no_writes_is_named_as_the_cause() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(2, cpus(1.0));
    cluster.stalled = true;
    cluster.end_oldest(SUCCESS);
    cluster.handle(Event::WriteFailed("no space left on device".into()));
    cluster.pass(3 * SECOND);
    let explained = cluster.explain(job, None);
    let refusal = cluster.try_submit(cpus(1.0)).unwrap().unwrap_err().message;
    let doctor = cluster.setup().journal_stall;
    for said in [cluster.reason(job), explained.unwrap(), refusal, doctor.unwrap()] {
        assert!(said.contains("no space left on device"), "{said}");
    }
}

#[test]
fn slow_writes_only_slow_the_work_and_a_successor_waits_out_the_longer_term() {
    let mut cluster = Cluster::new(&[1.0]);
    let job = cluster.submit(9, cpus(1.0));
    for _ in 0..8 {
        cluster.stalled = true;
        cluster.pass(3 * SECOND);
        if !cluster.held.is_empty() {
            cluster.end_oldest(SUCCESS);
        }
        cluster.journal.extend(cluster.writing.take());
        cluster.handle(Event::Stored(cluster.journal.len() as u64, cluster.extent));
    }
    assert!(cluster.counts(job).succeeded >= 3, "{:?}", cluster.counts(job));
    assert!(cluster.reason(job).contains("slow to sync"), "{}", cluster.reason(job));

    cluster.held.clear();
    cluster.restart();
    cluster.pass(2 * Timing::LEASE);
    assert!(cluster.held.is_empty(), "its predecessor may still be giving permits");
    cluster.pass(20 * SECOND);
    assert_eq!(cluster.held.len(), 1);
}
