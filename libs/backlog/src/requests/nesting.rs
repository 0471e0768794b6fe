//! Jobs that calls submit. The call is then the job's *parent*.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::{Body, JobId, JobSpec, Pool, TaskId, Value};

use super::request::{Query, Request};
use crate::ledger::Ledger;
use crate::stored::{Cause, Record};

/// Cancels the transient jobs of a call that ends without succeeding, as nobody is left to collect them.
#[derive(Debug, Default)]
pub(crate) struct Children {
    /// The parent of each such job that is not over.
    parents: BTreeMap<JobId, TaskId>,
}

impl Children {
    pub fn add_job(&mut self, id: JobId, ledger: &Ledger) {
        if let Some(options) = ledger.jobs().get(id).map(|job| &job.spec.options)
            && let Some(parent) = options.parent.filter(|_| options.transient)
        {
            self.parents.insert(id, parent.task);
        }
    }

    /// Returns the records that cancel the jobs whose parents have failed or been cancelled.
    pub fn cancel_orphans(&mut self, ledger: &Ledger) -> Vec<Record> {
        let mut records = Vec::new();
        self.parents.retain(|id, parent| {
            let is_over = ledger.jobs().get(*id).is_none_or(|job| job.is_over());
            let Some(theirs) = ledger.jobs().get(parent.job).filter(|_| !is_over) else {
                return !is_over && ledger.check_loaded().is_err();
            };
            let is_running = !theirs.is_over() && theirs.is_open(parent.ordinal);
            if !is_running && !theirs.has_task_succeeded(parent.ordinal) {
                records.push(Record::Cancelled(*id, Cause::Asked));
            }
            is_running
        });
        records
    }
}

/// An agent may submit jobs only on behalf of a call, and may see or change only such jobs.
pub(super) fn check_agents_right(request: &mut Request, ledger: &Ledger) -> Result<(), ApiError> {
    let is_nested = |job| Ok(ledger.job(ledger.resolve(job))?.spec.options.parent.is_some());
    // A job that is no longer kept has nothing to give away.
    let is_open = |job| match is_nested(job) {
        Err(ApiError { code: ErrorCode::Expired, .. }) => Ok(true),
        found => found,
    };
    let is_allowed = match request {
        Request::Submit { spec, .. } => {
            let results = spec.inputs.listed().iter().flat_map(Value::results);
            let sources = results.map(|task| task.job).chain(spec.inputs_from().iter().copied());
            let mut is_allowed = spec.options.parent.is_some();
            for job in sources.filter(|job| *job != JobId::OWN) {
                is_allowed &= is_open(job)?;
            }
            is_allowed
        }
        Request::Release(tasks) => {
            tasks.retain(|task| is_nested(task.job).unwrap_or(false));
            true
        }
        Request::Query(Query::Nodes(_)) | Request::Pipe(_) => true,
        _ => request.job_mut().map_or(Ok::<_, ApiError>(false), |job| is_nested(*job))?,
    };
    if !is_allowed {
        return Err(ErrorCode::Invalid.because(
            "a client inside a call can reach only the jobs that calls have submitted; for any other \
             job, give it a `home` or a `config`",
        ));
    }
    Ok(())
}

/// Gives a job what it takes from its parent, if it has one.
pub(super) fn inherit_from_parent(spec: &mut JobSpec, ledger: &Ledger) -> Result<(), ApiError> {
    let Some(parent) = spec.options.parent.as_mut().filter(|_| spec.retry_of.is_none()) else {
        return Ok(());
    };
    let theirs = ledger.job(parent.task.job)?;
    let Body::Call(call) = &theirs.spec.template.body else {
        return Err(ErrorCode::Invalid.because("a job's `parent` must be a call"));
    };
    if theirs.spec.owner() != spec.template.owner {
        return Err(ErrorCode::Forbidden.because("a job's `parent` must have the same owner"));
    }
    if theirs.is_over() {
        return Err(ErrorCode::Conflict.because("the call that made this submission is over"));
    }
    if spec.options.reach.is_some() {
        return Err(ErrorCode::Invalid
            .because("what a call submits stays in its cluster; leave `site` out"));
    }
    if theirs.spec.options.part.as_ref().is_some_and(|part| part.is_metered) {
        return Err(ErrorCode::Invalid
            .because("a call that a `budget` pays for cannot submit work of its own"));
    }
    parent.depth = theirs.spec.options.parent.map_or(1, |above| above.depth.saturating_add(1));
    if spec.options.group.is_empty() {
        spec.options.group.clone_from(&theirs.spec.options.group);
    }
    if spec.options.own_priority == 0 {
        spec.options.own_priority = theirs.spec.options.own_priority;
    }
    let template = Arc::make_mut(&mut spec.template);
    if template.priority == 0 && spec.graph.is_empty() {
        template.priority = theirs.spec.template.priority;
    }
    if let Body::Call(own) = &mut template.body
        && *own.pool == Pool::default()
    {
        own.pool = Arc::clone(&call.pool);
    }
    Ok(())
}
