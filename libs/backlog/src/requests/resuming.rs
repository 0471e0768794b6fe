//! Leaves out of a job the inputs that have succeeded in an earlier one.

use std::collections::BTreeMap;

use dunlin_protocol::api::{ApiError, ErrorCode, Form};
use dunlin_protocol::{Body, Input, Inputs, JobId, JobSpec, limits, placeholder, wire};

use crate::ledger::{Ledger, RetryChain};

/// What is left to do.
pub(super) enum Rest {
    Job(Box<JobSpec>),
    /// Every input has succeeded in this job, or before it.
    Nothing(JobId),
}

pub(super) fn rest_of(spec: JobSpec, old: JobId, ledger: &Ledger) -> Result<Rest, ApiError> {
    let repeated = spec.key.as_ref().and_then(|key| ledger.jobs().with_key(key));
    let done = match repeated {
        // By now a name would mean the job that this very request has made.
        Some(own) => ledger.job(own)?.spec.done_before.clone(),
        None => match RetryChain::of(ledger.resolve(old), ledger) {
            Ok(chain) => succeeded(&chain, &spec)?,
            // A script may give a job a name, and always resume the last of that name.
            Err(error) if error.code == ErrorCode::NotFound && spec.alias() == Some(old) => {
                Vec::new()
            }
            Err(error) => return Err(error),
        },
    };
    check_resumable(&spec)?;
    // An input that is listed twice must have succeeded twice.
    let mut unmatched = BTreeMap::<u64, u32>::new();
    done.iter().for_each(|digest| *unmatched.entry(*digest).or_default() += 1);
    let identity = Identity::for_job(&spec);
    let mut is_done = |ordinal| {
        let digest = identity.digest(&spec.inputs, ordinal);
        let count = unmatched.get_mut(&digest).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    };
    let rest = Vec::from_iter((0..spec.inputs.count()).filter(|ordinal| !is_done(*ordinal)));
    if rest.is_empty() {
        let old = ledger.resolve(old);
        if !RetryChain::of(old, ledger)?.has_succeeded() {
            return Err(ErrorCode::Conflict.because(format!(
                "there is nothing to run: these inputs have all succeeded, and job {old} failed only on others"
            )));
        }
        return Ok(Rest::Nothing(old));
    }
    Ok(Rest::Job(JobSpec { done_before: done, ..spec.select(rest.into_iter()) }.into()))
}

/// The digests of the inputs that have succeeded in the chain, or in the jobs that it resumed.
fn succeeded(chain: &RetryChain, new: &JobSpec) -> Result<Vec<u64>, ApiError> {
    let (id, old) = chain.first();
    let conflict = |cause| Err(ErrorCode::Conflict.because(format!("job {id} {cause}")));
    if !chain.latest().1.is_over() {
        return conflict("is not over; wait for it, or cancel it");
    }
    if let Some(retried) = old.spec.retry_of {
        return conflict(&format!("is a retry of only some inputs; resume job {retried} instead"));
    }
    check_resumable(&old.spec)?;
    if old.spec.filling() != new.filling() || Form::of(&old.spec) != Form::of(new) {
        return conflict("had another sort of input, so this job cannot resume it");
    }
    let ordinals =
        (0..old.spec.inputs.count()).filter(|ordinal| chain.has_task_succeeded(*ordinal));
    let identity = Identity::for_job(new);
    let own = ordinals.map(|ordinal| identity.digest(&old.spec.inputs, ordinal));
    Ok(old.spec.done_before.iter().copied().chain(own).collect())
}

fn check_resumable(spec: &JobSpec) -> Result<(), ApiError> {
    if !spec.graph.is_empty()
        || Form::of(spec) == Form::Code
        || spec.inputs.count() > limits::RESUMED_TASKS
    {
        return Err(ErrorCode::Invalid.because(format!(
            "`resume` is for sweeps, and for calls of a named function, of at most {} tasks",
            limits::RESUMED_TASKS
        )));
    }
    Ok(())
}

/// What makes a task the same as one of the old job.
#[derive(Clone, Copy)]
enum Identity {
    /// Its line or row, wherever that stands. A task that has neither is known by its index.
    Input,
    /// Its index too. Otherwise a new line could take over the files of one that has moved.
    InputAndIndex,
}

impl Identity {
    fn for_job(spec: &JobSpec) -> Self {
        let Body::Command(command) = &spec.template.body else { return Self::Input };
        let paths = command.cwd.iter().chain(&command.fetch).chain(command.redirected_paths());
        let names =
            placeholder::names(command.argv.iter().chain(command.env.values()).chain(paths));
        if names.contains("index") { Self::InputAndIndex } else { Self::Input }
    }

    fn digest(self, inputs: &Inputs, ordinal: u32) -> u64 {
        match (inputs.get(ordinal), self) {
            (Input { value: None, index, .. }, _) => wire::digest(&index),
            (Input { value: Some(value), .. }, Self::Input) => wire::digest(&value),
            (Input { value, index, .. }, Self::InputAndIndex) => wire::digest(&(value, index)),
        }
    }
}
