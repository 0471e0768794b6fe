//! What follows once records are in the journal.

use dunlin_protocol::message::Order;
use dunlin_protocol::spans::Part;
use dunlin_protocol::{Artifact, JobId, Position, TaskId, TaskResult, Time};

use crate::journal::Record;
use crate::ledger::{Change, Job};
use crate::pending::Then;
use crate::{Backlog, Effect, Notice, reply};

impl<C> Backlog<C> {
    pub(crate) fn on_stored(
        &mut self,
        position: Position,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        let (began, items) = self.pending.finish_write();
        self.authority.on_stored(now);
        for (record, then) in items {
            if let Some(record) = &record {
                self.note(record, now, effects);
            }
            let closing = record.as_ref().and_then(|record| self.task_of_graph(record));
            let change = record
                .map_or(Ok(Change::None), |record| self.ledger.apply(record, position, began));
            if let Ok(change) = &change {
                self.follow(change, now, effects);
            }
            if let Some((task, job)) =
                closing.and_then(|task| Some((task, self.ledger.job(task.job).ok()?)))
            {
                self.dealer.follow_graph(task, job);
            }
            match then {
                Some(Then::Acknowledge(node, through)) => {
                    self.order(node, Order::Recorded(through))
                }
                Some(Then::Answer(caller, answer)) => {
                    self.answer(caller, answer, change, now, effects)
                }
                Some(Then::Order(node, order)) => self.order(node, *order),
                Some(Then::Resume) => self.upkeep.on_done(),
                None => {}
            }
        }
        // Before the answers go out, which carry the verdicts.
        self.plan(now);
    }

    /// Does what a record calls for whatever it changes in the ledger.
    fn note(&mut self, record: &Record, now: Time, effects: &mut Vec<Effect<C>>) {
        let (result, is_final) = match record {
            Record::Finished(result) => (result, true),
            Record::Retried(result) => (result, false),
            Record::Damaged(position) => return self.notices.push(Notice::Damaged(*position)),
            _ => return,
        };
        if is_final {
            self.watch(result, now, effects);
        }
        if result.exit.artifact == Artifact::Abandoned {
            effects.push(Effect::DiscardProduct(result.task, result.attempt));
        }
    }

    fn watch(&mut self, result: &TaskResult, now: Time, effects: &mut Vec<Effect<C>>) {
        self.recent.observe(result);
        let span = self.dealer.sampling(now).and_then(|_| {
            let (submitted, succeeded) = (
                self.ledger.loose_job(result.task.job)?.submitted,
                result.exit.ending.is_success(),
            );
            self.dealer.sampling(submitted)?.span(
                result.task,
                now - submitted,
                Part::Whole { succeeded },
            )
        });
        effects.extend(span.map(Effect::Span));
    }

    /// The task of a graph that this record is about to close. Those that wait for it are let go only
    /// then, so that it cannot run again after they have.
    fn task_of_graph(&self, record: &Record) -> Option<TaskId> {
        let task = match record {
            Record::Finished(result) => result.task,
            Record::Withdrawn(task) => *task,
            _ => return None,
        };
        let job = self.ledger.loose_job(task.job)?;
        (!job.spec.graph.is_empty() && job.is_open(task.ordinal)).then_some(task)
    }

    fn follow(&mut self, change: &Change, now: Time, effects: &mut Vec<Effect<C>>) {
        match *change {
            Change::JobAdded(job) => {
                let known = self.ledger.job(job).expect("it was just added");
                self.dealer.admit(job, known, self.ledger.cluster.policy, &self.fleet, now);
                self.apply_quota(job);
                self.watch_dependencies(job);
            }
            Change::JobUnblocked(job) => self.dealer.unblock(job),
            Change::JobAdvanced(job) => {
                self.apply_quota(job);
                effects.extend(self.collectors.take(job).map(reply));
            }
            Change::Forgotten(ref jobs) => effects.push(Effect::DiscardResults(jobs.clone())),
            Change::JobOver(job) => {
                self.apply_quota(job);
                self.end(job, effects);
            }
            Change::JobCancelled(job) => {
                self.dealer.drop_job(job);
                self.broadcast.push(Order::Cancel(job));
                self.end(job, effects);
            }
            Change::TaskWithdrawn(task) => self.withdraw(task, effects),
            Change::Pools => self.broadcast.push(self.pools_order()),
            Change::Drains => self.broadcast.push(Order::RollCall),
            Change::Groups => self.dealer.order.set_shares(&self.ledger.cluster.groups),
            Change::Model { ref evicted, .. } => {
                effects.push(Effect::DiscardModels(evicted.clone()));
                self.run_trial(now);
                self.broadcast.push(Order::RollCall);
            }
            Change::None | Change::JobRepeated(_) => {}
        }
    }

    fn end(&mut self, job: JobId, effects: &mut Vec<Effect<C>>) {
        effects.extend(self.waiters.take(job).chain(self.collectors.take(job)).map(reply));
        let values: Vec<_> = self.ledger.job(job).map(|job| job.stored.clone()).unwrap_or_default();
        if !values.is_empty() {
            effects.push(Effect::DiscardValues(values));
        }
        self.release_dependents(job);
    }

    /// Whoever holds the task hears of this in the answer to its next heartbeat.
    fn withdraw(&mut self, task: TaskId, effects: &mut Vec<Effect<C>>) {
        if let Some(holder) = self.dealer.drop_task(task) {
            self.order(holder, Order::RollCall);
        }
        if self.ledger.job(task.job).is_ok_and(Job::is_over) {
            self.end(task.job, effects);
        }
    }
}
