//! How a request fails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelVersion;

/// Sent as `{"error": {"code": ..., "message": ...}}`. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request is wrong, and would be refused again.
    Invalid,
    /// No job, task or model has that id.
    NotFound,
    /// The request is at odds with the cluster's state, as when a key belongs to another job.
    Conflict,
    /// What was asked for has been dropped, for its age or to make room.
    Expired,
    /// A limit on storage or on waiting requests is reached.
    Full,
    /// The cluster cannot answer now. The same request may succeed later.
    Unavailable,
}

impl ApiError {
    pub fn no_pool(name: &str) -> Self {
        ErrorCode::NotFound
            .because(format!("there is no pool `{name}`; `dunlin pool set` defines one"))
    }

    pub fn no_upload() -> Self {
        ErrorCode::NotFound.because("the upload is incomplete or has expired; send it again")
    }

    pub fn no_model(version: ModelVersion) -> Self {
        ErrorCode::NotFound
            .because(format!("there is no model {version}; `dunlin model list` shows the versions"))
    }
}

impl ErrorCode {
    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { code: self, message: message.into() }
    }
}
