//! Tasks that are out with nodes, and the claims that keep them there.

use std::cmp::Ordering;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::{Attempt, AttemptId, JobId, NodeId, Resources, TaskId, Time};

use super::Dealer;
use super::settling::LOSSES_MAX;
use super::window::{FULL_WEIGHT, Weight};
use crate::fair::Usage;
use crate::journal::Record;

/// An attempt takes a task back from another only if it has run for this much longer.
const LEAD: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub attempt: AttemptId,
    pub run: u32,
    /// The node that last claimed it, and whether that had started it.
    pub holder: NodeId,
    pub started: bool,
    moves: u16,
    pub(super) renewed: Time,
    /// How long it had run by then, and how long it is expected to.
    pub(super) ran_seconds: u32,
    pub(super) expected_seconds: u32,
    /// Its node is silent, and is being waited for. Meanwhile it takes up none of the window.
    pub is_adrift: bool,
    /// When it was dealt; or, for a long task, last known not to have started.
    dealt: Time,
    /// When a long task is expected back.
    end: Option<Time>,
    pub(super) weight: Weight,
    /// It counts against its job's fair share. Under the plain method, first come is first served.
    pub(super) shared: bool,
}

/// What comes of one heartbeat's claims.
#[derive(Debug, Default)]
pub(crate) struct Renewal {
    pub void: Vec<Claim>,
    /// Guarded tasks that may start, once `starts` and all before them are stored.
    pub cleared: Vec<Claim>,
    pub starts: Vec<Record>,
    /// The tasks that were dealt again, but stay with this node since it is further along.
    pub regained: Vec<TaskId>,
}

impl Lease {
    pub(super) fn new(attempt: &Attempt, holder: NodeId, weight: Weight, now: Time) -> Self {
        let (attempt, run, shared) =
            (attempt.id, attempt.run, attempt.policy.strategy().shares_fairly);
        Self {
            attempt,
            run,
            holder,
            started: false,
            moves: 0,
            renewed: now,
            ran_seconds: 0,
            expected_seconds: 0,
            is_adrift: false,
            dealt: now,
            end: None,
            weight,
            shared,
        }
    }

    /// Whether another attempt, which has run for this long, is further along than this one.
    pub(super) fn is_behind(&self, attempt: AttemptId, ran: Duration, now: Time) -> bool {
        let since = if self.started { now - self.renewed } else { Duration::ZERO };
        attempt != self.attempt
            && ran >= Duration::from_secs(self.ran_seconds.into()) + since + LEAD
    }

    fn usage(&self, needs: &Resources) -> Usage {
        let all = if self.shared { needs.millicpus * u64::from(self.weight) } else { 0 };
        Usage { all, steady: if self.weight == FULL_WEIGHT { all } else { 0 } }
    }
}

impl Dealer {
    pub fn renew(&mut self, node: NodeId, claims: Vec<Claim>, now: Time) -> Renewal {
        let mut renewal = Renewal::default();
        for claim in claims {
            let count = self.jobs.get(&claim.job).map_or(0, |job| job.spec.inputs.count());
            if claim.ordinals.end > count {
                renewal.void.push(claim);
                continue;
            }
            for task in claim.tasks() {
                if claim.ran_seconds > 0
                    && self.regain(node, task, &claim, &mut renewal.starts, now)
                {
                    renewal.regained.push(task);
                }
                if !self.renew_one(node, task, &claim, now) {
                    claim.only(task).merge_into(&mut renewal.void);
                } else if claim.progress == Progress::Asking
                    && self.clear(task, claim.attempt, node, &mut renewal.starts)
                {
                    claim.only(task).merge_into(&mut renewal.cleared);
                }
            }
        }
        renewal
    }

    /// Gives the lease to the attempt of a node that was thought lost, if that is further along than
    /// the attempt which replaced it. The other is then ended at its next heartbeat.
    fn regain(
        &mut self,
        node: NodeId,
        task: TaskId,
        claim: &Claim,
        starts: &mut Vec<Record>,
        now: Time,
    ) -> bool {
        let (Some(job), Some(lease)) = (self.jobs.get_mut(&task.job), self.leases.get_mut(&task))
        else {
            return false;
        };
        let ran = Duration::from_secs(claim.ran_seconds.into());
        if !lease.is_behind(claim.attempt, ran, now)
            || !job.may_be_alive(task.ordinal, claim.attempt)
        {
            return false;
        }
        (lease.attempt, lease.moves) = (claim.attempt, claim.moves);
        if let Some(history) = job.history.get_mut(&task.ordinal) {
            history.past.cleared = Some((claim.attempt, node));
            starts.push(Record::Started(task, claim.attempt, node));
        }
        true
    }

    fn renew_one(&mut self, node: NodeId, task: TaskId, claim: &Claim, now: Time) -> bool {
        let Some(job) =
            self.jobs.get(&task.job).filter(|job| job.admits(task.ordinal, claim.attempt, node))
        else {
            return false;
        };
        let is_collecting = job.on_hold;
        // A task that waits here but is alive out there was dealt by a predecessor, or thought lost.
        if job.is_here(task.ordinal) {
            if !is_collecting && job.allowance() == 0 {
                return false;
            }
            let past =
                job.history.get(&task.ordinal).map(|history| history.past).unwrap_or_default();
            let run = past.runs.max(1 + past.failures + past.losses);
            let attempt = Attempt { id: claim.attempt, run, ..Attempt::default() };
            let lease = Lease::new(&attempt, node, FULL_WEIGHT, now);
            let expected = self.estimated(job, task.ordinal);
            self.grant(task.job, task.ordinal..task.ordinal + 1, lease, expected);
        }
        // While claims are being collected the latest attempt wins, unless it is behind. After that
        // the one that holds the lease may have started, so it stays.
        let is_current = |lease: &&mut Lease| match claim.attempt.cmp(&lease.attempt) {
            Ordering::Less => false,
            Ordering::Equal => claim.moves >= lease.moves,
            Ordering::Greater => {
                is_collecting && lease.ran_seconds < claim.ran_seconds + LEAD.as_secs() as u32
            }
        };
        let Some(lease) = self.leases.get_mut(&task).filter(is_current) else { return false };
        let (Claim { attempt, moves, .. }, started) = (claim, claim.progress == Progress::Started);
        if !started && lease.weight == FULL_WEIGHT {
            let job = self.jobs.get_mut(&task.job).expect("it has a task out");
            job.progress.on_queued(task.ordinal, now - mem::replace(&mut lease.dealt, now));
        }
        if lease.is_adrift {
            self.window.book(self.jobs[&task.job].spec.template_of(task.ordinal), lease.weight);
        }
        *lease = Lease {
            ran_seconds: claim.ran_seconds,
            is_adrift: false,
            attempt: *attempt,
            moves: *moves,
            started,
            holder: node,
            renewed: now,
            ..*lease
        };
        true
    }

    /// Says whether a guarded task may start. Of the tasks that the next loss would end, a node runs
    /// one at a time, so that the one that takes nodes down takes no other's last chance.
    fn clear(
        &mut self,
        task: TaskId,
        attempt: AttemptId,
        node: NodeId,
        starts: &mut Vec<Record>,
    ) -> bool {
        let Some(job) = self.jobs.get_mut(&task.job).filter(|job| !job.on_hold) else {
            return false;
        };
        let past = &mut job.history.entry(task.ordinal).or_default().past;
        if past.cleared.is_none() {
            if past.losses + 1 == LOSSES_MAX {
                self.last_chances.retain(|node, task| {
                    self.leases.get(task).is_some_and(|lease| lease.holder == *node)
                });
                if *self.last_chances.entry(node).or_insert(task) != task {
                    return false;
                }
            }
            past.cleared = Some((attempt, node));
            starts.push(Record::Started(task, attempt, node));
        }
        true
    }

    pub(super) fn grant(
        &mut self,
        id: JobId,
        ordinals: Range<u32>,
        mut lease: Lease,
        expected: Option<Duration>,
    ) {
        let template = self.jobs[&id].spec.template_of(ordinals.start);
        let (usage, count) = (lease.usage(&template.needs), ordinals.len() as u64);
        lease.expected_seconds =
            expected.unwrap_or_default().as_secs().try_into().unwrap_or(u32::MAX);
        lease.end = (lease.weight == FULL_WEIGHT).then(|| {
            self.plan.occupancy.book(
                count * template.needs.millicpus,
                expected.unwrap_or_default(),
                lease.dealt,
            )
        });
        for ordinal in ordinals.clone() {
            self.window.book(template, lease.weight);
            self.leases.insert(TaskId { job: id, ordinal }, lease.clone());
        }
        self.change(id, |job| {
            job.leased += ordinals.len() as u32;
            job.usage.all += count * usage.all;
            job.usage.steady += count * usage.steady;
            job.progress.on_dealt(ordinals.start, count as u32, lease.dealt);
            job.dequeue(ordinals);
        });
    }

    pub(super) fn release(&mut self, task: TaskId) {
        let Some(lease) = self.leases.remove(&task) else { return };
        let template = self.jobs[&task.job].spec.template_of(task.ordinal);
        let usage = lease.usage(&template.needs);
        if !lease.is_adrift {
            self.window.release(template, lease.weight);
        }
        lease
            .end
            .into_iter()
            .for_each(|end| self.plan.occupancy.release(template.needs.millicpus, end));
        self.change(task.job, |job| {
            job.leased -= 1;
            job.progress.on_back(task.ordinal, lease.dealt);
            job.usage.all -= usage.all;
            job.usage.steady -= usage.steady;
        });
    }
}
