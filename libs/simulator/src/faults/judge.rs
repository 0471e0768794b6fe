//! The promises, checked against what really runs and what the journal really holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_backlog::journal::{Entry, Record};
use dunlin_protocol::api::Submit;
use dunlin_protocol::{
    Artifact, AttemptId, Ending, JobId, NodeId, Run, RunId, TaskId, Time, Timing,
};

use super::Tally;
use super::plan::parent;

/// The longest that a task may start after a deposed controller's term is over: by its last permit,
/// and at the end of its launch.
const LAST_START: Duration = Timing::PERMIT.saturating_add(Timing::TURN);

#[derive(Debug, Default)]
pub(super) struct Judge {
    pub tally: Tally,
    /// Nothing goes wrong in this run, so no silence excuses a rerun.
    is_calm: bool,
    /// With how many tasks each has.
    acknowledged: BTreeMap<JobId, u32>,
    submissions: BTreeMap<JobId, Submit>,
    cancelled: BTreeMap<JobId, Time>,
    succeeded: BTreeSet<TaskId>,
    failures: BTreeMap<JobId, u32>,
    /// When each task got its final state, and by which attempt unless it was withdrawn.
    finals: BTreeMap<TaskId, (Time, Option<AttemptId>)>,
    starts: BTreeMap<TaskId, Vec<Start>>,
    /// The tasks with a start on each node whose result is not recorded.
    open: BTreeSet<(NodeId, TaskId)>,
    /// Since when the controller in charge has been able to hear heartbeats.
    listening: Option<Time>,
    /// The longest term that an entry has stated. It is a second unless writes are slow.
    longest_term: Duration,
    /// How many submissions of each errand have been stored.
    stored: BTreeMap<String, u32>,
}

#[derive(Debug)]
struct Start {
    node: NodeId,
    run: RunId,
    attempt: AttemptId,
    at: Time,
    /// Its lease was renewed no earlier than this.
    vouched: Time,
    has_ended: bool,
    has_failed: bool,
    /// Its node was lost or cut off before its result was recorded.
    is_excused: bool,
}

impl Judge {
    pub fn new(is_calm: bool) -> Self {
        Self { is_calm, ..Self::default() }
    }

    pub fn on_acknowledged(&mut self, job: JobId, submit: &Submit, tasks: u32) {
        self.submissions.entry(job).or_insert_with(|| submit.clone());
        self.acknowledged.insert(job, tasks);
    }

    pub fn on_start(&mut self, node: NodeId, run: &Run, submit: &Submit, now: Time) {
        let task = run.task;
        self.submissions.entry(task.job).or_insert_with(|| submit.clone());
        self.excuse_the_silent(|other| other.1.job == task.job, now);
        self.check_order(task, submit);
        let over = self.finals.get(&task).map(|(at, _)| at).or(self.cancelled.get(&task.job));
        let allowed = self.longest_term + LAST_START;
        assert!(over.is_none_or(|at| now - *at <= allowed), "{task} started long after its end");
        let starts = self.starts.entry(task).or_default();
        assert!(starts.is_empty() || !submit.at_most_once, "{task} was to run at most once");
        for earlier in starts.iter() {
            assert!(
                (earlier.is_excused && !self.is_calm) || (earlier.has_failed && submit.retries > 0),
                "{task} started on {node} as {}, though it had started on {} as {}, which was neither lost nor cut off",
                run.attempt,
                earlier.node,
                earlier.attempt,
            );
        }
        self.tally.reruns += u64::from(starts.last().is_some_and(|earlier| earlier.is_excused));
        let vouched = now.less(Timing::PERMIT);
        starts.push(Start {
            node,
            run: run.id,
            attempt: run.attempt,
            at: now,
            vouched,
            has_ended: false,
            has_failed: false,
            is_excused: false,
        });
        self.open.insert((node, task));
    }

    pub fn on_end(&mut self, node: NodeId, run: &Run, ending: &Ending) {
        let Some(starts) = self.starts.get_mut(&run.task) else { return };
        // A rerun may be stopped in favour of the attempt that it was to replace.
        let gives_way = *ending == Ending::Stopped && starts.iter().any(|start| start.is_excused);
        for start in starts.iter_mut().filter(|start| (start.node, start.run) == (node, run.id)) {
            (start.has_ended, start.has_failed) = (true, ending.is_failure());
            start.is_excused |= gives_way;
        }
    }

    pub fn on_lost(&mut self, node: NodeId) {
        self.update_open(|other| other.0 == node, |start| start.is_excused = true);
    }

    /// The controller in charge has got a heartbeat.
    pub fn on_heard(&mut self, node: NodeId, sent: Time, now: Time) {
        self.excuse_the_silent(|other| other.0 == node, now);
        self.update_open(
            |other| other.0 == node,
            |start| {
                if sent >= start.at {
                    start.vouched = start.vouched.max(sent);
                }
            },
        );
    }

    /// A controller that is down, or paused for long, may hold its deafness against nobody.
    pub fn on_listening(&mut self, since: Option<Time>, now: Time) {
        self.excuse_the_silent(|_| true, now);
        self.listening = since;
    }

    pub fn on_stored(&mut self, entry: &Entry, now: Time) {
        self.longest_term = self.longest_term.max(entry.authority);
        for record in &entry.records {
            match record {
                Record::Submitted(spec) => {
                    *self.stored.entry(spec.key.clone().unwrap_or_default()).or_default() += 1;
                }
                Record::Finished(result) => {
                    let task = result.task;
                    let earlier = self.finals.get(&task).and_then(|(_, attempt)| *attempt);
                    assert!(
                        earlier.is_none() || self.cancelled.contains_key(&task.job),
                        "{task} has two results"
                    );
                    let has_run = self.starts.get(&task).is_some_and(|starts| {
                        starts.iter().any(|start| start.attempt == result.attempt)
                    });
                    assert!(
                        has_run || !result.exit.ending.is_success(),
                        "{task} succeeded without running"
                    );
                    if !self.finals.contains_key(&task) && !self.cancelled.contains_key(&task.job) {
                        self.count(task, result.exit.ending.is_success(), now);
                    }
                    self.finals.entry(task).or_insert((now, Some(result.attempt)));
                    self.excuse_the_silent(|other| other.1 == task, now);
                    self.open.remove(&(result.node, task));
                    self.tally.results += 1;
                    self.tally.values +=
                        u64::from(matches!(result.exit.artifact, Artifact::Value(_)));
                    self.tally.files +=
                        u64::from(matches!(result.exit.artifact, Artifact::Files(_)));
                    self.tally.learned +=
                        u64::from(result.path.iter().any(|step| step.scored.is_some()));
                    self.tally.lost += u64::from(result.exit.ending == Ending::Lost);
                }
                Record::Withdrawn(task) if !self.cancelled.contains_key(&task.job) => {
                    self.finals.entry(*task).or_insert((now, None));
                }
                Record::Cancelled(job, _) => _ = self.cancelled.entry(*job).or_insert(now),
                Record::Checkpoint(_) => self.tally.checkpoints += 1,
                Record::Carried(..) => self.tally.carries += 1,
                _ => {}
            }
        }
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = JobId> {
        self.acknowledged.keys().copied()
    }

    pub fn is_acknowledged(&self, job: JobId) -> bool {
        self.acknowledged.contains_key(&job)
    }

    /// The most jobs that an errand can have made.
    pub fn jobs_of(&self, errand: usize) -> u32 {
        self.stored.get(&errand.to_string()).copied().unwrap_or(0)
    }

    pub fn is_complete(&self, job: JobId) -> bool {
        let is_graph = self.submissions.get(&job).is_some_and(|submit| !submit.tasks.is_empty());
        let is_final = |ordinal| self.finals.contains_key(&TaskId { job, ordinal });
        let is_doomed = |ordinal| {
            let mut ancestors = std::iter::successors(parent(ordinal), |other| parent(*other));
            is_graph
                && ancestors.any(|ordinal| {
                    is_final(ordinal) && !self.succeeded.contains(&TaskId { job, ordinal })
                })
        };
        let is_over =
            |tasks: &u32| (0..*tasks).all(|ordinal| is_final(ordinal) || is_doomed(ordinal));
        self.cancelled.contains_key(&job) || self.acknowledged.get(&job).is_some_and(is_over)
    }

    pub fn final_attempt(&self, task: TaskId) -> Option<AttemptId> {
        self.finals.get(&task)?.1
    }

    fn count(&mut self, task: TaskId, is_success: bool, now: Time) {
        if is_success {
            self.succeeded.insert(task);
            return;
        }
        let failures = self.failures.entry(task.job).or_default();
        *failures += 1;
        if self
            .submissions
            .get(&task.job)
            .and_then(|submit| submit.max_fails)
            .is_some_and(|max| *failures >= max)
        {
            self.cancelled.insert(task.job, now);
        }
    }

    fn check_order(&self, task: TaskId, submit: &Submit) {
        let parent = parent(task.ordinal)
            .filter(|_| !submit.tasks.is_empty())
            .map(|ordinal| TaskId { ordinal, ..task });
        let others = submit.after.iter().flat_map(|job| {
            (0..self.acknowledged[&job.0]).map(|ordinal| TaskId { job: job.0, ordinal })
        });
        for other in others.chain(parent) {
            assert!(self.succeeded.contains(&other), "{task} started before {other} had succeeded");
        }
        // A successor adopts whatever is out, which after a loss may be more.
        if let Some(max) = submit.max_running.filter(|_| self.tally.takeovers == 1) {
            let tasks = self
                .starts
                .range(TaskId { ordinal: 0, ..task }..TaskId { ordinal: u32::MAX, ..task });
            let starts = tasks
                .filter(|(other, _)| !self.finals.contains_key(other))
                .flat_map(|(_, starts)| starts);
            let running = starts.filter(|start| !start.has_ended && !start.is_excused).count();
            // A cancelled task counts no longer, whether it starts before the others or after them.
            let is_withdrawn = matches!(self.finals.get(&task), Some((_, None)));
            assert!(
                running < max as usize || is_withdrawn || self.cancelled.contains_key(&task.job),
                "{task} started beside {running} others"
            );
        }
    }

    /// A node is cut off once a controller that was listening has had no claim from it for a lease.
    fn excuse_the_silent(&mut self, chosen: impl Fn(&(NodeId, TaskId)) -> bool, now: Time) {
        let Some(since) = self.listening else { return };
        self.update_open(chosen, |start| {
            start.is_excused |=
                now - start.vouched.max(since) >= Timing::LEASE.saturating_sub(Timing::TURN)
        });
    }

    fn update_open(
        &mut self,
        chosen: impl Fn(&(NodeId, TaskId)) -> bool,
        change: impl Fn(&mut Start),
    ) {
        for (node, task) in self.open.iter().filter(|open| chosen(open)) {
            self.starts
                .get_mut(task)
                .into_iter()
                .flatten()
                .filter(|start| start.node == *node)
                .for_each(&change);
        }
    }
}
