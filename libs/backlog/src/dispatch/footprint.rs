//! The data that ties a task to some nodes: its inputs, and the tasks whose outputs will meet its own.

use std::collections::BTreeMap;

use dunlin_protocol::{Body, NodeId, ObjectId, TaskId, Value};

use super::dataflow::{self, Dataflow};
use crate::ledger::Ledger;
use crate::objects::Holders;
use crate::tasks::{ActiveJob, TaskTable};

/// A task whose inputs come to fewer bytes than this goes anywhere, unless its outputs are large.
const BYTES_MIN: u64 = 1 << 20;
/// Only a task's largest inputs are looked at.
const INPUTS_MAX: usize = 64;
/// Only this many of its consumers are looked at, and this many of the other producers of each.
const CONSUMERS_MAX: usize = 16;
const PARTNERS_MAX: usize = 32;

pub(super) struct Footprint {
    pub inputs: Vec<Input>,
    /// A guess at the size of its outputs, if they are to meet those of other tasks.
    pub output_bytes: u64,
    /// For each node, its share of those other tasks, which are this one's *partners*.
    pub partners: BTreeMap<NodeId, f64>,
}

pub(super) struct Input {
    pub object: ObjectId,
    /// Roughly how many of the job's tasks take it.
    pub takers: u32,
}

/// What a footprint is worked out from.
#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub tasks: &'a TaskTable,
    pub dataflow: &'a Dataflow,
    pub ledger: &'a Ledger,
    pub holders: &'a Holders,
}

impl Survey<'_> {
    /// Returns `None` if the task's data is too small to matter.
    pub fn footprint(self, task: TaskId) -> Option<Footprint> {
        let job = self.tasks.job(task.job);
        let mut inputs = self.inputs(job, task);
        let input_bytes = inputs.iter().map(|input| input.object.length()).sum();
        let (partners, usual_bytes) = self.partners(job, task);
        let output_bytes = if partners.is_empty() { 0 } else { usual_bytes.unwrap_or(input_bytes) };
        if input_bytes.max(output_bytes) < BYTES_MIN {
            return None;
        }
        inputs.truncate(INPUTS_MAX);
        self.note_shared(&mut inputs, job, task);
        Some(Footprint { inputs, output_bytes, partners })
    }

    /// The objects that a task takes, as far as they are known here, with the largest first.
    fn inputs(self, job: &ActiveJob, task: TaskId) -> Vec<Input> {
        let (spec, ordinal) = (&job.spec, task.ordinal as usize);
        let own_files = spec.own_files.get(ordinal).into_iter().flatten();
        let given = spec.template_of(task.ordinal).body.values();
        let given = given.chain(spec.inputs.listed().get(ordinal));
        let given = given.chain(own_files.filter_map(|file| file.contents.as_ref()));
        let given = given.flat_map(Value::objects).map(|object| Input { object, takers: 1 });
        let made = dataflow::producers(spec, task).filter_map(|producer| {
            let object =
                self.dataflow.value_of(producer, task.job, self.ledger)?.objects().next()?;
            let vertex = spec.graph.get(producer.ordinal as usize);
            Some(Input { object, takers: vertex.map_or(1, |vertex| vertex.needed_by.len() as u32) })
        });
        let mut inputs: Vec<_> = given.chain(made).collect();
        inputs.sort_by_key(|input| (u64::MAX - input.object.length(), input.object));
        inputs.dedup_by_key(|input| input.object);
        inputs
    }

    /// Where nothing else is known, an object that the next task takes too is taken by all the rest.
    fn note_shared(self, inputs: &mut [Input], job: &ActiveJob, task: TaskId) {
        let next = TaskId { ordinal: task.ordinal + 1, ..task };
        if next.ordinal == job.spec.inputs.count() {
            return;
        }
        let theirs = self.inputs(job, next);
        for input in inputs.iter_mut().filter(|input| input.takers == 1) {
            if theirs.iter().take(INPUTS_MAX).any(|their| their.object == input.object) {
                input.takers = job.unfinished();
            }
        }
    }

    /// Returns each node's share of the partners that have been placed, and the mean size of the
    /// outputs of those of this task's kind that have finished.
    fn partners(self, job: &ActiveJob, task: TaskId) -> (BTreeMap<NodeId, f64>, Option<u64>) {
        let spec = &job.spec;
        let mut shares = BTreeMap::new();
        let (Some(vertex), Some(stored)) =
            (spec.graph.get(task.ordinal as usize), self.ledger.jobs().get(task.job))
        else {
            return (shares, None);
        };
        let (mut placed, mut finished, mut bytes) = (0.0, 0, 0);
        for consumer in vertex.needed_by.iter().take(CONSUMERS_MAX) {
            let Body::Command(command) = &spec.template_of(*consumer).body else { continue };
            let Ok(own) = command.inputs.binary_search_by_key(&task.ordinal, |it| it.task.ordinal)
            else {
                continue;
            };
            let nearest = command.inputs[own.saturating_sub(PARTNERS_MAX / 2)..].iter();
            for ordinal in nearest.take(PARTNERS_MAX).map(|input| input.task.ordinal) {
                let product = stored.product(ordinal);
                if stored.has_task_succeeded(ordinal) && spec.kind_of(ordinal) == vertex.kind {
                    finished += 1;
                    bytes += product.map_or(0, ObjectId::length);
                }
                let lease = self.tasks.leases().get(TaskId { ordinal, ..task });
                let maker = product.and_then(|object| self.holders.of(object).first().copied());
                if let Some(node) = maker.or(lease.map(|lease| lease.holder)) {
                    *shares.entry(node).or_default() += 1.0;
                    placed += 1.0;
                }
            }
        }
        shares.values_mut().for_each(|share| *share /= placed);
        (shares, bytes.checked_div(finished))
    }
}
