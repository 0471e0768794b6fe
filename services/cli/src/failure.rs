//! Turning an error into a message and an exit status.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_transport::ConnectError;
use serde_json::json;

use crate::print::{Printer, printable_lines};

pub const FAILED: u8 = 1;
const BAD_REQUEST: u8 = 2;
const NO_CLUSTER: u8 = 3;

/// An error that the command finds itself, and that has an exit status of its own.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoCluster(String),
}

impl Failure {
    pub fn unusable(file: &Path, cause: impl Display) -> Self {
        Self::Usage(format!("cannot use {}: {cause}", file.display()))
    }
}

/// Prints the error on standard error. With `--json`, it is also printed on standard output.
pub fn report(error: &anyhow::Error, print: Printer) -> ExitCode {
    // A closed pipe is not a failure: its reader, such as `head`, has all that it wanted.
    if let Some(error) = error.downcast_ref::<io::Error>()
        && error.kind() == io::ErrorKind::BrokenPipe
    {
        return ExitCode::SUCCESS;
    }
    let status = exit_status(error);
    let message = format!("{error:#}");
    eprintln!("error: {}", printable_lines(&message));
    let _ = print.show(&json!({ "error": { "status": status, "message": message } }), "");
    status.into()
}

fn exit_status(error: &anyhow::Error) -> u8 {
    use dunlin_client::Error;

    if let Some(failure) = error.downcast_ref() {
        match failure {
            Failure::Usage(_) => BAD_REQUEST,
            Failure::NoCluster(_) => NO_CLUSTER,
        }
    } else if let Some(error) = error.downcast_ref() {
        match error {
            Error::Settings(_) | Error::Folder(_) => BAD_REQUEST,
            Error::Connect(_) | Error::Unanswered(_) => NO_CLUSTER,
            Error::Refused(refusal) => exit_status_of_refusal(refusal),
        }
    } else if let Some(refusal) = error.downcast_ref() {
        exit_status_of_refusal(refusal)
    } else if error.is::<ConnectError>() {
        NO_CLUSTER
    } else {
        FAILED
    }
}

fn exit_status_of_refusal(refusal: &ApiError) -> u8 {
    match refusal.code {
        ErrorCode::Invalid
        | ErrorCode::Forbidden
        | ErrorCode::NotFound
        | ErrorCode::Conflict
        | ErrorCode::Expired => BAD_REQUEST,
        ErrorCode::Unavailable => NO_CLUSTER,
        ErrorCode::Full => FAILED,
    }
}
