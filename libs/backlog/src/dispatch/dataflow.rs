//! Tasks that take the values or the outputs of other tasks, which are their *producers*.
//!
//! Such a task is held back until its producers' results are in the journal. It is then dealt with
//! their values in place of its references, as far as they are at hand. Its node asks for the rest.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Attempt, AttemptId, Body, Ending, Exit, Inputs, JobId, JobSpec, NodeId, Resources, TaskBatch,
    TaskId, TaskResult, Template, Value, limits,
};
use rustc_hash::FxHashMap;

use crate::hold::Hold;
use crate::ledger::Ledger;
use crate::stored::Record;
use crate::tasks::{ActiveJob, TaskTable};

/// The most bytes of its producers' values that are kept in memory for one job.
const CACHE_BYTES: usize = 64 << 20;
/// The most bytes of short values that are put in one task.
const INLINE_BYTES: usize = 96 << 10;
/// What a value takes in memory, apart from its bytes.
const VALUE_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Dataflow {
    /// For each producer that is not over, the tasks that take its result.
    consumers: BTreeMap<TaskId, Vec<TaskId>>,
    /// It has an entry for each active job that has such tasks.
    values: BTreeMap<JobId, ValueCache>,
    /// The calls whose producers have just been dealt, and that might be chained to them.
    chainable: VecDeque<TaskId>,
}

#[derive(Debug, Default)]
struct ValueCache {
    values: FxHashMap<TaskId, Value>,
    bytes: usize,
}

/// How a task's producers stand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Readiness {
    Ready,
    /// This is the last of the producers that are not over.
    Waits(TaskId),
    /// This producer did not succeed.
    Doomed(TaskId),
}

impl Dataflow {
    pub fn has_consumers(&self, job: JobId) -> bool {
        self.values.contains_key(&job)
    }

    /// Holds back each task of a new job that must wait. Returns the results of those that are doomed.
    pub fn add_job(&mut self, id: JobId, tasks: &mut TaskTable, ledger: &Ledger) -> Vec<Record> {
        let Some(stored) = ledger.jobs().get(id) else { return Vec::new() };
        let mut doomed = Vec::new();
        for ordinal in stored.spec.possible_consumers() {
            let task = TaskId { job: id, ordinal };
            if stored.spec.producers_of(ordinal).next().is_none() || !stored.is_open(ordinal) {
                continue;
            }
            self.values.entry(id).or_default();
            for producer in producers(&stored.spec, task) {
                if state_of(producer, ledger) == Readiness::Waits(producer) {
                    self.register(producer, task);
                }
            }
            doomed.extend(self.hold_unless_ready(task, tasks, ledger));
        }
        doomed
    }

    pub fn remove_job(&mut self, id: JobId) {
        self.values.remove(&id);
    }

    /// Takes a waiting task out of its lane unless it is ready. Returns its result if it is doomed.
    pub fn hold_unless_ready(
        &mut self,
        task: TaskId,
        tasks: &mut TaskTable,
        ledger: &Ledger,
    ) -> Option<Record> {
        let job = tasks.get(task.job).filter(|job| job.is_undealt(task.ordinal))?;
        let is_held = job.awaited_input(task.ordinal).is_some();
        match readiness(&job.spec, task, ledger) {
            Readiness::Ready if is_held => {
                _ = tasks.update(task.job, |job| job.enqueue(task.ordinal))
            }
            Readiness::Ready => {}
            Readiness::Waits(producer) => {
                self.register(producer, task);
                tasks.update(task.job, |job| job.hold_back(task.ordinal, Hold::Input(producer)));
                if tasks.leases().get(producer).is_some() {
                    self.on_dealt(producer);
                }
            }
            Readiness::Doomed(producer) => {
                tasks.update(task.job, |job| job.close(task.ordinal));
                return Some(Record::Finished(failed_for_want_of(producer, task)));
            }
        }
        None
    }

    /// Keeps a producer's value for its consumers. Call this just before its result is applied.
    pub fn on_result(&mut self, result: &TaskResult) {
        if self.consumers.range(result.tasks()).next().is_none() {
            return;
        }
        for TaskResult { task, exit, .. } in result.singly() {
            let Some(value) = exit.product() else { continue };
            for consumer in self.consumers.get(&task).into_iter().flatten() {
                if let Some(cache) = self.values.get_mut(&consumer.job)
                    && cache.bytes < CACHE_BYTES
                    && cache.values.insert(task, value.clone()).is_none()
                {
                    cache.bytes += VALUE_BYTES + value.bytes();
                }
            }
        }
    }

    /// For a task whose outputs are lost.
    pub fn forget_value(&mut self, producer: TaskId) {
        if let Some(cache) = self.values.get_mut(&producer.job) {
            cache.values.remove(&producer);
        }
    }

    /// For a task that the ledger has just closed. Returns the results of the consumers that it dooms.
    pub fn on_closed(
        &mut self,
        producer: TaskId,
        tasks: &mut TaskTable,
        ledger: &Ledger,
    ) -> Vec<Record> {
        let Some(consumers) = self.consumers.remove(&producer) else { return Vec::new() };
        let has_failed = state_of(producer, ledger) != Readiness::Ready;
        let mut doomed = Vec::new();
        for task in consumers {
            let awaited = tasks.get(task.job).and_then(|job| job.awaited_input(task.ordinal));
            if awaited.is_some_and(|awaited| has_failed || awaited == producer) {
                doomed.extend(self.hold_unless_ready(task, tasks, ledger));
            }
        }
        doomed
    }

    /// The same for every task of a job that is over.
    pub fn on_job_end(
        &mut self,
        job: JobId,
        tasks: &mut TaskTable,
        ledger: &Ledger,
    ) -> Vec<Record> {
        self.remove_job(job);
        let of_job =
            self.consumers.range(TaskId { job, ordinal: 0 }..=TaskId { job, ordinal: u32::MAX });
        let producers: Vec<_> = of_job.map(|(producer, _)| *producer).collect();
        producers.into_iter().flat_map(|producer| self.on_closed(producer, tasks, ledger)).collect()
    }

    /// If a task that is now on a node has just one consumer, that may follow it there.
    pub fn on_dealt(&mut self, producer: TaskId) {
        if let Some([only]) = self.consumers.get(&producer).map(Vec::as_slice) {
            self.chainable.push_back(*only);
        }
    }

    /// How many consecutive calls from `first` on each wait for nothing but the one before, as that
    /// one's only consumer. `first` itself waits for `producer`. It stops at about `bytes_max`.
    pub fn chain_length(
        &self,
        first: TaskId,
        mut producer: TaskId,
        job: &ActiveJob,
        ledger: &Ledger,
        bytes_max: usize,
    ) -> u32 {
        let mut task = first;
        let mut bytes = 0;
        while bytes < bytes_max
            && job.awaited_input(task.ordinal) == Some(producer)
            && !job.attempts.may_have_run(task.ordinal)
            && self.consumers.get(&producer).is_some_and(|consumers| consumers[..] == [task])
        {
            let mut arguments = job.spec.inputs.listed()[task.ordinal as usize].clone();
            self.resolve_arguments(&mut arguments, task.job, ledger);
            if arguments.results().any(|other| other != producer) {
                break;
            }
            bytes += arguments.bytes();
            producer = task;
            task.ordinal += 1;
        }
        task.ordinal - first.ordinal
    }

    pub fn pop_chainable(&mut self) -> Option<TaskId> {
        self.chainable.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.consumers.is_empty()
    }

    /// How many of these `count` tasks fit in a batch once they have their producers' values.
    pub fn count_that_fits(
        &self,
        spec: &JobSpec,
        first: TaskId,
        count: u32,
        bytes_max: usize,
        ledger: &Ledger,
    ) -> u32 {
        if !self.has_consumers(first.job) {
            return count;
        }
        let mut bytes = 0;
        let fitting = (first.ordinal..first.ordinal + count).take_while(|ordinal| {
            let fits = bytes < bytes_max;
            let producers = producers(spec, TaskId { ordinal: *ordinal, ..first });
            let values =
                producers.filter_map(|producer| self.value_of(producer, first.job, ledger));
            bytes += values.map(|value| value.bytes()).sum::<usize>();
            fits
        });
        fitting.count() as u32
    }

    /// A batch of tasks that have these needs, with the values of their producers.
    pub fn batch(
        &self,
        spec: &JobSpec,
        first: TaskId,
        inputs: Inputs,
        attempt: Attempt,
        needs: &Resources,
        ledger: &Ledger,
    ) -> TaskBatch {
        let mut template = spec.template_to_run(first.ordinal);
        if template.needs.memory != needs.memory {
            Arc::make_mut(&mut template).needs = needs.clone();
        }
        let mut batch = TaskBatch { first, template, inputs, attempt };
        if self.has_consumers(first.job) {
            self.resolve(&mut batch, ledger);
        }
        batch
    }

    /// Replaces a batch's references with the values that are at hand. Afterwards each that is left
    /// names its job in full.
    pub fn resolve(&self, batch: &mut TaskBatch, ledger: &Ledger) {
        let job = batch.first.job;
        for arguments in batch.inputs.listed_mut() {
            self.resolve_arguments(arguments, job, ledger);
        }
        self.resolve_files(&mut batch.template, job, ledger);
    }

    fn resolve_arguments(&self, arguments: &mut Value, job: JobId, ledger: &Ledger) {
        let mut room = Room::beside(arguments.bytes());
        arguments.resolve(|producer| {
            let producer = producer.seen_from(job);
            let value = self.value_of(producer, job, ledger).filter(|value| room.take(value));
            Some(value.unwrap_or(Value::Result(producer)))
        });
    }

    fn resolve_files(&self, template: &mut Arc<Template>, job: JobId, ledger: &Ledger) {
        let mut room = Room::beside(template.bytes());
        if matches!(&template.body, Body::Command(command) if !command.inputs.is_empty())
            && let Body::Command(command) = &mut Arc::make_mut(template).body
        {
            for input in &mut command.inputs {
                input.task = input.task.seen_from(job);
                input.archive = self.value_of(input.task, job, ledger).filter(|it| room.take(it));
            }
        }
    }

    /// `job` is that of the consumer.
    pub fn value_of(&self, producer: TaskId, job: JobId, ledger: &Ledger) -> Option<Value> {
        let cached = self.values.get(&job).and_then(|cache| cache.values.get(&producer)).cloned();
        cached.or_else(|| {
            ledger.jobs().get(producer.job)?.product(producer.ordinal).map(Value::Object)
        })
    }

    fn register(&mut self, producer: TaskId, consumer: TaskId) {
        // Consumers mostly come in order, so this is mostly a push.
        let consumers = self.consumers.entry(producer).or_default();
        if let Err(place) = consumers.binary_search(&consumer) {
            consumers.insert(place, consumer);
        }
    }
}

/// How much more a task may grow by, and still fit in a message.
struct Room {
    for_any: usize,
    for_inline: usize,
}

impl Room {
    fn beside(bytes: usize) -> Self {
        Self { for_any: limits::TASK_BYTES.saturating_sub(bytes), for_inline: INLINE_BYTES }
    }

    fn take(&mut self, value: &Value) -> bool {
        let bytes = value.bytes();
        let inline = if matches!(value, Value::Inline(_)) { bytes } else { 0 };
        let fits = bytes <= self.for_any && inline <= self.for_inline;
        if fits {
            self.for_any -= bytes;
            self.for_inline -= inline;
        }
        fits
    }
}

pub(super) fn producers(spec: &JobSpec, task: TaskId) -> impl Iterator<Item = TaskId> {
    spec.producers_of(task.ordinal).map(move |producer| producer.seen_from(task.job))
}

pub(super) fn readiness(spec: &JobSpec, task: TaskId, ledger: &Ledger) -> Readiness {
    let mut readiness = Readiness::Ready;
    for producer in producers(spec, task) {
        match state_of(producer, ledger) {
            Readiness::Ready => {}
            waits @ Readiness::Waits(_) => readiness = waits,
            doomed @ Readiness::Doomed(_) => return doomed,
        }
    }
    readiness
}

/// A producer whose job is not in the ledger counts as ready. The consumer's node then finds out
/// whether the job has expired, or has only not been loaded yet.
fn state_of(producer: TaskId, ledger: &Ledger) -> Readiness {
    match ledger.jobs().get(producer.job) {
        Some(job) if !job.is_over() && job.is_open(producer.ordinal) => Readiness::Waits(producer),
        Some(job) if !job.has_task_succeeded(producer.ordinal) => Readiness::Doomed(producer),
        _ => Readiness::Ready,
    }
}

fn failed_for_want_of(producer: TaskId, task: TaskId) -> TaskResult {
    TaskResult {
        task,
        attempt: AttemptId::default(),
        run: 0,
        node: NodeId(0),
        wait: Duration::ZERO,
        exit: Exit::without_running(Ending::InputFailed(producer)),
        path: Vec::new(),
    }
}
