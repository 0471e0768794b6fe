//! Admission: every request passes through here, and is refused or turned into what must be done.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::{
    ApiError, Copies, ErrorCode, ScheduleSpec, SetGroup, SetNode, Withdraw,
};
use dunlin_protocol::message::Publish;
use dunlin_protocol::sites::Renewal;
use dunlin_protocol::{
    Body, Call, Epoch, JobId, JobSpec, ModelVersion, ObjectId, Pool, Time, limits, users,
};

use super::callers::{ReplyWith, Wait};
use super::pipes::PipeRequest;
use super::request::{ObjectRequest, Query, Request, ScalingRequest, SiteRequest};
use super::resuming::{self, Rest};
use super::rights::{self, Rights};
use super::{nesting, references, retrying, sites};
use crate::ledger::{LARGE_JOB_BYTES, Ledger, RetryChain};
use crate::stored::{Cause, ModelRecord, Record, ScheduleRecord, spec_bytes};

/// Submissions are refused while this many bytes are waiting to be written.
const WAITING_BYTES_MAX: usize = 256 << 20;

pub(crate) struct Admission<'a> {
    pub ledger: &'a Ledger,
    pub journal: JournalLoad,
    /// Whether an object is in the durable store, or `None` if that is not known yet.
    pub copies: &'a dyn Fn(ObjectId) -> Option<Copies>,
    pub now: Time,
}

/// What admission needs to know of the journal.
pub(crate) struct JournalLoad {
    /// Why its writes are failing, if they are.
    pub failure: Option<String>,
    pub waiting_bytes: usize,
    pub is_crowded: bool,
    pub is_full: bool,
    /// How much memory the live jobs may take, so that a checkpoint of them still fits.
    pub live_bytes_max: u64,
}

/// What is to be done for a request.
#[expect(clippy::large_enum_variant, reason = "each is taken apart as soon as it is returned")]
pub(crate) enum Admitted {
    Reply(Query),
    Wait(Wait),
    /// Write the record, and reply once it is stored.
    Write(Record, ReplyWith),
    /// The same for any number of records.
    WriteAll(Vec<Record>, Query),
    Pipe(PipeRequest),
    Scaling(ScalingRequest),
    Sites(SiteRequest),
    Renew(String, Box<Renewal>),
    /// A new job that names an epoch, and so may have a head start, or may have had one.
    SubmitTo(Epoch, Arc<JobSpec>),
    /// The job exists, but may not be stored yet.
    Repeat(JobId),
    /// Only the fleet knows whether the node exists.
    SetNode(SetNode),
    /// Only the dispatcher knows which tasks have not started.
    Withdraw(Withdraw),
    Objects {
        request: ObjectRequest,
        is_from_agent: bool,
    },
}

impl Admission<'_> {
    pub fn admit(&self, mut request: Request) -> Result<Admitted, ApiError> {
        if let Some(job) = request.job_mut() {
            *job = self.ledger.resolve(*job);
        }
        Ok(match request {
            Request::FromUser(user, mut request) => {
                Rights { user: &user, ledger: self.ledger }.confine(&mut request)?;
                self.admit(*request)?
            }
            Request::Evict(user) => {
                Admitted::WriteAll(rights::eviction(&user, self.ledger), Query::Done)
            }
            Request::Scaling(request) => Admitted::Scaling(request),
            Request::Sites(request) => Admitted::Sites(request),
            Request::Renew(owner, renewal) => Admitted::Renew(owner, renewal),
            Request::CollectPart(request) => sites::collect(request, self.ledger)?,
            Request::FromAgent(request) => match *request {
                Request::Objects(request) => Admitted::Objects { request, is_from_agent: true },
                // These are the inputs of its tasks. It passes on a call's request only for a nested job.
                Request::Query(Query::Products(request)) => {
                    references::check_recorded(&request, self.ledger)?;
                    Admitted::Reply(Query::Products(request))
                }
                mut request => {
                    nesting::check_agents_right(&mut request, self.ledger)?;
                    self.admit(request)?
                }
            },
            Request::Objects(request) => Admitted::Objects { request, is_from_agent: false },
            Request::Release(tasks) => write(Record::Released(tasks), Query::Done),
            Request::Query(query) => Admitted::Reply(query),
            Request::Submit { spec, wait } => self.submit(*spec, wait)?,
            Request::SubmitTo(epoch, spec) => match self.submit(*spec, None)? {
                Admitted::Write(Record::Submitted(spec), _) => Admitted::SubmitTo(epoch, spec),
                Admitted::Reply(Query::Submitted(job)) => Admitted::Repeat(job),
                other => other,
            },
            Request::Resume { old, spec, wait } => {
                match resuming::rest_of(*spec, old, self.ledger)? {
                    Rest::Job(spec) => self.submit(*spec, wait)?,
                    Rest::Nothing(job) => stored_already(job, wait),
                }
            }
            Request::Retry(retry) => self.submit(retrying::spec_of(*retry, self.ledger)?, None)?,
            Request::Wait(job, timeout) => Admitted::Wait(Wait::for_end(job, timeout)),
            Request::Collect { job, from, timeout } => {
                Admitted::Wait(Wait::for_results(job, from, timeout))
            }
            Request::Cancel(job, index) => write(self.cancel(job, index)?, Query::Status(job)),
            Request::Withdraw(request) => self.withdraw(request)?,
            Request::CancelCalls { function, viewer } => {
                let jobs = self.ledger.jobs().unfinished();
                let jobs =
                    jobs.filter(|(_, job)| job.spec.calls(&function) && job.is_seen_by(&viewer));
                let records = jobs.map(|(id, _)| Record::Cancelled(id, Cause::Asked)).collect();
                Admitted::WriteAll(records, Query::Calls { only: Some(function), viewer })
            }
            Request::SetSchedule(spec) => {
                let viewer = spec.job.owner().to_owned();
                let only = users::as_seen_by(&viewer, &spec.name).map(str::to_owned);
                let reply = Query::Schedules { only, viewer };
                write(self.set_schedule(spec)?, reply)
            }
            Request::RemoveSchedule(name) => {
                write(Record::Schedule(ScheduleRecord::Removed(name)), Query::Done)
            }
            Request::Pipe(request) => Admitted::Pipe(request),
            Request::SetPool(pool) => write(self.set_pool(pool)?, Query::Done),
            Request::RemovePool(name) => write(Record::PoolRemoved(name), Query::Done),
            Request::SetNode(request) => Admitted::SetNode(request),
            Request::SetGroup(group) => write(self.set_group(group)?, Query::Done),
            Request::SetPolicy(policy) => write(Record::PolicySet(policy), Query::Done),
            Request::Publish(Publish { file, origin, objection }) => {
                let record = Record::Model(ModelRecord::Added { file, origin, objection });
                Admitted::Write(record, ReplyWith::Created { wait: None })
            }
            Request::RollOut(version) => write_model(ModelRecord::Activated(version)),
            Request::RollBack { from } => write_model(self.roll_back(from)?),
            Request::Pin(pinned) => write_model(ModelRecord::Pinned(pinned)),
        })
    }

    fn submit(&self, mut spec: JobSpec, wait: Option<Duration>) -> Result<Admitted, ApiError> {
        nesting::inherit_from_parent(&mut spec, self.ledger)?;
        if let Some(job) = self.ledger.find_repeat(&spec)? {
            return Ok(stored_already(job, wait));
        }
        if spec.key.is_some() {
            self.ledger.check_loaded()?;
        }
        for other in &mut spec.after {
            other.job = self.ledger.resolve(other.job);
            self.ledger.job(other.job)?;
        }
        sites::check_reach(&spec, self.ledger)?;
        sites::check_never_stored(&spec, self.ledger)?;
        references::resolve_sources(&mut spec, self.ledger)?;
        references::check_results(&spec, self.ledger)?;
        references::check_objects(&spec, self.copies)?;
        if let Some(failure) = &self.journal.failure {
            return Err(ErrorCode::Unavailable.because(failure));
        }
        if self.journal.waiting_bytes > WAITING_BYTES_MAX {
            return Err(ErrorCode::Unavailable.because(
                "submissions are arriving faster than they can be stored; send this one again",
            ));
        }
        // A site that takes no more work must still be able to promise that it will not run a part,
        // for as long as its journal has room for that.
        if self.journal.is_full || spec.options.part.as_ref().is_none_or(|part| !part.is_void) {
            self.check_room(&spec)?;
        }
        self.fill_in_pool(&mut spec)?;
        Ok(Admitted::Write(Record::Submitted(Arc::new(spec)), ReplyWith::Created { wait }))
    }

    /// Checks that the live jobs, with this one, stay within their limit.
    ///
    /// The largest job is left out of the sum. So any one job within the limit is taken, and it does
    /// not shut out the others. Large jobs also leave an eighth of the room to small ones.
    ///
    /// Jobs that calls submit may go half as far again, since the jobs that fill the room may be unable
    /// to finish without them.
    fn check_room(&self, spec: &JobSpec) -> Result<(), ApiError> {
        let limit = self.journal.live_bytes_max;
        if spec.bytes() as u64 > limit {
            return Err(ErrorCode::Invalid.because(
                "the job exceeds a sixteenth of the journal; split it, or restart the controller with a \
                 larger --journal-size",
            ));
        }
        let retained = self.ledger.retained();
        let bytes = spec_bytes(spec);
        let is_large = bytes > LARGE_JOB_BYTES;
        let limit = if is_large { limit / 8 * 7 } else { limit };
        let limit = if spec.options.parent.is_some() { limit + limit / 2 } else { limit };
        let largest = || retained.largest_job_bytes().max(if is_large { bytes } else { 0 });
        let total = retained.live_bytes() + self.journal.waiting_bytes as u64 + bytes;
        let trouble = if self.journal.is_crowded {
            "the journal is nearly full of unfinished or recent jobs"
        } else if total > limit && total - largest() > limit {
            "there is no room for more unfinished work"
        } else {
            return Ok(());
        };
        Err(ErrorCode::Full.because(format!(
            "{trouble}; let some jobs finish or cancel them, or restart the controller with a larger \
             --journal-size"
        )))
    }

    /// Gives a job of calls the present definition of the pool that it names.
    fn fill_in_pool(&self, spec: &mut JobSpec) -> Result<(), ApiError> {
        if let Body::Call(Call { pool, .. }) = &mut Arc::make_mut(&mut spec.template).body
            && !pool.name.is_empty()
        {
            let defined = self.ledger.cluster().pools.get(&pool.name);
            *pool = defined.cloned().ok_or_else(|| ApiError::no_pool(&pool.name))?;
        }
        Ok(())
    }

    fn cancel(&self, job: JobId, index: Option<u64>) -> Result<Record, ApiError> {
        let chain = RetryChain::of(job, self.ledger)?;
        let Some(index) = index else {
            let (latest, _) = chain.latest();
            return Ok(Record::Cancelled(latest, Cause::Asked));
        };
        let (task, _) = chain.task(chain.ordinal_of(index)?);
        Ok(Record::Withdrawn(task))
    }

    fn withdraw(&self, request: Withdraw) -> Result<Admitted, ApiError> {
        let count = self.ledger.job(request.job.0)?.spec.inputs.count();
        let Range { start, end } = request.places;
        if start > end || end > count || end - start > limits::WITHDRAWN_TASKS {
            return Err(ErrorCode::Invalid.because(format!(
                "`places` must be a range of at most {} of the job's {count} tasks",
                limits::WITHDRAWN_TASKS
            )));
        }
        Ok(Admitted::Withdraw(request))
    }

    fn set_schedule(&self, spec: ScheduleSpec) -> Result<Record, ApiError> {
        let schedules = &self.ledger.cluster().schedules;
        if schedules.len() >= limits::SCHEDULES && !schedules.contains_key(&spec.name) {
            return Err(ErrorCode::Full.because(format!(
                "there are already {} schedules, which is the limit; remove one of them",
                limits::SCHEDULES
            )));
        }
        let due = spec
            .timetable
            .first_after(self.now)
            .map_err(|cause| ErrorCode::Invalid.because(cause))?;
        references::check_objects(&spec.job, self.copies)?;
        self.fill_in_pool(&mut JobSpec::clone(&spec.job))?;
        Ok(Record::Schedule(ScheduleRecord::Set(spec, due)))
    }

    fn set_pool(&self, pool: Pool) -> Result<Record, ApiError> {
        let pools = &self.ledger.cluster().pools;
        if pools.len() >= limits::POOLS && !pools.contains_key(&pool.name) {
            return Err(ErrorCode::Full.because(format!(
                "there are already {} pools, which is the limit; remove one with `dunlin pool remove`",
                limits::POOLS
            )));
        }
        Ok(Record::PoolSet(pool))
    }

    fn set_group(&self, group: SetGroup) -> Result<Record, ApiError> {
        let groups = &self.ledger.cluster().groups;
        if groups.len() >= limits::GROUPS && !groups.contains_key(&group.name) {
            return Err(ErrorCode::Full.because(format!(
                "{} groups already have a weight or a cap, which is the limit; reset one of them",
                limits::GROUPS
            )));
        }
        Ok(Record::GroupSet(group))
    }

    fn roll_back(&self, from: Option<ModelVersion>) -> Result<ModelRecord, ApiError> {
        let catalogue = &self.ledger.cluster().catalogue;
        let active = catalogue.active().version;
        let from = from.unwrap_or(active);
        if from == active && !catalogue.can_roll_back() {
            return Err(ErrorCode::Conflict.because(
                "there is nothing to roll back to, since the built-in model is active and replaced \
                 none; to schedule without a model, run `dunlin policy set rule`",
            ));
        }
        Ok(ModelRecord::RolledBack(from))
    }
}

fn write(record: Record, reply: Query) -> Admitted {
    Admitted::Write(record, ReplyWith::Query(reply))
}

fn write_model(record: ModelRecord) -> Admitted {
    write(Record::Model(record), Query::Models)
}

/// The answer to a submission that needs no new job.
fn stored_already(job: JobId, wait: Option<Duration>) -> Admitted {
    match wait {
        Some(timeout) => Admitted::Wait(Wait::for_end(job, timeout)),
        None => Admitted::Reply(Query::Submitted(job)),
    }
}
