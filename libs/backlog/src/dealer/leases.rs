//! Tasks that are out with nodes: the claims that keep them there, and the results and silences
//! that bring them back.

use std::cmp::Ordering;
use std::ops::Range;

use dunlin_protocol::journal::Record;
use dunlin_protocol::message::Claim;
use dunlin_protocol::{Attempt, Ending, JobId, NodeId, TaskId, TaskResult, Ticket, Time, Timing};

use super::Dealer;
use super::window::{FULL_WEIGHT, Weight};

/// How many different reasons for not starting are remembered for one job.
const LACKS_MAX: usize = 1 << 16;

#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub attempt: Attempt,
    pub run: u32,
    /// The node that last claimed it, and whether that had started it.
    pub holder: NodeId,
    pub started: bool,
    moves: u16,
    renewed: Time,
    weight: Weight,
    /// It counts against its job's fair share. Under the plain method, first come is first served.
    shared: bool,
}

impl Lease {
    pub(super) fn new(ticket: &Ticket, holder: NodeId, weight: Weight, now: Time) -> Self {
        let (attempt, run, shared) = (ticket.attempt, ticket.run, !ticket.policy.is_plain());
        Self { attempt, run, holder, started: false, moves: 0, renewed: now, weight, shared }
    }
}

impl Dealer {
    /// Renews the leases that `claims` are good for, and returns the claims that are not good.
    pub fn renew(&mut self, node: NodeId, claims: Vec<Claim>, now: Time) -> Vec<Claim> {
        let mut void = Vec::new();
        for claim in claims {
            let count = self.jobs.get(&claim.job).map_or(0, |job| job.spec.inputs.count());
            if claim.ordinals.end > count {
                void.push(claim);
                continue;
            }
            for task in claim.tasks().filter(|task| !self.renew_one(node, *task, &claim, now)) {
                Claim { ordinals: task.ordinal..task.ordinal + 1, ..claim }.merge_into(&mut void);
            }
        }
        void
    }

    fn renew_one(&mut self, node: NodeId, task: TaskId, claim: &Claim, now: Time) -> bool {
        // A task that waits here but is alive out there was dealt by a predecessor, or thought lost.
        if self.is_waiting_for(task, claim.attempt) {
            let ticket =
                Ticket { attempt: claim.attempt, run: self.runs(task).max(1), ..Ticket::default() };
            self.grant(
                task.job,
                task.ordinal..task.ordinal + 1,
                &Lease::new(&ticket, node, FULL_WEIGHT, now),
            );
        }
        // While claims are being collected the latest attempt wins. After that the one that holds
        // the lease may have started, so it stays.
        let is_collecting = self.jobs.get(&task.job).is_some_and(|job| job.on_hold);
        let is_current = |lease: &&mut Lease| match claim.attempt.cmp(&lease.attempt) {
            Ordering::Less => false,
            Ordering::Equal => claim.moves >= lease.moves,
            Ordering::Greater => is_collecting,
        };
        let Some(lease) = self.leases.get_mut(&task).filter(is_current) else { return false };
        let Claim { attempt, moves, started, .. } = *claim;
        *lease = Lease { attempt, moves, started, holder: node, renewed: now, ..*lease };
        true
    }

    /// Deals with a result, and says what the journal should record. That is nothing for one
    /// that is stale or repeated, or whose task simply waits again.
    pub fn settle(&mut self, result: TaskResult) -> Option<Record> {
        let TaskResult { task, attempt, .. } = result;
        if self.leases.get(&task).is_some_and(|lease| attempt >= lease.attempt) {
            self.release(task);
        } else if !self.is_waiting_for(task, attempt) {
            return None;
        }
        if let Ending::Exited(_) | Ending::Signalled(_) | Ending::TimedOut = result.exit.ending {
            self.predictor.observe(&self.jobs[&task.job].spec.kind, result.exit.ran);
        }

        let only = task.ordinal..task.ordinal + 1;
        self.change(task.job, |job| {
            let mut past = job.history.remove(&task.ordinal).unwrap_or_default();
            (past.ended, past.unstarted) = (attempt, None);
            let record = match &result.exit.ending {
                Ending::Returned => None,
                Ending::Stopped => {
                    past.runs = result.run;
                    Some(Record::Retried(result))
                }
                Ending::Unstartable(cause) => {
                    if job.lacking.len() >= LACKS_MAX {
                        job.lacking.clear();
                    }
                    job.lacking.entry(cause.clone()).or_default().insert(result.node);
                    past.tried.push(result.node);
                    past.unstarted = Some(Box::new(result));
                    None
                }
                ending if !ending.is_success() && past.failures < job.spec.retries => {
                    (past.runs, past.failures) = (result.run, past.failures + 1);
                    Some(Record::Retried(result))
                }
                _ => {
                    job.waiting.remove(only);
                    job.unfinished -= 1;
                    return Some(Record::Finished(result));
                }
            };
            job.history.insert(task.ordinal, past);
            job.waiting.insert(only);
            record
        })?
    }

    /// Takes back every task that nobody has claimed for a lease.
    pub fn expire_leases(&mut self, now: Time) {
        let expired = self.leases.iter().filter(|(_, lease)| now - lease.renewed > Timing::LEASE);
        for (task, run) in expired.map(|(task, lease)| (*task, lease.run)).collect::<Vec<_>>() {
            self.release(task);
            self.change(task.job, |job| {
                job.history.entry(task.ordinal).or_default().runs = run;
                job.waiting.insert(task.ordinal..task.ordinal + 1);
            });
        }
        self.end_hold(now);
    }

    /// Whether the task waits here, and has not been seen to outlive `attempt`.
    fn is_waiting_for(&self, task: TaskId, attempt: Attempt) -> bool {
        self.jobs.get(&task.job).is_some_and(|job| {
            job.waiting.contains(&task.ordinal)
                && job.history.get(&task.ordinal).is_none_or(|past| past.ended < attempt)
        })
    }

    pub(super) fn grant(&mut self, id: JobId, ordinals: Range<u32>, lease: &Lease) {
        let template = &self.jobs[&id].spec.template;
        let usage = if lease.shared { template.needs.millicpus * ordinals.len() as u64 } else { 0 };
        for ordinal in ordinals.clone() {
            self.window.book(template, lease.weight);
            self.leases.insert(TaskId { job: id, ordinal }, lease.clone());
        }
        self.change(id, |job| {
            job.leased += ordinals.len() as u32;
            job.usage += usage;
            job.waiting.remove(ordinals);
        });
    }

    pub(super) fn release(&mut self, task: TaskId) {
        let Some(lease) = self.leases.remove(&task) else { return };
        self.window.release(&self.jobs[&task.job].spec.template, lease.weight);
        self.change(task.job, |job| {
            job.leased -= 1;
            job.usage -= if lease.shared { job.spec.template.needs.millicpus } else { 0 };
        });
    }
}
