//! Makes the job that a request to retry asks for.

use std::collections::BTreeSet;

use dunlin_protocol::api::{ApiError, ErrorCode, Retry};
use dunlin_protocol::{Dependency, JobId, JobSpec};

use crate::ledger::{Ledger, RetryChain};
use crate::stored::Job;

pub(super) fn spec_of(mut retry: Retry, ledger: &Ledger) -> Result<JobSpec, ApiError> {
    let conflict = |message| Err(ErrorCode::Conflict.because(message));
    let mut chain = RetryChain::of(whole_job(retry.job.0, ledger)?, ledger)?;
    let (newest, _) = chain.latest();
    // A request that is sent again must give the same spec as the first time, for its key to match. So
    // it retries the chain as that was before the job that it created.
    let is_own = |(_, job): &(_, &Job)| retry.key.is_some() && job.spec.key == retry.key;
    let repeated = chain.members.iter().position(is_own).filter(|position| *position > 0);
    chain.members.truncate(repeated.unwrap_or(usize::MAX));
    let (id, latest) = chain.latest();
    if !latest.is_over() {
        return conflict(format!("job {id} is not over; wait for it, or cancel it"));
    }
    if latest.spec.options.part.is_some() {
        return conflict(format!("job {id} is a part of another cluster's job; retry it there"));
    }
    if retry.budget.is_none_or(|budget| budget >= 0.0) {
        let own = repeated.and_then(|_| ledger.jobs().get(ledger.jobs().retry_of(id)?));
        retry.budget =
            own.map_or_else(|| budget_left(retry.budget, &chain), |own| own.spec.options.budget());
    }
    if chain.has_succeeded() {
        let since = match id == retry.job.0 {
            true => String::new(),
            false => format!(", since job {id} ran the rest"),
        };
        return conflict(format!("job {} has no task that did not succeed{since}", retry.job));
    }
    for other in &mut retry.after {
        other.0 = ledger.resolve(other.0);
        if RetryChain::of(other.0, ledger)?.latest().0 == newest {
            return conflict(format!(
                "a retry cannot wait for job {other}, which is the job that it retries or another retry of that"
            ));
        }
    }

    let names_others = !retry.after.is_empty();
    let chosen = choose(&retry.tasks, &chain)?;
    let chain = chain.since_last_full();
    let (_, base) = chain.first();
    let ordinals = (0..base.spec.inputs.count()).filter(|ordinal| match &chosen {
        Some(chosen) => chosen.contains(ordinal),
        None => !chain.has_task_succeeded(*ordinal),
    });
    retry.job.0 = id;
    let mut spec = retry.into_spec(&base.spec, ordinals, |ordinal| chain.task(ordinal).0)?;
    if names_others {
        return Ok(spec);
    }
    spec.after.extend(base.spec.after.iter().filter(|other| base.awaits.contains(&other.job)));
    for &Dependency { job: other, must_succeed } in spec.after.iter().filter(|_| repeated.is_none())
    {
        if must_succeed && RetryChain::of(other, ledger)?.has_failed() {
            return conflict(format!(
                "job {id} follows job {other}, which did not succeed; retry that first, or name \
                 another job with --after"
            ));
        }
    }
    Ok(spec)
}

/// A job and its retries share one budget, which `total` replaces. What is still staked may yet be charged.
fn budget_left(total: Option<f64>, chain: &RetryChain) -> Option<f64> {
    let charged = |job: &Job| {
        job.parts().fold(job.spent(), |sum, (_, it)| sum + f64::from(it.count()) * it.stake())
    };
    let (_, latest) = chain.latest();
    let left = match total {
        Some(total) => total - chain.members.iter().map(|(_, job)| charged(job)).sum::<f64>(),
        None => latest.spec.options.budget()? - charged(latest),
    };
    Some(left.max(0.0))
}

/// The job itself, or for a partial retry the job that it is a part of.
fn whole_job(mut id: JobId, ledger: &Ledger) -> Result<JobId, ApiError> {
    while let spec = &ledger.job(id)?.spec
        && let Some(retried) = spec.retry_of.filter(|_| spec.options.is_partial_retry)
    {
        id = retried;
    }
    Ok(id)
}

/// The ordinals, in the chain's last full job, of the tasks with these indices. In a graph the
/// unsuccessful tasks that are linked to them come too, since outputs last only for those of one job.
fn choose(indices: &[u64], whole: &RetryChain) -> Result<Option<BTreeSet<u32>>, ApiError> {
    if indices.is_empty() {
        return Ok(None);
    }
    let chain = whole.since_last_full();
    let graph = &chain.first().1.spec.graph;
    let mut unvisited = Vec::new();
    for &index in indices {
        if whole.has_task_succeeded(whole.ordinal_of(index)?) {
            return Err(ErrorCode::Conflict.because(format!("task {index} has succeeded already")));
        }
        unvisited.push(chain.ordinal_of(index)?);
    }
    let mut parents = vec![Vec::new(); graph.len()];
    for (parent, vertex) in (0..).zip(graph) {
        vertex.needed_by.iter().for_each(|child| parents[*child as usize].push(parent));
    }
    let mut chosen = BTreeSet::new();
    while let Some(ordinal) = unvisited.pop() {
        if !chain.has_task_succeeded(ordinal)
            && chosen.insert(ordinal)
            && let Some(vertex) = graph.get(ordinal as usize)
        {
            unvisited.extend(vertex.needed_by.iter().chain(&parents[ordinal as usize]));
        }
    }
    Ok(Some(chosen))
}
