//! The way by which tasks leave for other sites, and come back. All that the dispatcher knows of such a
//! task is that it is out.

use std::ops::Range;

use dunlin_protocol::sites::PartId;
use dunlin_protocol::{Attempt, Body, JobId, ObjectId, TaskBatch, TaskId, TaskResult, Time, Value};

use super::dataflow::{self, Dataflow, Readiness};
use super::dealer::Dealer;
use super::retries::{Retries, Runner};
use super::throttles::Throttles;
use crate::ledger::{Ledger, RetryChain};
use crate::stored::Record;
use crate::tasks::ActiveJob;

const PART_BYTES_MAX: usize = 128 << 10;

pub(crate) struct Outlet<'a> {
    pub(super) retries: Retries<'a>,
    pub(super) dealer: &'a mut Dealer,
    pub(super) dataflow: &'a mut Dataflow,
    pub(super) throttles: &'a mut Throttles,
}

impl Outlet<'_> {
    /// Changes a job, if it is still active.
    pub fn update(&mut self, id: JobId, change: impl FnOnce(&mut ActiveJob)) {
        self.retries.tasks.update(id, change);
    }

    /// Takes out some of these waiting tasks, from the first on, that can be one part. The error has the
    /// result of a first task that turns out to be doomed.
    pub fn take(
        &mut self,
        id: JobId,
        wanted: Range<u32>,
        ledger: &Ledger,
        now: Time,
    ) -> Result<(PartId, Range<u32>), Option<Box<Record>>> {
        let tasks = &mut *self.retries.tasks;
        let first = TaskId { job: id, ordinal: wanted.start };
        let starts = self.throttles.allowance(id, tasks, now);
        let job = tasks.job(id);
        let spec = &job.spec;
        let is_ready = |ordinal: &u32| {
            !self.dataflow.has_consumers(id)
                || dataflow::readiness(spec, TaskId { job: id, ordinal: *ordinal }, ledger)
                    == Readiness::Ready
        };
        if !is_ready(&first.ordinal) {
            return Err(self.dataflow.hold_unless_ready(first, tasks, ledger).map(Box::new));
        }
        let untried = job.attempts.first_in(wanted.clone()).unwrap_or(wanted.end) - wanted.start;
        let alike = if spec.is_uniform() { untried.max(1) } else { 1 };
        let count = alike.min(starts).min(job.forwarding_allowance());
        let count = self.dataflow.count_that_fits(spec, first, count, PART_BYTES_MAX, ledger);
        let count = spec.inputs.slice(first.ordinal..first.ordinal + count, PART_BYTES_MAX).count();
        let count = (first.ordinal..first.ordinal + count).take_while(is_ready).count() as u32;
        if count == 0 {
            return Err(None);
        }
        let ordinals = first.ordinal..first.ordinal + count;
        self.throttles.on_dealt(id, count, tasks, now);
        tasks.update(id, |job| job.send_out(ordinals.clone()));
        Ok((self.dealer.take_id(), ordinals))
    }

    /// The tasks of a part, or `None` if their job is no longer active.
    pub fn batch(&self, id: JobId, ordinals: Range<u32>, ledger: &Ledger) -> Option<TaskBatch> {
        let job = self.retries.tasks.get(id)?;
        let first = TaskId { job: id, ordinal: ordinals.start };
        let (inputs, needs) =
            (job.spec.inputs.slice(ordinals, usize::MAX), job.needs_of(first.ordinal));
        Some(self.dataflow.batch(&job.spec, first, inputs, Attempt::default(), needs, ledger))
    }

    /// The objects that a task takes, as far as they exist yet.
    pub fn inputs_of(&self, task: TaskId, ledger: &Ledger) -> Vec<ObjectId> {
        let spec = &self.retries.tasks.job(task.job).spec;
        let body = &spec.template_of(task.ordinal).body;
        let own_files = spec.own_files.get(task.ordinal as usize).into_iter().flatten();
        let given = body.values().chain(own_files.filter_map(|file| file.contents.as_ref()));
        let given =
            given.chain(spec.inputs.listed().get(task.ordinal as usize)).flat_map(Value::objects);
        let made = dataflow::producers(spec, task)
            .filter_map(|it| ledger.jobs().get(it.job)?.product(it.ordinal));
        let mut objects: Vec<_> = given.chain(made).collect();
        if let Body::Command(command) = body {
            let sources =
                command.inputs_from.iter().filter_map(|job| RetryChain::of(*job, ledger).ok());
            let sources =
                sources.flat_map(|chain| chain.members).filter_map(|(_, job)| job.objects.as_ref());
            objects.extend(sources.flat_map(|source| &source.artifacts));
        }
        objects.sort_unstable();
        objects.dedup();
        objects
    }

    /// Has a task that is out wait here again, at no cost to it.
    pub fn take_back(&mut self, task: TaskId) {
        self.update(task.job, |job| {
            if job.is_out(task.ordinal) {
                job.take_back(task.ordinal);
            }
        });
    }

    /// Takes in a result from another site, and returns the records for it.
    pub fn settle(&mut self, result: TaskResult, now: Time) -> Vec<Record> {
        let Some(job) = self.retries.tasks.get(result.task.job) else { return Vec::new() };
        let are_out = result.ordinals().all(|ordinal| job.is_out(ordinal));
        if result.exit.streak().is_some()
            && !(are_out && job.attempts.first_in(result.ordinals()).is_none())
        {
            return result.singly().flat_map(|result| self.settle(result, now)).collect();
        }
        if !are_out {
            return Vec::new();
        }
        self.take_back(result.task);
        if !result.exit.ending.is_success() {
            // If its retry comes to home, and cannot start there, it must be offered to the sites again.
            self.update(result.task.job, |job| {
                _ = job.roaming.get_or_insert_default().refused_at_home.remove(&result.task.ordinal)
            });
        }
        Vec::from_iter(self.retries.settle(result, Runner::Site, now))
    }
}
