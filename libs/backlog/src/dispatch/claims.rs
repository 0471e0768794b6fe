//! Judging the claims in a heartbeat. Of all the attempts at a task, only one keeps its lease, and
//! only that one can be cleared to start.

use std::cmp::Ordering;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::{AttemptId, NodeId, TaskId, Time};

use super::final_attempts::{FinalAttempts, Turn};
use super::forecast::estimated_run;
use super::gangs::{Gangs, Standing};
use super::retries::is_on_final_attempt;
use crate::stored::Record;
use crate::tasks::{FULL_CHARGE, Lease, TaskTable};

#[derive(Debug, Default)]
pub(super) struct Claims {
    final_attempts: FinalAttempts,
}

/// What comes of one heartbeat's claims.
#[derive(Debug, Default)]
pub(crate) struct Renewal {
    /// The claims that are cancelled, stale or unknown. The node must end those tasks.
    pub void: Vec<Claim>,
    /// The guarded tasks that may start, once `starts` and every record before them are stored.
    pub cleared: Vec<Claim>,
    pub starts: Vec<Record>,
    /// The tasks that the node must give back, so that others can have their room or because their
    /// part has no lease.
    pub recalled: Vec<TaskId>,
    /// The tasks that had been dealt again, but stay with this node since it is further along.
    pub regained: Vec<TaskId>,
}

impl Claims {
    pub fn renew(
        &mut self,
        node: NodeId,
        sent: Time,
        claims: Vec<Claim>,
        tasks: &mut TaskTable,
        gangs: &mut Gangs,
        now: Time,
    ) -> Renewal {
        let mut renewal = Renewal::default();
        for claim in claims {
            if let Some(member) = claim.tasks().next().and_then(TaskId::as_member) {
                if !gangs.on_member_claim(member, node, sent, &claim, tasks, now) {
                    renewal.void.push(claim);
                }
                continue;
            }
            let count = tasks.get(claim.job).map_or(0, |job| job.spec.inputs.count());
            if claim.ordinals.end > count {
                renewal.void.push(claim);
                continue;
            }
            // A claim is for tasks of one deal, and a gang is dealt alone.
            let is_gang = tasks
                .get(claim.job)
                .is_some_and(|job| job.template_of(claim.ordinals.start).is_gang());
            for task in claim.tasks() {
                if claim.ran_seconds > 0 && !is_gang {
                    regain(task, node, &claim, tasks, &mut renewal, now);
                }
                if !accept(task, node, &claim, tasks, now) {
                    claim.only(task).merge_into(&mut renewal.void);
                    continue;
                }
                if !claim.progress.has_started() && tasks.job(task.job).is_lapsed {
                    renewal.recalled.push(task);
                    continue;
                }
                let standing = if is_gang {
                    gangs.standing(task, claim.attempt, tasks, now)
                } else {
                    Standing::Run
                };
                // Its lease is kept until it has stopped, so that the next attempt does not overlap it.
                if standing == Standing::Stop && claim.progress.has_started() {
                    claim.only(task).merge_into(&mut renewal.void);
                } else if standing == Standing::Stop {
                    renewal.recalled.push(task);
                } else if standing == Standing::Run
                    && claim.progress == Progress::Asking
                    && self.clear(task, claim.attempt, node, tasks, &mut renewal)
                {
                    claim.only(task).merge_into(&mut renewal.cleared);
                }
            }
        }
        renewal
    }

    /// Returns whether a guarded task may start.
    fn clear(
        &mut self,
        task: TaskId,
        attempt: AttemptId,
        node: NodeId,
        tasks: &mut TaskTable,
        renewal: &mut Renewal,
    ) -> bool {
        let job = tasks.job(task.job);
        if job.is_inherited {
            return false;
        }
        let history = job.attempts.history(task.ordinal);
        if history.cleared.is_some() {
            return true;
        }
        if is_on_final_attempt(history) {
            match self.final_attempts.admit(task, node, tasks) {
                Turn::Start => {}
                Turn::Wait => return false,
                Turn::GiveWay => {
                    renewal.recalled.push(task);
                    return false;
                }
            }
        }
        record_start(task, attempt, node, tasks, renewal);
        true
    }
}

/// Gives the lease back to a node that was thought lost, if its attempt is further along than the
/// one that replaced it. The other attempt is then ended at its node's next heartbeat.
fn regain(
    task: TaskId,
    node: NodeId,
    claim: &Claim,
    tasks: &mut TaskTable,
    renewal: &mut Renewal,
    now: Time,
) {
    let Some(lease) = tasks.leases().get(task) else { return };
    let attempts = &tasks.job(task.job).attempts;
    let ran = Duration::from_secs(claim.ran_seconds.into());
    if !lease.is_behind(claim.attempt, ran, now)
        || !attempts.may_be_alive(task.ordinal, claim.attempt)
    {
        return;
    }
    if attempts.contains(task.ordinal) {
        record_start(task, claim.attempt, node, tasks, renewal);
    }
    tasks.reassign(task, claim);
    renewal.regained.push(task);
}

/// Renews the task's lease if the claim is for its current attempt. Returns whether it is.
fn accept(task: TaskId, node: NodeId, claim: &Claim, tasks: &mut TaskTable, now: Time) -> bool {
    let job = tasks.job(task.job);
    if !job.attempts.accepts(task.ordinal, claim.attempt, node) {
        return false;
    }
    let is_inherited = job.is_inherited;
    // A node has a task that is waiting here. Either a predecessor dealt it, or it was thought lost.
    if job.is_undealt(task.ordinal) {
        // A gang that was given up has lost its members.
        if !is_inherited && (job.allowance() == 0 || job.template_of(task.ordinal).is_gang()) {
            return false;
        }
        let history = job.attempts.history(task.ordinal);
        let run = history.runs.max(1 + history.failures + history.losses);
        let charge = if claim.progress == Progress::Chained { 0 } else { FULL_CHARGE };
        let lease = Lease::new(claim.attempt, run, node, charge, now);
        let expected = estimated_run(job, task.ordinal);
        tasks.lease(task.job, task.ordinal..task.ordinal + 1, lease, expected);
    }
    let Some(lease) = tasks.leases().get(task) else { return false };
    let is_current = match claim.attempt.cmp(&lease.attempt) {
        Ordering::Less => false,
        Ordering::Equal => claim.moves >= lease.moves,
        // While a predecessor's tasks are being claimed, the latest attempt wins unless it is far
        // behind. After that, the attempt with the lease may have started, so it keeps it.
        Ordering::Greater => is_inherited && !lease.is_ahead_of(claim),
    };
    if is_current {
        tasks.renew(task, node, claim, now);
    }
    is_current
}

fn record_start(
    task: TaskId,
    attempt: AttemptId,
    node: NodeId,
    tasks: &mut TaskTable,
    renewal: &mut Renewal,
) {
    tasks.attempts_mut(task.job).clear_to_start(task.ordinal, attempt, node);
    renewal.starts.push(Record::Started(task, attempt, node));
}
