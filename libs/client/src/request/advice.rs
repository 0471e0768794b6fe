//! The error for a request that got no answer: its cause, the remedy, and what may still happen.

use dunlin_protocol::api::{
    ApiError, Collect, Encoding, ErrorCode, GetOutput, JobRef, Retry, Submit, Wait,
};
use dunlin_protocol::{JobId, subjects};

use super::exchange::{Cause, GaveUp};
use super::link::EncodedRequest;
use crate::error::Error;
use crate::origin::{Origin, shell_quote};

pub fn explain(gave_up: GaveUp, request: &EncodedRequest, origin: &Origin) -> Error {
    let consequence = match consequence(request, gave_up.may_have_arrived) {
        Some(sentence) => format!(". {sentence}"),
        None => String::new(),
    };
    let diagnosis = match gave_up.cause {
        Cause::Refused(error) if error.code != ErrorCode::Unavailable => return error.into(),
        Cause::Refused(error) => {
            return ApiError { message: error.message + &consequence, ..error }.into();
        }
        Cause::Disconnected => format!(
            "no cluster answers: the connection to NATS was lost and cannot be made again; {}",
            origin.nats_remedy()
        ),
        Cause::NoController => {
            format!("no controller answers, though NATS is running; {}", origin.controller_remedy())
        }
        Cause::TimedOut => "no controller answers in time; it or NATS may be frozen, overloaded \
            or unable to write, so run `dunlin doctor` and read the controller's log"
            .into(),
    };
    Error::Unanswered(diagnosis + &consequence)
}

/// What may still come of the request, or of the job that it was about.
fn consequence(request: &EncodedRequest, may_have_arrived: bool) -> Option<String> {
    let payload = &request.payload;
    let encoding = Encoding::of(payload);
    Some(match request.subject {
        subjects::SUBMIT => {
            of_submitting(encoding.decode::<Submit>(payload).ok()?.key, may_have_arrived)
        }
        subjects::RETRY => {
            of_submitting(encoding.decode::<Retry>(payload).ok()?.key, may_have_arrived)
        }
        subjects::WAIT => of_watching(encoding.decode::<Wait>(payload).ok()?.job),
        subjects::COLLECT => of_watching(encoding.decode::<Collect>(payload).ok()?.job),
        subjects::OUTPUT => of_watching(encoding.decode::<GetOutput>(payload).ok()?.job),
        subjects::CANCEL
        | subjects::NODE_SET
        | subjects::GROUP_SET
        | subjects::POLICY_SET
        | subjects::POOL_SET
        | subjects::POOL_REMOVE
        | subjects::MODEL_ROLLOUT
        | subjects::MODEL_ROLLBACK
        | subjects::MODEL_PIN
        | subjects::MODEL_TRAIN
        | subjects::MODEL_IMPORT
            if may_have_arrived =>
        {
            "The request was sent, and may still take effect".into()
        }
        _ => return None,
    })
}

fn of_submitting(key: Option<String>, may_have_arrived: bool) -> String {
    if !may_have_arrived {
        return "The job was not stored, and will not run".into();
    }
    match key {
        None => "The job may have been stored, and may run; see `dunlin jobs`".into(),
        Some(key) => format!(
            "The job may have been stored, and may run. When the cluster is back, find it with \
             `dunlin jobs --key {}`, or submit it again with that key, which stores it only once",
            shell_quote(&key)
        ),
    }
}

fn of_watching(job: JobRef) -> String {
    let job =
        if job.0.is_alias() && job.0 != JobId::LAST { "NAME".into() } else { job.to_string() };
    format!(
        "This does not cancel the job, whose unfinished tasks may still run; when the cluster is \
         back, see `dunlin status {job}`"
    )
}
