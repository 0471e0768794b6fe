//! What the journal says of one job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::{Counts, TaskState};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::sites::PartId;
use dunlin_protocol::{
    AttemptId, Body, Ending, Epoch, JobId, JobSpec, NodeId, ObjectId, Position, TaskResult, Time,
    UsageTotals, Value,
};
use serde::{Deserialize, Serialize};

use super::earlier::EarlierRuns;
use super::job_objects::JobObjects;
use super::result_table::ResultTable;
use super::sites::{Away, Part};

/// What a job, one of its values and one task of a graph each take in memory, apart from their
/// text.
const JOB_BYTES: u64 = 640;
const VALUE_BYTES: u64 = 48;
const VERTEX_BYTES: u64 = 400;
/// What the journal adds to each entry.
const ENTRY_BYTES: u64 = 144;

/// Why a job was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Asked,
    /// This other job, which it waited for, did not succeed.
    After(JobId),
    TooManyFailures,
    TooLate,
    OverBudget,
    /// The job is a part, which its origin has closed or has long been silent about.
    Unwanted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub(crate) spec: Arc<JobSpec>,
    /// The epoch in which the job was stored. An attempt from an earlier epoch cannot belong to
    /// this job, even if a damaged journal has led to its id being given twice.
    pub(crate) epoch: Epoch,
    pub(crate) submitted: Time,
    pub(crate) ended: Option<Time>,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) lost: u32,
    pub(crate) cancelled: Option<Cause>,
    /// The tasks that were cancelled on their own. The value is the task of the same graph whose
    /// failure was the reason, or `None` if a user asked.
    pub(crate) withdrawn: BTreeMap<u32, Option<u32>>,
    /// The jobs that it still waits for.
    pub(crate) awaits: BTreeSet<JobId>,
    /// The arguments of its calls that are in the blob store.
    pub(crate) uploads: Vec<BlobRef>,
    /// A digest of the function and arguments, once they have been stripped from `spec`.
    pub(super) digest: Option<u64>,
    /// The positions at which the entries that hold its results were first written, in order.
    pub(crate) entries: Vec<Position>,
    pub(super) results: ResultTable,
    /// The unfinished tasks that have been tried, by ordinal.
    pub(crate) histories: BTreeMap<u32, TaskHistory>,
    /// What `spec` takes in memory.
    pub(super) spec_bytes: u64,
    /// What its results take in the journal.
    pub(crate) result_bytes: u64,
    /// What its files and values take in the store of results.
    pub(crate) artifact_bytes: u64,
    #[serde(default)]
    pub(crate) objects: Option<Box<JobObjects>>,
    /// What its tasks have used, once one has been measured.
    #[serde(default)]
    pub(crate) usage: Option<Box<UsageTotals>>,
    #[serde(default)]
    pub(crate) earlier: EarlierRuns,
    #[serde(default)]
    pub(crate) away: Option<Box<Away>>,
}

/// What has happened to the earlier attempts at an unfinished task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskHistory {
    /// How many times the task may have run.
    pub runs: u32,
    pub failures: u32,
    /// When it last failed.
    pub failed_at: Time,
    /// How many times its node was lost after it was cleared to start.
    pub losses: u32,
    /// No attempt up to and including this one may claim the task or finish it.
    pub ended: AttemptId,
    /// The attempt that is cleared to start, and its node.
    pub cleared: Option<(AttemptId, NodeId)>,
    /// How many of its failures were for want of memory.
    #[serde(default)]
    pub out_of_memory: u32,
    /// The longest that it has run before its node stopped it.
    #[serde(default)]
    pub cut_short: Duration,
    /// How many times in a row it was stopped after hardly more time than that.
    #[serde(default)]
    pub futile_runs: u32,
}

impl Job {
    pub(crate) fn new(spec: Arc<JobSpec>, epoch: Epoch, submitted: Time) -> Self {
        Self {
            uploads: spec.inputs.listed().iter().flat_map(Value::uploads).collect(),
            objects: JobObjects::of(&spec),
            spec_bytes: spec_bytes(&spec),
            awaits: spec.after.iter().map(|other| other.job).collect(),
            spec,
            epoch,
            submitted,
            ended: None,
            succeeded: 0,
            failed: 0,
            lost: 0,
            cancelled: None,
            withdrawn: BTreeMap::new(),
            digest: None,
            entries: Vec::new(),
            results: ResultTable::default(),
            histories: BTreeMap::new(),
            result_bytes: 0,
            artifact_bytes: 0,
            usage: None,
            earlier: EarlierRuns::default(),
            away: None,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.ended.is_some()
    }

    pub(crate) fn is_seen_by(&self, viewer: &str) -> bool {
        viewer == dunlin_protocol::users::OPERATOR || viewer == self.spec.owner()
    }

    /// Its open parts at other sites.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (PartId, &Part)> {
        self.away.iter().flat_map(|away| &away.parts).map(|(id, part)| (*id, part))
    }

    pub(crate) fn spent(&self) -> f64 {
        self.away.as_ref().map_or(0.0, |away| away.spent())
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.succeeded == self.spec.inputs.count()
    }

    /// The journal does not say which tasks are running, so those are counted as pending.
    pub(crate) fn counts(&self) -> Counts {
        let &Self { succeeded, failed, lost, .. } = self;
        let left = self.left();
        let pending = if self.is_over() { 0 } else { left };
        Counts {
            pending,
            running: 0,
            succeeded,
            failed,
            cancelled: self.withdrawn.len() as u32 + left - pending,
            lost,
        }
    }

    /// How many tasks have neither finished nor been withdrawn.
    pub(crate) fn left(&self) -> u32 {
        let finished = self.succeeded + self.failed + self.lost;
        self.spec.inputs.count() - finished - self.withdrawn.len() as u32
    }

    /// Roughly the memory that the job takes, which is more than it takes in a checkpoint or in the
    /// archive.
    pub(crate) fn memory_bytes(&self) -> u64 {
        let lists = self.results.memory_bytes() + 8 * self.entries.len() + 16 * self.uploads.len();
        let maps = 80 * self.histories.len() + 24 * self.withdrawn.len();
        let objects = self.objects.as_ref().map_or(0, |objects| objects.memory_bytes());
        let usage = self.usage.as_ref().map_or(0, |_| size_of::<UsageTotals>());
        let away = self.away.as_ref().map_or(0, |away| away.memory_bytes());
        self.spec_bytes
            + (lists + maps + objects + usage + away + self.earlier.memory_bytes()) as u64
    }

    /// The task's final state, and the position at which its result was first written. A withdrawn
    /// task has no result.
    pub(crate) fn result(&self, ordinal: u32) -> Option<(TaskState, Option<Position>)> {
        let (state, entry) = self.results.get(ordinal)?;
        Some((state, entry.map(|entry| self.entries[entry])))
    }

    /// The ordinals of the tasks that have a final state.
    pub(crate) fn closed(&self) -> impl Iterator<Item = u32> {
        self.results.closed()
    }

    /// The ordinals of the tasks that failed or were lost, from `first` on.
    pub(crate) fn failures(&self, first: u32) -> impl Iterator<Item = u32> {
        self.results.failures(first)
    }

    /// Gives each of the result's tasks its final state, unless it has one. A result that comes after
    /// the job was cancelled is kept only for its output.
    pub(crate) fn finish(&mut self, result: &TaskResult, position: Position) {
        let open: Vec<_> = result.ordinals().filter(|ordinal| self.is_open(*ordinal)).collect();
        if open.is_empty() {
            return;
        }
        let (state, count) = match &result.exit.ending {
            _ if self.cancelled.is_some() => (TaskState::Cancelled, &mut 0),
            Ending::Exited(0) => (TaskState::Succeeded, &mut self.succeeded),
            Ending::Lost => (TaskState::Lost, &mut self.lost),
            _ => (TaskState::Failed, &mut self.failed),
        };
        *count += open.len() as u32;
        if self.entries.last() != Some(&position) {
            self.entries.push(position);
            self.result_bytes += ENTRY_BYTES;
        }
        self.result_bytes += result.bytes() as u64;
        if let Some(usage) = &result.exit.usage {
            let needs = &self.spec.template_of(result.task.ordinal).needs;
            self.usage.get_or_insert_default().add(&UsageTotals::of(result.exit.ran, usage, needs));
        }
        if result.exit.objects().next().is_some() {
            self.objects.get_or_insert_default().add(result.task.ordinal, &result.exit);
            let durable = result.exit.durable_objects(self.spec.stores_values());
            self.artifact_bytes += durable.map(ObjectId::length).sum::<u64>();
        }
        for ordinal in open {
            self.close(ordinal, state, Some(self.entries.len() - 1));
        }
        if matches!(state, TaskState::Failed | TaskState::Lost) {
            self.withdraw_dependents(result.task.ordinal);
            if self.left() > 0
                && self.spec.options.max_fails.is_some_and(|max| self.failed + self.lost >= max)
            {
                self.cancelled = Some(Cause::TooManyFailures);
            }
        }
    }

    /// Whether this is the end of a run that the job's cancel has cut short, and is not recorded yet.
    pub(crate) fn lacks_late_result(&self, result: &TaskResult) -> bool {
        self.cancelled.is_some()
            && result.exit.ending != Ending::Returned
            && self.result(result.task.ordinal).is_none()
    }

    /// Has a task of a graph run again, because its outputs are lost.
    pub(crate) fn reopen(&mut self, ordinal: u32) -> bool {
        if self.is_over() || !self.has_task_succeeded(ordinal) {
            return false;
        }
        self.succeeded -= 1;
        self.results.reopen(ordinal);
        let objects = self.objects.get_or_insert_default();
        objects.products.remove(&ordinal);
        objects.remade.insert(ordinal);
        true
    }

    /// Whether the task succeeded once, and was then [reopened](Self::reopen).
    pub(crate) fn is_remade(&self, ordinal: u32) -> bool {
        self.objects.as_ref().is_some_and(|objects| objects.remade.contains(&ordinal))
    }

    pub(crate) fn has_task_succeeded(&self, ordinal: u32) -> bool {
        matches!(self.result(ordinal), Some((TaskState::Succeeded, _)))
    }

    /// The object that has the task's value or outputs, if they are long and still wanted.
    pub(crate) fn product(&self, ordinal: u32) -> Option<ObjectId> {
        self.objects.as_ref()?.products.get(&ordinal).copied()
    }

    /// The long outputs of a graph's tasks that some task is yet to succeed with.
    pub(crate) fn unused_outputs(&self) -> impl Iterator<Item = ObjectId> {
        self.objects.iter().flat_map(|objects| &objects.products).filter_map(|(ordinal, object)| {
            let consumers = &self.spec.graph.get(*ordinal as usize)?.needed_by;
            consumers.iter().rev().any(|task| !self.has_task_succeeded(*task)).then_some(*object)
        })
    }

    /// The long values of a transient job that its submitter has not released.
    pub(crate) fn unreleased(&self) -> impl Iterator<Item = ObjectId> {
        let objects = self.objects.iter().filter(|_| self.is_releasable());
        objects.flat_map(|objects| objects.products.values().copied())
    }

    pub(crate) fn release(&mut self, ordinal: u32) {
        if self.is_releasable()
            && let Some(objects) = &mut self.objects
        {
            objects.products.remove(&ordinal);
        }
        self.forget_objects_if_none();
    }

    fn is_releasable(&self) -> bool {
        self.spec.options.transient && !self.spec.stores_values()
    }

    fn forget_objects_if_none(&mut self) {
        if self.is_over() {
            self.objects.take_if(|objects| objects.memory_bytes() == 0);
        }
    }

    pub(crate) fn withdraw(&mut self, ordinal: u32) {
        if self.is_open(ordinal) {
            self.withdrawn.insert(ordinal, None);
            self.close(ordinal, TaskState::Cancelled, None);
            self.withdraw_dependents(ordinal);
        }
    }

    fn withdraw_dependents(&mut self, cause: u32) {
        let spec = Arc::clone(&self.spec);
        let mut doomed = vec![cause];
        while let Some(vertex) = doomed.pop().and_then(|ordinal| spec.graph.get(ordinal as usize)) {
            for &child in &vertex.needed_by {
                if self.is_open(child) {
                    self.withdrawn.insert(child, Some(cause));
                    self.close(child, TaskState::Cancelled, None);
                    doomed.push(child);
                }
            }
        }
    }

    /// Takes note that a guarded task was cleared to start.
    pub(crate) fn start(&mut self, ordinal: u32, attempt: AttemptId, node: NodeId) {
        if let Some(history) = self.history_mut(ordinal) {
            history.cleared = Some((attempt, node));
        }
    }

    /// Takes note of an attempt after which its task waits again.
    pub(crate) fn retry(&mut self, result: &TaskResult, at: Time) {
        if let Some(history) = self.history_mut(result.task.ordinal) {
            history.add(result, at);
            self.earlier.add(result);
        }
    }

    /// Returns `None` if the task is over.
    fn history_mut(&mut self, ordinal: u32) -> Option<&mut TaskHistory> {
        let is_unfinished = !self.is_over() && self.is_open(ordinal);
        is_unfinished.then(|| self.histories.entry(ordinal).or_default())
    }

    /// Ends the job if it is cancelled or has no task left. Returns whether this call ended it.
    pub(crate) fn end_if_over(&mut self, now: Time) -> bool {
        if self.is_over() || !(self.cancelled.is_some() || self.left() == 0) {
            return false;
        }
        self.ended = Some(now);
        // A part's origin has yet to hear which tasks had started, and may still want its objects.
        let is_part = self.spec.options.part.is_some();
        if !is_part {
            self.histories.clear();
        }
        let has_succeeded = self.has_succeeded();
        if let Some(objects) = self.objects.as_mut().filter(|_| !is_part) {
            let is_of_calls = matches!(self.spec.template.body, Body::Call(_));
            if has_succeeded || is_of_calls {
                objects.inputs = Vec::new();
            }
            if has_succeeded && !is_of_calls {
                objects.products.clear();
            }
        }
        self.forget_objects_if_none();
        // Pickled functions and arguments are of no more use, and can be most of the memory.
        if let Some((stripped, digest)) = self.spec.stripped() {
            self.spec_bytes = spec_bytes(&stripped);
            self.digest = Some(digest);
            self.spec = Arc::new(stripped);
        }
        true
    }

    /// Names the part in which a submission with the same key differs from this job, if any does.
    pub(crate) fn difference(&self, spec: &JobSpec) -> Option<&'static str> {
        let Some(ours) = self.digest else { return self.spec.difference(spec) };
        match spec.stripped() {
            Some((_, theirs)) if ours != theirs => Some("function or inputs"),
            Some((stripped, _)) => self.spec.difference(&stripped),
            None => self.spec.difference(spec),
        }
    }

    /// Whether this job is to be cancelled if `other` does not succeed.
    pub(crate) fn needs_success_of(&self, other: JobId) -> bool {
        self.spec.after.iter().any(|after| after.job == other && after.must_succeed)
    }

    /// The name of a task of a graph.
    pub(crate) fn task_name(&self, ordinal: u32) -> String {
        self.spec.inputs.get(ordinal).text().unwrap_or_default().to_owned()
    }

    /// Whether the job has this task, and the task has no final state.
    pub(crate) fn is_open(&self, ordinal: u32) -> bool {
        ordinal < self.spec.inputs.count() && self.result(ordinal).is_none()
    }

    fn close(&mut self, ordinal: u32, state: TaskState, entry: Option<usize>) {
        self.results.close(ordinal, state, entry);
        if entry.is_some() || self.spec.options.part.is_none() {
            self.histories.remove(&ordinal);
        }
    }
}

impl TaskHistory {
    /// Takes note of an attempt after which the task waits again.
    pub fn add(&mut self, TaskResult { attempt, run, exit, .. }: &TaskResult, now: Time) {
        self.cleared = None;
        // An attempt whose node was lost may be running yet, and come back.
        if exit.ending != Ending::Lost {
            self.ended = self.ended.max(*attempt);
        }
        match &exit.ending {
            Ending::Returned | Ending::Unstartable(_) | Ending::InputLost(_) => return,
            Ending::Stopped => {
                // A much shorter run was stopped by something other than a time limit.
                let slack = self.cut_short / 4;
                if exit.ran >= self.cut_short.saturating_add(slack) {
                    self.futile_runs = 0;
                } else if exit.ran >= self.cut_short - slack {
                    self.futile_runs += 1;
                }
                self.cut_short = self.cut_short.max(exit.ran);
            }
            Ending::Lost => self.losses += 1,
            _ => {
                self.failures += 1;
                self.out_of_memory += u32::from(exit.ending == Ending::OutOfMemory);
                self.failed_at = now;
            }
        }
        self.runs = *run;
    }
}

/// Roughly the memory that a job with this spec takes before any task has run.
pub(crate) fn spec_bytes(spec: &JobSpec) -> u64 {
    JOB_BYTES
        + spec.bytes() as u64
        + VALUE_BYTES * spec.inputs.value_count() as u64
        + VERTEX_BYTES * spec.graph.len() as u64
}
