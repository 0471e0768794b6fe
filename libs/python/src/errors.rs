//! Turning the client's errors into the package's exceptions.

use dunlin_client::api::ErrorCode;
use dunlin_client::{Error, Failure};
use dunlin_protocol::Stream;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pyo3::import_exception!(dunlin.errors, ClusterUnavailable);
pyo3::import_exception!(dunlin.errors, FunctionRaised);
pyo3::import_exception!(dunlin.errors, RequestRefused);
pyo3::import_exception!(dunlin.errors, TaskFailed);
pyo3::import_exception!(dunlin.errors, TaskTimedOut);
pyo3::import_exception!(concurrent.futures, CancelledError);

pub fn from_error(error: &Error) -> PyErr {
    match error {
        Error::Refused(error) if error.code != ErrorCode::Unavailable => {
            RequestRefused::new_err((error.without_position().to_owned(), error.code.to_string()))
        }
        Error::Folder(_) => PyOSError::new_err(error.to_string()),
        _ => ClusterUnavailable::new_err(error.to_string()),
    }
}

pub fn from_failure(py: Python<'_>, failure: Failure) -> PyErr {
    match failure {
        Failure::Failed { reason, error, timed_out: true, .. } => {
            TaskTimedOut::new_err((reason, PyBytes::new(py, &error).unbind()))
        }
        Failure::Failed { reason, error, stream: Stream::Value, .. } => {
            FunctionRaised::new_err((reason, PyBytes::new(py, &error).unbind()))
        }
        Failure::Failed { reason, error, .. } => {
            TaskFailed::new_err((reason, PyBytes::new(py, &error).unbind()))
        }
        Failure::Cancelled => CancelledError::new_err(()),
        Failure::Cluster(error) => from_error(&error),
    }
}
