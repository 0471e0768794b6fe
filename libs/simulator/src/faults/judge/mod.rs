//! The judge checks Dunlin's guarantees against what really runs and what the journal really holds.
//! It keeps its own records, and believes nothing that a controller or a node says of itself.

mod contacts;
mod objects;
mod outcomes;
mod products;
mod starts;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::journal::{Entry, Record};
use dunlin_protocol::api::Submit;
use dunlin_protocol::{
    AttemptId, Ending, Exit, JobId, NodeId, ObjectId, Run, RunId, TaskId, TaskResult, Time, Timing,
    Value,
};

use self::contacts::Contacts;
pub(super) use self::objects::Place;
use self::objects::{Need, Objects, Use};
use self::outcomes::Outcomes;
use self::products::Products;
use self::starts::Starts;
use super::ids::OperationId;
use super::plan::{JobPlan, graph_parents};
use super::tally::Tally;

/// How long after the end of a deposed controller's term a task may still start. The node may hold
/// a permit from the last moment of the term, and the task may then wait for its turn in a launch.
const LATE_START_MAX: Duration = Timing::PERMIT.saturating_add(Timing::TURN);
/// How a gang's leader ends if one of its members is gone. That is no failure of the task's own.
pub(super) const MEMBER_MISSED: Ending = Ending::Exited(2);

#[derive(Default)]
pub(super) struct Judge {
    /// The run has no faults, so not even a node's silence excuses running a task again.
    is_fault_free: bool,
    outcomes: Outcomes,
    starts: Starts,
    contacts: Contacts,
    objects: Objects,
    products: Products,
    /// The attempts whose results clients were given early.
    early_results: BTreeMap<TaskId, AttemptId>,
    /// The jobs under which the call of each key has started, for submissions that name an epoch.
    lone_calls: BTreeMap<String, BTreeSet<JobId>>,
    /// The longest term that a journal entry has stated. It is a second unless writes are slow.
    longest_term: Duration,
    tally: Tally,
}

/// A job that needs the blob which was uploaded with a submission.
pub(super) struct BlobUse {
    pub job: JobId,
    pub submission: OperationId,
}

impl Judge {
    pub fn new(is_fault_free: bool) -> Self {
        Self { is_fault_free, ..Self::default() }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The jobs whose ids a client has been told.
    pub fn acknowledged_jobs(&self) -> impl Iterator<Item = JobId> {
        self.outcomes.acknowledged_jobs()
    }

    pub fn is_complete(&self, job: JobId) -> bool {
        self.outcomes.is_complete(job)
    }

    pub fn was_final(&self, task: TaskId, attempt: AttemptId) -> bool {
        self.outcomes.was_final(task, attempt)
    }

    /// A client has been told the id of the job that it submitted.
    pub fn on_acknowledged(&mut self, job: JobId, plan: &JobPlan) {
        if self.outcomes.on_acknowledged(job, plan)
            && let Some(object) = plan.object.filter(|_| !self.is_complete(job))
        {
            let need = Need { purpose: Use::Input(job), must_last: !plan.submit.transient };
            self.objects.add_need(object, need);
        }
    }

    /// A task of the job `plan` has really had its turn, and begins by getting its inputs.
    pub fn on_start(&mut self, node: NodeId, run: &Run, plan: &JobPlan, now: Time) {
        let (task, submit) = (run.task, &plan.submit);
        self.outcomes.note_options(task.job, plan);
        self.starts.excuse_silent(|open| open.task.job == task.job, now);

        self.check_dependencies(task, submit);
        self.check_max_running(task, submit);
        self.check_not_over(task, now);
        self.check_earlier_starts(node, run, submit);
        self.check_earlier_jobs(task, submit, now);

        if self.starts.of(task).last().is_some_and(|earlier| earlier.is_excused) {
            self.tally.reruns += 1;
        }
        self.starts.on_start(node, run, now);
    }

    /// A task has got these inputs, and begins to run.
    pub fn on_running(&mut self, node: NodeId, run: &Run, inputs: &[Value]) {
        self.products.check_inputs(run.task, inputs, &self.outcomes);
        self.starts.on_running(node, run);
        self.tally.chained += u64::from(self.takes_unrecorded_value(run.task));
    }

    pub fn on_stopping(&mut self, node: NodeId, run: RunId) {
        self.starts.on_stopping(node, run);
    }

    /// A run has been told to stop, since its node's time is running out.
    pub fn on_time_up(&mut self, node: NodeId, run: RunId) {
        self.starts.excuse_run(node, run);
        self.tally.cut_short += 1;
    }

    /// Without faults, only a cancel can take a member from a gang that is about to start.
    pub fn on_gang_started(&mut self, task: TaskId, is_whole: bool) {
        let is_cancelled = self.outcomes.is_cancelled(task.job);
        assert!(is_whole || is_cancelled || !self.is_fault_free, "{task} lacks some of its nodes");
        self.tally.gangs += 1;
    }

    /// The controller cannot tell this from a member's loss, if one comes before it has heard them all.
    pub fn on_gang_failed(&mut self, node: NodeId, run: RunId) {
        self.starts.excuse_run(node, run);
    }

    /// A gang's leader has missed a member, or has been told to stop.
    pub fn on_gang_broken(&mut self, node: NodeId, run: RunId) {
        self.tally.broken_gangs += u64::from(self.starts.excuse_run(node, run));
    }

    pub fn on_end(&mut self, node: NodeId, run: &Run, exit: &Exit) {
        self.starts.on_end(node, run, &exit.ending);
        self.products.on_exit(run.task, exit);
    }

    /// A client has been told that this task was withdrawn before it started. Only a fault can hide a
    /// start from the controller.
    pub fn on_called_unstarted(&self, task: TaskId) {
        let has_run = self.starts.of(task).iter().any(|start| start.has_run);
        let is_wrong = has_run && self.is_fault_free && self.outcomes.is_withdrawn(task);
        assert!(!is_wrong, "{task} was withdrawn after it had started");
    }

    /// A client has been given a result that the journal did not have yet.
    pub fn on_early_result(&mut self, result: &TaskResult) {
        self.early_results.insert(result.task, result.attempt);
        self.tally.early += 1;
        self.check_early_result(result.task);
    }

    /// A client has been given the value of a call with a head start.
    pub fn on_returned(&mut self, job: JobId, value: &Bytes) {
        let is_real =
            self.products.has_made(TaskId { job, ordinal: 0 }, &Value::Inline(value.clone()));
        assert!(is_real, "job {job} returned a value that it never made");
        self.tally.early += 1;
    }

    /// A node has given the controller a job that its predecessor never stored.
    pub fn on_job_given(&mut self) {
        self.tally.given += 1;
    }

    pub fn on_lending(&mut self) {
        self.tally.loans += 1;
    }

    pub fn on_resubmitted(&mut self) {
        self.tally.resubmissions += 1;
    }

    pub fn on_copy_made(&mut self, object: ObjectId, place: Place, now: Time) {
        self.objects.add_copy(object, place, now);
        self.tally.copies += 1;
    }

    /// `is_kept` says whether a job that is over has yet to expire.
    pub fn on_copy_deleted(
        &mut self,
        object: ObjectId,
        place: Place,
        is_kept: impl Fn(JobId) -> bool,
    ) {
        let outcomes = &self.outcomes;
        self.objects.delete_copy(object, place, |purpose| match purpose {
            Use::Input(job) => !outcomes.is_complete(job),
            Use::Outputs(task) => {
                let follows = |it: &TaskId| graph_parents(it.ordinal).any(|it| it == task.ordinal);
                !outcomes.is_cancelled(task.job)
                    && outcomes.tasks_of(task.job).filter(follows).any(|it| !outcomes.is_over(it))
            }
            Use::Artifact(task) => !outcomes.is_complete(task.job) || is_kept(task.job),
        });
    }

    /// A controller has told the durable store to delete an object.
    pub fn on_deleting(&mut self, object: ObjectId) {
        self.objects.doom(object);
    }

    /// A controller has told a node to drop its copies of these objects.
    pub fn on_dropping(&mut self, objects: &[ObjectId], node: NodeId) {
        objects.iter().for_each(|object| self.objects.order_drop(*object, node));
    }

    /// A controller that has been replaced has written a piece of an object.
    pub fn on_stray_write(&mut self, object: ObjectId) {
        self.objects.add_stray(object);
    }

    /// Somebody who asked for an object at `asked_at` has been told that there is no copy of it.
    pub fn on_not_found(&mut self, object: ObjectId, asked_at: Time, now: Time) {
        self.objects.call_lost(object, asked_at, &self.contacts, now);
    }

    /// A node has crashed, or has begun to leave.
    pub fn on_node_lost(&mut self, node: NodeId) {
        self.starts.on_node_lost(node);
        self.contacts.on_node_lost(node);
    }

    /// The controller in charge has received a heartbeat.
    pub fn on_heartbeat(&mut self, node: NodeId, sent_at: Time, now: Time) {
        self.starts.on_heartbeat(node, sent_at, now);
        self.contacts.on_heartbeat(node, sent_at, now);
    }

    /// The controller in charge can hear heartbeats only from `since`, or not at all if that is
    /// `None`.
    pub fn on_listening(&mut self, since: Option<Time>, now: Time) {
        self.starts.on_listening(since, now);
        self.contacts.on_listening(since, now);
    }

    pub fn on_takeover(&mut self, now: Time) {
        self.tally.takeovers += 1;
        self.on_listening(Some(now), now);
    }

    pub fn on_regained(&mut self) {
        self.tally.regained += 1;
    }

    /// An entry has been appended to the journal.
    pub fn on_stored(&mut self, entry: &Entry, now: Time) {
        self.longest_term = self.longest_term.max(entry.term);
        for record in &entry.records {
            match record {
                Record::Submitted(spec) => {
                    self.outcomes.on_submitted(spec.key.clone().unwrap_or_default());
                    spec.objects().for_each(|object| self.objects.on_named(object));
                }
                Record::HeadStart(..) => self.tally.head_starts += 1,
                Record::Finished(result) => {
                    self.tally.streaks += u64::from(result.exit.count() > 1);
                    result.singly().for_each(|result| self.on_result(&result, now));
                }
                Record::Withdrawn(task) => self.outcomes.on_withdrawn(*task, now),
                Record::Cancelled(job, _) => self.outcomes.on_cancelled(*job, now),
                Record::Started(task, attempt, _) => self.starts.on_cleared(*task, *attempt),
                Record::Reopened(task) => self.on_reopened(*task),
                Record::Released(tasks) => {
                    tasks.iter().for_each(|task| _ = self.objects.end_need(Use::Artifact(*task)));
                }
                Record::Checkpoint(_) => self.tally.checkpoints += 1,
                Record::Relocated(..) => self.tally.relocations += 1,
                _ => {}
            }
        }
    }

    /// A controller is deleting the blobs whose ids `is_deleted` accepts.
    pub fn on_blobs_deleted(
        &self,
        uses: impl Iterator<Item = BlobUse>,
        is_deleted: impl Fn(u64) -> bool,
    ) {
        for BlobUse { job, submission } in uses {
            // A key that is sent again after its job has expired makes a second job with the same
            // blob, which may rightly have been deleted with the first.
            if !self.is_complete(job) && self.outcomes.jobs_with_key(&submission.key()) == 1 {
                assert!(
                    !is_deleted(submission.blob_id()),
                    "the arguments of job {job} were deleted before its end"
                );
            }
        }
    }

    fn on_result(&mut self, result: &TaskResult, now: Time) {
        let task = result.task;
        let is_first = self.outcomes.final_attempt(task).is_none();
        assert!(is_first || self.outcomes.is_cancelled(task.job), "{task} has two results");
        let is_blamed =
            result.exit.ending == MEMBER_MISSED && !self.outcomes.is_cancelled(task.job);
        assert!(!is_blamed, "{task} is said to have failed, though it lost a node");
        let has_run = self.starts.of(task).iter().any(|start| start.attempt == result.attempt);
        assert!(has_run || !result.exit.ending.is_success(), "{task} succeeded without running");

        if self.outcomes.on_result(result, now) && result.exit.objects().next().is_some() {
            self.note_needs(task, &result.exit);
        }
        self.starts.on_result(result.node, task, now);
        self.tally.count_result(result);
        self.check_early_result(task);
    }

    /// The result that a client was given is the one that is stored, unless the task has rightly run twice.
    fn check_early_result(&self, task: TaskId) {
        if let (Some(&given), Some(stored)) =
            (self.early_results.get(&task), self.outcomes.final_attempt(task))
        {
            let is_excused = self.starts.of(task).iter().any(|start| start.is_excused);
            assert!(
                given == stored || is_excused,
                "{task} gave {given} early, but stored {stored}"
            );
        }
    }

    /// Takes note of the objects in a result that counts.
    fn note_needs(&mut self, task: TaskId, exit: &Exit) {
        let Submit { transient, at_most_once, .. } = *self.outcomes.submission(task.job);
        if let Some(object) = exit.artifact.object() {
            let must_last = !transient || !exit.ending.is_success();
            self.objects.add_need(object, Need { purpose: Use::Artifact(task), must_last });
        }
        for object in exit.outputs.iter().flat_map(Value::objects) {
            let need = Need { purpose: Use::Outputs(task), must_last: at_most_once };
            self.objects.add_need(object, need);
        }
    }

    /// A task that has succeeded runs again only if its outputs were lost.
    fn on_reopened(&mut self, task: TaskId) {
        if !self.outcomes.on_reopened(task) {
            return;
        }
        let outputs = self.objects.end_need(Use::Outputs(task));
        let are_lost = outputs.iter().any(|object| self.objects.was_lost(*object));
        assert!(are_lost && !self.is_fault_free, "{task} was reopened, though it left {outputs:?}");
        self.starts.excuse(task);
        self.tally.remade += 1;
    }

    fn takes_unrecorded_value(&self, task: TaskId) -> bool {
        let payloads = self.outcomes.submission(task.job).payloads.as_ref();
        let mut producers = payloads.into_iter().flat_map(|it| it[task.ordinal as usize].results());
        producers.any(|producer| !self.outcomes.is_final(producer.seen_from(task.job)))
    }

    /// Every task of the jobs that this job comes after has succeeded, and so have its parents in a
    /// graph.
    fn check_dependencies(&self, task: TaskId, submit: &Submit) {
        let check = |other| {
            let has_succeeded = self.outcomes.has_ever_succeeded(other);
            assert!(has_succeeded, "{task} started before {other} had succeeded");
        };
        for job in submit.after.iter().chain(&submit.inputs_from) {
            self.outcomes.tasks_of(job.0).for_each(check);
        }
        if !submit.tasks.is_empty() {
            graph_parents(task.ordinal).for_each(|ordinal| check(TaskId { ordinal, ..task }));
        }
    }

    fn check_max_running(&self, task: TaskId, submit: &Submit) {
        let Some(max) = submit.max_running else { return };
        // A new controller adopts every task that a node claims, which after a loss may be too
        // many.
        let has_had_successor = self.tally.takeovers != 1;
        // A cancelled task does not count, whether it starts before the others or after them.
        let is_cancelled = self.outcomes.is_withdrawn(task) || self.outcomes.is_cancelled(task.job);
        if has_had_successor || is_cancelled {
            return;
        }
        let running = self.starts.count_running(task.job, |other| !self.outcomes.is_final(other));
        assert!(running < max as usize, "{task} started beside {running} others");
    }

    /// A task that is over may start only for as long as a deposed controller's permits can last.
    fn check_not_over(&self, task: TaskId, now: Time) {
        if let Some(over_at) = self.outcomes.over_at(task) {
            let allowed = self.longest_term + LATE_START_MAX;
            assert!(now - over_at <= allowed, "{task} started long after its end");
        }
    }

    /// A call that may have had a head start runs under a second job only if its first start is excused,
    /// or if the first job is over and so may have expired.
    fn check_earlier_jobs(&mut self, task: TaskId, submit: &Submit, now: Time) {
        let Some(key) = submit.key.clone().filter(|_| submit.epoch.is_some()) else { return };
        let jobs = self.lone_calls.entry(key).or_default();
        for &job in jobs.iter().filter(|job| **job != task.job) {
            self.starts.excuse_silent(|open| open.task.job == job, now);
            let is_excused = self.starts.of(TaskId { job, ..task }).iter().all(|it| it.is_excused);
            assert!(
                self.outcomes.is_complete(job) || (is_excused && !self.is_fault_free),
                "{task} started, though the same call had started as job {job}"
            );
        }
        jobs.insert(task.job);
    }

    /// A task runs once, unless each earlier start is excused, or failed in a job that has retries.
    fn check_earlier_starts(&self, node: NodeId, run: &Run, submit: &Submit) {
        let task = run.task;
        for earlier in self.starts.of(task) {
            assert!(!submit.at_most_once, "{task} was to run at most once");
            let is_rerun = earlier.is_excused && !self.is_fault_free;
            let is_retry = earlier.has_failed && submit.retries > 0;
            assert!(
                is_rerun || is_retry,
                "{task} started on {node} as {}, though it had started on {} as {}, which was \
                 neither lost nor cut off",
                run.attempt,
                earlier.node,
                earlier.attempt,
            );
        }
    }
}
