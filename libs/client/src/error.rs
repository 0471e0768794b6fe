//! Why a request failed.

use std::io;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_transport::ConnectError;

/// How long to wait before repeating a request that the cluster was too full to take.
pub const FULL_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No cluster is set up, or its settings cannot be read.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The cluster cannot be reached, or has not answered. The message has the cause, the remedy,
    /// and what may still come of the request.
    #[error("{0}")]
    Unanswered(String),
    /// The cluster answered, and refused the request.
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// An object cannot be written or read on this machine.
    #[error("cannot keep an object in the temporary folder: {0}; check TMPDIR")]
    Folder(#[from] io::Error),
}

impl Error {
    /// For a mistake that the client finds itself, and reports as the cluster would.
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        ErrorCode::Invalid.because(message.into()).into()
    }

    /// Whether what was asked for no longer exists.
    pub fn is_expired(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == ErrorCode::Expired)
    }

    /// Whether the cluster has no room for the request now, but may have later.
    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == ErrorCode::Full)
    }
}
