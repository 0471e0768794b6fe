//! Converting values between the client's types and those that Python is given.

use std::time::Duration;

use bytes::Bytes;
use dunlin_client::api::{JobRef, Prospect, Submitted};
use dunlin_client::{Echoed, Outcome};
use dunlin_protocol::{JobId, Stream};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::Serialize;

use crate::errors;

/// Pairs of a call's id or a task's position, and its result as bytes or else an exception.
pub type PyOutcomes = Vec<(u64, Py<PyAny>)>;

/// A call's kind, its job and its index, whether it wrote to standard error, and what it wrote.
pub type Printed = (String, u64, u64, bool, Py<PyBytes>);

/// A job's id, and a warning if its deadline is out of reach. Python gets it as a tuple.
#[derive(IntoPyObject)]
pub struct StoredJob(u64, Option<String>);

impl From<Submitted> for StoredJob {
    fn from(submitted: Submitted) -> Self {
        let deadline = match &submitted {
            Submitted::Stored { deadline, .. } => deadline.as_ref(),
            Submitted::Awaited(status) => status.deadline.as_ref(),
            Submitted::Returned { .. } => None,
        };
        let out_of_reach = deadline.filter(|view| view.prospect == Prospect::OutOfReach);
        Self(job_number(submitted.job()), out_of_reach.map(ToString::to_string))
    }
}

pub fn outcomes(py: Python<'_>, outcomes: Vec<(u64, Outcome)>) -> PyOutcomes {
    let to_object = |outcome: Outcome| match outcome {
        Ok(value) => PyBytes::new(py, &value).into_any().unbind(),
        Err(failure) => errors::from_failure(py, failure).into_value(py).into_any(),
    };
    outcomes.into_iter().map(|(id, outcome)| (id, to_object(outcome))).collect()
}

pub fn printed(py: Python<'_>, kind: &str, all: Vec<Echoed>) -> Vec<Printed> {
    let convert = |Echoed { job, index, stream, data }| {
        (
            kind.to_owned(),
            job_number(job),
            index,
            stream == Stream::Stderr,
            PyBytes::new(py, &data).unbind(),
        )
    };
    all.into_iter().map(convert).collect()
}

pub fn time_limit(seconds: Option<f64>) -> Duration {
    let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    limit.unwrap_or(Duration::MAX)
}

pub fn copy_bytes(bytes: &Bound<'_, PyBytes>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_bytes())
}

pub fn to_json(reply: impl Serialize) -> String {
    serde_json::to_string(&reply).expect("replies have only text as keys")
}

pub fn job_ref(number: u64) -> JobRef {
    JobRef(JobId(number))
}

pub fn job_number(JobRef(JobId(number)): JobRef) -> u64 {
    number
}
