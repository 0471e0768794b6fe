//! Checks what a new job refers to outside itself: objects, and the results and files of other jobs.

use dunlin_protocol::api::{ApiError, Copies, ErrorCode, GetProducts};
use dunlin_protocol::{Body, JobId, JobSpec, ObjectId, Value};

use crate::ledger::{Ledger, RetryChain};

/// Replaces `last` among the jobs that this one takes files from. It also replaces a retry with the
/// job that was first submitted, because a retry alone has only some of the files.
pub(super) fn resolve_sources(spec: &mut JobSpec, ledger: &Ledger) -> Result<(), ApiError> {
    let sources = spec.inputs_from().iter().map(|job| first_of_chain(ledger.resolve(*job), ledger));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    if sources == spec.inputs_from() {
        return Ok(());
    }
    for template in spec.templates_mut() {
        if let Body::Command(command) = &mut template.body {
            command.inputs_from.clone_from(&sources);
        }
    }
    Ok(())
}

/// Fails if that job is no longer kept.
fn first_of_chain(mut job: JobId, ledger: &Ledger) -> Result<JobId, ApiError> {
    while let Some(earlier) = ledger.job(job)?.spec.retry_of {
        job = earlier;
    }
    Ok(job)
}

/// A call may take the result of any call that is still kept. The submitter of a transient job is
/// left to find out from a result that another job has expired, since it can then submit both again.
pub(super) fn check_results(spec: &JobSpec, ledger: &Ledger) -> Result<(), ApiError> {
    let results = spec.inputs.listed().iter().flat_map(Value::results);
    for task in results.filter(|task| task.job != JobId::OWN) {
        let other = match ledger.job(task.job) {
            Err(error) if error.code == ErrorCode::Expired && spec.options.transient => continue,
            found => &found?.spec,
        };
        if !matches!(other.template.body, Body::Call(_)) || task.ordinal >= other.inputs.count() {
            let message = format!("job {} has no call at the place {}", task.job, task.ordinal);
            return Err(ErrorCode::Invalid.because(message));
        }
    }
    Ok(())
}

/// A node asks for the inputs of a task only once they are recorded. So if they seem not to be, this
/// controller has been replaced, and must not let the task start without them. The outputs of a graph's
/// task are the exception, as that task may be running again.
pub(super) fn check_recorded(request: &GetProducts, ledger: &Ledger) -> Result<(), ApiError> {
    let (_, job) = RetryChain::of(request.job.0, ledger)?.latest();
    let is_awaited = match &request.places {
        None => true,
        Some(places) => job.spec.graph.is_empty() && places.iter().any(|it| job.is_open(*it)),
    };
    if is_awaited && !job.is_over() {
        return Err(ErrorCode::Unavailable.because("those results are not recorded yet"));
    }
    Ok(())
}

/// Only a job that is transient may name objects that are not in the durable store.
pub(super) fn check_objects(
    spec: &JobSpec,
    copies: &dyn Fn(ObjectId) -> Option<Copies>,
) -> Result<(), ApiError> {
    if spec.options.transient {
        return Ok(());
    }
    spec.objects().try_for_each(|object| match copies(object) {
        Some(Copies::Store) => Ok(()),
        // An origin can give a part its inputs again, so they need not outlast their nodes.
        Some(Copies::Nodes) if spec.options.part.is_some() => Ok(()),
        Some(_) => Err(ErrorCode::NotFound.because(format!(
            "the object {object} is not in the durable store; store it, and submit the job again"
        ))),
        None => Err(ErrorCode::Unavailable
            .because("the controller is still listing the durable store; send this again")),
    })
}
