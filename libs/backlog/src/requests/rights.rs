//! What a user may ask for. A user reaches only their own jobs, and has names of their own.

use dunlin_protocol::api::{ApiError, ErrorCode, Pull, Push};
use dunlin_protocol::users::qualify;
use dunlin_protocol::{Body, JobId, JobSpec, Value};

use super::pipes::PipeRequest;
use super::request::{Query, Request};
use crate::ledger::Ledger;
use crate::stored::{Cause, Record, ScheduleRecord};

pub(super) struct Rights<'a> {
    pub user: &'a str,
    pub ledger: &'a Ledger,
}

impl Rights<'_> {
    /// Refuses a request, or turns it into one that the operator could make to the same effect.
    pub fn confine(&self, request: &mut Request) -> Result<(), ApiError> {
        let qualified = |name: &mut String| *name = qualify(self.user, name);
        match request {
            Request::FromAgent(request) => return self.confine(request),
            Request::Submit { spec, .. } | Request::SubmitTo(_, spec) => self.adopt(spec)?,
            Request::Resume { old, spec, .. } => {
                self.adopt(spec)?;
                self.check_unless(old, ErrorCode::NotFound)?;
            }
            Request::Retry(retry) => {
                retry.key.iter_mut().for_each(qualified);
                retry.after.iter_mut().try_for_each(|other| self.check(&mut other.0))?;
            }
            Request::Release(tasks) => tasks.retain_mut(|task| self.check(&mut task.job).is_ok()),
            Request::SetSchedule(spec) => {
                qualified(&mut spec.name);
                self.adopt(std::sync::Arc::make_mut(&mut spec.job))?;
            }
            Request::RemoveSchedule(name) | Request::RemovePool(name) => qualified(name),
            Request::SetPool(pool) => qualified(&mut pool.name),
            Request::Pipe(
                PipeRequest::Push(Push { pipe, .. }) | PipeRequest::Pull(Pull { pipe, .. }),
            ) => qualified(pipe),
            Request::CancelCalls { viewer, .. }
            | Request::Renew(viewer, _)
            | Request::Query(
                Query::Calls { viewer, .. }
                | Query::Schedules { viewer, .. }
                | Query::Pools { viewer },
            ) => self.user.clone_into(viewer),
            // Its `from` is only a place in the list, and need not be a job of theirs.
            Request::Query(Query::Jobs(list)) => {
                list.owner = Some(self.user.to_owned());
                list.key.iter_mut().for_each(qualified);
                list.from.iter_mut().for_each(|from| from.0 = from.0.of_owner(self.user));
                return Ok(());
            }
            Request::Query(query @ Query::Models) => *query = Query::ModelsWithoutKinds,
            // These name a job, which is checked below.
            Request::Wait(..)
            | Request::Collect { .. }
            | Request::CollectPart(_)
            | Request::Cancel(..)
            | Request::Withdraw(_)
            | Request::Query(
                Query::Status(_)
                | Query::Tasks(_)
                | Query::Explain(_)
                | Query::Output(_)
                | Query::Products(_),
            ) => {}
            // An object's id is a digest of its bytes, which only those who may have them are told.
            Request::Objects(_) => {}
            Request::Query(
                Query::Nodes(_)
                | Query::Groups
                | Query::Sources
                | Query::Sites
                | Query::Activity
                | Query::Setup,
            ) => {}
            _ => {
                return Err(ErrorCode::Forbidden.because("only the operator may make this request"));
            }
        }
        request.job_mut().map_or(Ok(()), |job| self.check(job))
    }

    /// Makes a new job the user's, and checks each job that it refers to.
    fn adopt(&self, spec: &mut JobSpec) -> Result<(), ApiError> {
        spec.options.own_priority = spec.template.priority;
        spec.key = spec.key.as_deref().map(|key| qualify(self.user, key));
        // These include the jobs that it takes files from.
        spec.after.iter_mut().try_for_each(|other| self.check(&mut other.job))?;
        if let Some(parent) = &mut spec.options.parent {
            self.check(&mut parent.task.job)?;
        }
        for mut task in spec.inputs.listed().iter().flat_map(Value::results) {
            if task.job.is_alias() {
                return Err(ErrorCode::Invalid.because("a `result` must name its job by id"));
            } else if task.job != JobId::OWN {
                self.check_unless(&mut task.job, ErrorCode::Expired)?;
            }
        }
        for template in spec.templates_mut() {
            self.user.clone_into(&mut template.owner);
            template.priority = 0;
            match &mut template.body {
                Body::Command(command) => {
                    command.inputs_from.iter_mut().for_each(|job| *job = job.of_owner(self.user))
                }
                Body::Call(call) if !call.pool.name.is_empty() => {
                    std::sync::Arc::make_mut(&mut call.pool).name =
                        qualify(self.user, &call.pool.name)
                }
                Body::Call(_) => {}
            }
        }
        Ok(())
    }

    /// Makes an alias the user's own, and fails unless it is of a job of theirs.
    fn check(&self, job: &mut JobId) -> Result<(), ApiError> {
        *job = job.of_owner(self.user);
        let id = self.ledger.resolve(*job);
        if self.ledger.job(id)?.spec.owner() != self.user {
            return Err(ErrorCode::Forbidden.because(format!("job {id} belongs to someone else")));
        }
        Ok(())
    }

    /// The same, but a job that is missing in this way is left for admission to judge.
    fn check_unless(&self, job: &mut JobId, missing: ErrorCode) -> Result<(), ApiError> {
        self.check(job).or_else(|error| if error.code == missing { Ok(()) } else { Err(error) })
    }
}

/// The records that end all that a removed user has left running or standing.
pub(super) fn eviction(user: &str, ledger: &Ledger) -> Vec<Record> {
    let is_theirs = |name: &&String| dunlin_protocol::users::split(name).0 == user;
    let cluster = ledger.cluster();
    let schedules = cluster.schedules.keys().filter(is_theirs).cloned();
    let pools = cluster.pools.keys().filter(is_theirs).cloned();
    let jobs = ledger.jobs().unfinished().filter(|(_, job)| job.spec.owner() == user);
    (schedules.map(|name| Record::Schedule(ScheduleRecord::Removed(name))))
        .chain(pools.map(Record::PoolRemoved))
        .chain(jobs.map(|(id, _)| Record::Cancelled(id, Cause::Asked)))
        .collect()
}
