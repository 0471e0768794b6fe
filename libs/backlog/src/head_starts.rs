//! Head starts: a lone call runs, and its client has its value, while its job is still being stored.
//!
//! The job takes an id that the journal has set aside, and enters the ledger at once. Its task carries
//! the whole job. So if this controller dies first, a node claims a task of a reserved id, and the
//! successor asks it for the job.
//!
//! The client sends its request again meanwhile, and that must not make a second job. The request names
//! the one epoch in which it may have a head start, and a later controller puts it off until the nodes
//! have had time to claim their tasks.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::message::Claim;
use dunlin_protocol::{Body, Epoch, JobId, JobSpec, Time, Timing};

use crate::journal::{AfterWrite, Journal, Record};
use crate::ledger::Ledger;
use crate::requests::{Query, ReplyWith, Request, Waiters};

/// How long the records of a head start may wait for others to share their write.
pub(crate) const LINGER: Duration = Duration::from_millis(20);
/// A client waits this long for its call's value. It is then told the job's id, once that is stored.
const VALUE_WAIT: Duration = Duration::from_millis(5);
/// How many ids are set aside at once. That is done when half as many are left.
const IDS: usize = 128;
/// Several such jobs must fit in one heartbeat.
const JOB_BYTES_MAX: usize = 32 << 10;
/// With more records waiting than this, the disk is not the only delay.
const UNSTORED_MAX: usize = 512;

#[derive(Debug)]
pub(crate) struct HeadStarts<C> {
    /// The ids that this controller has set aside, and not used.
    ids: VecDeque<JobId>,
    is_reserving: bool,
    /// The clients that wait for their calls' values.
    callers: Waiters<(C, JobId)>,
    inheritance: Option<Inheritance>,
}

/// The ids that earlier controllers set aside, and under which nodes may be running calls.
#[derive(Debug)]
struct Inheritance {
    last: JobId,
    /// By then every node that is in contact has claimed such calls, and has given their jobs.
    until: Time,
}

impl<C> HeadStarts<C> {
    pub fn new(ledger: &Ledger, now: Time) -> Self {
        let until = now + ledger.inherited_term() + Timing::PERMIT;
        Self {
            ids: VecDeque::new(),
            is_reserving: false,
            callers: Waiters::default(),
            inheritance: ledger.cluster().reserved.last().map(|&last| Inheritance { last, until }),
        }
    }

    /// The id under which a new job that names this epoch has a head start, or `None` if it is to be
    /// stored first. Fails while it may be running already.
    pub fn grant(
        &mut self,
        epoch: Epoch,
        spec: &JobSpec,
        ledger: &Ledger,
        journal: &mut Journal<C>,
        now: Time,
    ) -> Result<Option<JobId>, ApiError> {
        if epoch < ledger.epoch() && self.inheritance.is_some() {
            return Err(put_off());
        }
        if epoch != ledger.epoch() || !is_lone_call(spec) {
            return Ok(None);
        }
        if self.ids.len() < IDS / 2 && !self.is_reserving {
            self.is_reserving = true;
            journal.record(Record::Reserved(IDS as u64));
        }
        // An earlier copy of the request may be waiting to be stored in the usual way.
        let is_in_the_way = |(ahead, record): (usize, &Record)| {
            ahead == UNSTORED_MAX || matches!(record, Record::Submitted(it) if it.key == spec.key)
        };
        let is_held =
            journal.hold(now).is_some() || journal.unstored().enumerate().any(is_in_the_way);
        Ok(self.ids.pop_front_if(|_| !is_held))
    }

    /// Whether the request may be for a job that a node is yet to give, or come from that job's call.
    /// It must then be [put off](put_off), and not refused.
    pub fn is_too_soon(&self, request: &Request, ledger: &Ledger) -> bool {
        match request {
            Request::FromAgent(request) | Request::FromUser(_, request) => {
                self.is_too_soon(request, ledger)
            }
            Request::SubmitTo(epoch, _) if *epoch < ledger.epoch() => self.inheritance.is_some(),
            Request::SubmitTo(_, spec) | Request::Submit { spec, .. } => {
                spec.options.parent.is_some_and(|parent| self.is_awaited(parent.task.job, ledger))
            }
            _ => false,
        }
    }

    pub fn on_reserved(&mut self, ids: RangeInclusive<u64>) {
        self.ids.extend(ids.map(JobId));
        self.is_reserving = false;
    }

    /// Has the submitter wait for the value if the call should be quick, and else for the write.
    pub fn wait(
        &mut self,
        caller: C,
        job: JobId,
        expected: Option<Duration>,
        journal: &mut Journal<C>,
        now: Time,
    ) {
        if expected.is_some_and(|run| run < VALUE_WAIT / 2) {
            self.callers.add((caller, job), job, now + VALUE_WAIT);
        } else {
            reply_once_stored(caller, job, journal);
        }
    }

    /// Takes the submitter that waits for this job's value, if one does.
    pub fn take_caller(&mut self, job: JobId) -> Option<C> {
        self.callers.take(job).next().map(|(caller, _)| caller)
    }

    pub fn time_out(&mut self, journal: &mut Journal<C>, now: Time) {
        while let Some((caller, job)) = self.callers.pop_expired(now) {
            reply_once_stored(caller, job, journal);
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.callers.next_deadline()
    }

    /// Whether a predecessor may have dealt a job of this id, which a node is yet to give.
    pub fn is_awaited(&self, job: JobId, ledger: &Ledger) -> bool {
        self.inheritance.as_ref().is_some_and(|inheritance| job <= inheritance.last)
            && ledger.cluster().reserved.contains(&job)
    }

    pub fn may_adopt(&self, job: JobId, spec: &JobSpec, ledger: &Ledger) -> bool {
        self.is_awaited(job, ledger) && is_lone_call(spec)
    }

    /// Takes out the claims to such jobs, and returns the jobs for their node to give.
    pub fn set_aside(&mut self, claims: &mut Vec<Claim>, ledger: &Ledger, now: Time) -> Vec<JobId> {
        let awaited = claims.extract_if(.., |claim| self.is_awaited(claim.job, ledger));
        let jobs: Vec<_> = awaited.map(|claim| claim.job).collect();
        if let Some(inheritance) = self.inheritance.as_mut().filter(|_| !jobs.is_empty()) {
            inheritance.until = inheritance.until.max(now + Timing::LEASE);
        }
        jobs
    }

    /// Gives up the predecessors' ids once it is time, and returns the record for that.
    pub fn expire(&mut self, now: Time) -> Option<Record> {
        self.inheritance.take_if(|it| it.until <= now).map(|it| Record::Unreserved(it.last))
    }
}

pub(crate) fn put_off() -> ApiError {
    ErrorCode::Unavailable
        .because("the controller has just taken over, and is finding out what has started")
}

pub(crate) fn reply_once_stored<C>(caller: C, job: JobId, journal: &mut Journal<C>) {
    journal.after_queued(AfterWrite::Reply(caller, ReplyWith::Query(Query::Submitted(job))));
}

/// Whether the job is one call that can start at once, and that its task can carry whole.
fn is_lone_call(spec: &JobSpec) -> bool {
    let options = &spec.options;
    matches!(spec.template.body, Body::Call(_))
        && spec.inputs.count() == 1
        && spec.key.is_some()
        && spec.after.is_empty()
        && spec.producers_of(0).next().is_none()
        && spec.bytes() <= JOB_BYTES_MAX
        && options.transient
        && !options.at_most_once
        && options.parent.is_none()
        && options.reach.is_none()
        && options.deadline.is_none()
        && options.ready_at(Time::ZERO) == Time::ZERO
}
